"""The operators and methods of `Array`. Each calls the function of `singa.ops` that the array API standard names."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph._tree import map_arrays

if TYPE_CHECKING:
    from singa.graph._array import Array

methods: dict[str, Callable[..., Any]] = {}
"""Implementations of the methods that have no public function, such as ``__getitem__``. `singa.ops` fills it."""


def _namespace() -> Any:
    """The module `singa.ops`. It imports this package, so it cannot be imported until first use."""
    return importlib.import_module("singa.ops")


@functools.cache
def _function(name: str) -> Callable[..., Array]:
    return getattr(_namespace(), name, None) or methods[name]


def _unary(name: str) -> Callable[[Any], Array]:
    return lambda self: _function(name)(self)


def _binary(name: str) -> Callable[[Any, Any], Array]:
    return lambda self, other: _function(name)(self, other)


def _with_reflected(name: str) -> tuple[Callable[[Any, Any], Array], Callable[[Any, Any], Array]]:
    return _binary(name), lambda self, other: _function(name)(other, self)


def _equality(name: str) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else _function(name)(self, other)

    return compare


def _reduction(name: str) -> Callable[..., Array]:
    def method(self: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
        return _function(name)(self, axis=axis, keepdims=keepdims)

    method.__name__, method.__doc__ = name, f"`ops.{name}` of this array."
    return method


class Operators:
    __slots__ = ()

    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "abs", "bitwise_invert"))
    __add__, __radd__ = _with_reflected("add")
    __sub__, __rsub__ = _with_reflected("subtract")
    __mul__, __rmul__ = _with_reflected("multiply")
    __truediv__, __rtruediv__ = _with_reflected("divide")
    __floordiv__, __rfloordiv__ = _with_reflected("floor_divide")
    __mod__, __rmod__ = _with_reflected("remainder")
    __pow__, __rpow__ = _with_reflected("pow")
    __matmul__, __rmatmul__ = _with_reflected("matmul")
    __and__, __rand__ = _with_reflected("bitwise_and")
    __or__, __ror__ = _with_reflected("bitwise_or")
    __xor__, __rxor__ = _with_reflected("bitwise_xor")
    __lshift__, __rlshift__ = _with_reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _with_reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __getitem__ = _binary("__getitem__")
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 1000.0  # so that NumPy leaves ``numpy_array * array`` to `__rmul__`

    sum, mean, max, min, argmax = map(_reduction, ("sum", "mean", "max", "min", "argmax"))

    @property
    def T(self) -> Array:
        """The array with its axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """The array with its last two axes swapped."""
        return _function("matrix_transpose")(self)

    def reshape(self, *shape: Any) -> Array:
        """`ops.reshape`, with the sizes as a tuple or one by one."""
        return _function("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self: Any, *axes: Any) -> Array:
        """`ops.permute_dims`, with the axes as a tuple or one by one. With none, they are reversed."""
        return _function("permute_dims")(self, axes[0] if len(axes) == 1 else axes or range(self.ndim)[::-1])

    def astype(self, dtype: Any) -> Array:
        """`ops.astype` of this array."""
        return _function("astype")(self, dtype)

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """The array on `device`. Integers stay on the host."""
        if stream is not None:
            raise ArgumentError(f"to_device: a device has one queue, so stream must be None, got {stream!r}.")
        return _function("asarray")(self, device=device)

    def __iter__(self: Any) -> Iterator[Array]:
        return iter(_function("unstack")(self) if len(self) else ())

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ArgumentTypeError("An Array never changes. Make a new one with ops.where, ops.concat or ops.pad.")

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """The module `singa.ops`, for version 2024.12 of the standard or an earlier one."""
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ArgumentError(f"singa.ops follows the array API standard up to 2024.12, got {api_version!r}.")
        return _namespace()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Pass NumPy arrays to NumPy's functions. Otherwise some, such as ``np.sum``, would call the methods above."""
        if function not in (np.shape, np.ndim, np.size):
            args, kwargs = map_arrays(lambda x: np.asarray(x) if isinstance(x, Operators) else x, (args, kwargs))
        return getattr(function, "__wrapped__", function)(*args, **kwargs)
