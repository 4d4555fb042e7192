"""The one record of a parameter, and a parameter as something to compute with."""

from __future__ import annotations

from typing import Any, NamedTuple

from singa.engine.device import Device
from singa.engine.specs import Shape
from singa.graph import _sources, _trace
from singa.graph._array import Array
from singa.graph._value import DType, Value
from singa.proto.model_pb2 import FillerConf, ParamSpec
from singa.tensor import Tensor
from singa.tensor.internal import storage_of

_leaf = _trace.traced(_sources.leaf)


class Parameter(NamedTuple):
    """A parameter as a layer, a net or a Module lists it."""

    name: str
    """Within that owner: a Module puts its own name before those of its children's parameters."""
    spec: ParamSpec
    tensor: Tensor
    layer: str
    """The name of the layer that made it."""
    is_state: bool = False
    """A training forward writes it, as it does a batch norm's statistics."""
    default_filler: FillerConf | None = None
    """How it starts if its spec does not say."""


class ParameterArray(Array):
    """Stands for whatever its tensor holds at the time of each use. `Module.add_parameter` gives these."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._dtype, self._lengths = tensor, None, None

    @property
    def _value(self) -> Value:  # type: ignore[override]
        return _leaf(storage_of(self.tensor))

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> DType:
        return storage_of(self.tensor).array.dtype  # type: ignore[no-any-return]

    @property
    def device(self) -> Device:
        return self.tensor.device

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterArray, (self.tensor,)
