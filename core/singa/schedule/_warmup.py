"""Warm-ups. A warm-up replaces the first steps of its schedule, and does not delay the later ones."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from singa import _checks
from singa.schedule._schedule import Schedule, initial_step_of, starting_at, step_count


@dataclass(frozen=True)
class _Warmup(Schedule):
    schedule: float | Callable[[int], float]
    warmup_steps: int

    def __post_init__(self) -> None:
        if not callable(self.schedule):
            self._check("schedule", _checks.real, 0)
        self._check("warmup_steps", step_count, 0)

    def __call__(self, step: int) -> float:
        rate = self.schedule(max(step, self.warmup_steps)) if callable(self.schedule) else self.schedule
        return self._ramp(step / self.warmup_steps, rate) if step < self.warmup_steps else rate

    def _initial_step(self) -> int | None:
        return initial_step_of(self.schedule)

    def _starting_at(self, initial_step: int) -> Self:
        return replace(self, schedule=starting_at(self.schedule, initial_step))

    @abstractmethod
    def _ramp(self, progress: float, target: float) -> float: ...


@dataclass(frozen=True)
class LinearWarmup(_Warmup):
    """A straight line from `warmup_learning_rate` to the rate that `schedule` has at `warmup_steps`.

    >>> [LinearWarmup(0.4, 4)(step) for step in (0, 1, 9)]
    [0.0, 0.1, 0.4]
    """

    warmup_learning_rate: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("warmup_learning_rate", _checks.real, 0)

    def _ramp(self, progress: float, target: float) -> float:
        return self.warmup_learning_rate + (target - self.warmup_learning_rate) * progress


@dataclass(frozen=True)
class PolynomialWarmup(_Warmup):
    """``(step / warmup_steps)^power`` times the rate that `schedule` has at `warmup_steps`.

    >>> PolynomialWarmup(0.4, 4, power=2)(2)
    0.1
    """

    power: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("power", _checks.real, 0)

    def _ramp(self, progress: float, target: float) -> float:
        return target * float(progress**self.power)
