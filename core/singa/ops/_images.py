"""Resizing images, and the formulas of the kernels for images."""

from typing import Any

import numpy as np

from singa import _checks, graph
from singa.errors import ArgumentError, ShapeError
from singa.graph import Array
from singa.ops import _kernels
from singa.ops._normalization import layer_norm
from singa.ops._operands import floats

RESIZE_MODES = "nearest", "bilinear", "area"


@graph.traced
def resize(x: Any, /, size: int | tuple[int, int], mode: str = "nearest", *, align_corners: bool = False) -> Array:
    """Images ``(N, C, H, W)`` at the `size` ``(height, width)``, as by PyTorch's ``interpolate``.

    Where an axis of n pixels becomes one of m, output pixel i is:

    * 'nearest': input pixel ``⌊i·n/m⌋``.
    * 'bilinear': the linear interpolation at ``(i + ½)·n/m - ½``, or with `align_corners` at ``i·(n - 1)/(m - 1)``.
    * 'area': the mean of the pixels from ``⌊i·n/m⌋`` up to but excluding ``⌈(i + 1)·n/m⌉``.

    >>> resize([[[[0.0, 4.0]]]], (1, 4), "bilinear").tolist()
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    x, size = floats("resize", x), _checks.pair("resize: size", size)
    mode, align_corners = checked_resizing("resize", mode, align_corners, RESIZE_MODES)
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise ShapeError(f"resize takes images (N, C, H, W) of at least one pixel, got shape {x.shape}.")
    shape = *x.shape[:2], *size
    if not x.size:
        return graph.full(shape, 0.0, x.dtype, x.device)
    return graph.kernel(_kernels.call_like(x, "Resize", (x.shape, size, mode, align_corners), shape), x)[0]


def checked_resizing(what: str, mode: Any, align_corners: Any, modes: tuple[str, ...]) -> tuple[str, bool]:
    mode = _checks.choice(f"{what}: mode", mode, modes)
    if _checks.boolean(f"{what}: align_corners", align_corners) and mode != "bilinear":
        raise ArgumentError(f"{what}: align_corners is for 'bilinear', not {mode!r}.")
    return mode, bool(align_corners)


@graph.decomposition_of("resize", composite=True)
def _resize(call: Any, x: Array) -> Array:
    x = graph.reshape(x, call.spec.shape)
    for axis in 1, 0:  # each iteration resizes the last axis, and then swaps the last two
        starts, cells, weights = call.spec.taps(axis)
        matrix = np.zeros((x.shape[3], len(starts) - 1), x.dtype)
        matrix[cells, np.repeat(np.arange(len(starts) - 1), np.diff(starts))] = weights
        x = graph.permute(x @ graph.constant(matrix, x.device), (0, 1, 3, 2))
    return graph.reshape(x, call.shape)


@graph.decomposition_of("groupnorm", composite=True)
def _group_norm(call: Any, x: Array, gamma: Array, beta: Array) -> Array:
    (batch, channels), groups = call.spec.shape[:2], call.spec.groups
    rows = layer_norm(graph.reshape(x, (batch, groups, x.size // (batch * groups))), epsilon=call.spec.epsilon)
    planes = graph.reshape(rows, (batch, channels, x.size // (batch * channels)))
    return graph.reshape(planes * gamma[:, None] + beta[:, None], call.shape)
