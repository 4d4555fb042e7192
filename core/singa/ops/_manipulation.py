"""Functions that rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

from singa import _checks, graph
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.ops import _operands
from singa.ops._axes import broadcast_shape, checked_axes, checked_axis, checked_shape, integers, with_size, without
from singa.ops._kernels import broadcast
from singa.ops._operands import operand


def slice_axis(x: Array, axis: int, part: slice) -> Array:
    """A slice of one axis."""
    return graph.take_ranges(x, [range(size)[part if at == axis else slice(None)] for at, size in enumerate(x.shape)])


def flattened(x: Array) -> Array:
    return graph.reshape(x, (x.size,))


@graph.traced
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """The elements in row-major order, in another shape. One size may be -1, and is then inferred.

    >>> reshape([1, 2, 3, 4], (-1, 2)).tolist()
    [[1, 2], [3, 4]]
    """
    x, sizes = operand("reshape", x), integers("reshape: the shape", shape)
    wanted = sizes
    if sizes.count(-1) == 1 and (others := -math.prod(sizes)) > 0:
        sizes = with_size(sizes, sizes.index(-1), x.size // others)
    if math.prod(sizes) != x.size or (sizes and min(sizes) < 0):
        raise ShapeError(f"reshape: an array of shape {x.shape} cannot take the shape {wanted}.")
    return graph.reshape(x, checked_shape("reshape", sizes))


@graph.traced
def expand_dims(x: Any, /, axis: int = 0) -> Array:
    """`x` with a new axis of size 1, which is number `axis` of the result."""
    x = operand("expand_dims", x)
    axis = checked_axis("expand_dims", axis, x.shape, new=1)
    y = graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    return y if axis > 1 else graph.with_lengths(y, None)


@graph.traced
def squeeze(x: Any, /, axis: Any) -> Array:
    """`x` without one or several axes of size 1."""
    x = operand("squeeze", x)
    axes = checked_axes("squeeze", integers("squeeze: axis", axis), x.shape)
    if any(x.shape[at] != 1 for at in axes):
        raise ShapeError(f"squeeze: only an axis of size 1 can be dropped, got axis {axis} of shape {x.shape}.")
    return graph.reshape(x, without(x.shape, axes))


@graph.traced
def permute_dims(x: Any, /, axes: Any) -> Array:
    """`x` with its axes in the order given."""
    x = operand("permute_dims", x)
    order = checked_axes("permute_dims", integers("permute_dims: axes", axes), x.shape)
    if len(order) != x.ndim:
        raise ShapeError(f"permute_dims: axes must name each axis of shape {x.shape}, got {axes}.")
    return graph.permute(x, order)


@graph.traced
def moveaxis(x: Any, source: Any, destination: Any, /) -> Array:
    """`x` with one or several axes at other positions. The rest keep their order."""
    x = operand("moveaxis", x)
    sources, targets = checked_axes("moveaxis", source, x.shape), checked_axes("moveaxis", destination, x.shape)
    if len(sources) != len(targets):
        raise ArgumentError(f"moveaxis needs one destination for each source, got {source} and {destination}.")
    moved, rest = dict(zip(targets, sources, strict=True)), (axis for axis in range(x.ndim) if axis not in sources)
    return graph.permute(x, tuple([moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)]))


@graph.traced
def broadcast_to(x: Any, /, shape: Any) -> Array:
    """`x`, repeated along new leading axes and along those of size 1."""
    x, shape = operand("broadcast_to", x), checked_shape("broadcast_to", shape)
    if broadcast_shape("broadcast_to", [x.shape, shape]) != shape:
        raise ShapeError(f"broadcast_to: an array of shape {x.shape} cannot be broadcast to {shape}.")
    return broadcast(x, shape)


@graph.traced
def broadcast_arrays(*arrays: Any) -> list[Array]:
    """The arrays, each broadcast to the shape that they have together."""
    given = [operand("broadcast_arrays", x) for x in arrays]
    shape = broadcast_shape("broadcast_arrays", [x.shape for x in given])
    return [broadcast(x, shape) for x in given]


@graph.traced
def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along `axis`. With None, they are flattened first.

    >>> concat([[[1], [2]], [[3], [4]]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    parts = _parts("concat", arrays)
    if axis is None:
        parts, axis = [flattened(x) for x in parts], 0
    first = parts[0].shape
    axis = checked_axis("concat", axis, first)
    for x in parts:
        if x.ndim != len(first) or with_size(x.shape, axis, first[axis]) != first:
            raise ShapeError(f"concat: the shapes {first} and {x.shape} may differ only on axis {axis}.")
    return graph.concat(parts, axis)


@graph.traced
def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    parts = _parts("stack", arrays)
    axis = checked_axis("stack", axis, parts[0].shape, new=1)
    for x in parts:
        if x.shape != parts[0].shape:
            raise ShapeError(f"stack takes arrays of one shape, got {parts[0].shape} and {x.shape}.")
    return graph.concat([expand_dims(x, axis) for x in parts], axis)


def _parts(what: str, arrays: Any) -> list[Array]:
    if not isinstance(arrays, tuple | list):
        raise ArgumentTypeError(f"{what} takes a list or a tuple of arrays, got {_checks.kind_of(arrays)}.")
    if not arrays:
        raise ArgumentError(f"{what} needs at least one array.")
    return _operands.arrays(what, arrays)


@graph.traced
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`: the reverse of `stack`. Its gradient is cheaper than that of indexing each."""
    x = operand("unstack", x)
    axis = checked_axis("unstack", axis, x.shape)
    count = x.shape[axis]
    pieces = graph.split(x, axis, [1] * count) if x.size else [slice_axis(x, axis, slice(1))] * count
    return tuple([graph.reshape(piece, without(x.shape, [axis])) for piece in pieces])


@graph.traced
def flip(x: Any, /, *, axis: Any = None) -> Array:
    """`x` in reverse order along one axis, several, or all."""
    x = operand("flip", x)
    axes = checked_axes("flip", axis, x.shape)
    return graph.take_ranges(x, [range(size)[:: -1 if at in axes else 1] for at, size in enumerate(x.shape)])


@graph.traced
def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Array:
    """`x` shifted along each `axis`, or as a flat array. Elements that leave at one end come back at the other."""
    x, shifts = operand("roll", x), integers("roll: shift", shift)
    y, axes = (flattened(x), (0,)) if axis is None else (x, checked_axes("roll", axis, x.shape))
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll needs one shift, or one for each axis; got shift {shift} and axis {axis}.")
    for at, steps in zip(axes, shifts * len(axes), strict=False):
        if y.size and (cut := -steps % y.shape[at]):
            y = graph.concat([slice_axis(y, at, slice(cut, None)), slice_axis(y, at, slice(cut))], at)
    return graph.reshape(y, x.shape)


@graph.traced
def tile(x: Any, repetitions: Any, /) -> Array:
    """Copies of `x` side by side. `repetitions` gives the number of copies along each of the last axes."""
    x, counts = operand("tile", x), checked_shape("tile", repetitions)
    y = graph.reshape(x, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, y.ndim - len(counts)):
        if count != 1:
            copies = broadcast(expand_dims(y, axis), (*y.shape[:axis], count, *y.shape[axis:]))
            y = graph.reshape(copies, with_size(y.shape, axis, count * y.shape[axis]))
    return graph.with_lengths(y, x.lengths if y.ndim == x.ndim and y.shape[:2] == x.shape[:2] else None)
