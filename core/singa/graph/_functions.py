"""Recording each primitive. The caller has checked the arguments, and brought the operands to one device and dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa.engine import dispatch, selection, specs
from singa.engine.device import HOST, Device
from singa.engine.plugin import Engine
from singa.engine.specs import Shape
from singa.errors import EngineError
from singa.graph import _primitives, _trace
from singa.graph._array import Array, apply, record, stored_dtype
from singa.graph._elementwise import Elementwise
from singa.graph._kernels import KernelCall
from singa.graph._value import OBJECT, DType, Value

_MOST_TERMS = 8


def constant(values: Any, device: Device = HOST) -> Array:
    """A NumPy array that nobody will change."""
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
    """The same numbers as a value of its own, whose gradient can be told from that of `x`."""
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
    """The pieces of an array that is not empty, none of which is."""
    if len(sizes) == 1:
        return [x]
    dtype = stored_dtype(x)
    pieces = [Value((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype, x.device) for size in sizes]
    record(_primitives.Split(axis, sizes, x.device), [x], pieces)
    return [Array(piece, x._dtype, x._lengths if axis > 1 else None) for piece in pieces]


def host(
    function: Callable[..., Any], inputs: Sequence[Array | None], shape: Shape = (), dtype: Any = OBJECT, **options: Any
) -> Array:
    """``function(*inputs, **options)`` on the host, which gives an array of that shape and dtype, or else any object.

    It gets NumPy arrays as they are stored, so booleans as 0.0 and 1.0. No gradient flows through it.
    """
    y = Value(shape, np.dtype(dtype), HOST)
    brought = [x if x is None or x.device is HOST else move(x, HOST, stored_dtype(x)) for x in inputs]
    record(_primitives.Host(function, options, y.dtype), brought, [y])
    return Array(y)


Decomposition = Callable[..., Array]
_decompositions: dict[str, tuple[Decomposition, bool]] = {}


def decomposition_of(kind: str, *, composite: bool = False) -> Callable[[Decomposition], Decomposition]:
    """Register ``formula(call, *inputs)``, which computes a kind of kernel from primitives.

    It stands in where the gradient of a gradient may be taken. That of a `composite` kind also stands in where the
    kernel would leave the device.
    """

    def register(formula: Decomposition) -> Decomposition:
        _decompositions[kind] = formula, composite
        return formula

    return register


def decomposition(spec: specs.Spec) -> Decomposition | None:
    """The formula that is registered for the spec's kind, or that a plugin's spec brings."""
    if spec.kind in _decompositions:
        return _decompositions[spec.kind][0]
    return _own_formula if isinstance(spec, specs.Composite) else None


def _own_formula(call: KernelCall, x: Array, *parameters: Array | None) -> Array:
    spec = call.spec
    assert isinstance(spec, specs.Composite)
    with selection.using(call.engine.name):
        y = spec.formula(x if call.view is None else reshape(x, call.view), *parameters)
    if not isinstance(y, Array) or y.size != math.prod(call.shape):
        found = f"shape {y.shape}" if isinstance(y, Array) else type(y).__name__
        raise EngineError(f"{type(spec).__name__}.formula must return an ops.Array of shape {call.shape}, got {found}.")
    return reshape(move(y, call.device, call.dtype), call.shape)


def kernel(call: KernelCall, *inputs: Array | None, precision: str | None = None) -> list[Array]:
    """The results of a kernel, and then the new values of the arguments that it writes.

    A product runs with `precision`, by default the current one.
    """
    call = call.permitting(precision)
    if call.has_backward and call.name in _decompositions:
        formula, composite = _decompositions[call.name]
        leaves_device = composite and call.device is not HOST and call.resolved.engine.device_kind != call.device.kind
        if leaves_device or len(_trace.current().watches) > 1:
            return [formula(call, *inputs)]
    elif isinstance(call.spec, specs.Composite) and not _suits_a_kernel(call, inputs):
        return [_own_formula(call, *inputs)]  # type: ignore[arg-type]
    outputs = [Value(shape, call.dtype, call.device) for shape in call.shapes]
    for position in call.writes:
        outputs.append(Value(inputs[position].shape, call.dtype, call.device))  # type: ignore[union-attr]
    record(call, inputs, outputs)
    return [Array(y) for y in outputs]


def _suits_a_kernel(call: KernelCall, inputs: Sequence[Array | None]) -> bool:
    """Whether the device has a kernel for `call`, and for its backward pass if that is the last derivative needed."""
    watches = _trace.current().watches
    is_taped = any(x is not None and x._value in watch.values for watch in watches for x in inputs)
    spec = (call.for_training if is_taped else call).spec
    return len(watches) < 2 and dispatch.has_kernel(spec, call.engine, call.device)
