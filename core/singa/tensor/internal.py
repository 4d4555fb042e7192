"""What the rest of the core may use of tensors, beyond their public methods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.engine.device import Array, Device
from singa.engine.specs import Shape
from singa.engine.storage import Storage
from singa.tensor._handle import access_check as access_check
from singa.tensor._sparse import add_gradients as add_gradients
from singa.tensor._sparse import row_sparse as row_sparse
from singa.tensor._tensor import Tensor
from singa.tensor._tensor import as_tensor as as_tensor
from singa.tensor._tensor import empty_tensor as empty_tensor
from singa.tensor._tensor import host_values as host_values
from singa.tensor._tensor import wrap as wrap
from singa.tensor._transfer import target as target
from singa.tensor.convert import FLOAT32 as FLOAT32
from singa.tensor.convert import FLOAT64 as FLOAT64
from singa.tensor.convert import INT32 as INT32

__all__: list[str] = []


def storage_of(tensor: Tensor) -> Storage:
    return tensor._storage


def is_as_stored(tensor: Tensor) -> bool:
    """Whether the tensor has its storage's shape, is not transposed, and has no lengths."""
    return tensor._shape == tensor._storage.array.shape and not tensor._transposed and tensor._lengths is None


def data_of(tensor: Tensor) -> Array:
    """The values in the tensor's shape, on its device, for reading."""
    return tensor._array()


def data_on(tensor: Tensor, device: Device, dtype: np.dtype[Any]) -> Array:
    """The values on `device` with `dtype`, for reading."""
    return tensor._on(device, dtype)


def writable(tensor: Tensor) -> Array:
    """The storage's array, row-major and not shared. Call the storage's `written` after changing it."""
    return tensor._writable()


def plain_storage(tensor: object, shape: Shape) -> Storage | None:
    """The storage of an ordinary Tensor that has `shape` and is not transposed. None for anything else."""
    return tensor._storage if type(tensor) is Tensor and tensor._shape == shape and not tensor._transposed else None


def matrix_shape(what: str, tensor: Tensor) -> Shape:
    """The tensor's shape. It is an error, in the name of `what`, if the tensor is not a matrix."""
    return tensor._matrix_shape(what)


def reshaped(tensor: Tensor, shape: Shape) -> Tensor:
    """`tensor.reshape`, unchecked."""
    return tensor._reshaped(shape)


def move_storage(tensor: Tensor, device: Device, dtype: np.dtype[Any]) -> None:
    """Move the storage to `device` and convert it to `dtype`, for all tensors that share it."""
    tensor._move_storage(device, dtype)


def share_storage(tensor: Tensor, source: Tensor) -> None:
    """Make `tensor` another handle on the values of `source`."""
    tensor._rebind(source)


def copy_on_write(array: Array, device: Device, lengths: NDArray[np.int32] | None = None) -> Tensor:
    """A copy-on-write tensor on `array`, which others still use. Rank 0 becomes shape ``(1,)``."""
    tensor, shape = object.__new__(Tensor), array.shape
    tensor._storage = Storage(array if shape else array.reshape((1,)), device, True)
    tensor._shape, tensor._lengths = shape or (1,), lengths
    return tensor
