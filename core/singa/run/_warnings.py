"""Warnings for settings that are valid, but probably do not do what the user meant."""

from collections.abc import Iterator

from singa.config import OptimizationConfig, OptimizerFactory
from singa.config.internal import DecayConfig, unselected_settings
from singa.run._settings import RunConfig


def setting_warnings(config: RunConfig, steps: int) -> Iterator[str]:
    """The text of each warning for the resolved settings of a run that is `steps` long."""
    for name, chosen, unused in unselected_settings(config.optimization):
        yield f"optimization.{name}.{unused} has no effect, since the type is {chosen}."
    rule = config.optimization.optimizer.get()
    if config.optimization.learning_rate.type and rule.learning_rate != type(rule).learning_rate:
        yield "The optimizer's own learning_rate has no effect beside a schedule."
    yield from _zero_rate_warnings(config.optimization, steps)
    if config.checkpoints.mode.lower() == "max" and config.checkpoints.best is None:
        yield "checkpoints.mode is max, but checkpoints.best names no figure. Its default is val_cost."
    if (config.validation.every or 0) > steps:
        yield f"validation.every is {config.validation.every}, but the run has only {steps} steps."


def _zero_rate_warnings(optimization: OptimizationConfig, steps: int) -> Iterator[str]:
    curve, warmup = optimization.learning_rate.get(), optimization.warmup.get()
    if not isinstance(curve, DecayConfig) or curve.decay_steps is None or getattr(curve, "cycle", False):
        return
    end, warm = curve.decay_steps + curve.offset, warmup.warmup_steps if warmup else 0
    if OptimizerFactory(optimization).build_learning_rate()(max(end, warm)):
        return
    if warm and warm >= end:
        yield f"The warm-up aims at a rate of 0: it takes {warm} steps, and the decay ends at step {end}. Shorten it."
    elif end < steps:
        key = f"optimization.learning_rate.{optimization.learning_rate.type}.decay_steps"
        yield f"The learning rate is 0 for the last {steps - end} of the run's {steps} steps. Raise {key}."
