"""The schedules that take one dict of arguments, as in NeurST."""

import bisect
import copy
import logging
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError
from singa.schedule._schedule import Schedule, get_registered_initial_step, step_count

_log = logging.getLogger("singa.schedule")


class _DictSchedule(Schedule):
    """A schedule whose arguments come in one dict, and whose rate is a function of ``n = step + initial_step + 1``."""

    _required: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, args: Mapping[str, Any] | None = None) -> None:
        given = _checked_dict(self._about("args"), args, [*self._required, *self._defaults])
        for name in self._required:
            if given.get(name) is None:
                raise ArgumentError(f"{self._about(name)} is needed.")
        vars(self).update(self._defaults | given)
        self._validate()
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
    def _validate(self) -> None:
        """Check the arguments."""

    @abstractmethod
    def _rate(self, n: int) -> float: ...


class NoamSchedule(_DictSchedule):
    """``factor / √dmodel · min(1, n / warmup_steps) / √max(n, warmup_steps)``.

    n is ``step + 1``, plus the registered initial step. `args` needs the key `dmodel`. `warmup_steps` is 4000 by
    default.

    The factor is `initial_factor`, by default 1. With `end_factor` and `decay_steps`, it moves linearly to `end_factor`
    over the `decay_steps` steps after `start_decay_at`, by default 0. If `start_decay_at` is None, it stays constant.

    >>> NoamSchedule({"dmodel": 64, "warmup_steps": 16})(15)
    0.03125
    """

    _required = ("dmodel",)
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

    def _validate(self) -> None:
        if None in (self.end_factor, self.start_decay_at, self.decay_steps):
            if self.start_decay_at is not None and self.end_factor not in (None, self.initial_factor):
                raise ArgumentError(f"{self._about('end_factor')} needs decay_steps.")
            self.end_factor, self.start_decay_at, self.decay_steps = self.initial_factor, 0, 1
        for name, low in ("dmodel", 1), ("warmup_steps", 0), ("start_decay_at", 0), ("decay_steps", 1):
            self._check(name, step_count, low)
        self._check("initial_factor", _checks.real, 0)
        self._check("end_factor", _checks.real, 0)

    def _rate(self, n: int) -> float:
        progress = min(max((n - self.start_decay_at) / self.decay_steps, 0), 1)
        factor = self.initial_factor + (self.end_factor - self.initial_factor) * progress
        past_warmup = max(n, self.warmup_steps)
        return factor * (n / past_warmup) / math.sqrt(self.dmodel * past_warmup)


class InverseSquareRootSchedule(_DictSchedule):
    """A straight line from `init_lr` to `peak_lr` at `warmup_steps`, and then ``peak_lr · √(warmup_steps / n)``.

    n is as in `NoamSchedule`. The three keys of `args` default to 0, 5e-4 and 4000.

    >>> InverseSquareRootSchedule({"peak_lr": 0.1, "warmup_steps": 10})(39)
    0.05
    """

    _defaults: ClassVar = {"peak_lr": 5e-4, "init_lr": 0.0, "warmup_steps": 4000}
    peak_lr: float
    init_lr: float
    warmup_steps: int

    def _validate(self) -> None:
        self._check("peak_lr", _checks.real, 0)
        self._check("init_lr", _checks.real, 0)
        self._check("warmup_steps", step_count, 1)

    def _rate(self, n: int) -> float:
        if n < self.warmup_steps:
            return self.init_lr + (self.peak_lr - self.init_lr) * n / self.warmup_steps
        return self.peak_lr * math.sqrt(self.warmup_steps / n)


class PiecewiseSchedule(_DictSchedule):
    """``schedule_lrs[i]``, where i is the number of `schedule_steps` that n has reached.

    The first segment is a linear warm-up: ``schedule_lrs[0] · n / schedule_steps[0]``. n is as in `NoamSchedule`.

    >>> rate = PiecewiseSchedule({"schedule_steps": [4], "schedule_lrs": [0.2, 0.01]})
    >>> rate(1), rate(3)
    (0.1, 0.01)
    """

    _required = "schedule_steps", "schedule_lrs"
    schedule_steps: tuple[int, ...]
    schedule_lrs: tuple[float, ...]

    def _validate(self) -> None:
        self._check_segments("schedule_steps", "schedule_lrs")

    def _rate(self, n: int) -> float:
        segment = bisect.bisect_right(self.schedule_steps, n)
        ramp = n / self.schedule_steps[0] if self.schedule_steps and not segment else 1.0
        return self.schedule_lrs[segment] * ramp


_NEURST_KEYS = {"lr_schedule.class": "class", "lr_schedule.params": "params"}
_BY_NAME: dict[str, type[_DictSchedule]] = {
    "noam": NoamSchedule,
    "inverse_sqrt": InverseSquareRootSchedule,
    "piecewise": PiecewiseSchedule,
}


def build_lr_schedule(config: Mapping[str, Any] | str | None) -> Schedule | None:
    """The schedule for ``{"class": name, "params": {...}}``, or None if the name is None or 'none'.

    The name is 'noam', 'inverse_sqrt', 'piecewise' or a class's name. Case and underscores are ignored. `config` may
    also be the settings of a NeurST file, whose keys ``lr_schedule.class`` and ``lr_schedule.params`` are then used.

    >>> build_lr_schedule({"class": "inverse_sqrt", "params": {"peak_lr": 0.1, "warmup_steps": 10}})(9)
    0.1
    """
    if isinstance(config, Mapping) and config.keys() & _NEURST_KEYS:
        if config.keys() & _NEURST_KEYS.values():
            raise ArgumentError("build_lr_schedule: give the keys all with `lr_schedule.`, or all without.")
        prefixed = {key: value for key, value in config.items() if str(key).startswith("lr_schedule.")}
        _checked_dict("build_lr_schedule", prefixed, list(_NEURST_KEYS))
        config = {_NEURST_KEYS[key]: value for key, value in prefixed.items()}
    elif isinstance(config, str):
        config = {"class": config}
    given = _checked_dict("build_lr_schedule", config, ["class", "params"])
    if "class" not in given and given.get("params"):
        raise ArgumentError(f"build_lr_schedule: params need a class, one of {', '.join(_BY_NAME)}.")
    if given.get("class") is None:
        return None
    wanted = _normalized(_checks.text("build_lr_schedule: class", given["class"]))
    if wanted == "none":
        return None
    for short, kind in _BY_NAME.items():
        if wanted in (_normalized(short), _normalized(kind.__name__)):
            return kind(given.get("params"))
    raise ArgumentError(f"build_lr_schedule: class must be one of {', '.join(_BY_NAME)}, got {given['class']!r}.")


def _normalized(name: str) -> str:
    return name.lower().replace("_", "")


def _checked_dict(what: str, given: object, keys: list[str]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{what} must be a dict, got {given!r}.")
    for key in given:
        if key not in keys:
            raise ArgumentError(f"{what} has no key {key!r}.{_checks.suggestion(key, keys)}")
    return dict(given)
