"""Gradients that are zero outside a few rows."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.engine.device import Array, Device, DeviceArray
from singa.engine.specs import Shape
from singa.engine.storage import Storage
from singa.errors import ShapeError
from singa.tensor import compute, convert
from singa.tensor._tensor import Tensor, as_tensor, wrap


class RowSparseTensor(Tensor):
    """The gradient of a parameter with ``sparse_update``: a matrix that is zero except for `values` in `rows`.

    `rows` holds each index once. The tensor can be used wherever a Tensor can, and then fills in the zeros on first
    use.
    """

    def __init__(self, rows: NDArray[Any], values: Array, shape: Shape, device: Device) -> None:
        """`values` is a Tensor or an array, with a row for each of `rows`. The values of a repeated row are summed."""
        what = "RowSparseTensor"
        shape, device = convert.shape(f"{what}: shape", shape), convert.device(f"{what}: device", device)
        rows, values = convert.array_like(f"{what}: rows", rows), _floats_on(device, f"{what}: values", values)
        if len(shape) != 2 or rows.ndim != 1 or values.shape != (len(rows), shape[1]) or not values.size:
            raise ShapeError(
                f"{what}: it needs a matrix's shape, one or more rows, and values for each; "
                f"got the shape {shape}, rows {rows.shape} and values {values.shape}."
            )
        self._set_rows(convert.indices(f"{what}: rows", rows, shape[0]), values, shape, device)

    def _set_rows(self, rows: NDArray[np.int32], values: Array, shape: Shape, device: Device) -> None:
        distinct, places = np.unique(rows, return_inverse=True)
        self.rows = distinct.astype(np.int32)
        self.values = wrap(compute.scatter(places.astype(np.int32), values, len(distinct), device), device)
        self._shape = shape
        self._filled_in: tuple[Shape, int] | None = None

    @functools.cached_property
    def _storage(self) -> Storage:  # type: ignore[override]
        device = self.values.device
        storage = Storage(compute.scatter(self.rows, self.values._array(), self._shape[0], device), device)
        self._filled_in = self._shape, storage.version
        return storage

    @property
    def is_sparse(self) -> bool:
        """Whether `rows` and `values` still describe the tensor. They stop doing so once it is written as a Tensor."""
        return "_storage" not in self.__dict__ or self._filled_in == (self._shape, self._storage.version)

    @property
    def device(self) -> Device:
        return self.values.device if self.is_sparse else self._storage.device

    @property
    def dtype(self) -> int:
        return self.values.dtype if self.is_sparse else convert.CODES[self._storage.array.dtype]


def row_sparse(rows: NDArray[np.int32], values: Array, shape: Shape, device: Device) -> RowSparseTensor:
    """The constructor without its checks. `values` is an array of `device`."""
    tensor = RowSparseTensor.__new__(RowSparseTensor)
    tensor._set_rows(rows, values, shape, device)
    return tensor


def _floats_on(device: Device, what: str, values: Any) -> Array:
    if isinstance(values, DeviceArray):
        values = wrap(values, values.device)
    is_double = isinstance(values, np.ndarray) and values.dtype == convert.FLOAT64
    given = as_tensor(what, values, convert.FLOAT64 if is_double else convert.FLOAT32)
    floats = given._floats()
    return compute.moved(floats, given.device, device, floats.dtype)


def add_gradients(gradients: Sequence[Tensor]) -> Tensor:
    """The sum of gradients of one shape, on the first one's device. The sum is sparse if all of them are."""
    first = gradients[0]
    if len(gradients) == 1:
        return first
    device, dtype = first.device, convert.dtype("dtype", first.dtype)
    sparse = [gradient for gradient in gradients if isinstance(gradient, RowSparseTensor) and gradient.is_sparse]
    if len(sparse) == len(gradients):
        values = compute.concatenate([gradient.values._on(device, dtype) for gradient in sparse], 0, device)
        return row_sparse(np.concatenate([gradient.rows for gradient in sparse]), values, first.shape, device)
    return wrap(compute.total([first._operand("Adding gradients", g, dtype) for g in gradients], device), device)
