"""Layers that give their input another shape."""

import math
from collections.abc import Sequence
from typing import Any

from singa import _checks, graph
from singa.attr import ExtraLayerAttribute
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.layer import _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._shapes import SampleShape


class _Reshaping(BuiltIn):
    def _only_reshapes(self) -> bool:
        return not (self._layer_attr.drop_rate or self._layer_attr.error_clipping_threshold)


class Flatten(_Reshaping):
    """``x.reshape(prod(shape[:axis]), prod(shape[axis:]))``. Axis 0 is the batch, and ``axis=0`` gives a vector.

    >>> import numpy as np
    >>> Flatten("flat")(np.zeros((4, 3, 2, 2))).shape
    (4, 12)
    """

    _kind = "flatten"

    def __init__(
        self, name: str, axis: int = 1, input_sample_shape: Any = None, *, layer_attr: ExtraLayerAttribute | None = None
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._axis = self.conf.flatten_conf.axis = _checks.integer(f"{name}: axis", axis, -32, 32)
        self._set_up_if_given(input_sample_shape)

    def _output_shape(self, *samples: SampleShape) -> Any:
        axis = _shapes.axis_of(self.name, self._axis, samples[0])
        return (math.prod(samples[0][axis - 1 :]) if axis else 1,)

    def _formula(self, x: Array) -> Array:
        axis = _shapes.axis_of(self.name, self._axis, x.shape[1:])
        return graph.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])) if axis else (x.size,))


class Reshape(_Reshaping):
    """``x.reshape(N, *shape)``, for a batch of N samples. One size in `shape` may be -1, and is then inferred."""

    _kind = "reshape"

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        input_sample_shape: Any = None,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        if not isinstance(shape, tuple | list):
            raise ArgumentTypeError(f"{name}: shape must be a tuple of integers, got {shape!r}.")
        self._target = tuple(_checks.integer(f"{name}: each axis of shape", size, -1) for size in shape)
        if 0 in self._target or self._target.count(-1) > 1 or len(self._target) > 31:
            raise ArgumentError(f"{name}: shape needs at most 31 positive sizes, of which one may be -1; got {shape}.")
        self._set_up_if_given(input_sample_shape)

    def _output_shape(self, *samples: SampleShape) -> Any:
        size = math.prod(samples[0])
        shape = tuple(size // -math.prod(self._target) if axis < 0 else axis for axis in self._target)
        if math.prod(shape) != size:
            raise ShapeError(f"{self.name}: samples of shape {samples[0]} cannot become {self._target}.")
        return shape

    def _formula(self, x: Array) -> Array:
        return graph.reshape(x, (*x.shape[:1], *self._output_shape(x.shape[1:])))
