"""Searching and sorting. Positions are integers, so they are found on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.errors import ShapeError
from singa.graph import Array
from singa.ops._axes import checked_axis, with_size
from singa.ops._dtypes import int64
from singa.ops._elementwise import as_mask
from singa.ops._indexing import take, take_along_axis
from singa.ops._manipulation import flattened
from singa.ops._operands import arrays, operand
from singa.ops._statistics import apply_keepdims, sum


def _arg_extreme(function: Any, x: Any, axis: int | None, keepdims: bool) -> Array:
    what = function.__name__
    x = operand(what, x)
    lines, at = (flattened(x), 0) if axis is None else (x, checked_axis(what, axis, x.shape))
    if not lines.shape[at]:
        raise ShapeError(f"{what}: there are no elements along axis {axis} of shape {x.shape}.")
    y = graph.host(function, [lines], with_size(lines.shape, at, 1), int64, axis=at, keepdims=True)
    if axis is None:
        return graph.reshape(y, (1,) * x.ndim if keepdims else ())
    return apply_keepdims(graph.with_lengths(y, x.lengths if at > 1 else None), (at,), keepdims)


@graph.traced
def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element along `axis`, or in the flattened array."""
    return _arg_extreme(np.argmax, x, axis, keepdims)


@graph.traced
def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest element along `axis`, or in the flattened array."""
    return _arg_extreme(np.argmin, x, axis, keepdims)


@graph.traced
def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """How many elements are true, or not 0."""
    return sum(as_mask("count_nonzero", x), axis=axis, keepdims=keepdims)


@graph.traced
def nonzero(x: Any, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not 0. It reads the values, which `compile` forbids."""
    mask = as_mask("nonzero", x)
    if not mask.ndim:
        raise ShapeError("nonzero takes an array of at least one axis, got shape ().")
    return tuple(map(graph.constant, np.asarray(mask).nonzero()))


@graph.traced
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Array:
    """The index at which each element of `x2` would be inserted into the sorted vector `x1`, or into ``x1[sorter]``.

    `side` says whether that is 'left' or 'right' of equal elements.
    """
    x1, x2 = arrays("searchsorted", (x1, x2))
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, got shape {x1.shape}.")
    side = _checks.choice("searchsorted: side", side, ("left", "right"))
    y = graph.host(np.searchsorted, [x1 if sorter is None else take(x1, sorter), x2], x2.shape, int64, side=side)
    return graph.with_lengths(y, x2.lengths)


def stable_order(x: NDArray[Any], *, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


@graph.traced
def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along `axis`. Equal elements always keep their order, and NaN counts as largest."""
    x = operand("argsort", x)
    axis = checked_axis("argsort", axis, x.shape)
    y = graph.host(stable_order, [x], x.shape, int64, axis=axis, descending=bool(descending))
    return graph.with_lengths(y, x.lengths if axis > 1 else None)


@graph.traced
def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """`x` sorted along `axis`, in the order of `argsort`."""
    x = operand("sort", x)
    axis = checked_axis("sort", axis, x.shape)
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)
