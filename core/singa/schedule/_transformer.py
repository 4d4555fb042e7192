"""The schedules that are built from one dict, as in NeurST. They count ``n = step + initial_step + 1``."""

import bisect
import copy
import logging
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError
from singa.schedule._schedule import Schedule, get_registered_initial_step, whole

_log = logging.getLogger("singa.schedule")


class _FromArgs(Schedule):
    _needed: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, args: Mapping[str, Any] | None = None) -> None:
        given = _dict(self._about("args"), args, [*self._needed, *self._defaults])
        for name in self._needed:
            if given.get(name) is None:
                raise ArgumentError(f"{self._about(name)} is needed.")
        vars(self).update(self._defaults | given)
        self._settle()
        self.initial_step = get_registered_initial_step()
        _log.info("%r starts at global step %d.", self, self.initial_step)

    def __call__(self, step: int) -> float:
        return self._rate(step + self.initial_step + 1)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["initial_step"]
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(config)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.get_config()})"

    def _initial_step(self) -> int:
        return self.initial_step

    def _starting_at(self, initial_step: int) -> Self:
        shifted = copy.copy(self)
        shifted.initial_step = initial_step
        return shifted

    @abstractmethod
    def _settle(self) -> None:
        """Check the arguments."""

    @abstractmethod
    def _rate(self, n: int) -> float: ...


class NoamSchedule(_FromArgs):
    """``factor / √dmodel · min(1, n / warmup_steps) / √max(n, warmup_steps)``.

    The factor is `initial_factor`. With `end_factor` and `decay_steps`, it moves there in a straight line from
    `start_decay_at` on, unless that is None.

    >>> NoamSchedule({"dmodel": 64, "warmup_steps": 16})(15)
    0.03125
    """

    _needed = ("dmodel",)
    _defaults: ClassVar = {
        "warmup_steps": 4000,
        "initial_factor": 1.0,
        "end_factor": None,
        "start_decay_at": 0,
        "decay_steps": None,
    }
    dmodel: int
    warmup_steps: int
    initial_factor: float
    end_factor: float
    start_decay_at: int
    decay_steps: int

    def _settle(self) -> None:
        if None in (self.end_factor, self.start_decay_at, self.decay_steps):
            if self.start_decay_at is not None and self.end_factor not in (None, self.initial_factor):
                raise ArgumentError(f"{self._about('end_factor')} needs decay_steps.")
            self.end_factor, self.start_decay_at, self.decay_steps = self.initial_factor, 0, 1
        for name, low in ("dmodel", 1), ("warmup_steps", 0), ("start_decay_at", 0), ("decay_steps", 1):
            self._check(name, whole, low)
        self._check("initial_factor", _checks.real, 0)
        self._check("end_factor", _checks.real, 0)

    def _rate(self, n: int) -> float:
        progress = min(max((n - self.start_decay_at) / self.decay_steps, 0), 1)
        factor = self.initial_factor + (self.end_factor - self.initial_factor) * progress
        past_warmup = max(n, self.warmup_steps)
        return factor * (n / past_warmup) / math.sqrt(self.dmodel * past_warmup)


class InverseSquareRootSchedule(_FromArgs):
    """A straight line from `init_lr` to `peak_lr` at `warmup_steps`, and then ``peak_lr · √(warmup_steps / n)``.

    >>> InverseSquareRootSchedule({"peak_lr": 0.1, "warmup_steps": 10})(39)
    0.05
    """

    _defaults: ClassVar = {"peak_lr": 5e-4, "init_lr": 0.0, "warmup_steps": 4000}
    peak_lr: float
    init_lr: float
    warmup_steps: int

    def _settle(self) -> None:
        self._check("peak_lr", _checks.real, 0)
        self._check("init_lr", _checks.real, 0)
        self._check("warmup_steps", whole, 1)

    def _rate(self, n: int) -> float:
        if n < self.warmup_steps:
            return self.init_lr + (self.peak_lr - self.init_lr) * n / self.warmup_steps
        return self.peak_lr * math.sqrt(self.warmup_steps / n)


class PiecewiseSchedule(_FromArgs):
    """A straight line from 0 towards the first of `schedule_lrs`. At each of `schedule_steps`, the next rate begins.

    >>> rate = PiecewiseSchedule({"schedule_steps": [4], "schedule_lrs": [0.2, 0.01]})
    >>> rate(1), rate(3)
    (0.1, 0.01)
    """

    _needed = "schedule_steps", "schedule_lrs"
    schedule_steps: tuple[int, ...]
    schedule_lrs: tuple[float, ...]

    def _settle(self) -> None:
        self._check_segments("schedule_steps", "schedule_lrs")

    def _rate(self, n: int) -> float:
        segment = bisect.bisect_right(self.schedule_steps, n)
        ramp = n / self.schedule_steps[0] if self.schedule_steps and not segment else 1.0
        return self.schedule_lrs[segment] * ramp


_IN_FILES = {"lr_schedule.class": "class", "lr_schedule.params": "params"}
_BY_NAME: dict[str, type[_FromArgs]] = {
    "noam": NoamSchedule,
    "inverse_sqrt": InverseSquareRootSchedule,
    "piecewise": PiecewiseSchedule,
}


def build_lr_schedule(config: Mapping[str, Any] | str | None) -> Schedule | None:
    """The schedule for ``{"class": name, "params": {...}}``, or None if the name is None or 'none'.

    The name is 'noam', 'inverse_sqrt' or 'piecewise', or the class's, in any case and with or without underscores.
    The keys may also be ``lr_schedule.class`` and ``lr_schedule.params``, among the other settings of a NeurST file.
    """
    if isinstance(config, Mapping) and config.keys() & _IN_FILES:
        if config.keys() & _IN_FILES.values():
            raise ArgumentError("build_lr_schedule: give the keys all with `lr_schedule.`, or all without.")
        own = {key: value for key, value in config.items() if str(key).startswith("lr_schedule.")}
        config = {_IN_FILES[key]: value for key, value in _dict("build_lr_schedule", own, list(_IN_FILES)).items()}
    given = _dict("build_lr_schedule", {"class": config} if isinstance(config, str) else config, ["class", "params"])
    if "class" not in given and given.get("params"):
        raise ArgumentError(f"build_lr_schedule: params need a class, one of {', '.join(_BY_NAME)}.")
    if given.get("class") is None:
        return None
    wanted = _plain(_checks.text("build_lr_schedule: class", given["class"]))
    if wanted == "none":
        return None
    for short, kind in _BY_NAME.items():
        if wanted in (_plain(short), _plain(kind.__name__)):
            return kind(given.get("params"))
    raise ArgumentError(f"build_lr_schedule: class must be one of {', '.join(_BY_NAME)}, got {given['class']!r}.")


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _dict(what: str, given: object, keys: list[str]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{what} must be a dict, got {given!r}.")
    for key in given:
        if key not in keys:
            raise ArgumentError(f"{what} has no key {key!r}.{_checks.suggestion(key, keys)}")
    return dict(given)
