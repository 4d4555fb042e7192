"""The base class of Tensor: its properties, and reading and writing its storage. Nothing here makes a new tensor."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.engine import dispatch, random, specs
from singa.engine.device import HOST, Array, Device
from singa.engine.specs import Shape
from singa.engine.storage import Storage
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.tensor import compute, convert
from singa.tensor.convert import FLOAT32, FLOAT64, INT32

# A float32 sum of squares below this may have lost terms to underflow.
_SMALLEST_SQUARES = 1e-25

access_check: ContextVar[Callable[[Storage], None] | None] = ContextVar("access_check", default=None)
"""Called before a Tensor is read or written. A trace sets it, to refuse the uses that it could not follow."""


class Handle:
    """A storage seen in some shape, perhaps transposed."""

    _storage: Storage
    _shape: Shape
    _transposed = False
    _lengths: NDArray[np.int32] | None = None

    # Properties

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._shape

    @property
    def device(self) -> Device:
        """Where the values are."""
        return self._storage.device

    @property
    def dtype(self) -> int:
        """One of `tensor.float32`, `tensor.float64` and `tensor.int32`."""
        return convert.CODES[self._storage.array.dtype]

    @property
    def data(self) -> Array:
        """The values, for reading: a NumPy view on the host, a `singa.engine.DeviceArray` elsewhere."""
        return np.asarray(self) if self.device is HOST else self._array()

    @property
    def lengths(self) -> NDArray[np.int32] | None:
        """For padded sequences ``(N, T, ...)``, how many steps of each are real. Layers, losses and metrics obey it."""
        return self._lengths

    @lengths.setter
    def lengths(self, value: Any) -> None:
        self._lengths = None if value is None else convert.lengths(value, self._shape)

    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape) if self._shape else 0

    def memsize(self) -> int:
        """The number of bytes."""
        return int(self._storage.array.nbytes)

    def is_empty(self) -> bool:
        """Whether this is ``Tensor()``, which has no axes."""
        return not self._shape

    def is_transpose(self) -> bool:
        """Whether this handle reads its storage transposed, as one from `T` does."""
        return self._transposed

    def l1(self) -> float:
        """The **mean** absolute value."""
        return self._total("abs_sum") / max(self.size(), 1)

    def l2(self) -> float:
        """The Euclidean norm **divided by the size**."""
        return math.sqrt(self._total("square_sum")) / max(self.size(), 1)

    # Filling

    def set_value(self, x: float) -> None:
        """Fill with `x`."""
        value = convert.cast("set_value: x", np.array(convert.number("set_value: x", x)), self._storage.array.dtype)
        array = self._writable()
        self.device.assign(array, np.broadcast_to(value, array.shape))
        self._storage.written()

    def uniform(self, low: float, high: float) -> None:
        """Fill with random numbers from `low` to `high`."""
        low = _checks.real("uniform: low", low)
        self._draw("uniform", low, _checks.real("uniform: high", high, low))

    def gaussian(self, mean: float, std: float) -> None:
        """Fill with normally distributed numbers."""
        self._draw("gaussian", _checks.real("gaussian: mean", mean), _checks.real("gaussian: std", std, 0))

    def bernoulli(self, p: float) -> None:
        """Fill with 1 with probability `p`, and otherwise with 0."""
        self._draw("bernoulli", _checks.real("bernoulli: p", p, 0, 1), 0.0)

    # Other libraries

    def __bool__(self) -> bool:
        """The truth value of the only element. A tensor of another size counts as true, with a warning."""
        if self.size() == 1:
            return bool(np.asarray(self).item())
        warn(
            f"A tensor of shape {self._shape} is always true, whatever it holds. "
            "Use np.any or np.all on it, is_empty(), or `is not None`."
        )
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """A read-only view on the host, unless a copy is asked for. From another device, always a copy."""
        if copy is False and self.device is not HOST:
            raise ArgumentError(f"A tensor on {self.device} cannot become a NumPy array without a copy.")
        view = self.device.to_host(self._array()).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """Share the memory, writable. Kernels then stop caching what they derive from it, such as packed weights."""
        self._writable()
        capsule = self._exporter().__dlpack__(**options)
        self._storage.exported = True
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._exporter().__dlpack_device__()

    def __repr__(self) -> str:
        if self.is_empty():
            return "Tensor()"
        token = access_check.set(None)
        try:
            shown = np.asarray(self)
        finally:
            access_check.reset(token)
        values = np.array2string(shown, separator=", ", prefix="Tensor(", precision=4, threshold=200)
        lengths = "" if self._lengths is None else f", lengths={np.array2string(self._lengths, separator=', ')}"
        dtype = self._storage.array.dtype
        return f"Tensor({values}, shape={self._shape}, dtype={dtype}, device={self.device}{lengths})"

    # For this package, and through internal.py for the rest of the core

    def _array(self) -> Array:
        """The values in this handle's shape, for reading."""
        if check := access_check.get():
            check(self._storage)
        array, device = self._storage.array, self._storage.device
        if self._transposed:
            return compute.transpose(compute.reshape(array, self._shape[::-1], device), (1, 0), device)
        return array if array.shape == self._shape else compute.reshape(array, self._shape or (0,), device)

    def _on(self, device: Device, dtype: np.dtype[Any]) -> Array:
        """The values on `device` with `dtype`, for reading."""
        return compute.moved(self._array(), self._storage.device, device, dtype)

    def _floats(self) -> Array:
        """The values for arithmetic, which reads integers as float32."""
        array = self._array()
        return self._on(self.device, FLOAT32) if array.dtype == INT32 else array

    def _writable(self) -> Array:
        """The storage's array, row-major and not shared. Call ``_storage.written()`` after changing it."""
        storage = self._storage
        if check := access_check.get():
            check(storage)
        if storage.is_shared or (storage.device is HOST and not storage.array.flags.c_contiguous):
            storage.replace(compute.clone(storage.array, storage.device), storage.device)
        return storage.array

    def _assign(self, array: Array) -> None:
        """Write `array`, which has this handle's shape, device and dtype, through to the storage."""
        if self._transposed:
            array = compute.transpose(array, (1, 0), self.device)
        compute.overwrite(self._writable().reshape(array.shape), array, self.device)
        self._storage.written()

    def _move_storage(self, device: Device, dtype: np.dtype[Any]) -> None:
        storage = self._storage
        if storage.device is not device or storage.array.dtype != dtype:
            storage.replace(compute.moved(storage.array, storage.device, device, dtype), device)

    def _rebind(self, other: "Handle") -> None:
        self._storage, self._shape = other._storage, other._shape
        self._transposed, self._lengths = other._transposed, other._lengths

    def _total(self, op: str) -> float:
        """A `specs.Reduce` of all elements. If it overflows or underflows in float32, it is done again in float64."""
        array = self._floats()
        total = float(self.device.to_host(compute.reduce(op, array, self.device))[0])
        if array.dtype == FLOAT32 and (not math.isfinite(total) or (op == "square_sum" and total < _SMALLEST_SQUARES)):
            total = float(compute.reduce(op, self._on(HOST, FLOAT64), HOST)[0])
        return total

    def _draw(self, distribution: str, a: float, b: float) -> None:
        if self._storage.array.dtype == INT32:
            raise ArgumentTypeError(f"{distribution}: an int32 tensor cannot be filled with random numbers.")
        draw = random.fill_stream().next_draw()
        if self.size():
            spec = specs.Random(self.size(), distribution, dtype=compute.NAMES[self._storage.array.dtype])
            self._assign(dispatch.run(spec, self.device, draw, a, b).reshape(self._shape))

    def _matrix_shape(self, what: str) -> Shape:
        if len(self._shape) != 2:
            raise ShapeError(f"{what} needs a matrix, got shape {self._shape}.")
        return self._shape

    def _exporter(self) -> Any:
        if self.device is HOST:
            return self._array()
        if self._transposed:
            raise ArgumentError(f"A transposed tensor on {self.device} cannot be shared. Export its clone().")
        return self.device.export(self._array())
