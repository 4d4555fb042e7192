"""Memory layouts. Arrays arrive with any strides, and C needs them contiguous: row-major, or channels-last for images.

A spec's images have the shape NCHW, whatever their strides. C sees them as row-major NHWC arrays.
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
    """Return an uninitialised row-major array from the pool."""
    return host_memory.empty(shape, _FLOAT32)


def full(shape: Shape, value: float) -> Floats:
    """Return a row-major array of one value from the pool."""
    array = empty(shape)
    check(lib.fill(array.size, value, floats(array)))
    return array


def empty_nhwc(shape: Shape) -> Floats:
    """Return an uninitialised NHWC array for images whose NCHW shape is `shape`."""
    return empty((shape[0], shape[2], shape[3], shape[1]))


def row_major(array: Floats) -> Floats:
    """Return ``array`` if it is row-major, and otherwise a copy that is."""
    return array if array.flags.c_contiguous else copied(array)


def to_nhwc(image: Floats) -> Floats:
    """Return NCHW images as a row-major NHWC array: a view if they are channels-last, and otherwise a copy."""
    return row_major(image.transpose(0, 2, 3, 1))


def to_nchw(image: Floats) -> Floats:
    """Return the NCHW view of an NHWC array."""
    return image.transpose(0, 3, 1, 2)


def is_channels_last(array: Floats) -> bool:
    """Whether ``array`` is an image whose channels lie closer together than its columns and rows."""
    if array.ndim != 4 or array.flags.c_contiguous:
        return False
    return array.strides[1] == _FLOAT32.itemsize


def contiguous(array: Floats, channels_last: bool) -> Floats:
    """Return `array` as row-major NHWC if `channels_last`, and otherwise just row-major. It copies only if it must."""
    return row_major(array.transpose(0, 2, 3, 1) if channels_last else array)


def from_contiguous(array: Floats, channels_last: bool) -> Floats:
    """Undo `contiguous`: return a view with the original order of axes."""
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


def row_major_floats(array: Floats | None) -> Any:
    """Return a ``float *`` to `array`, or to a copy if it is not row-major. None gives NULL."""
    return floats(None if array is None else row_major(array))
