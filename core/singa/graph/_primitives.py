"""The primitives that move data about, and those that run Python on the host."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa.engine import dispatch, specs
from singa.engine.device import HOST, Device
from singa.engine.kernel import RowSparse
from singa.engine.specs import Shape
from singa.graph._value import Data, DType, Primitive
from singa.tensor import compute


class Identity(Primitive):
    name, aliases = "identity", True

    def run(self, *inputs: Any) -> Sequence[Data]:
        return inputs


class StopGradient(Identity):
    differentiable = False


class Move(Primitive):
    """A copy on another device or in another dtype."""

    name, on_host = "move", True

    def __init__(self, source: Device, target: Device, dtype: DType) -> None:
        self.source, self.target, self.dtype = source, target, dtype

    def run(self, *inputs: Any) -> Sequence[Data]:
        with np.errstate(invalid="ignore"):
            return (compute.moved(inputs[0], self.source, self.target, self.dtype),)


class Clone(Primitive):
    name, rearranges = "clone", True

    def __init__(self, device: Device) -> None:
        self.device = device

    def run(self, *inputs: Any) -> Sequence[Data]:
        return (compute.clone(inputs[0], self.device),)


class Reshape(Primitive):
    name, aliases, rearranges = "reshape", True, True

    def __init__(self, shape: Shape, device: Device) -> None:
        self.shape, self.device = shape, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        return (compute.reshape(inputs[0], self.shape, self.device),)


class Permute(Primitive):
    name, aliases, rearranges = "permute", True, True

    def __init__(self, axes: tuple[int, ...], device: Device) -> None:
        self.axes, self.device = axes, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        (x,) = inputs
        if self.device is HOST or len(self.axes) <= 4:
            return (compute.transpose(x, self.axes, self.device),)
        strides = _row_major_strides(x.shape)
        shape, steps = zip(*((x.shape[axis], strides[axis]) for axis in self.axes), strict=True)
        return (_strided_copy(x, shape, steps, 0, self.device),)


class Slice(Primitive):
    """The elements at a `range` of positions on each axis."""

    name, aliases, rearranges = "slice", True, True

    def __init__(self, ranges: Sequence[range], device: Device) -> None:
        self.ranges, self.device = ranges, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        (x,) = inputs
        if self.device is HOST:
            return (x[*(slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in self.ranges), ...],)
        return (_strided_copy(x, *_block(self.ranges, x.shape), self.device),)


class Place(Primitive):
    """The reverse of `Slice`: zeros of `shape`, with the input at those positions. It takes floating-point values."""

    name, rearranges = "place", True

    def __init__(self, ranges: Sequence[range], shape: Shape, device: Device) -> None:
        self.ranges, self.shape, self.device = ranges, shape, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        (x,), device = inputs, self.device
        dtype, (block, steps, start) = compute.NAMES[x.dtype], _block(self.ranges, self.shape)
        fill = specs.Map((math.prod(self.shape),), (), 1, (specs.Instruction("positive", (0,)),), (1,), dtype=dtype)
        (zeros,) = dispatch.run(fill, device, (0.0,))
        copy = specs.StridedCopy(block, steps, _row_major_strides(block), dtype=dtype)
        dispatch.run(copy, device, zeros, compute.row_major(x, device).reshape((x.size,)), start, 0)
        return (zeros.reshape(self.shape),)


class Concat(Primitive):
    name, rearranges = "concat", True

    def __init__(self, axis: int, device: Device) -> None:
        self.axis, self.device = axis, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        return (compute.concatenate(inputs, self.axis, self.device),)


class Split(Primitive):
    """The reverse of `Concat`."""

    name, aliases, rearranges = "split", True, True

    def __init__(self, axis: int, sizes: Sequence[int], device: Device) -> None:
        self.axis, self.sizes, self.device = axis, sizes, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        if self.device is HOST:
            return np.split(inputs[0], np.cumsum(self.sizes[:-1], dtype=int), self.axis)
        return compute.split(inputs[0], self.axis, self.sizes, self.device)


class Densify(Primitive):
    """Makes a `RowSparse` gradient a dense matrix. A dense one passes through."""

    name, aliases, takes_sparse, rearranges = "identity", True, True, True

    def __init__(self, rows: int, device: Device) -> None:
        self.rows, self.device = rows, device

    def run(self, *inputs: Any) -> Sequence[Data]:
        return [compute.scatter(*x, self.rows, self.device) if type(x) is RowSparse else x for x in inputs]


class SparseSum(Densify):
    """The sum of gradients that may be `RowSparse`. The sum is sparse if all of them are."""

    name, aliases, rearranges = "add", False, False

    def run(self, *inputs: Any) -> Sequence[Data]:
        if not all(type(x) is RowSparse for x in inputs):
            return (compute.total(super().run(*inputs), self.device),)
        rows, values = zip(*inputs, strict=True)
        return (RowSparse(np.concatenate(rows), compute.concatenate(values, 0, self.device)),)


class Host(Primitive):
    """``function(*inputs, **options)`` on the host: arithmetic on integers, and checks of labels and ids."""

    differentiable, has_effect, runs_at_once, on_host = False, True, True, True

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], dtype: DType) -> None:
        self.function, self.options, self.dtype = function, options, dtype
        self.name = getattr(function, "__name__", "a function")

    def run(self, *inputs: Any) -> Sequence[Data]:
        result = self.function(*inputs, **self.options)
        if self.dtype.kind != "O":  # NumPy gives a scalar for shape (), and widens the sums of small integers
            result = np.asarray(result).astype(self.dtype, copy=False)
        return (result,)

    @property
    def key(self) -> object:
        return (self.function, self.options) if self._is_comparable() else object()

    def _is_comparable(self) -> bool:
        """Whether `function` and `options` identify the work. A closure or an array among them may hide other data."""
        has_simple_options = all(isinstance(value, int | str | tuple | None) for value in self.options.values())
        return has_simple_options and not getattr(self.function, "__closure__", None)

    def repeats(self, other: Any) -> bool:
        """Whether this gives the same result as `other`, which has the same function and inputs.

        The options `what` and `owner` are ignored, since they only name the caller in error messages.
        """
        options = [
            {key: value for key, value in each.options.items() if key not in ("what", "owner")}
            for each in (self, other)
        ]
        are_comparable = self._is_comparable() and other._is_comparable()
        return are_comparable and options[0] == options[1] and self.dtype == other.dtype


def _row_major_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _block(ranges: Sequence[range], shape: Shape) -> tuple[Shape, tuple[int, ...], int]:
    """The shape, the strides and the start of `ranges` within a row-major array of `shape`."""
    pairs = list(zip(ranges, _row_major_strides(shape), strict=True))
    steps = tuple(r.step * stride if len(r) > 1 else stride for r, stride in pairs)
    return tuple(map(len, ranges)), steps, sum(r.start * stride for r, stride in pairs)


def _strided_copy(x: Data, shape: Shape, strides: tuple[int, ...], start: int, device: Device) -> Data:
    y = device.empty((math.prod(shape),), x.dtype)
    copy = specs.StridedCopy(shape, _row_major_strides(shape), strides, dtype=compute.NAMES[x.dtype])
    dispatch.run(copy, device, y, x.reshape((x.size,)), 0, start)
    return y.reshape(shape)
