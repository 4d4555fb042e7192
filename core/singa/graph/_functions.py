"""Functions that record the primitives.

The caller has checked the arguments, and has on_host the operands to one device and dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa.engine import dispatch
from singa.engine.device import HOST, Device
from singa.engine.plugin import Engine
from singa.engine.specs import Shape
from singa.graph import _primitives
from singa.graph._array import Array, apply, record, stored_dtype
from singa.graph._elementwise import Elementwise
from singa.graph._value import OBJECT, DType, Value

_MOST_TERMS = 8


def constant(values: Any, device: Device = HOST) -> Array:
    """A NumPy array as an Array. The caller must not change it afterwards."""
    return Array(Value(values.shape, values.dtype, device, device.from_host(values)))


def host_object(item: object) -> Array:
    """A Python object as a kernel's argument."""
    return Array(Value((), OBJECT, HOST, item))


def elementwise(
    name: str,
    operands: Sequence[Array | float],
    shape: Shape,
    dtype: DType,
    device: Device,
    engine: Engine | None = None,
) -> Array:
    """A function of `specs.Map`, or 'relu', on floating-point arrays that broadcast to `shape`, and on numbers."""
    y, inputs, numbers, lengths = Value(shape, dtype, device), [], list[float | None](), None
    for x in operands:
        if isinstance(x, Array):
            inputs.append(x)
            numbers.append(None)
            if lengths is None and x._lengths is not None and x.ndim == len(shape) and x.shape[:2] == shape[:2]:
                lengths = x._lengths
        else:
            numbers.append(x)
    if 0 in shape:
        y.data = device.empty(shape, dtype)
    else:
        record(Elementwise(name, numbers, engine or dispatch.current_engine(device)), inputs, [y])
    return Array(y, None, lengths)


def full(shape: Shape, number: float, dtype: DType, device: Device) -> Array:
    return elementwise("positive", [number], shape, dtype, device)


def zeros_like(x: Array) -> Array:
    return full(x.shape, 0.0, stored_dtype(x), x.device)


def total(terms: Sequence[Array], engine: Engine | None = None) -> Array:
    """The sum of one or more arrays of one shape."""
    first, rest = terms[0], terms[1:]
    for start in range(0, len(rest), _MOST_TERMS):
        operands = [first, *rest[start : start + _MOST_TERMS]]
        first = elementwise("add", operands, first.shape, stored_dtype(first), first.device, engine)
    return first


def identity(x: Array) -> Array:
    """`x` as a new value, so that its gradient can be told from that of `x`."""
    return apply(_primitives.Identity(), [x], x.shape, x._lengths)


def stop_gradient(x: Array) -> Array:
    return apply(_primitives.StopGradient(), [x], x.shape, x._lengths)


def move(x: Array, device: Device, dtype: DType) -> Array:
    """`x` on `device` as numbers of `dtype`. Integers must go to the host."""
    source = x._value
    if source.device is device and source.dtype == dtype:
        return x if x._dtype is None else Array(source, None, x._lengths)
    y, primitive = Value(source.shape, dtype, device), _primitives.Move(source.device, device, dtype)
    primitive.runs_at_once = dtype.kind != "f"
    record(primitive, [x], [y])
    return Array(y, None, x._lengths)


def reshape(x: Array, shape: Shape) -> Array:
    if x.shape == shape:
        return x
    lengths = x._lengths if shape[:2] == x.shape[:2] else None
    return apply(_primitives.Reshape(shape, x.device), [x], shape, lengths)


def permute(x: Array, axes: tuple[int, ...]) -> Array:
    if axes == tuple(range(x.ndim)):
        return x
    shape = tuple([x.shape[axis] for axis in axes])
    return apply(_primitives.Permute(axes, x.device), [x], shape, x._lengths if axes[:2] == (0, 1) else None)


def take_ranges(x: Array, ranges: Sequence[range]) -> Array:
    """The elements at a range of positions on each axis."""
    whole = [r == range(size) for r, size in zip(ranges, x.shape, strict=True)]
    if all(whole):
        return x
    lengths = x._lengths if all(whole[:2]) else None
    return apply(_primitives.Slice(ranges, x.device), [x], tuple(map(len, ranges)), lengths)


def place(x: Array, ranges: Sequence[range], shape: Shape) -> Array:
    """Zeros of `shape`, with the floating-point `x` at a range of positions on each axis."""
    if not x.size:
        return full(shape, 0.0, stored_dtype(x), x.device)
    return x if x.shape == shape and x.size == 1 else apply(_primitives.Place(ranges, shape, x.device), [x], shape)


def concat(parts: Sequence[Array], axis: int) -> Array:
    first = parts[0]
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    filled = [x for x in parts if x.shape[axis]] or [first]
    if len(filled) == 1:
        return filled[0]
    primitive = _primitives.Concat(axis, first.device)
    primitive.runs_at_once = stored_dtype(first).kind != "f"
    lengths = next((x._lengths for x in parts if x._lengths is not None), None) if axis > 1 else None
    return apply(primitive, filled, shape, lengths)


def split(x: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    """The pieces of `x` with `sizes` along `axis`. Neither `x` nor any piece may be empty."""
    if len(sizes) == 1:
        return [x]
    dtype = stored_dtype(x)
    pieces = [Value((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype, x.device) for size in sizes]
    record(_primitives.Split(axis, sizes, x.device), [x], pieces)
    return [Array(piece, x._dtype, x._lengths if axis > 1 else None) for piece in pieces]


def host(
    function: Callable[..., Any], inputs: Sequence[Array | None], shape: Shape = (), dtype: Any = OBJECT, **options: Any
) -> Array:
    """Record ``function(*inputs, **options)`` on the host. No gradient flows through it.

    The function returns an array of `shape` and `dtype`, or by default any object. It gets NumPy arrays as they are
    stored, so booleans arrive as 0.0 and 1.0.
    """
    y = Value(shape, np.dtype(dtype), HOST)
    on_host = [x if x is None or x.device is HOST else move(x, HOST, stored_dtype(x)) for x in inputs]
    record(_primitives.Host(function, options, y.dtype), on_host, [y])
    return Array(y)
