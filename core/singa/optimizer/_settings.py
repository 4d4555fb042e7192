"""A parameter's own settings, read from its ParamSpec."""

from collections.abc import Callable
from typing import NamedTuple, Self

from singa import _checks
from singa.errors import UnsupportedError
from singa.optimizer._penalties import FUSED_REGULARIZERS, Regularizer
from singa.proto.model_pb2 import ParamSpec


class ParameterSettings(NamedTuple):
    """Per-parameter settings from a ParamAttr, such as momentum and the L1 rate."""

    decay_mult: float = 1.0
    l1_rate: float = 0.0
    momentum: float | None = None
    clamp: float = 0.0
    is_static: bool = False
    sparse: bool | None = None
    """Whether only the rows with a gradient are updated. None leaves that to the gradient's form."""
    source: str = ""
    """The spec's text when it was registered, by which a later change to it is noticed."""

    @classmethod
    def of(
        cls, name: str, spec: ParamSpec, regularizer: Regularizer | None, check_momentum: Callable[[str, float], float]
    ) -> Self:
        """The settings in `spec`, under an optimizer with that `regularizer`."""
        decay_mult, l1_rate, clamp = (
            _checks.real(f"{name}: {field}", getattr(spec, field), 0) for field in ("decay_mult", "l1_rate", "clamp")
        )
        momentum = None
        if spec.HasField("momentum") and not spec.is_static:
            momentum = check_momentum(f"{name}: momentum", spec.momentum)
        if spec.HasField("regularizer"):
            decay_mult = 1.0
        elif decay_mult not in (0, 1) and regularizer and type(regularizer) not in FUSED_REGULARIZERS:
            raise UnsupportedError(f"{name}: decay_mult can scale an L2Regularizer only, not {regularizer!r}.")
        return cls(decay_mult, l1_rate, momentum, clamp, spec.is_static, spec.sparse_update, repr(spec))


UNREGISTERED = ParameterSettings()
