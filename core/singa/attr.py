"""Attributes of parameters and layers, passed to layers as `param_attr`, `bias_attr` and `layer_attr`."""

from dataclasses import dataclass
from typing import Any

from singa import _checks
from singa.errors import ArgumentError

__all__ = ["ExtraAttr", "ExtraLayerAttribute", "ParamAttr", "ParameterAttribute"]

_DEFAULT_STD = 0.01


@dataclass
class ParameterAttribute:
    """How one parameter is initialized and updated. A field left at None keeps the layer's or optimizer's setting."""

    name: str | None = None
    """Layers of one net that use the same name share one tensor."""
    is_static: bool = False
    """Never updated. Gradients still pass through its layer."""
    initial_std: float | None = None
    """With `initial_mean`, Gaussian initial values. If only one is given, the std is 0.01 or the mean 0."""
    initial_mean: float | None = None
    initial_max: float | None = None
    """With `initial_min`, uniform initial values."""
    initial_min: float | None = None
    l1_rate: float | None = None
    """After each step, shrink towards zero by the learning rate times this."""
    l2_rate: float | None = None
    """Replaces the optimizer's weight decay."""
    learning_rate: float | None = None
    """A multiplier of the optimizer's rate."""
    momentum: float | None = None
    """Replaces the optimizer's momentum."""
    gradient_clipping_threshold: float | None = None
    """If positive, a limit on the size of each element of the gradient."""
    sparse_update: bool = False
    """Update only the rows that get a gradient from the batch. An Embedding's step then costs only those rows."""

    def __post_init__(self) -> None:
        if self.name is not None:
            self.set_default_parameter_name(self.name)
        self.is_static = _checks.boolean("ParamAttr: is_static", self.is_static)
        self.sparse_update = _checks.boolean("ParamAttr: sparse_update", self.sparse_update)
        _check_numbers(self, "initial_mean", "initial_max", "initial_min")
        _check_numbers(self, "initial_std", "l1_rate", "l2_rate", "learning_rate", "gradient_clipping_threshold", low=0)
        _check_numbers(self, "momentum", low=0, high=1)
        if (self.initial_min is None) != (self.initial_max is None):
            raise ArgumentError("ParamAttr: a uniform start needs both initial_min and initial_max.")
        if self.initial_min is not None:
            _checks.real("ParamAttr: initial_max", self.initial_max, above=self.initial_min)
            if gaussian_of(self):
                raise ArgumentError("ParamAttr: give initial_mean and initial_std, or the uniform bounds, not both.")
        if self.is_static and self.sparse_update:
            raise ArgumentError("ParamAttr: a static parameter is never updated, so it cannot have sparse_update.")

    def set_default_parameter_name(self, name: str) -> None:
        """Set `name`, unless the attribute already has one."""
        if not _checks.text("ParamAttr: name", name):
            raise ArgumentError("ParamAttr: name must not be empty.")
        if self.name is None:
            self.name = name

    @property
    def attr(self) -> dict[str, Any]:
        """The fields that are set, as a dict with Paddle's keys."""
        start: dict[str, Any] = {"initial_smart": True}
        if gaussian := gaussian_of(self):
            start = {"initial_mean": gaussian[0], "initial_std": gaussian[1], "initial_strategy": 0}
        elif self.initial_min is not None and self.initial_max is not None:
            middle = (self.initial_min + self.initial_max) / 2
            start = {"initial_mean": middle, "initial_std": middle - self.initial_min, "initial_strategy": 1}
        rest = {
            "parameter_name": self.name,
            "is_static": self.is_static or None,
            "decay_rate_l1": self.l1_rate,
            "decay_rate": self.l2_rate,
            "learning_rate": self.learning_rate,
            "momentum": self.momentum,
            "gradient_clipping_threshold": self.gradient_clipping_threshold,
            "sparse_update": self.sparse_update or None,
            "sparse_remote_update": self.sparse_update or None,
        }
        return start | {key: value for key, value in rest.items() if value is not None}


def gaussian_of(attribute: ParameterAttribute) -> tuple[float, float] | None:
    """The mean and standard deviation of the initial values, if `attribute` asks for Gaussian ones."""
    if attribute.initial_mean is None and attribute.initial_std is None:
        return None
    return attribute.initial_mean or 0.0, _DEFAULT_STD if attribute.initial_std is None else attribute.initial_std


@dataclass
class ExtraLayerAttribute:
    """Settings that apply to a layer as a whole: dropout and gradient clipping at its output, and its device."""

    error_clipping_threshold: float | None = None
    """If positive, a limit on each element of the gradient that arrives at the layer's output."""
    drop_rate: float | None = None
    """Dropout on the layer's output, rescaled in training."""
    device: int | None = None
    """-1 is the CPU. From 0 up, it numbers the devices of the layer's engine, or the GPUs if that is a CPU engine."""

    def __post_init__(self) -> None:
        _check_numbers(self, "error_clipping_threshold", low=0)
        _check_numbers(self, "drop_rate", low=0, below=1)
        if self.device is not None:
            self.device = _checks.integer("ExtraLayerAttribute: device", self.device, -1)


def _check_numbers(attribute: object, *fields: str, **bounds: float) -> None:
    for field in fields:
        if (value := getattr(attribute, field)) is not None:
            setattr(attribute, field, _checks.real(f"{type(attribute).__name__}: {field}", value, **bounds))


ParamAttr = ParameterAttribute
ExtraAttr = ExtraLayerAttribute
