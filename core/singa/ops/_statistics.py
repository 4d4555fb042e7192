"""Reductions over axes, and running sums and products. `axis` is one axis, several, or None for all."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from singa import _checks, graph
from singa.errors import ShapeError
from singa.graph import BOOL, Array
from singa.ops._axes import checked_axes, checked_axis, only_axis, with_size, without
from singa.ops._creation import full
from singa.ops._dtypes import int64, uint64
from singa.ops._elementwise import add, as_mask, logical_not, multiply, not_equal, sqrt, square, subtract, where
from singa.ops._kernels import on_host, reduce
from singa.ops._manipulation import concat, slice_axis
from singa.ops._operands import astype, floats, operand

_EXACT_IN_FLOAT32 = 2**24


def apply_keepdims(y: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """Drop the reduced `axes`, which have size 1 in `y`, unless `keepdims`."""
    return y if keepdims else graph.reshape(y, without(y.shape, axes))


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _accumulator(x: Array, dtype: Any) -> Array:
    """`x` in the dtype that its sums and products have."""
    if dtype is None and x.dtype.kind == "f":
        return x
    return astype(x, dtype if dtype is not None else uint64 if x.dtype.kind == "u" else int64)


@graph.traced
def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum over one axis, several or all. Integers and booleans are summed in 64 bits.

    >>> sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    x = operand("sum", x)
    axes = checked_axes("sum", axis, x.shape)
    if x.dtype == BOOL and _count(x, axes) <= _EXACT_IN_FLOAT32:  # count on the device, and copy only the counts
        return apply_keepdims(astype(reduce("sum", x, axes), int64 if dtype is None else dtype), axes, keepdims)
    return apply_keepdims(reduce("sum", _accumulator(x, dtype), axes), axes, keepdims)


@graph.traced
def prod(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product. Integers and booleans are multiplied in 64 bits."""
    y = _accumulator(operand("prod", x), dtype)
    axes = checked_axes("prod", axis, y.shape)
    for at in axes:
        if not y.shape[at]:
            y = _with_initial(y, at, 1)
        while half := y.shape[at] // 2:
            pairs = slice_axis(y, at, slice(half)) * slice_axis(y, at, slice(half, 2 * half))
            y = graph.concat([pairs, slice_axis(y, at, slice(2 * half, None))], at)
    return apply_keepdims(y, axes, keepdims)


def _extreme(op: str, x: Any, axis: Any, keepdims: bool) -> Array:
    x = operand(op, x)
    axes = checked_axes(op, axis, x.shape)
    if not _count(x, axes):
        raise ShapeError(f"{op}: there are no elements along axis {axis} of shape {x.shape}.")
    y = apply_keepdims(reduce(op, x, axes), axes, keepdims)
    return graph.with_dtype(y, BOOL) if x.dtype == BOOL else y


@graph.traced
def max(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if any element is NaN. Ties share the gradient."""
    return _extreme("max", x, axis, keepdims)


@graph.traced
def min(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if any element is NaN. Ties share the gradient."""
    return _extreme("min", x, axis, keepdims)


@graph.traced
def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The mean over one axis, several or all. The mean of integers or booleans is float32."""
    x = floats("mean", x)
    axes = checked_axes("mean", axis, x.shape)
    return apply_keepdims(reduce("sum", x, axes), axes, keepdims) / _count(x, axes)


def _variance(what: str, x: Any, axis: Any, correction: float, keepdims: bool) -> Array:
    x = floats(what, x)
    axes = checked_axes(what, axis, x.shape)
    freedom = _count(x, axes) - _checks.real(f"{what}: correction", correction)
    squares = square(x - mean(x, axis=axes, keepdims=True))
    return sum(squares, axis=axes, keepdims=keepdims) / (freedom if freedom > 0 else math.nan)


@graph.traced
def var(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The variance ``sum((x - mean(x))²) / (n - correction)``, where n is the number of elements in each sum."""
    return _variance("var", x, axis, correction, keepdims)


@graph.traced
def std(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The standard deviation: the square root of `var`. Where it is 0, its gradient is 0."""
    variance = _variance("std", x, axis, correction, keepdims)
    is_flat = variance == 0
    return where(is_flat, 0.0, sqrt(where(is_flat, 1.0, variance)))


def _any(what: str, mask: Array, axis: Any, keepdims: bool) -> Array:
    axes = checked_axes(what, axis, mask.shape)
    return apply_keepdims(reduce("sum", mask, axes), axes, keepdims) != 0  # type: ignore[no-any-return]


@graph.traced
def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """Whether some element is true, or not 0."""
    return _any("any", as_mask("any", x), axis, keepdims)


@graph.traced
def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """Whether every element is true, or not 0."""
    return logical_not(_any("all", logical_not(operand("all", x)), axis, keepdims))


def _with_initial(x: Array, axis: int, initial: int) -> Array:
    first = full(with_size(x.shape, axis, 1), initial, dtype=x.dtype, device=x.device)
    return graph.concat([first, x], axis)


def _scan(what: str, combine: Callable[[Array, Array], Array], x: Any, axis: Any, dtype: Any, initial: Any) -> Array:
    """A parallel prefix scan: each round doubles the number of elements that every position has combined."""
    y = _accumulator(operand(what, x), dtype)
    axis, reach = only_axis(what, axis, y.shape), 1
    if combine is add and y.dtype.kind in "iu":  # integers are on the host, where one pass does it
        y, reach = on_host(np.cumsum, [y], y.shape, y.dtype, axis=axis), y.shape[axis]
    while reach < y.shape[axis]:
        later = combine(slice_axis(y, axis, slice(-reach)), slice_axis(y, axis, slice(reach, None)))
        y, reach = graph.concat([slice_axis(y, axis, slice(reach)), later], axis), 2 * reach
    return y if initial is None else _with_initial(y, axis, initial)


@graph.traced
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    """The running sum along `axis`, which may be left out for a vector. `include_initial` puts a 0 first."""
    return _scan("cumulative_sum", add, x, axis, dtype, 0 if include_initial else None)


@graph.traced
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    """The running product along `axis`, which may be left out for a vector. `include_initial` puts a 1 first."""
    return _scan("cumulative_prod", multiply, x, axis, dtype, 1 if include_initial else None)


@graph.traced
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Array:
    """The differences between neighbours, taken `n` times, after `prepend` and `append` are joined on."""
    x = operand("diff", x)
    axis = checked_axis("diff", axis, x.shape)
    y = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    for _ in range(_checks.integer("diff: n", n, 0)):
        y = (not_equal if y.dtype == BOOL else subtract)(
            slice_axis(y, axis, slice(1, None)), slice_axis(y, axis, slice(-1))
        )
    return y
