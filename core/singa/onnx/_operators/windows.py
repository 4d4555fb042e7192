"""Convolution and pooling over any number of axes, from kernels that take two axes and equal padding at both ends."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from singa import graph, ops
from singa.engine import specs
from singa.errors import ShapeError, UnsupportedError
from singa.graph import Array
from singa.onnx._operators.layout import along
from singa.ops.internal import call_like

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Sizes = Sequence[int]


class WindowAxis(NamedTuple):
    """How a window slides along one axis."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def transposed_size(self) -> int:
        """The size of a transposed convolution's output, before its padding is cut off."""
        return (self.size - 1) * self.stride + self.span

    def count(self, ceil: int = 0) -> int:
        """The number of windows. Rounding up never adds one that starts past the input."""
        count = (self.before + self.size + self.after - self.span + (self.stride - 1) * ceil) // self.stride + 1
        return count - 1 if ceil and (count - 1) * self.stride >= self.before + self.size else count

    def padded_by(self, total: int, auto_pad: AutoPad) -> "WindowAxis":
        """A copy with `total` cells of padding, split between the ends as `auto_pad` says."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def tap(self, offset: int, count: int) -> slice:
        """The slice of the padded input that has the cell at `offset` in each of `count` windows."""
        return slice(offset * self.dilation, offset * self.dilation + (count - 1) * self.stride + 1, self.stride)


def _axes(x: Array, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes) -> list[WindowAxis]:
    rank = len(kernel)
    settings = (
        kernel,
        strides or [1] * rank,
        dilations or [1] * rank,
        pads[:rank] or [0] * rank,
        pads[rank:] or [0] * rank,
    )
    if not rank or {len(each) for each in settings} != {x.ndim - 2} or np.min(settings[:3]) < 1 or not x.size:
        raise ShapeError(f"a window {list(kernel)} with strides {list(strides)} does not fit an input {x.shape}.")
    return [WindowAxis(*fields) for fields in zip(x.shape[2:], *settings, strict=True)]


def _with_auto_pad(axes: list[WindowAxis], auto_pad: AutoPad, ceil: int = 0) -> list[WindowAxis]:
    """The axes with `auto_pad` applied. Raises unless a window fits along each."""
    if auto_pad.startswith("SAME"):
        axes = [a.padded_by(max((-(-a.size // a.stride) - 1) * a.stride + a.span - a.size, 0), auto_pad) for a in axes]
    for axis in axes:
        if axis.count(ceil) < 1 or min(axis.before, axis.after) < 0:
            raise ShapeError(f"its window spans {axis.span} cells, but the input has only {axis.size} and its padding.")
    return axes


def _as_image(x: Array, axes: list[WindowAxis]) -> tuple[tuple[int, ...], list[WindowAxis]]:
    """The shape and the axes with which the kernels take `x`. A signal becomes an image of height 1."""
    axes = [WindowAxis(1, 1), *axes][-2:]
    return (*x.shape[:2], *[axis.size for axis in axes]), axes


def _convolved(x: Array, weight: Array, bias: Array | None, axes: list[WindowAxis], groups: int) -> Array:
    """The convolution of `x`. Only the first axis of `weight` counts, so the filters may be the rows of a matrix."""
    filters, taps = len(weight), math.prod([axis.kernel for axis in axes])
    fits = groups > 0 and filters % groups == 0 and weight.size * groups == filters * x.shape[1] * taps > 0
    if not fits or x.shape[1] % groups or (bias is not None and bias.shape != (filters,)):
        raise ShapeError(f"weights {weight.shape} in {groups} groups do not fit an input {x.shape}.")
    if len(axes) > 2:
        return _convolved_by_slices(x, weight, bias, axes, groups)
    if any(axis.before != axis.after for axis in axes):
        x = ops.pad(x, [(0, 0), (0, 0), *[(axis.before, axis.after) for axis in axes]])
        axes = [axis._replace(size=size, before=0, after=0) for axis, size in zip(axes, x.shape[2:], strict=True)]
    shape, plane = _as_image(x, axes)
    _, kernel, stride, dilation, pad, _ = zip(*plane, strict=True)
    fields = shape, filters, kernel, stride, pad, dilation, groups, bias is not None
    result = len(x), filters, *[axis.count() for axis in axes]
    call = call_like(x, "Convolution", fields, result, view=None if shape == x.shape else shape)
    return graph.kernel(call, x, weight.reshape(filters, -1), bias)[0]


def _convolved_by_slices(x: Array, weight: Array, bias: Array | None, axes: list[WindowAxis], groups: int) -> Array:
    """A convolution over three or more axes, as a sum of convolutions with the first axis moved into the batch."""
    (first, *others), count, terms = axes, axes[0].count(), []
    x = ops.moveaxis(ops.pad(x, [(0, 0), (0, 0), (first.before, first.after), *[(0, 0)] * len(others)]), 2, 1)
    weight = weight.reshape(len(weight), x.shape[2] // groups, first.kernel, -1)
    for offset in range(first.kernel):
        slices = along(x, 1, first.tap(offset, count)).reshape(-1, *x.shape[2:])
        terms.append(_convolved(slices, weight[:, :, offset], None if offset else bias, others, groups))
    return ops.moveaxis(graph.total(terms).reshape(len(x), count, *terms[0].shape[1:]), 1, 2)


def _conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    axes = _with_auto_pad(_axes(x, weight.shape[2:] or kernel_shape, strides, dilations, pads), auto_pad)
    return _convolved(x, weight, bias, axes, group)


def _conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    if min([*pads, *output_padding], default=0) < 0:
        raise ShapeError(f"its pads {list(pads)} and output_padding {list(output_padding)} must not be negative.")
    kernel, axes, lengths = weight.shape[2:], [], []
    for at, axis in enumerate(_axes(x, kernel, strides, dilations, pads)):
        length = axis.transposed_size + (output_padding[at] if output_padding else 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[at - len(kernel)] if output_shape else axis.size * axis.stride
            axis = axis.padded_by(max(length - wanted, 0), auto_pad)
            length = max(length, wanted)
        axes.append(axis)
        lengths.append(length - axis.before - axis.after)
    fits = group > 0 and len(weight) == x.shape[1] and len(weight) % group == 0 and weight.size > 0
    if not fits or (bias is not None and bias.shape != (group * weight.shape[1],)):
        raise ShapeError(f"weights {weight.shape} in {group} groups do not fit an input {x.shape}.")
    if min(lengths) < 1:
        raise ShapeError(f"its pads leave nothing of the output for an input {x.shape}.")
    return _transposed(x, weight, bias, axes, lengths, group)


def _transposed(
    x: Array, weight: Array, bias: Array | None, axes: list[WindowAxis], lengths: Sizes, groups: int
) -> Array:
    """A transposed convolution to the sizes `lengths`. If the kernel cannot give those, its full output is cropped."""
    extras = [length - axis.transposed_size + 2 * axis.before for axis, length in zip(axes, lengths, strict=True)]
    filters = groups * weight.shape[1]
    if len(axes) <= 2 and all(0 <= extra < axis.stride for axis, extra in zip(axes, extras, strict=True)):
        shape, plane = _as_image(x, axes)
        _, kernel, stride, dilation, pad, _ = zip(*plane, strict=True)
        fields = shape, filters, kernel, stride, pad, dilation, groups, bias is not None, (0, *extras)[-2:]
        view = None if shape == x.shape else shape
        call = call_like(x, "ConvTranspose", fields, (len(x), filters, *lengths), view=view)
        return graph.kernel(call, x, weight.reshape(len(weight), -1), bias)[0]
    y = _transposed_unpadded(x, weight, [axis._replace(before=0, after=0) for axis in axes], groups)
    ends = [axis.before + length for axis, length in zip(axes, lengths, strict=True)]
    y = ops.pad(y, [(0, 0), (0, 0), *[(0, max(end - size, 0)) for end, size in zip(ends, y.shape[2:], strict=True)]])
    y = y[..., *[slice(axis.before, end) for axis, end in zip(axes, ends, strict=True)]]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(axes))


def _transposed_unpadded(x: Array, weight: Array, axes: list[WindowAxis], groups: int) -> Array:
    """A transposed convolution with no padding or bias. Over three or more axes it is as `_convolved_by_slices`."""
    if len(axes) <= 2:
        return _transposed(x, weight, None, axes, [axis.transposed_size for axis in axes], groups)
    (first, *others), terms = axes, []
    slices = ops.moveaxis(x, 2, 1).reshape(-1, x.shape[1], *x.shape[3:])
    for offset in range(first.kernel):
        y = _transposed_unpadded(slices, weight[:, :, offset], others, groups)
        ranges = range(len(x)), range(first.transposed_size)[first.tap(offset, first.size)], *map(range, y.shape[1:])
        terms.append(
            graph.place(y.reshape(len(x), -1, *y.shape[1:]), ranges, (len(x), first.transposed_size, *y.shape[1:]))
        )
    return ops.moveaxis(graph.total(terms), 1, 2)


def _pooling(mode: str) -> Callable[..., Array]:
    def operator(
        x: Array,
        *,
        kernel_shape: Sizes,
        auto_pad: AutoPad = "NOTSET",
        ceil_mode: Literal[0, 1] = 0,
        count_include_pad: int = 0,
        dilations: Sizes = (),
        pads: Sizes = (),
        storage_order: int = 0,
        strides: Sizes = (),
    ) -> Array:
        axes = _with_auto_pad(_axes(x, kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
        counts = [axis.count(ceil_mode) for axis in axes]
        overhangs = any(axis.dilation > 1 and axis.count(ceil_mode) > axis.count() for axis in axes)
        if count_include_pad and overhangs:
            raise UnsupportedError("runtimes disagree on count_include_pad with dilations and ceil_mode.")
        y = _pooled_by_kernel(x, mode, axes, counts, bool(count_include_pad))
        return _pooled_by_axis(x, mode, axes, counts, bool(count_include_pad)) if y is None else y

    return operator


def _pooled_by_kernel(
    x: Array, mode: str, axes: list[WindowAxis], counts: list[int], counts_padding: bool
) -> Array | None:
    """Pool with the kernel, or return None if it does not apply.

    The kernel pads both ends alike. Its rounding up can stand in for more padding at the end, unless padding is
    counted.
    """
    is_uneven = counts_padding and any(axis.before != axis.after for axis in axes)
    if x.dtype.kind != "f" or len(axes) > 2 or is_uneven or any(a.dilation > 1 or a.before >= a.kernel for a in axes):
        return None
    shape, plane = _as_image(x, axes)
    _, kernel, stride, _, pad, _ = zip(*plane, strict=True)
    for ceil in False, True:
        fields = shape, mode, kernel, stride, pad, ceil, counts_padding or mode == "max"
        if list(specs.Pooling(*fields).output_shape[-len(axes) :]) == counts:
            view = None if shape == x.shape else shape
            return graph.kernel(call_like(x, "Pooling", fields, (*x.shape[:2], *counts), view=view), x)[0]
    return None


def _pooled_by_axis(x: Array, mode: str, axes: list[WindowAxis], counts: list[int], counts_padding: bool) -> Array:
    """Pool along one axis after the other, which gives the same maximum or mean as the whole window."""
    filler = 0 if mode == "average" else -math.inf if x.dtype.kind == "f" else ops.iinfo(x).min
    for at, (axis, count) in enumerate(zip(axes, counts, strict=True), 2):
        widths = np.zeros((x.ndim, 2), int)
        widths[at] = axis.before, axis.after + axis.stride
        padded, taps = ops.pad(x, widths, constant_values=filler), [axis.tap(k, count) for k in range(axis.kernel)]
        x = functools.reduce(ops.maximum if mode == "max" else ops.add, [along(padded, at, tap) for tap in taps])
        if mode == "average":
            is_counted = np.repeat(
                [counts_padding, 1, counts_padding, 0], [axis.before, axis.size, axis.after, axis.stride]
            )
            x = x / sum(is_counted[tap] for tap in taps).reshape(-1, *[1] * (x.ndim - at - 1))  # type: ignore[union-attr]
    return x


def _global(mode: str) -> Callable[[Array], Array]:
    def operator(x: Array) -> Array:
        if x.ndim == 4:
            return _pooling(mode)(x, kernel_shape=x.shape[2:])
        return (ops.max if mode == "max" else ops.mean)(x, axis=tuple(range(2, x.ndim)), keepdims=True)

    return operator


TABLE: dict[str, Callable[..., Any]] = {
    "AveragePool": _pooling("average"),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _global("average"),
    "GlobalMaxPool": _global("max"),
    "MaxPool": _pooling("max"),
}
