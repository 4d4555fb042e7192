"""The Tensor class: construction, copies and arithmetic."""

import math
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.engine.device import HOST, Array, Device
from singa.engine.specs import Shape
from singa.engine.storage import Storage
from singa.errors import ArgumentTypeError, ShapeError
from singa.proto import core_pb2
from singa.tensor import compute, convert
from singa.tensor._handle import Handle
from singa.tensor.convert import FLOAT32, INT32

TensorLike: TypeAlias = "Tensor | NDArray[Any]"
Operand: TypeAlias = "Tensor | NDArray[Any] | float"

_REFLECTED: dict[np.ufunc, str] = {np.add: "add", np.subtract: "rsub", np.multiply: "mul", np.divide: "rdiv"}
_REFLECTED |= {np.less: "gt", np.less_equal: "ge", np.greater: "lt", np.greater_equal: "le"}


class Tensor(Handle):
    """An array on a device, filled with zeros or with a copy of `data`. ``Tensor()`` is the empty tensor, of size 0.

    A Tensor is a handle on a storage: `copy`, `T` and `singa.tensor.reshape` return further handles on the same one.
    Element-wise operations need operands with the same number of elements, and do not broadcast. They run on the left
    operand's device.

    >>> t = Tensor((2, 2))
    >>> t.set_value(1.5)
    >>> np.asarray(2 * t + t).tolist()
    [[4.5, 4.5], [4.5, 4.5]]
    """

    # SINGA's autograd reads these. Here they are stored, and have no effect.
    requires_grad = True
    stores_grad = False
    creator = None

    def __init__(
        self,
        shape: Shape | list[int] | None = (),
        device: Device | None = None,
        dtype: Any = core_pb2.kFloat32,
        data: "TensorLike | None" = None,
        requires_grad: bool = True,
        stores_grad: bool = False,
        creator: Any = None,
    ) -> None:
        home = HOST if device is None else convert.device("Tensor: device", device)
        element = convert.dtype("Tensor: dtype", dtype)
        if isinstance(shape, np.ndarray):
            raise ArgumentTypeError("Tensor: the first argument is a shape. For an array, use tensor.from_numpy.")
        self._shape = convert.shape("Tensor: shape", () if shape is None else shape)
        if data is None:
            self._storage = Storage(compute.zeros(self._shape or (0,), element, home), home)
        else:
            values = convert.cast("Tensor: data", host_values("Tensor: data", data), element)
            if self._shape not in ((), values.shape):
                raise ShapeError(f"Tensor: shape is {self._shape}, but data has {values.shape}. Give only one of them.")
            self._shape = values.shape
            self._storage = Storage(home.empty(values.shape, element), home)
            home.assign(self._storage.array, values)
        self.requires_grad, self.stores_grad, self.creator = requires_grad, stores_grad, creator

    # Other handles, and copies

    def copy(self) -> "Tensor":
        """Another handle on the same storage. `clone` copies the values."""
        handle = Tensor.__new__(Tensor)
        handle._rebind(self)
        return handle

    def T(self) -> "Tensor":
        """The transpose of a matrix, on the same storage."""
        self._matrix_shape("T")
        handle = self.copy()
        handle._shape, handle._transposed, handle._lengths = self._shape[::-1], not self._transposed, None
        return handle

    def clone(self) -> "Tensor":
        """An independent copy on the same device."""
        return self._like(compute.clone(self._array(), self.device))

    deepcopy = clone

    # Changing the handle

    def reshape(self, shape: Shape | list[int]) -> None:
        """Change the shape in place. A transposed handle gets a storage of its own."""
        new_shape = convert.shape("reshape: shape", shape)
        if (math.prod(new_shape) if new_shape else 0) != self.size():
            raise ShapeError(f"reshape: {self._shape} has {self.size()} elements, so it cannot become {new_shape}.")
        self._rebind(self._reshaped(new_shape))

    def reset_like(self, t: "TensorLike") -> None:
        """Replace this handle's storage by zeros with the shape, device and dtype of `t`."""
        model = as_tensor("reset_like: t", t)
        self._rebind(Tensor(model.shape, model.device, model.dtype))

    def to_device(self, device: Device) -> None:
        """Move this handle to `device`.

        A layer's parameter moves with all its handles, and moves back when the layer next runs.
        """
        if convert.device("to_device: device", device) is self.device:
            return
        if self._storage.spec is not None:
            self._move_storage(device, self._storage.array.dtype)
        else:
            self._rebind(self._like(self._on(device, self._storage.array.dtype), device))

    def to_host(self) -> None:
        """`to_device`, for the host."""
        self.to_device(HOST)

    # Writing

    def copy_from_numpy(self, np_array: NDArray[Any], offset: int = 0) -> None:
        """Copy values in row-major order. They fill the whole tensor, or with an `offset` a range that starts there."""
        values = host_values("copy_from_numpy: np_array", np_array)
        offset = _checks.integer("copy_from_numpy: offset", offset, 0, self.size())
        if offset + values.size > self.size() or (not offset and values.size != self.size()):
            at = f" at offset {offset}" if offset else ""
            raise ShapeError(f"copy_from_numpy: an array of shape {values.shape}{at} does not fit {self._shape}.")
        if not offset and values.size and not convert.only_joins_axes(values.shape, self._shape):
            warn(
                f"copy_from_numpy: an array of shape {values.shape} is copied element by element into {self._shape}, "
                "not transposed. Transpose it first, or reshape it if that order is meant."
            )
        source = as_tensor("copy_from_numpy: np_array", values, self._storage.array.dtype)
        if offset:
            self._copy_range(source, values.size, offset, 0)
        else:
            self.copy_data(source)

    def copy_data(self, t: "TensorLike") -> None:
        """Copy the values of `t`, which has as many elements, from any device."""
        self._assign(self._operand("copy_data", t, self._storage.array.dtype))

    def add_row(self, v: "TensorLike") -> None:
        """Add the vector `v` to each row of this matrix."""
        self._update(self._broadcast("add", v, "row"))

    def mult_row(self, v: "TensorLike") -> None:
        """Multiply each row of this matrix by the vector `v`, element by element."""
        self._update(self._broadcast("mul", v, "row"))

    def div_row(self, v: "TensorLike") -> None:
        """Divide each row of this matrix by the vector `v`, element by element."""
        self._update(self._broadcast("div", v, "row"))

    def add_column(self, v: "TensorLike") -> None:
        """Add the vector `v` to each column of this matrix."""
        self._update(self._broadcast("add", v, "column"))

    def mult_column(self, v: "TensorLike") -> None:
        """Multiply each column of this matrix by the vector `v`, element by element."""
        self._update(self._broadcast("mul", v, "column"))

    def div_column(self, v: "TensorLike") -> None:
        """Divide each column of this matrix by the vector `v`, element by element."""
        self._update(self._broadcast("div", v, "column"))

    # Operators. Comparisons give tensors of 0 and 1.

    def __add__(self, other: Operand) -> "Tensor":
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self._binary("sub", other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return self._binary("rsub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self._binary("mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self._binary("div", other)

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return self._binary("rdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Tensor":
        return self._binary("mul", -1.0)

    def __lt__(self, other: Any) -> "Tensor":
        return self._binary("lt", other)

    def __le__(self, other: Any) -> "Tensor":
        return self._binary("le", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self._binary("gt", other)

    def __ge__(self, other: Any) -> "Tensor":
        return self._binary("ge", other)

    def __iadd__(self, other: Operand) -> Self:
        return self._update(self + other)

    def __isub__(self, other: Operand) -> Self:
        return self._update(self - other)

    def __imul__(self, other: Operand) -> Self:
        return self._update(self * other)

    def __itruediv__(self, other: Operand) -> Self:
        return self._update(self / other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """``array + tensor`` is a Tensor. Other NumPy functions, and ``array += tensor``, treat it as an array."""
        if any(isinstance(out, Tensor) for out in options.get("out", ())):
            return NotImplemented
        if method == "__call__" and not options and ufunc in _REFLECTED and not isinstance(inputs[0], Tensor):
            return self._binary(_REFLECTED[ufunc], inputs[0])
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Tensor) else x for x in inputs), **options)

    # For this package, and through internal.py for the rest of the core

    def _update(self, result: "Tensor") -> Self:
        """Write an arithmetic result through to the storage."""
        if self._storage.array.dtype == INT32:
            raise ArgumentTypeError("An int32 tensor carries labels; it cannot hold the result of arithmetic.")
        self.copy_data(result)
        return self

    def _reshaped(self, shape: Shape) -> "Tensor":
        if shape == self._shape:
            return self.copy()
        handle = self.clone() if self._transposed else self.copy()
        handle._shape = shape
        if shape[:2] != self._shape[:2]:
            handle._lengths = None
        return handle

    def _like(self, array: Array, device: Device | None = None) -> "Tensor":
        """`array` as a tensor with this one's shape and lengths."""
        result = wrap(array, device or self.device, self._lengths)
        result._shape = self._shape
        return result

    def _operand(self, what: str, value: Any, dtype: np.dtype[Any]) -> Array:
        """`value` as an array with this handle's shape and device."""
        other = as_tensor(f"{what}: the operand", value, dtype)
        if other.size() != self.size():
            raise ShapeError(f"{what}: shapes {self._shape} and {other.shape} differ in size; nothing is broadcast.")
        return compute.reshape(other._on(self.device, dtype), self._shape or (0,), self.device)

    def _unary(self, op: str, alpha: float = 0.0, beta: float = 0.0) -> "Tensor":
        return self._like(compute.elementwise(op, self._floats(), self.device, alpha=alpha, beta=beta))

    def _binary(self, op: str, other: Operand, alpha: float = 0.0, beta: float = 0.0) -> "Tensor":
        a = self._floats()
        if op != "axpby" and not isinstance(other, Tensor) and not getattr(other, "ndim", 0):
            number = convert.number(op, other)
            return self._like(compute.elementwise(op, a, self.device, None, "number", beta=number))
        b = self._operand(op, other, a.dtype)
        result = self._like(compute.elementwise(op, a, self.device, b, "full", alpha, beta))
        if self._lengths is None and isinstance(other, Tensor) and other._shape == self._shape:
            result._lengths = other._lengths
        return result

    def _broadcast(self, op: str, v: "TensorLike", along: str, alpha: float = 0.0, beta: float = 0.0) -> "Tensor":
        what, a = f"A {along} operation", self._floats()
        size = self._matrix_shape(what)[along == "row"]
        vector = as_tensor(f"{what}: v", v, a.dtype)
        if vector.size() != size:
            raise ShapeError(f"{what} on {self._shape} needs a vector of {size} elements, got {vector.shape}.")
        b = vector._reshaped((size,))._on(self.device, a.dtype)
        return self._like(compute.elementwise(op, a, self.device, b, along, alpha, beta))

    def _copy_range(self, source: "Tensor", size: int, to: int, start: int) -> None:
        device, dtype = self.device, self._storage.array.dtype
        flat = as_tensor("the source", source, dtype)._reshaped((source.size(),))._on(device, dtype)
        if source._storage is self._storage or (device is HOST and np.may_share_memory(flat, self._storage.array)):
            flat = compute.clone(flat, device)
        target = self.clone() if self._transposed else self
        compute.copy(target._writable().reshape((self.size(),)), flat, device, 0, size, to, start)
        if target is not self:
            self.copy_data(target)
        self._storage.written()


def wrap(array: Array, device: Device, lengths: NDArray[np.int32] | None = None) -> Tensor:
    """A tensor that owns `array` from now on. Nothing is copied."""
    tensor = Tensor.__new__(Tensor)
    tensor._storage, tensor._shape, tensor._lengths = Storage(array, device), array.shape, lengths
    return tensor


def empty_tensor() -> Tensor:
    """``Tensor()``, without the argument checks."""
    tensor = wrap(np.empty(0, FLOAT32), HOST)
    tensor._shape = ()
    return tensor


def as_tensor(what: str, value: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    """A Tensor unchanged, or any other array as a Tensor for reading, of `dtype` or by default float32 or int32."""
    if hasattr(value, "__singa_tensor__"):  # an `ops.Array`, which stays on its device
        value = value.__singa_tensor__()
    if isinstance(value, Tensor):
        if dtype is None or dtype != INT32 or value._storage.array.dtype == INT32:
            return value
        value = np.asarray(value)  # floats become integers only through the range check
    values = convert.real_array(what, value)
    if dtype is None:
        dtype = FLOAT32 if values.dtype.kind == "f" else INT32
    tensor = wrap(convert.cast(what, values, dtype), HOST)
    tensor._storage.borrowed = tensor._storage.array is values
    return tensor


def host_values(what: str, value: Any) -> NDArray[Any]:
    """A Tensor or a NumPy array as a host array for reading, in its own dtype."""
    if isinstance(value, Tensor):
        return value.device.to_host(value._array())
    return convert.real_array(what, value)
