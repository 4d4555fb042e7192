"""How a parameter is listed, and how it is used as an array."""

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
    """The name within that owner. A Module puts its own name before the names of its children's parameters."""
    spec: ParamSpec
    tensor: Tensor
    layer: str
    """The name of the layer that made it."""
    is_state: bool = False
    """Whether a forward pass in training writes it, as it does a batch norm's statistics."""
    default_filler: FillerConf | None = None
    """How it is initialised if its spec has no filler."""


class ParameterArray(Array):
    """An array that reads its tensor's current values at each use. `Module.add_parameter` returns these."""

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
