"""Gradients as the update kernel takes them, and clipping by norm."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.engine import dispatch, specs
from singa.engine.device import HOST, Array, Device
from singa.engine.specs import Shape
from singa.errors import ArgumentTypeError, ShapeError
from singa.tensor import RowSparseTensor, Tensor, compute
from singa.tensor.internal import as_tensor, data_of, data_on, reshaped, storage_of, wrap

_SMALLEST_NORM = float(np.finfo(np.float32).tiny)
_SHRINKING = 2.0**-96
"""A factor after which no sum of squares of finite float32 numbers overflows."""


class Gradient:
    """Stands for ``clamp(array · scale, ±limit)``: the kernel does the last scaling and clamping at no cost.

    `array` is a matrix on the parameter's device. If `rows` is set, it holds only those rows.
    """

    __slots__ = ("array", "device", "limit", "rows", "scale")

    def __init__(self, array: Array, device: Device, rows: NDArray[np.int32] | None = None) -> None:
        self.array, self.device, self.rows = array, device, rows
        self.scale: Array = None
        self.limit = math.inf

    def settled(self) -> Array:
        """The values, with the pending scaling and clamping carried out. The caller's array is never written."""
        if self.scale is not None:
            self.array = compute.elementwise("mul", self.array, self.device, self.scale, "single")
        if self.limit != math.inf:
            self.array = compute.elementwise("clamp", self.array, self.device, alpha=-self.limit, beta=self.limit)
        self.scale, self.limit = None, math.inf
        return self.array

    def tensor(self, value: Tensor) -> Tensor:
        """A dense copy in the shape of `value`, for a user's code to change."""
        if self.rows is None:
            result = wrap(compute.clone(self.settled(), self.device), self.device)
        else:
            result = wrap(compute.scatter(self.rows, self.settled(), value.shape[0], self.device), self.device)
        return result.T() if value.is_transpose() else reshaped(result, value.shape)


_Groups = dict[tuple[Device, Any], list[Gradient]]
"""Gradients by their device and dtype."""


def stored_shape(value: Tensor) -> Shape:
    return value.shape[::-1] if value.is_transpose() else value.shape


@functools.lru_cache(maxsize=4096)
def as_matrix(shape: Shape) -> tuple[int, int]:
    """How the update kernel sees an array of `shape`."""
    return (1, shape[0]) if len(shape) == 1 else (shape[0], math.prod(shape[1:]))


def read(name: object, grad: Any, value: Any, sparse: bool | None = None) -> Gradient | None:
    """Check `grad` against its parameter, and bring it to that one's device and dtype. None if it is empty.

    `sparse` says whether to keep only the rows that have a gradient. By default it keeps the form that it has.
    """
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{name}: the value is written to, so it must be a Tensor, got {type(value).__name__}.")
    storage = storage_of(value)
    device, dtype = storage.device, storage.array.dtype
    if not isinstance(grad, Tensor):
        if grad is None:
            return None
        grad = as_tensor(f"{name}: the gradient", grad, dtype)
    if not grad.shape:
        return None
    if dtype.kind != "f":
        raise ArgumentTypeError(f"{name}: an {dtype} tensor cannot be trained.")
    if grad.shape != value.shape:
        if value.is_empty() or [n for n in grad.shape if n != 1] != [n for n in value.shape if n != 1]:
            raise ShapeError(f"{name}: the gradient has shape {grad.shape}, but the value has {value.shape}.")
        grad = reshaped(grad, value.shape)
    if not storage.array.size:
        return None
    if value.is_transpose():
        grad = grad.T()
    elif sparse is not False and isinstance(grad, RowSparseTensor) and grad.is_sparse:
        return Gradient(data_on(grad.values, device, dtype), device, grad.rows)
    array, source = data_of(grad), storage_of(grad).device
    if source is not device or array.dtype != dtype:
        array = compute.moved(array, source, device, dtype)
    if len(array.shape) != 2:
        array = array.reshape(as_matrix(array.shape))
    return _touched_rows(array, device) if sparse and len(value.shape) > 1 else Gradient(array, device)


def _touched_rows(array: Array, device: Device) -> Gradient | None:
    """The rows of a dense gradient that are not all zeros."""
    rows = np.flatnonzero(device.to_host(compute.reduce("abs_sum", array, device, 1))).astype(np.int32)
    if 0 < len(rows) < array.shape[0]:
        array = take_rows(array, rows, device)
    return Gradient(array, device, rows) if len(rows) else None


def take_rows(matrix: Array, rows: NDArray[np.int32], device: Device) -> Array:
    lookup = specs.Embedding(len(rows), *matrix.shape, dtype=compute.NAMES[matrix.dtype])
    return dispatch.run(lookup, device, rows, matrix)


def clip_by_norm(gradients: Sequence[Gradient], limit: float) -> None:
    """Scale `gradients` by ``limit / max(norm, limit)``, with one norm over them all. Nothing is read back."""
    groups: _Groups = {}
    for gradient in gradients:
        groups.setdefault((gradient.device, gradient.array.dtype), []).append(gradient)
    if not groups:
        return
    home, dtype = next(iter(groups))
    norm, floor = _norm(groups, home, dtype), limit
    if home is HOST and math.isinf(norm[0]):  # on a GPU, reading the norm would wait for it
        _set_scale(groups, np.array([_SHRINKING], dtype), home)
        norm, floor = _norm(groups, home, dtype), limit * _SHRINKING
    norm = compute.elementwise("clamp", norm, home, alpha=max(floor, _SMALLEST_NORM), beta=math.inf)
    _set_scale(groups, compute.elementwise("rdiv", norm, home, None, "number", beta=limit), home)


def _norm(groups: _Groups, home: Device, dtype: Any) -> Array:
    sums = []
    for (device, _), group in groups.items():
        squares = [compute.reduce("square_sum", gradient.settled(), device) for gradient in group]
        sums.append(compute.moved(compute.total(squares, device), device, home, dtype))
    return compute.elementwise("sqrt", compute.total(sums, home), home)


def _set_scale(groups: _Groups, scale: Array, home: Device) -> None:
    for place, group in groups.items():
        local = compute.moved(scale, home, *place)
        for gradient in group:
            gradient.scale = local
