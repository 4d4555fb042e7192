"""Resize. It uses the kernel of `ops.resize` where that has the same formula.

Otherwise it resizes one axis after the other, by gathering cells or by a product with a matrix of weights.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from singa import graph, ops
from singa.errors import ShapeError
from singa.graph import Array
from singa.onnx._operators.signature import OnHost
from singa.ops.internal import call_like

Floats = NDArray[np.float64]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

_ROUNDING: dict[str, Callable[[Floats], Floats]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# From ONNX's (mode, coordinates, rounding) to the kernel's (mode, align_corners).
_KERNEL_MODES: dict[tuple[str, str, str | None], tuple[str, bool]] = {
    ("nearest", "asymmetric", "floor"): ("nearest", False),
    ("linear", "half_pixel", None): ("bilinear", False),
    ("linear", "pytorch_half_pixel", None): ("bilinear", False),
    ("linear", "align_corners", None): ("bilinear", True),
}


def _resize(
    x: Array,
    roi: OnHost | None = None,
    scales: OnHost | None = None,
    sizes: OnHost | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Array:
    axes, is_cropped = axes or range(x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    lengths = np.array([x.shape[axis] for axis in axes])
    regions = roi.reshape(2, -1).T if is_cropped and roi is not None else np.array([(0, 1)] * len(axes))
    if sizes is not None and sizes.size:
        factors, counts = sizes / lengths, sizes
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            counts = np.floor(factors * lengths + 0.5)
    elif scales is not None and scales.size:  # the product is in float32, so that 0.7 of 10 is 7
        factors, counts = scales.astype(float), np.floor(scales * np.float32(lengths * np.diff(regions)[:, 0]))
    else:
        raise ShapeError("it needs scales or sizes.")
    is_multiple = (sizes is None or not sizes.size) and not (factors % 1).any()
    method = _KERNEL_MODES.get((mode, coordinate_transformation_mode, nearest_mode if mode == "nearest" else None))
    if method and not antialias and (y := _by_kernel(x, axes, counts, factors, (*method, is_multiple))) is not None:
        return y
    for axis, size, count, scale, region in zip(axes, lengths, counts.astype(int), factors, regions, strict=True):
        positions = _source_positions(coordinate_transformation_mode, size, count, scale, *region.tolist())
        if np.array_equal(positions, np.arange(size)):
            continue
        if mode == "nearest":
            cells = _ROUNDING[nearest_mode](positions.round(9)).clip(0, size - 1).astype(int)
            x = ops.take(x, cells, axis=axis)
        else:
            stretch = min(scale, 1) if antialias else 1
            weights = _weights(positions, size, stretch, cubic_coeff_a if mode == "cubic" else None, exclude_outside)
            x = ops.astype(ops.moveaxis(ops.moveaxis(x, axis, -1) @ weights.T, -1, axis), x.dtype)
        if is_cropped:
            is_outside = ((positions < 0) | (positions > size - 1)).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
            x = ops.astype(ops.where(is_outside, extrapolation_value, x), x.dtype)
    return x


def _by_kernel(x: Array, axes: Sequence[int], counts: Any, factors: Any, method: tuple[Any, ...]) -> Array | None:
    """Resize with the kernel, or return None if it does not apply.

    It takes images in which only the height and the width change, by exactly the ratio of the sizes. An output axis of
    size 1 is left out, since the formulas differ there.
    """
    given, shape, at = np.array(x.shape), np.array(x.shape), list(axes)
    shape[at] = counts
    is_image = x.ndim == 4 and x.dtype.kind == "f" and x.size and (shape[:2] == given[:2]).all()
    if not is_image or shape[2:].min() < 2 or (factors != counts / given[at]).any():
        return None
    size = tuple(shape[2:].tolist())
    call = call_like(x, "Resize", (x.shape, size, *method), (*x.shape[:2], *size))
    return graph.kernel(call, x)[0]


def _source_positions(coordinates: Coordinates, size: int, count: int, scale: float, start: float, end: float) -> Any:
    """Where each cell of the output lies in the input."""
    cells = np.arange(count)
    centres = (cells + 0.5) / scale - 0.5
    return {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (size - count / scale) / 2,
        "pytorch_half_pixel": centres * (count > 1),
        "align_corners": cells * (size - 1) / max(count - 1, 1),
        "asymmetric": cells / scale,
        "tf_half_pixel_for_nn": centres + 0.5,
        "tf_crop_and_resize": (size - 1) * (np.linspace(start, end, count) if count > 1 else cells + (start + end) / 2),
    }[coordinates]


def _weights(positions: Floats, size: int, stretch: float, a: float | None, exclude_outside: int) -> Floats:
    """The share of each input cell in each output cell: by a triangle, or by Keys's cubic with the coefficient `a`."""
    reach = int(np.ceil(2 / stretch)) + 1
    cells = np.floor(positions).astype(int)[:, None] + np.arange(-reach, reach + 1)
    d = np.abs(cells - positions[:, None]) * stretch
    if a is None:
        shares = np.maximum(1 - d, 0)
    else:
        shares = np.select([d <= 1, d < 2], [((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a])
    if exclude_outside:
        shares *= (cells >= 0) & (cells < size)
    totals, matrix = shares.sum(1, keepdims=True), np.zeros((len(positions), size))
    np.add.at(
        matrix, (np.arange(len(positions))[:, None], cells.clip(0, size - 1)), shares / np.where(totals, totals, 1)
    )
    return matrix


TABLE: dict[str, Callable[..., Any]] = {"Resize": _resize}
