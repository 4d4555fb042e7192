"""The usual decay curves. A curve with an `offset` is evaluated at ``step - offset``, which may be negative."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from singa import _checks
from singa.schedule._schedule import LAST_STEP, Schedule, step_count


@dataclass(frozen=True)
class Constant(Schedule):
    """The same rate at every step."""

    learning_rate: float

    def __post_init__(self) -> None:
        self._check("learning_rate", _checks.real, 0)

    def __call__(self, step: int) -> float:
        return self.learning_rate


@dataclass(frozen=True)
class Stepwise(Schedule):
    """``values[i]``, where i is the number of boundaries below the step. A boundary still has the earlier value.

    >>> [Stepwise([10], [0.1, 0.01])(step) for step in (10, 11)]
    [0.1, 0.01]
    """

    boundaries: Sequence[int]
    values: Sequence[float]
    _: KW_ONLY
    offset: int = 0

    def __post_init__(self) -> None:
        self._check_segments("boundaries", "values")
        self._check("offset", step_count, -LAST_STEP)

    def __call__(self, step: int) -> float:
        return float(self.values[bisect.bisect_left(self.boundaries, step - self.offset)])


@dataclass(frozen=True)
class _Decay(Schedule):
    initial_learning_rate: float
    decay_steps: int
    _: KW_ONLY
    offset: int = 0

    def __post_init__(self) -> None:
        self._check("initial_learning_rate", _checks.real, 0)
        self._check("decay_steps", step_count, 1)
        self._check("offset", step_count, -LAST_STEP)

    def _progress(self, step: int) -> float:
        return (step - self.offset) / self.decay_steps


@dataclass(frozen=True)
class Exponential(_Decay):
    """``initial_learning_rate · decay_rate^(step / decay_steps)``. `staircase` rounds the exponent down.

    >>> Exponential(0.8, 10, 0.5)(20)
    0.2
    """

    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("decay_rate", _checks.real, 0)
        self._check("staircase", _checks.boolean)

    def __call__(self, step: int) -> float:
        exponent = (step - self.offset) // self.decay_steps if self.staircase else self._progress(step)
        return self.initial_learning_rate * _power(self.decay_rate, exponent)


@dataclass(frozen=True)
class Polynomial(_Decay):
    """``end + (initial - end) · (1 - step / decay_steps)^power``, and the end rate after `decay_steps`.

    With `cycle`, the decay goes on instead: whenever the step passes `decay_steps`, the formula uses the next multiple
    of it.

    >>> Polynomial(1.0, 100, end_learning_rate=0.0)(25)
    0.75
    """

    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("end_learning_rate", _checks.real, 0)
        self._check("power", _checks.real, 0)
        self._check("cycle", _checks.boolean)

    def __call__(self, step: int) -> float:
        progress = self._progress(step)
        progress = progress / max(1, math.ceil(progress)) if self.cycle else min(progress, 1)
        span = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + span * _power(1 - progress, self.power)


@dataclass(frozen=True)
class Cosine(_Decay):
    """``initial_learning_rate · (alpha + (1 - alpha) · (1 + cos(π · step / decay_steps)) / 2)``.

    That is half a cosine wave down to `alpha` times the initial rate. After `decay_steps`, the rate stays there.

    >>> Cosine(0.2, 100)(50)
    0.1
    """

    alpha: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("alpha", _checks.real, 0)

    def __call__(self, step: int) -> float:
        wave = (1 + math.cos(math.pi * min(self._progress(step), 1))) / 2
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * wave)


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):  # too large, or 0 to a negative power; an optimizer refuses the result
        return math.inf
