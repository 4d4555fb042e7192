"""From an OptimizationConfig to a schedule and an optimizer."""

from collections.abc import Callable, Mapping
from typing import Any

from singa import optimizer, schedule
from singa._blame import prefixed
from singa.config._config import Config
from singa.config._optimization import OptimizationConfig
from singa.errors import ArgumentError

_OPTIMIZERS: dict[str, Callable[..., optimizer.Optimizer]] = {
    "sgd": optimizer.SGD,
    "adam": optimizer.Adam,
    "adamw": optimizer.AdamW,
    "lamb": optimizer.LAMB,
    "rmsprop": optimizer.RMSProp,
}
_SCHEDULES: dict[str, type[schedule.Schedule]] = {
    "constant": schedule.Constant,
    "stepwise": schedule.Stepwise,
    "exponential": schedule.Exponential,
    "polynomial": schedule.Polynomial,
    "cosine": schedule.Cosine,
    "noam": schedule.NoamSchedule,
    "inverse_sqrt": schedule.InverseSquareRootSchedule,
    "piecewise": schedule.PiecewiseSchedule,
}
_WARMUPS: dict[str, type[schedule.Schedule]] = {
    "linear": schedule.LinearWarmup,
    "polynomial": schedule.PolynomialWarmup,
}


class OptimizerFactory:
    """Builds the schedule and the optimizer that an `OptimizationConfig`, or a dict for one, describes.

    The config is copied, so later changes to it have no effect.

    >>> factory = OptimizerFactory({"optimizer": {"type": "sgd", "sgd": {"learning_rate": 0.5}}})
    >>> factory.build_optimizer().current_rate()
    0.5
    """

    def __init__(self, config: OptimizationConfig | Mapping[str, Any]) -> None:
        self._config = OptimizationConfig(config)
        if self._config.optimizer.type is None:
            raise ArgumentError(f"optimizer.type is needed: one of {', '.join(_OPTIMIZERS)}.")
        self._config.validate()
        if isinstance(config, Config):
            config.validate()  # for its restrictions, which a copy does not take over

    def build_learning_rate(self) -> schedule.Schedule:
        """Return the schedule, wrapped in its warm-up if there is one."""
        rule, curve, warmup = self._config.optimizer, self._config.learning_rate, self._config.warmup
        rate: schedule.Schedule
        if curve.type is None:
            with prefixed(f"optimizer.{rule.type}: "):
                rate = schedule.Constant(rule.get().learning_rate)
        else:
            with prefixed(f"learning_rate.{curve.type}: "):
                rate = _SCHEDULES[curve.type].from_config(_arguments(curve.get()))
        if warmup.type is None:
            return rate
        with prefixed(f"warmup.{warmup.type}: "):
            return _WARMUPS[warmup.type].from_config({"schedule": rate, **_arguments(warmup.get())})

    def build_optimizer(self, lr: float | Callable[[int], float] | None = None) -> optimizer.Optimizer:
        """Return the optimizer. `lr` is a rate or a schedule, by default the result of `build_learning_rate`."""
        rule, ema = self._config.optimizer, self._config.ema
        arguments = _arguments(rule.get())
        del arguments["learning_rate"]
        arguments["lr"] = self.build_learning_rate() if lr is None else lr
        if "weight_decay_rate" in arguments:
            arguments["weight_decay"] = arguments.pop("weight_decay_rate")
        if rule.type == "rmsprop":
            arguments["epsilon_inside"] = arguments["momentum"] > 0
        with prefixed("ema: "):
            arguments["ema"] = None if ema is None else optimizer.MovingAverage(**_arguments(ema))
        with prefixed(f"optimizer.{rule.type}: "):
            return _OPTIMIZERS[str(rule.type)](**arguments)


def _arguments(config: Config) -> dict[str, Any]:
    """The settings as keyword arguments.

    A setting of None is left out, so that the constructor's default applies. But if the setting's own default is not
    None, the None turns something off, and is passed on.
    """
    defaults = type(config)().as_dict()
    given = {key: value for key, value in config.as_dict().items() if key != "name"}
    return {key: value for key, value in given.items() if value is not None or defaults.get(key) is not None}
