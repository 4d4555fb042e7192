"""Checks of axes and shapes. `what` is the name of the calling function, for error messages."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError

MOST_AXES = 32


def integers(what: str, value: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    several = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1
    try:
        return tuple(map(operator.index, value)) if several else (operator.index(value),)
    except TypeError:
        raise ArgumentTypeError(f"{what} must be an integer or a tuple of integers, got {value!r}.") from None


def checked_shape(what: str, shape: Any) -> Shape:
    sizes = integers(f"{what}: the shape", shape)
    if len(sizes) > MOST_AXES or (sizes and min(sizes) < 0):
        raise ShapeError(f"{what}: a shape has at most {MOST_AXES} sizes, none of them negative; got {sizes}.")
    if math.prod(filter(None, sizes)) >= 2**60:  # its size in bytes would overflow before any device could refuse it
        raise ShapeError(f"{what}: the shape {sizes} is too large.")
    return sizes


def checked_axis(what: str, axis: Any, shape: Shape, new: int = 0) -> int:
    """`axis` as a non-negative index into `shape`, or into a shape with `new` more axes."""
    rank = len(shape) + new
    try:
        position = operator.index(axis)
    except TypeError:
        raise ArgumentTypeError(f"{what}: axis must be an integer, got {axis!r}.") from None
    if not -rank <= position < rank:
        raise IndexingError(f"{what}: axis {position} is out of range for an array of shape {shape}.")
    return position % rank


def checked_axes(what: str, axes: Any, shape: Shape) -> tuple[int, ...]:
    """Non-negative indices for `axes`, which is one axis, several, or None for all."""
    if axes is None:
        return tuple(range(len(shape)))
    if not isinstance(axes, tuple | list | range):
        return (checked_axis(what, axes, shape),)
    found = tuple([checked_axis(what, axis, shape) for axis in axes])
    if len(set(found)) < len(found):
        raise ArgumentError(f"{what}: the axes {tuple(axes)} name one axis of shape {shape} twice.")
    return found


def only_axis(what: str, axis: Any, shape: Shape) -> int:
    """As `checked_axis`, but `axis` may be None if `shape` has only one."""
    if axis is None and len(shape) != 1:
        raise ArgumentError(f"{what} needs an axis for an array of shape {shape}.")
    return 0 if axis is None else checked_axis(what, axis, shape)


def broadcast_shape(what: str, shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if len(shape) > len(result):
            result, shape = shape, result
        start = len(result) - len(shape)
        if shape != result[start:]:
            pairs = list(zip(result[start:], shape, strict=True))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise ShapeError(f"{what}: the shapes {' and '.join(map(str, shapes))} cannot be broadcast together.")
            result = (*result[:start], *[b if a == 1 else a for a, b in pairs])
    return result


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with `size` on `axis`."""
    return *shape[:axis], size, *shape[axis + 1 :]


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    """`shape` without `axes`."""
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
