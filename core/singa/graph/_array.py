"""Arrays: the handles through which all code above the graph refers to values."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.engine.device import HOST, Device
from singa.engine.kernel import RowSparse
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, StateError
from singa.graph import _trace
from singa.graph._operators import Operators
from singa.graph._primitives import Densify
from singa.graph._value import PENDING, Data, DType, Hold, Primitive, Value
from singa.tensor import Tensor, compute, convert
from singa.tensor.internal import copy_on_write, row_sparse

BOOL = np.dtype(bool)


class Array(Operators):
    """An immutable array with NumPy's rules, on any device. The functions of `singa.ops` and layers return these.

    >>> from singa import ops
    >>> x = ops.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> (x @ x.T)[0].tolist(), float(x.mean())
    ([5.0, 11.0], 2.5)
    """

    __slots__ = ("_dtype", "_hold", "_lengths", "_value")

    def __init__(self, value: Value, dtype: DType | None = None, lengths: Array | None = None) -> None:
        if type(value) is not Value:
            raise ArgumentTypeError("Array cannot be called. To make an array, use ops.asarray.")
        if (hold := value.hold()) is None:
            value.hold = weakref.ref(hold := Hold())
        self._hold = hold
        self._value, self._dtype, self._lengths = value, dtype, lengths

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._value.shape

    @property
    def dtype(self) -> DType:
        """A NumPy dtype."""
        return self._value.dtype if self._dtype is None else self._dtype

    @property
    def device(self) -> Device:
        """Where the values are. Integers are always on the host."""
        return self._value.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def lengths(self) -> Array | None:
        """For padded sequences ``(N, T, ...)``, how many steps of each are real."""
        return self._lengths

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("An array of shape () has no length.")
        return self.shape[0]

    # Reading

    def item(self) -> Any:
        """The only element, as a Python number. No gradient flows through the number."""
        if self.size != 1:
            raise ArgumentError(f"Only an array of one element is a number or a truth value; got shape {self.shape}.")
        return _on_host(self).item()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return np.asarray(self).tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise ArgumentTypeError(f"Only an integer array of shape () is an index; got {self.dtype} {self.shape}.")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        trace = _trace.active()
        described = f"shape={self.shape}, dtype={self.dtype}, device={self.device}"
        if self._value.data is PENDING and (trace is None or trace.replay_info):
            return f"Array({described})"
        values = np.array2string(_on_host(self), separator=", ", prefix="Array(", precision=4, threshold=200)
        return f"Array({values}, {described})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """A read-only view on the host, unless a copy is asked for. From another device, always a copy."""
        _refuse_if_differentiated(self)
        if copy is False and self.device is not HOST:
            raise ArgumentError(f"An array on {self.device} cannot become a NumPy array without a copy.")
        view = _on_host(self).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """Export a copy, since the other library may write to it."""
        return self._exported().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        on_host = self.device is HOST or self.dtype == BOOL
        return (np.empty(0) if on_host else self.device.export(read(self))).__dlpack_device__()

    def __singa_tensor__(self) -> Tensor:
        _refuse_if_differentiated(self)
        lengths = None if self._lengths is None else read(self._lengths)
        return as_tensor(_own_data(self._value), self._value, lengths)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (np.array(self, self._value.dtype), self.device, self._dtype, self._lengths)

    def _exported(self) -> Any:
        if self.device is HOST or self.dtype == BOOL:
            return np.array(self)
        _refuse_if_differentiated(self)
        return self.device.export(compute.clone(read(self), self.device))


def _rebuild(values: NDArray[Any], device: Device, dtype: DType | None, lengths: Array | None) -> Array:
    return Array(Value(values.shape, values.dtype, device, device.from_host(values)), dtype, lengths)


def _refuse_if_differentiated(array: Array) -> None:
    if is_differentiated(array):
        raise StateError(
            f"The gradient through this array of shape {array.shape} is being taken, and would be lost in NumPy or in "
            "Tensor arithmetic. Compute with singa.ops, or pass the array through ops.stop_gradient first."
        )


class ValueRead(StateError):
    """An array's values were read in a trace that runs nothing, such as that of `ops.compile`."""


def _computed(value: Value) -> Data:
    if value.data is PENDING and (trace := _trace.active()):
        if trace.replay_info:
            raise ValueRead(
                "Under ops.compile an array has a shape but no values, since its Python runs only once. So it cannot "
                "be read or decide a branch. Use ops.where, return the array, or leave compile out."
            )
        trace.flush()
    return _trace.data_of(value)


def _own_data(value: Value) -> Data:
    """The value's data, copied if it is a parameter's memory, since the caller may keep it after the loan ends."""
    data = _computed(value)
    return data if value.loan is None else compute.clone(data, value.device)


def _on_host(array: Array) -> NDArray[Any]:
    return array.device.to_host(read(array)).astype(array.dtype, copy=False)


def read(array: Array) -> Data:
    """The array's data as it is stored on its device. Pending operations run first."""
    data = _own_data(value := array._value)
    return Densify(value.shape[0], value.device).run(data)[0] if value.sparse else data


def as_tensor(data: Data, value: Value, lengths: NDArray[np.int32] | None) -> Tensor:
    """`data` as a Tensor, without a copy if possible. `value` gives its shape, dtype and device."""
    if type(data) is RowSparse:
        return row_sparse(*data, value.shape, value.device)
    if value.dtype.kind != "f":
        data = convert.cast("An integer array that becomes a Tensor", data, convert.INT32)
    return copy_on_write(data, value.device, lengths)


def is_differentiated(array: Array) -> bool:
    """Whether a gradient that is being taken depends on `array`."""
    trace = _trace.active()
    return trace is not None and trace.is_watched(array._value)


def value_of(array: Array) -> Value:
    return array._value


def stored_dtype(array: Array) -> DType:
    """`dtype`, except that a boolean array is stored in a floating-point one."""
    return array._value.dtype


def with_lengths(array: Array, lengths: Array | None) -> Array:
    return array if array._lengths is lengths else Array(array._value, array._dtype, lengths)


def with_dtype(array: Array, dtype: DType | None) -> Array:
    """The same stored 0s and 1s, seen as booleans if `dtype` is `BOOL`, or as numbers if it is None."""
    return Array(array._value, dtype, array._lengths)


def record(primitive: Primitive, inputs: Sequence[Array | None], outputs: list[Value]) -> None:
    """Append an operation to the open trace. Sparse inputs are made dense first, unless the primitive takes them."""
    trace = _trace.current()
    values: list[Value | None] = []
    for array in inputs:
        x = None if array is None else array._value
        if x is not None and x.sparse and not primitive.takes_sparse:
            x, sparse = Value(x.shape, x.dtype, x.device), x
            trace.record(Densify(x.shape[0], x.device), [sparse], [x])
        values.append(x)
    trace.record(primitive, values, outputs)


def apply(primitive: Primitive, inputs: Sequence[Array], shape: Shape, lengths: Array | None = None) -> Array:
    """Record an operation with one output, which has the first input's dtype and device."""
    x = inputs[0]._value
    y = Value(shape, x.dtype, x.device)
    if 0 in shape:  # kernels take no empty arrays
        y.data = x.device.empty(shape, x.dtype)
    else:
        record(primitive, inputs, [y])
    return Array(y, inputs[0]._dtype, lengths)
