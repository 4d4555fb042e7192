"""Operators that make arrays, convert them, or rearrange their elements."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from singa import ops
from singa.errors import ShapeError
from singa.graph import Array
from singa.onnx._operators.signature import FixedOperand, OnHost


def along(x: Array, axis: int, part: slice) -> Array:
    """`x` sliced by `part` along one axis."""
    return x[(slice(None),) * range(x.ndim)[axis] + (part,)]


def _cast(x: Array, *, to: Any, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` apply only to 8-bit floats, which are not supported."""
    return ops.astype(x, to)


def _cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return ops.astype(x, like.dtype)


def _constant_of_shape(shape: OnHost, *, value: Any = None) -> Array:
    number = np.float32(0) if value is None else value.ravel()[0]
    return ops.full(shape.tolist(), number.item(), dtype=number.dtype)


def _range(start: OnHost, limit: OnHost, delta: OnHost, *, stash_type: int = 1) -> Array:
    return ops.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _reshape(x: Array, shape: OnHost, *, allowzero: int = 0) -> Array:
    return ops.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _flatten(x: Array, *, axis: int = 1) -> Array:
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(x: Array, axes: OnHost | None = None) -> Array:
    return ops.squeeze(x, [at for at, size in enumerate(x.shape) if size == 1] if axes is None else axes.tolist())


def _unsqueeze(x: Array, axes: OnHost) -> Array:
    return ops.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), axes.ravel().tolist()).shape)


def _expand(x: Array, shape: OnHost) -> Array:
    return ops.broadcast_to(x, np.broadcast_shapes(x.shape, shape.tolist()))


def _tile(x: Array, repeats: OnHost) -> Array:
    return ops.tile(x, repeats.tolist())


def _slice(x: Array, starts: OnHost, ends: OnHost, axes: OnHost | None = None, steps: OnHost | None = None) -> Array:
    key = [slice(None)] * x.ndim
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = at if axes is None else int(axes[at])
        key[axis] = slice(max(start, -x.shape[axis]), end, 1 if steps is None else int(steps[at]))
    return x[tuple(key)]


def _split(x: Array, split: OnHost | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    size = x.shape[axis]
    if split is not None and split.size and (split.sum() != size or split.min() < 0):
        raise ShapeError(f"the sizes {split.tolist()} do not make up axis {axis} of shape {x.shape}.")
    sizes = split.tolist() if split is not None and split.size else [-(-size // outputs)] * outputs
    return [along(x, axis, slice(*bounds)) for bounds in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _pad(
    x: Array,
    pads: OnHost,
    value: FixedOperand | None = None,
    axes: OnHost | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    crop = tuple([slice(before, -after or None) for before, after in np.maximum(-widths, 0).tolist()])
    number = ops.reshape(value, ()) if isinstance(value, Array) else 0 if value is None else value
    if mode == "constant":  # a negative width crops, and may reach into the other side's border
        return ops.pad(x, np.maximum(widths, 0), constant_values=number)[crop]
    return ops.pad(x[crop], np.maximum(widths, 0), mode)


def _trilu(x: Array, k: OnHost | None = None, *, upper: int = 1) -> Array:
    return (ops.triu if upper else ops.tril)(x, k=0 if k is None else k.item())


def _depth_to_space(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    (batch, channels, height, width), b = x.shape, blocksize
    if mode == "DCR":
        y = x.reshape(batch, b, b, channels // b**2, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, channels // b**2, b, b, height, width).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, channels // b**2, height * b, width * b)


def _space_to_depth(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Array:
    (batch, channels, height, width), b = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // b, b, width // b, b)
    y = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return y.reshape(batch, channels * b**2, height // b, width // b)


def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    key = [slice(size) for size in indices.shape]
    key[axis] = slice(None)
    return ops.take_along_axis(x[tuple(key)], indices, axis=axis)


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    rank = indices.ndim - 1
    samples = [np.arange(x.shape[axis]).reshape(-1, *[1] * (rank - axis - 1)) for axis in range(batch_dims)]
    if not samples and not indices.shape[-1]:
        return ops.broadcast_to(x, indices.shape[:-1] + x.shape)
    key = ops.broadcast_arrays(*samples, *ops.unstack(indices, axis=-1))
    y = x[tuple(key)]
    return ops.broadcast_to(y, indices.shape[:-1] + y.shape[rank:])


_SCATTER_REDUCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "none": lambda old, new: new,
    "add": ops.add,
    "mul": ops.multiply,
    "max": ops.maximum,
    "min": ops.minimum,
}


def _scatter_nd(
    x: Array, indices: OnHost, updates: Array, *, reduction: Literal["none", "add", "mul", "max", "min"] = "none"
) -> Array:
    """Arrays are immutable, so each row of the result is gathered from the old rows or the new ones."""
    block, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    rows = np.arange(math.prod(block))
    targets = np.broadcast_to(rows.reshape(block)[*np.moveaxis(indices, -1, 0)], indices.shape[:-1]).ravel()
    y, updates, waiting = x.reshape(len(rows), *rest), updates.reshape(len(targets), *rest), np.arange(len(targets))
    while waiting.size:  # a row that is updated several times needs one round for each update
        chosen, first = np.unique(targets[waiting], return_index=True)
        new = _SCATTER_REDUCTIONS[reduction](y[chosen], updates[waiting[first]])
        sources = rows.copy()
        sources[chosen] = len(rows) + np.arange(len(chosen))
        y, waiting = ops.concat([y, new])[sources], np.delete(waiting, first)
    return y.reshape(x.shape)


TABLE: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": lambda *parts, axis: ops.concat(parts, axis=axis),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda x, indices, *, axis=0: ops.take(x, indices, axis=axis),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.size, np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x, *, perm=None: x.T if perm is None else ops.permute_dims(x, perm),
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
