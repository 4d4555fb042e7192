"""Layers that join and split the paths of a net."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from singa import _checks, graph, ops
from singa.attr import ExtraLayerAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.layer import _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._shapes import SampleShape
from singa.tensor import convert


class _PassThrough(BuiltIn):
    """A layer that leaves its input on whatever device it is, and leaves integer ids unconverted."""

    _stepwise = True
    _needs_setup = False
    _reads_ids = True

    def _as_input(self, x: Any, copy: bool) -> Array:
        array = graph.as_array(f"{self.name}: the input", x, copy=copy)
        return graph.move(array, array.device, self._dtype) if convert.is_floating(x) else array


class Dummy(_PassThrough):
    """``y = x``. It gives a name to an input or an output of a net."""

    _kind = "dummy"
    _keywords: ClassVar = {"input_sample_shape": "in_shapes", "falg": "flag"}  # sic, in SINGA's manual
    _ignores_flag = True

    def _formula(self, x: Array) -> Array:
        return x


class Split(_PassThrough):
    """``[x] * num_output``, as copies. A net does not need this layer, since any layer may feed several others."""

    _kind = "split"
    _keywords: ClassVar = {"in_shape": "in_shapes", "input": "x", "grads": "dy"}
    _ignores_flag = True
    _many_outputs = True

    def __init__(
        self,
        name: str,
        num_output: int,
        input_sample_shape: Any = None,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.num_output = _checks.integer(f"{name}: num_output", num_output, 1, 1 << 16)
        self._set_up_if_given(input_sample_shape)

    def _output_shape(self, *samples: SampleShape) -> Any:
        return [samples[0]] * self.num_output

    def _formula(self, x: Array) -> list[Array]:
        return [graph.identity(x) for _ in range(self.num_output)]


class _Elementwise(BuiltIn):
    """A layer that combines two or more inputs of one shape, element by element."""

    _many_inputs = True
    _stepwise = True
    _needs_setup = False

    def _output_shape(self, *samples: SampleShape) -> Any:
        return _shapes.the_one_shape(self.name, samples)

    def _require_operands(self, shapes: Sequence[Shape]) -> None:
        if len(shapes) < 2:
            raise ShapeError(f"{self.name}: a {self._kind.title()} layer needs a list of two or more inputs, got one.")
        self._output_shape(*shapes)

    def _batch_shapes(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        self._require_operands(given)
        return super()._batch_shapes(given, has_lengths)


class Merge(_Elementwise):
    """``x1 + x2 + ...``, for two or more inputs of one shape.

    >>> Merge("sum")(ops.asarray([[1.0, 2.0]]), ops.asarray([[10.0, 20.0]])).tolist()
    [[11.0, 22.0]]
    """

    _kind = "merge"
    _keywords: ClassVar = {"in_shape": "in_shapes", "inputs": "x", "grad": "dy"}
    _ignores_flag = True

    def _formula(self, *inputs: Array) -> Array:
        self._require_operands([x.shape for x in inputs])
        return graph.total(inputs, self._engine)

    def _typical_spec(self) -> specs.Merge:
        return specs.Merge((1, 1), 2)


class Product(_Elementwise):
    """``x1 · x2 · ...``, element by element, for two or more inputs of one shape."""

    _kind = "product"

    def _formula(self, *inputs: Array) -> Array:
        self._require_operands([x.shape for x in inputs])
        with self._own_engine_and_stream():
            return functools.reduce(ops.multiply, inputs)


class _AlongAxis(BuiltIn):
    def _set_axis(self, axis: int) -> int:
        self._axis = _checks.integer(f"{self.name}: axis", axis, -32, 32)
        # Images may vary in size if the axis is that of their channels, first or last, or that of the batch.
        self._channel_axes = {1: (0,), -3: (0,), 3: (-1,), -1: (-1,), 0: _shapes.EITHER_END}.get(self._axis, ())
        return self._axis

    def _takes_steps(self, sample: SampleShape) -> bool:
        return self._axis == -1 or (len(sample) > 1 and _shapes.axis_of(self.name, self._axis, sample) > 1)


class Concat(_AlongAxis):
    """``numpy.concatenate([x1, x2, ...], axis)``. Axis 0 is the batch.

    >>> Concat("join", 1)(ops.ones((2, 3)), ops.ones((2, 4))).shape
    (2, 7)
    """

    _kind = "concat"
    _keywords: ClassVar = {"inputs": "x"}
    _many_inputs = True

    def __init__(
        self, name: str, axis: int, input_sample_shapes: Any = None, *, layer_attr: ExtraLayerAttribute | None = None
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.conf.concat_conf.axis = self._set_axis(axis)
        self._set_up_if_given(input_sample_shapes)

    def _output_shape(self, *samples: SampleShape) -> Any:
        axis = _shapes.axis_of(self.name, self._axis, samples[0])
        self._require_agreement([("N", *sample) for sample in samples], axis)
        if not axis:
            return samples[0]
        if any(sample[axis - 1] is None for sample in samples):
            raise ShapeError(f"{self.name}: axis {self._axis} must have a fixed size, got {samples}.")
        return *samples[0][: axis - 1], sum(sample[axis - 1] for sample in samples), *samples[0][axis:]

    def _require_agreement(self, shapes: Sequence[SampleShape], axis: int) -> None:
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
            found = ", ".join(map(str, shapes)).replace("'", "")
            raise ShapeError(f"{self.name}: its inputs may differ only along axis {self._axis}, got {found}.")

    def _formula(self, *inputs: Array) -> Array:
        axis = _shapes.axis_of(self.name, self._axis, inputs[0].shape[1:])
        self._require_agreement([x.shape for x in inputs], axis)
        return graph.concat(inputs, axis)


class Slice(_AlongAxis):
    """``numpy.split(x, slice_point, axis)``: the list of the pieces between those offsets. Axis 0 is the batch.

    >>> [piece.shape for piece in Slice("cut", 1, [3])(ops.ones((2, 7)))]
    [(2, 3), (2, 4)]
    """

    _kind = "slice"
    _keywords: ClassVar = {"grads": "dy"}
    _many_outputs = True

    def __init__(
        self,
        name: str,
        axis: int,
        slice_point: Sequence[int],
        input_sample_shape: Any = None,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.conf.slice_conf.axis = self._set_axis(axis)
        if not isinstance(slice_point, tuple | list | range) and getattr(slice_point, "ndim", 0) != 1:
            raise ArgumentTypeError(f"{name}: slice_point must be a list of offsets, got {slice_point!r}.")
        self._points = [_checks.integer(f"{name}: each slice_point", point) for point in slice_point]
        if any(a >= b for a, b in itertools.pairwise(self._points)):
            raise ArgumentError(f"{name}: slice_point must rise, got {slice_point}.")
        self.conf.slice_conf.slice_point = list(self._points)
        self._set_up_if_given(input_sample_shape)

    def _sizes(self, length: int | None) -> list[int]:
        if length is None or (self._points and self._points[-1] >= length):
            raise ShapeError(f"{self.name}: cannot cut an axis of size {length} at {self._points}.")
        return [end - start for start, end in itertools.pairwise([0, *self._points, length])]

    def _output_shape(self, *samples: SampleShape) -> Any:
        sample, axis = samples[0], _shapes.axis_of(self.name, self._axis, samples[0])
        if not axis:
            return [sample] * (len(self._points) + 1)
        return [(*sample[: axis - 1], size, *sample[axis:]) for size in self._sizes(sample[axis - 1])]

    def _formula(self, x: Array) -> list[Array]:
        axis = _shapes.axis_of(self.name, self._axis, x.shape[1:])
        return graph.split(x, axis, self._sizes(x.shape[axis]))
