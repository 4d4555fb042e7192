"""Layers that only converted Caffe nets have."""

import functools
from collections.abc import Sequence
from typing import Any

from singa import _checks, graph, ops
from singa.engine.specs import Shape
from singa.errors import ShapeError
from singa.graph import Array
from singa.layer import _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._normalization import Softmax
from singa.layer._shapes import SampleShape


class _CaffeLayer(BuiltIn):
    _channel_axes = (0,)  # Caffe's images always have their channels first


class Maximum(_CaffeLayer):
    """``max(x1, x2, ...)`` by element, for finite inputs of one shape. On a tie, the first input gets the gradient."""

    _kind = "maximum"
    _many_inputs = True

    def _output_shape(self, *samples: SampleShape) -> Any:
        return _shapes.the_one_shape(self.name, samples)

    def _formula(self, *inputs: Array) -> Array:
        self._output_shape(*(x.shape for x in inputs))
        return functools.reduce(lambda best, x: ops.where(x > best, x, best), inputs)


class Gate(_CaffeLayer):
    """``x · gate``, where `gate` has only the leading axes of `x`, such as one factor for each sample and channel."""

    _kind = "gate"
    _many_inputs = True

    def _output_shape(self, *samples: SampleShape) -> Any:
        x, gate = samples[0], list(samples[-1])
        while gate[-1:] == [1]:
            gate.pop()
        if len(samples) != 2 or list(x[: len(gate)]) != gate:
            raise ShapeError(f"{self.name}: it needs an input and a factor with its leading axes, got {samples}.")
        return x

    def _formula(self, x: Array, gate: Array) -> Array:
        self._output_shape(x.shape[1:], gate.shape[1:])
        if x.shape[0] != gate.shape[0]:
            raise ShapeError(f"{self.name}: its inputs must have one batch size, got {x.shape} and {gate.shape}.")
        return x * graph.reshape(gate, (*gate.shape, *[1] * x.ndim)[: x.ndim])


class Crop(_CaffeLayer):
    """The first input, cut to the sizes of the second from `axis` on. `offsets` has one start, or one for each axis."""

    _kind = "crop"
    _many_inputs = True

    def __init__(self, name: str, axis: int, offsets: Sequence[int]) -> None:
        super().__init__(name)
        self._axis = _checks.integer(f"{name}: axis", axis, -32, 32)
        self._offsets = [_checks.integer(f"{name}: each offset", offset, 0) for offset in offsets] or [0]

    def _output_shape(self, *samples: SampleShape) -> Any:
        if len(samples) != 2:
            raise ShapeError(f"{self.name}: it needs an input and one that gives the size, got {samples}.")
        return tuple(map(len, self._ranges((1, *samples[0]), (1, *samples[1]))[1:]))

    def _ranges(self, shape: Shape, like: Shape) -> list[range]:
        axis = _shapes.axis_of(self.name, self._axis, shape[1:])
        starts = self._offsets * (len(shape) - axis) if len(self._offsets) == 1 else self._offsets
        cut = [range(start, start + size) for start, size in zip(starts, like[axis:], strict=False)]
        fits = len(shape) == len(like) == axis + len(starts)
        if not fits or any(part.stop > size for part, size in zip(cut, shape[axis:], strict=True)):
            raise ShapeError(f"{self.name}: cannot cut {like[axis:]} out of {shape[axis:]} at offsets {self._offsets}.")
        return [*map(range, shape[:axis]), *cut]

    def _formula(self, x: Array, like: Array) -> Array:
        return graph.take_ranges(x, self._ranges(x.shape, like.shape))


class Absolute(BuiltIn):
    """``|x|``."""

    _kind = "absolute"
    _stepwise = True

    def _formula(self, x: Array) -> Array:
        with self._own_engine_and_stream():
            return abs(x)


class Power(_CaffeLayer):
    """``(shift + scale · x)^power``."""

    _kind = "power"

    def __init__(self, name: str, power: float, scale: float, shift: float) -> None:
        super().__init__(name)
        self.power = _checks.real(f"{name}: power", power)
        self.scale = _checks.real(f"{name}: scale", scale)
        self.shift = _checks.real(f"{name}: shift", shift)

    def _formula(self, x: Array) -> Array:
        base = x * self.scale + self.shift
        return base if self.power == 1 else base**self.power


class AxisSoftmax(Softmax):
    """The softmax along one axis alone, such as over the channels of each pixel."""

    _channel_axes = (0,)

    def __init__(self, name: str, along: int) -> None:
        super().__init__(name, -1)
        self._stepwise = False
        self.along = _checks.integer(f"{name}: axis", along, -32, 32)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        _shapes.axis_of(self.name, self.along, sample)
        return sample

    def _formula(self, x: Array) -> Array:
        axes = list(range(x.ndim))
        axes[self.along], axes[-1] = axes[-1], axes[self.along]
        return graph.permute(super()._formula(graph.permute(x, tuple(axes))), tuple(axes))


# Checkpoints store these names, and those of their arguments.
LAYERS = Absolute, AxisSoftmax, Crop, Gate, Maximum, Power
