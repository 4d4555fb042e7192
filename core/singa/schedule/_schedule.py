"""The base class of schedules, and the registered initial step."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError

T = TypeVar("T")

LAST_STEP = 2**63 - 1

_registered_step = 0


def register_initial_step(step: int) -> None:
    """Set the global step from which schedules and callbacks that are created afterwards start to count.

    It affects `NoamSchedule`, `InverseSquareRootSchedule`, `PiecewiseSchedule` and `callback.CentralizedCallback`.
    """
    global _registered_step
    _registered_step = _checks.integer("register_initial_step: step", step, 0, LAST_STEP)


def get_registered_initial_step() -> int:
    """What `register_initial_step` was last given, or 0."""
    return _registered_step


class Schedule(ABC):
    """A rate for each step. A schedule remembers nothing between calls."""

    @abstractmethod
    def __call__(self, step: int) -> float:
        """The learning rate of the next update, after `step` updates have been made."""

    def get_config(self) -> dict[str, Any]:
        """The schedule's arguments, as a dict that `from_config` accepts."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The inverse of `get_config`."""
        return cls(**config)

    def _initial_step(self) -> int | None:
        """The registered initial step that the schedule counts from, or None if it ignores that step."""
        return None

    def _starting_at(self, initial_step: int) -> Self:
        """The same schedule as if it had been created with `initial_step` registered."""
        return self

    def _about(self, name: str) -> str:
        return f"{type(self).__name__}: {name}"

    def _check(self, name: str, check: Any, *bounds: float, **more: float) -> None:
        """Validate the field `name`, and replace it with the value that `check` returns, even in a frozen dataclass."""
        object.__setattr__(self, name, check(self._about(name), getattr(self, name), *bounds, **more))

    def _check_segments(self, boundaries: str, rates: str) -> None:
        """Validate two list fields: the boundaries in ascending order, and one more rate than there are boundaries."""
        self._check(boundaries, _numbers)
        self._check(rates, _numbers)
        steps, values = getattr(self, boundaries), getattr(self, rates)
        if any(later < earlier for earlier, later in itertools.pairwise(steps)):
            raise ArgumentError(f"{self._about(boundaries)} must be in rising order, got {list(steps)}.")
        if len(values) != len(steps) + 1:
            raise ArgumentError(
                f"{self._about(rates)} must have one entry more than the {len(steps)} {boundaries}, got {len(values)}."
            )


def initial_step_of(rate: object) -> int | None:
    return rate._initial_step() if isinstance(rate, Schedule) else None


def starting_at(rate: T, initial_step: int) -> T:
    return rate._starting_at(initial_step) if isinstance(rate, Schedule) else rate


def step_count(what: str, value: Any, low: int) -> int:
    """Validate a number of steps. A whole float such as ``1e4`` is accepted too."""
    return _checks.integer(
        what, int(value) if isinstance(value, float) and value.is_integer() else value, low, LAST_STEP
    )


def _numbers(what: str, values: Any) -> tuple[float, ...]:
    if not isinstance(values, list | tuple | range) and not (isinstance(values, np.ndarray) and values.ndim == 1):
        raise ArgumentTypeError(f"{what} must be a list of numbers, got {values!r}.")
    numbers = [_checks.real(f"{what}[{index}]", value, 0) for index, value in enumerate(values)]
    return tuple(given if type(given) is int else number for given, number in zip(values, numbers, strict=True))
