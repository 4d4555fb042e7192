"""Arrays arrive with any strides, and C wants them dense: row-major, or channels-last for images.

A *logical* array has the spec's shape, NCHW. Its *pixels* are the same numbers as a row-major NHWC array.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa.engine import host_memory
from singa.engine.specs import Shape
from singacpp._native import check, ffi, floats, lib

Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.int32]

_FLOAT32 = np.dtype(np.float32)
_INDICES = ffi.typeof("int32_t[]")


def empty(shape: Shape) -> Floats:
    """Return an unset row-major array from the pool."""
    return host_memory.empty(shape, _FLOAT32)


def full(shape: Shape, value: float) -> Floats:
    """Return a row-major array of one value from the pool."""
    array = empty(shape)
    check(lib.fill(array.size, value, floats(array)))
    return array


def empty_pixels(shape: Shape) -> Floats:
    """Return unset pixels for an array whose logical shape is ``shape``."""
    return empty((shape[0], shape[2], shape[3], shape[1]))


def row_major(array: Floats) -> Floats:
    """Return ``array`` if it is row-major, and otherwise a copy that is."""
    return array if array.flags.c_contiguous else copied(array)


def pixels(image: Floats) -> Floats:
    """Return the pixels of a logical array: a view if it is channels-last, and otherwise a copy."""
    return row_major(image.transpose(0, 2, 3, 1))


def logical(pixels: Floats) -> Floats:
    """Return the logical view of an NHWC array."""
    return pixels.transpose(0, 3, 1, 2)


def is_channels_last(array: Floats) -> bool:
    """Whether ``array`` is an image whose channels lie closer together than its columns and rows."""
    if array.ndim != 4 or array.flags.c_contiguous:
        return False
    return array.strides[1] == _FLOAT32.itemsize


def dense(array: Floats, channels_last: bool) -> Floats:
    """Return the pixels of ``array``, or else its row-major form: for operations that work in either layout."""
    return row_major(array.transpose(0, 2, 3, 1) if channels_last else array)


def restored(array: Floats, channels_last: bool) -> Floats:
    """Undo `dense`."""
    return array.transpose(0, 3, 1, 2) if channels_last else array


def copied(array: Floats) -> Floats:
    """Return a row-major copy."""
    target = empty(array.shape)
    copy_into(target, array)
    return target


def copy_into(target: Floats, source: Floats) -> None:
    """Do ``target[...] = source`` for two arrays of one shape and any strides."""
    check(lib.strided_copy(source.ndim, source.shape, address(source), source.strides, address(target), target.strides))


def address(array: Floats) -> Any:
    """Return a ``float *`` to the first element of an array with any strides."""
    return floats(array if array.flags.c_contiguous else array[(slice(1),) * array.ndim])


def indices(array: Indices | None) -> Any:
    """Return an ``int32_t *`` to a contiguous index array, or NULL for None."""
    return ffi.NULL if array is None else pointer(_INDICES, array)


def pointer(array_type: Any, array: Any) -> Any:
    """Return a pointer of a C type such as ``"double[]"`` to a contiguous array, which it keeps alive."""
    return ffi.from_buffer(array_type, array)
