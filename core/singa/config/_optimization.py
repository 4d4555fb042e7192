"""The settings of the optimizer, its rate and its warm-up. `name` fields are labels, and have no effect."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from singa.config._config import Config, OneOfConfig


class _Optimizer(Config):
    name: str | None = None
    learning_rate: float = 0.001
    """The rate if there is no schedule."""
    clipnorm: float | None = None
    clipvalue: float | None = None
    global_clipnorm: float | None = None


class SGDConfig(_Optimizer):
    """`singa.optimizer.SGD`."""

    name: str | None = "SGD"
    learning_rate: float = 0.01
    decay: float = 0.0
    nesterov: bool = False
    momentum: float = 0.0


class AdamConfig(_Optimizer):
    """`singa.optimizer.Adam`."""

    name: str | None = "Adam"
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
    amsgrad: bool = False


class AdamWeightDecayConfig(AdamConfig):
    """`singa.optimizer.AdamW`. It clips all gradients to a norm of 1, unless `gradient_clip_norm` is 0."""

    name: str | None = "AdamWeightDecay"
    weight_decay_rate: float = 0.0
    include_in_weight_decay: list[str] | None = None
    exclude_from_weight_decay: list[str] | None = None
    gradient_clip_norm: float | None = 1.0


class LAMBConfig(_Optimizer):
    """`singa.optimizer.LAMB`."""

    name: str | None = "LAMB"
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-6
    weight_decay_rate: float = 0.0
    exclude_from_weight_decay: list[str] | None = None
    exclude_from_layer_adaptation: list[str] | None = None


class RMSPropConfig(_Optimizer):
    """`singa.optimizer.RMSProp`. `epsilon` is inside the square root only if there is momentum."""

    name: str | None = "RMSprop"
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-7
    centered: bool = False


class OptimizerConfig(OneOfConfig):
    """The update rule."""

    sgd: SGDConfig = field(default_factory=SGDConfig)
    adam: AdamConfig = field(default_factory=AdamConfig)
    adamw: AdamWeightDecayConfig = field(default_factory=AdamWeightDecayConfig)
    lamb: LAMBConfig = field(default_factory=LAMBConfig)
    rmsprop: RMSPropConfig = field(default_factory=RMSPropConfig)


class ConstantLrConfig(Config):
    """`singa.schedule.Constant`."""

    name: str | None = "Constant"
    learning_rate: float = 0.1


class StepwiseLrConfig(Config):
    """`singa.schedule.Stepwise`."""

    name: str | None = "PiecewiseConstantDecay"
    boundaries: list[int] | None = None
    values: list[float] | None = None
    offset: int = 0

    _required = "boundaries", "values"


class DecayConfig(Config):
    """The settings common to the schedules that decay over `decay_steps`."""

    name: str | None = None
    initial_learning_rate: float | None = None
    decay_steps: int | None = None
    offset: int = 0

    _required = "initial_learning_rate", "decay_steps", "decay_rate"


class ExponentialLrConfig(DecayConfig):
    """`singa.schedule.Exponential`."""

    name: str | None = "ExponentialDecay"
    decay_rate: float | None = None
    staircase: bool | None = None


class PolynomialLrConfig(DecayConfig):
    """`singa.schedule.Polynomial`."""

    name: str | None = "PolynomialDecay"
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False


class CosineLrConfig(DecayConfig):
    """`singa.schedule.Cosine`."""

    name: str | None = "CosineDecay"
    alpha: float = 0.0


class NoamLrConfig(Config):
    """`singa.schedule.NoamSchedule`."""

    dmodel: int | None = None
    warmup_steps: int = 4000
    initial_factor: float = 1.0
    end_factor: float | None = None
    start_decay_at: int | None = 0
    decay_steps: int | None = None

    _required = ("dmodel",)


class InverseSqrtLrConfig(Config):
    """`singa.schedule.InverseSquareRootSchedule`."""

    peak_lr: float = 5e-4
    init_lr: float = 0.0
    warmup_steps: int = 4000


class PiecewiseLrConfig(Config):
    """`singa.schedule.PiecewiseSchedule`."""

    schedule_steps: list[int] | None = None
    schedule_lrs: list[float] | None = None

    _required = "schedule_steps", "schedule_lrs"


class LrConfig(OneOfConfig):
    """The schedule. With no `type`, the rate is the optimizer's own `learning_rate`."""

    constant: ConstantLrConfig = field(default_factory=ConstantLrConfig)
    stepwise: StepwiseLrConfig = field(default_factory=StepwiseLrConfig)
    exponential: ExponentialLrConfig = field(default_factory=ExponentialLrConfig)
    polynomial: PolynomialLrConfig = field(default_factory=PolynomialLrConfig)
    cosine: CosineLrConfig = field(default_factory=CosineLrConfig)
    noam: NoamLrConfig = field(default_factory=NoamLrConfig)
    inverse_sqrt: InverseSqrtLrConfig = field(default_factory=InverseSqrtLrConfig)
    piecewise: PiecewiseLrConfig = field(default_factory=PiecewiseLrConfig)

    def _scalar_hint(self, value: object) -> str:
        if isinstance(value, int | float):
            return f" For a fixed rate, write {{type: constant, constant: {{learning_rate: {value}}}}}."
        return super()._scalar_hint(value)


class LinearWarmupConfig(Config):
    """`singa.schedule.LinearWarmup`."""

    name: str | None = "linear"
    warmup_learning_rate: float = 0.0
    warmup_steps: int | None = None

    _required = ("warmup_steps",)


class PolynomialWarmupConfig(Config):
    """`singa.schedule.PolynomialWarmup`."""

    name: str | None = "polynomial"
    power: float = 1.0
    warmup_steps: int | None = None

    _required = ("warmup_steps",)


class WarmupConfig(OneOfConfig):
    """The warm-up, if any."""

    linear: LinearWarmupConfig = field(default_factory=LinearWarmupConfig)
    polynomial: PolynomialWarmupConfig = field(default_factory=PolynomialWarmupConfig)


class EMAConfig(Config):
    """`singa.optimizer.MovingAverage`."""

    name: str | None = "ExponentialMovingAverage"
    average_decay: float = 0.99
    start_step: int = 0
    dynamic_decay: bool = True
    trainable_weights_only: bool = True


class OptimizationConfig(Config):
    """The settings from which `OptimizerFactory` builds a schedule and an optimizer.

    >>> OptimizationConfig({"optimizer": {"type": "AdamW"}}).optimizer.get().epsilon
    1e-07
    """

    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    learning_rate: LrConfig = field(default_factory=LrConfig)
    warmup: WarmupConfig = field(default_factory=WarmupConfig)
    ema: EMAConfig | None = None


def get_optimizer_config(config: OptimizationConfig | Mapping[str, Any]) -> Any:
    """The settings of the chosen optimizer, such as an `AdamConfig`, or None."""
    return _as_config(config).optimizer.get()


def get_lr_config(config: OptimizationConfig | Mapping[str, Any]) -> Any:
    """The settings of the chosen schedule, such as a `CosineLrConfig`, or None."""
    return _as_config(config).learning_rate.get()


def _as_config(config: OptimizationConfig | Mapping[str, Any]) -> OptimizationConfig:
    return config if isinstance(config, OptimizationConfig) else OptimizationConfig(config)
