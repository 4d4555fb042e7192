"""Matrix products."""

import math
from typing import Any

import numpy as np

from singa import _checks, graph
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import BOOL, Array
from singa.ops._axes import broadcast_shape, checked_axes, checked_axis, without
from singa.ops._kernels import broadcast, call_like, product
from singa.ops._manipulation import moveaxis
from singa.ops._operands import arrays, operand
from singa.ops._statistics import sum


@graph.traced
def matmul(x1: Any, x2: Any, /) -> Array:
    """``x1 @ x2``. Axes before the last two are broadcast. A vector is a row on the left, and a column on the right.

    >>> matmul([[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0]).tolist()
    [3.0, 7.0]
    """
    x1, x2 = arrays("matmul", (x1, x2))
    left, right = x1.shape, x2.shape
    if not left or not right or left[-1] != right[-2:][0] or not _can_broadcast(left[:-2], right[:-2]):
        raise ShapeError(f"matmul: the shapes {left} and {right} do not fit (..., m, k) and (..., k, n).")
    if x1.dtype == BOOL:
        raise ArgumentTypeError("matmul takes no booleans. Convert them with ops.astype.")
    batch, k, n = broadcast_shape("matmul", [left[:-2], right[:-2]]), left[-1], right[-1] if len(right) > 1 else 1
    shape = batch + left[-2:-1] + right[1:][-1:]
    if x1.dtype.kind != "f":
        y = graph.host(np.matmul, [x1, x2], shape, x1.dtype)
    elif math.prod(right[:-2]) == 1:  # one matrix, so the batch is just more rows
        y = product(graph.reshape(x1, (math.prod(left[:-1]), k)), graph.reshape(x2, (k, n)))
    else:
        y = product(broadcast(x1, (*batch, left[-2] if len(left) > 1 else 1, k)), broadcast(x2, (*batch, k, n)))
    y = graph.reshape(y, shape)
    keeps_steps = len(left) > 2 and len(right) <= len(left) and shape[:2] == left[:2]
    return graph.with_lengths(y, x1.lengths if keeps_steps else None)


@graph.traced
def linear(x: Any, weight: Any, /, bias: Any = None, *, transposed: bool = False) -> Array:
    """``x @ weight + bias``, or with `transposed` ``x @ weight.T + bias``, by the kernel of a Dense layer.

    >>> linear([[1.0, 2.0]], [[3.0], [4.0]], [0.5]).tolist()
    [[11.5]]
    """
    x, weight, *rest = arrays("linear", (x, weight) if bias is None else (x, weight, bias), floating=True)
    sizes = weight.shape[::-1] if _checks.boolean("linear: transposed", transposed) else weight.shape
    if len(sizes) != 2 or x.shape[-1:] != sizes[:1] or any(item.shape != sizes[1:] for item in rest):
        shapes = ", ".join(str(item.shape) for item in (x, weight, *rest))
        raise ShapeError(
            f"linear: the shapes {shapes} do not fit (..., k), {'(n, k)' if transposed else '(k, n)'}, (n,)."
        )
    if not x.size or not weight.size:
        return matmul(x, graph.reshape(weight, sizes)) + (rest[0] if rest else 0.0)
    matrix, shape = (x.size // sizes[0], sizes[0]), (*x.shape[:-1], sizes[1])
    call = call_like(x, "Dense", (*matrix, sizes[1], bool(rest), bool(transposed)), shape, view=matrix)
    (y,) = graph.kernel(call, x, weight, rest[0] if rest else None)
    return graph.with_lengths(y, x.lengths if x.ndim > 2 else None)


def _can_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return not second or all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


@graph.traced
def matrix_transpose(x: Any, /) -> Array:
    """``x.mT``: `x` with its last two axes swapped."""
    x = operand("matrix_transpose", x)
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose takes a matrix or a stack of them, got shape {x.shape}.")
    return graph.permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@graph.traced
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over a pair of lists of axes."""
    x1, x2 = arrays("tensordot", (x1, x2))
    if not isinstance(axes, tuple | list):
        count = _checks.integer("tensordot: axes", axes, 0)
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a number or a pair of lists, got {axes}.")
    first, second = checked_axes("tensordot", axes[0], x1.shape), checked_axes("tensordot", axes[1], x2.shape)
    sizes = [x1.shape[axis] for axis in first]
    if sizes != [x2.shape[axis] for axis in second]:
        raise ShapeError(f"tensordot: axes {first} of shape {x1.shape} differ from axes {second} of {x2.shape}.")
    rows, columns, k = without(x1.shape, first), without(x2.shape, second), math.prod(sizes)
    a = graph.reshape(moveaxis(x1, first, range(-len(first), 0)), (math.prod(rows), k))
    b = graph.reshape(moveaxis(x2, second, range(len(second))), (k, math.prod(columns)))
    keeps_steps = min(first, default=2) > 1
    return graph.with_lengths(graph.reshape(matmul(a, b), rows + columns), x1.lengths if keeps_steps else None)


@graph.traced
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along `axis`. The other axes are broadcast."""
    x1, x2 = arrays("vecdot", (x1, x2))
    a, b = (moveaxis(x, checked_axis("vecdot", axis, x.shape), -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1] or not _can_broadcast(a.shape, b.shape):
        raise ShapeError(f"vecdot: the shapes {x1.shape} and {x2.shape} do not fit along axis {axis}.")
    return sum(a * b, axis=-1, dtype=a.dtype if a.dtype.kind in "iu" else None)
