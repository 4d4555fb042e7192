"""Borders around an array."""

from typing import Any

import numpy as np

from singa import _checks, graph
from singa.errors import ArgumentError, ShapeError
from singa.graph import Array
from singa.ops._axes import with_size
from singa.ops._creation import full
from singa.ops._indexing import take
from singa.ops._operands import operand

_MODES = "constant", "edge", "reflect", "symmetric", "wrap"


@graph.traced
def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """`x` with borders, as by NumPy's ``pad``.

    `pad_width` is one number, one ``(before, after)`` pair, or a pair for each axis. `mode` is 'constant', 'edge',
    'reflect', 'symmetric' or 'wrap'.

    >>> pad([1, 2, 3], (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    y, mode = operand("pad", x), _checks.choice("pad: mode", mode, _MODES)
    if np.ndim(constant_values):
        raise ShapeError(f"pad: constant_values must be one number, got shape {np.shape(constant_values)}.")
    for axis, widths in enumerate(_widths(pad_width, y)):
        if not any(widths):
            continue
        if mode == "constant":
            shapes = [with_size(y.shape, axis, width) for width in widths]
            before, after = (full(shape, constant_values, dtype=y.dtype, device=y.device) for shape in shapes)
            y = graph.concat([before, y, after], axis)
        elif y.shape[axis]:
            y = take(y, np.pad(np.arange(y.shape[axis]), widths, mode), axis=axis)  # type: ignore[call-overload]
        else:
            raise ShapeError(f"pad: mode {mode!r} needs elements to copy, but axis {axis} of shape {y.shape} has none.")
    return y


def _widths(given: Any, x: Array) -> list[list[int]]:
    try:
        widths = np.broadcast_to(given, (x.ndim, 2))
    except ValueError:
        raise ShapeError(f"pad: pad_width {given} is not a (before, after) for each axis of shape {x.shape}.") from None
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ArgumentError(f"pad: pad_width must hold integers that are not negative, got {given}.")
    return widths.tolist()  # type: ignore[no-any-return]
