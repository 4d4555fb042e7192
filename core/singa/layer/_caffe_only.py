"""Layers that only converted Caffe nets have."""

import functools
from typing import Any

from singa import _checks, graph, ops
from singa.errors import ShapeError
from singa.graph import Array
from singa.layer import _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._normalization import Softmax
from singa.layer._shapes import SampleShape


class _Combining(BuiltIn):
    _many_inputs = True

    def __init__(self, name: str) -> None:
        super().__init__(name)

    def _output_shape(self, *samples: SampleShape) -> Any:
        return _shapes.the_one_shape(self.name, samples)


class Product(_Combining):
    """The element-wise product of two or more tensors of one shape."""

    _kind = "product"

    def _call(self, *inputs: Array) -> Array:
        self._output_shape(*(x.shape for x in inputs))
        return functools.reduce(ops.multiply, inputs)


class Maximum(_Combining):
    """The element-wise maximum of two or more finite tensors of one shape. On a tie, the first takes the gradient."""

    _kind = "maximum"

    def _call(self, *inputs: Array) -> Array:
        self._output_shape(*(x.shape for x in inputs))
        return functools.reduce(lambda best, x: ops.where(x > best, x, best), inputs)


class Gate(_Combining):
    """The first input times the second, which has only its leading axes, such as one factor for each channel."""

    _kind = "gate"

    def _output_shape(self, *samples: SampleShape) -> Any:
        x, gate = samples[0], list(samples[-1])
        while gate[-1:] == [1]:
            gate.pop()
        if len(samples) != 2 or list(x[: len(gate)]) != gate:
            raise ShapeError(f"{self.name}: it needs an input and a factor with its leading axes, got {samples}.")
        return x

    def _call(self, x: Array, gate: Array) -> Array:  # type: ignore[override]
        if x.shape[0] != gate.shape[0]:
            raise ShapeError(f"{self.name}: its inputs must have one batch size, got {x.shape} and {gate.shape}.")
        return x * graph.reshape(gate, (*gate.shape, *[1] * x.ndim)[: x.ndim])


class Power(BuiltIn):
    """``(shift + scale · x)^power``."""

    _kind = "power"

    def __init__(self, name: str, power: float, scale: float, shift: float) -> None:
        super().__init__(name)
        self.power = _checks.real(f"{name}: power", power)
        self.scale = _checks.real(f"{name}: scale", scale)
        self.shift = _checks.real(f"{name}: shift", shift)

    def _call(self, x: Array) -> Array:  # type: ignore[override]
        base = x * self.scale + self.shift
        return base if self.power == 1 else base**self.power


class AxisSoftmax(Softmax):
    """The softmax along one axis alone, such as over the channels of each pixel."""

    def __init__(self, name: str, along: int) -> None:
        super().__init__(name, -1)
        self._stepwise = False
        self.along = _checks.integer(f"{name}: axis", along, -32, 32)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        _shapes.axis_of(self.name, self.along, sample)
        return sample

    def _call(self, x: Array) -> Array:  # type: ignore[override]
        axes = list(range(x.ndim))
        axes[self.along], axes[-1] = axes[-1], axes[self.along]
        return graph.permute(super()._call(graph.permute(x, tuple(axes))), tuple(axes))


# Checkpoints store these names, and those of their arguments.
LAYERS = AxisSoftmax, Gate, Maximum, Power, Product
