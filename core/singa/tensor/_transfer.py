"""Making tensors from other data, and getting data out."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa.engine.device import HOST
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.tensor import convert
from singa.tensor._tensor import Tensor, TensorLike, as_tensor, host_values, wrap

_WIDTHS = (4, 2, 4, 1, 8, 1)  # bytes for each element, indexed by the dtype codes of core_pb2


def from_numpy(np_array: NDArray[Any], *, lengths: Any = None) -> Tensor:
    """A host copy: float32 from any floating-point array, int32 from any other.

    With `lengths`, it is a batch of sequences, and the steps past their ends become 0. See `Tensor.lengths`.

    >>> from_numpy(np.array([1.0, 2.0]))
    Tensor([1., 2.], shape=(2,), dtype=float32, device=host)
    """
    result = as_tensor("from_numpy: np_array", np_array).clone()
    result.lengths = lengths
    if result.lengths is not None:
        values = host_values("from_numpy: np_array", result).copy()
        values[~convert.real_steps(result.lengths, values.shape[1])] = 0
        result.copy_data(values)
    return result


def from_sequences(sequences: Iterable[Any]) -> Tensor:
    """Sequences of different lengths as one host tensor ``(N, T, ...)``, padded with zeros, with `Tensor.lengths` set.

    >>> from_sequences([[4, 2, 7], [5]]).lengths
    array([3, 1], dtype=int32)
    """
    items: list[NDArray[Any]] = []
    for index, sequence in enumerate(_checks.items("from_sequences: sequences", sequences)):
        what = f"from_sequences: sequence {index}"
        item = convert.array_like(what, sequence)
        if not len(item):
            raise ShapeError(f"{what} must have at least one step.")
        if items and item.shape[1:] != items[0].shape[1:]:
            raise ShapeError(f"{what} has steps of shape {item.shape[1:]}, but the first has {items[0].shape[1:]}.")
        items.append(item)
    if not items:
        raise ArgumentError("from_sequences: there are no sequences.")
    dtype = np.result_type(*{item.dtype for item in items})
    padded = np.zeros((len(items), max(map(len, items)), *items[0].shape[1:]), dtype)
    for row, item in zip(padded, items, strict=True):
        row[: len(item)] = item
    return from_numpy(padded, lengths=[len(item) for item in items])


def from_dlpack(source: Any) -> Tensor:
    """A host tensor from another library's array.

    The memory is shared if it is writable, row-major and of a Tensor's dtype. Otherwise it is copied.
    """
    if not hasattr(source, "__dlpack__"):
        raise ArgumentTypeError(f"from_dlpack: {type(source).__name__} does not speak DLPack.")
    try:
        values = convert.real_array("from_dlpack: source", np.from_dlpack(source))
    except (BufferError, RuntimeError) as error:
        raise ArgumentError(f"from_dlpack: the source must be a plain array in host memory ({error}).") from error
    if values.dtype not in convert.CODES or not values.flags.carray:
        return from_numpy(values)
    result = wrap(values, HOST)
    result._storage.exported = True
    return result


def to_numpy(t: TensorLike) -> NDArray[Any]:
    """A row-major copy, from any device."""
    return np.array(host_values("to_numpy: t", t), order="C")


def to_host(t: TensorLike) -> Tensor:
    """A host copy, from any device."""
    source = as_tensor("to_host: t", t)
    return source.clone() if source.device is HOST else source._like(host_values("to_host: t", source), HOST)


def reshape(t: TensorLike, s: Shape | list[int]) -> Tensor:
    """Another handle on the storage of `t`, with shape `s`."""
    handle = as_tensor("reshape: t", t).copy()
    handle.reshape(s)
    return handle


def copy_data_to_from(dst: Tensor, src: TensorLike, size: int, dst_offset: int = 0, src_offset: int = 0) -> None:
    """Copy `size` elements, counted in row-major order."""
    source = as_tensor("copy_data_to_from: src", src, target("copy_data_to_from: dst", dst)._storage.array.dtype)
    size = _checks.integer("copy_data_to_from: size", size, 0, 2**63)
    for name, tensor, offset in ("dst", dst, dst_offset), ("src", source, src_offset):
        if _checks.integer(f"copy_data_to_from: {name}_offset", offset, 0, 2**63) + size > tensor.size():
            raise ShapeError(f"copy_data_to_from: {size} elements from {offset} overrun {name}, of {tensor.size()}.")
    dst._copy_range(source, size, int(dst_offset), int(src_offset))


def product(shape: Iterable[int]) -> int:
    """The number of elements in a shape."""
    sizes = _checks.items("product: shape", shape)
    return math.prod(_checks.integer("product: each axis", size, 0, 2**63 - 1) for size in sizes)


def sizeof(dtype: int) -> int:
    """The bytes in one element."""
    return _WIDTHS[_checks.integer("sizeof: dtype", dtype, 0, len(_WIDTHS) - 1)]


def target(what: str, value: Any) -> Tensor:
    """Check an argument that is written to. It must be a Tensor, and not a NumPy array."""
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{what} is written to, so it must be a Tensor, got {type(value).__name__}.")
    return value
