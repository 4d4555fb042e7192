"""Rearranging and combining the arrays of any device, through the primitive kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.engine import dispatch, specs
from singa.engine.device import HOST, Array, Device
from singa.engine.recorder import current_recorder
from singa.engine.specs import Shape

__all__: list[str] = []

# `dtype.name` is computed in Python on every access, which shows in a small net's step.
NAMES = {np.dtype(name): name for name in ("float32", "float64", "int32")}
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def has_kernels(array: Array) -> bool:
    """Kernels take non-empty floating-point arrays. NumPy handles the rest, on the host."""
    return bool(array.dtype.kind == "f" and array.size)


def zeros(shape: Shape, dtype: Any, device: Device) -> Array:
    array = device.empty(shape, dtype)
    device.assign(array, np.broadcast_to(np.zeros((), dtype), shape))
    return array


def moved(array: Array, source: Device, target: Device, dtype: Any) -> Array:
    """`array` on `target` with `dtype`. It is copied only if one of them differs."""
    if source is target and array.dtype == dtype:
        return array
    if source is HOST and array.dtype == dtype and _is_better_transposed_on(target, array):
        return channels_first(target.from_host(array.transpose(_CHANNELS_LAST)), target)
    values = row_major(source.to_host(array), HOST)
    with np.errstate(over="ignore"):
        return target.from_host(values.astype(dtype, copy=False))


def _is_better_transposed_on(device: Device, array: NDArray[Any]) -> bool:
    """Whether `array` holds channels-last images, as decoders give them, and `device` can transpose them itself."""
    if array.ndim != 4 or array.flags.c_contiguous or not has_kernels(array):
        return False
    if not (stored := array.transpose(_CHANNELS_LAST)).flags.c_contiguous:
        return False
    spec = specs.Transpose(stored.shape, _CHANNELS_FIRST, dtype=NAMES[array.dtype])
    return dispatch.look_up(spec, dispatch.current_engine(device), device).engine.device_kind == device.kind


def row_major(array: Array, device: Device) -> Array:
    if device is not HOST or array.flags.c_contiguous:
        return array
    if array.ndim > 4 or not has_kernels(array):
        return clone(array, HOST)
    return dispatch.run(specs.Transpose(array.shape, tuple(range(array.ndim)), dtype=NAMES[array.dtype]), HOST, array)


def reshape(array: Array, shape: Shape, device: Device) -> Array:
    if array.shape == shape:
        return array
    if device is HOST and [n for n in array.shape if n != 1] == [n for n in shape if n != 1]:
        return array.reshape(shape)  # a view, whatever the strides
    return row_major(array, device).reshape(shape)


def transpose(array: Array, axes: tuple[int, ...], device: Device) -> Array:
    if device is HOST or not has_kernels(array):
        return device.from_host(device.to_host(array).transpose(axes))
    return dispatch.run(specs.Transpose(array.shape, axes, dtype=NAMES[array.dtype]), device, array)


def channels_first(array: Array, device: Device) -> Array:
    return transpose(array, _CHANNELS_FIRST, device)


def copy(target: Array, source: Array, device: Device, axis: int, length: int, to: int = 0, start: int = 0) -> None:
    """Copy `length` slices along `axis`, from `start` in `source` to `to` in `target`. The two must not overlap."""
    if not length:
        return
    if has_kernels(target):
        spec = specs.Copy(target.shape, source.shape, axis, length, dtype=NAMES[target.dtype])
        dispatch.run(spec, device, target, source, to, start)
        return
    if recorder := current_recorder():
        recorder.refusal = "integers are copied by NumPy"
    values, leading = device.to_host(target), (slice(None),) * axis
    values[*leading, to : to + length] = device.to_host(source)[*leading, start : start + length]
    device.assign(target, values)


def overwrite(target: Array, source: Array, device: Device) -> None:
    """Give `target` the values of `source`, which has the same shape."""
    if device is HOST and current_recorder():  # a recorder would not see NumPy's copy
        copy(np.atleast_1d(target), np.atleast_1d(source), HOST, 0, len(np.atleast_1d(target)))
    elif device is HOST:
        target[...] = source
    elif target.buffer is not source.buffer:
        copy(target.reshape((target.size,)), source.reshape((source.size,)), device, 0, target.size)


def clone(array: Array, device: Device) -> Array:
    result = device.empty(array.shape, array.dtype)
    overwrite(result, array, device)
    return result


def concatenate(arrays: Sequence[Array], axis: int, device: Device) -> Array:
    result = _empty_like(arrays[0], axis, sum(array.shape[axis] for array in arrays), device)
    to = 0
    for array in arrays:
        copy(result, array, device, axis, array.shape[axis], to)
        to += array.shape[axis]
    return result


def piece(array: Array, axis: int, start: int, length: int, device: Device) -> Array:
    """A copy of `length` slices along `axis`."""
    result = _empty_like(array, axis, length, device)
    copy(result, array, device, axis, length, 0, start)
    return result


def split(array: Array, axis: int, lengths: Sequence[int], device: Device) -> list[Array]:
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    return [piece(array, axis, start, length, device) for start, length in zip(starts, lengths, strict=True)]


def _empty_like(array: Array, axis: int, length: int, device: Device) -> Array:
    """An empty array like `array`, but with `length` on `axis`. Channels-last images keep that layout."""
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    if device is HOST and len(shape) == 4 and array.strides[1] < array.strides[3]:
        return channels_first(HOST.empty(tuple(shape[i] for i in _CHANNELS_LAST), array.dtype), HOST)
    return device.empty(shape, array.dtype)


def elementwise(
    op: str, a: Array, device: Device, b: Array = None, operand: str = "none", alpha: float = 0.0, beta: float = 0.0
) -> Array:
    """See `specs.Elementwise`."""
    if not a.size:
        return device.empty(a.shape, a.dtype)
    return dispatch.run(specs.Elementwise(a.shape, op, operand, dtype=NAMES[a.dtype]), device, a, b, alpha, beta)


def total(arrays: Sequence[Array], device: Device) -> Array:
    """The sum of arrays of one shape."""
    if len(arrays) == 1:
        return arrays[0]
    return dispatch.run(specs.Merge(arrays[0].shape, len(arrays), dtype=NAMES[arrays[0].dtype]), device, *arrays)


def reduce(op: str, array: Array, device: Device, axis: int | None = None) -> Array:
    """See `specs.Reduce`. With no axis, `array` may have any rank."""
    if not array.size:
        return zeros((1 if axis is None else array.shape[1 - axis],), array.dtype, device)
    matrix = reshape(array, (1, array.size), device) if axis is None else array
    return dispatch.run(specs.Reduce(matrix.shape, op, axis, dtype=NAMES[array.dtype]), device, matrix)


def scatter(ids: NDArray[np.int32], values: Array, rows: int, device: Device) -> Array:
    """See `specs.Scatter`."""
    spec = specs.Scatter(len(ids), rows, values.shape[1], dtype=NAMES[values.dtype])
    return dispatch.run(spec, device, ids, values)
