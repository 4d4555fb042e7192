"""An array's operators. The array API standard defines each as a function of the array's namespace."""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from singa.graph._array import Array


@functools.cache
def namespace() -> Any:
    """`singa.ops`. It is built on this package, so it can be found only once both are loaded."""
    return importlib.import_module("singa.ops")


def _unary(name: str) -> Callable[[Any], "Array"]:
    return lambda self: getattr(namespace(), name)(self)


def _binary(name: str) -> Callable[[Any, Any], "Array"]:
    return lambda self, other: getattr(namespace(), name)(self, other)


def _both_ways(name: str) -> tuple[Callable[[Any, Any], "Array"], Callable[[Any, Any], "Array"]]:
    return _binary(name), lambda self, other: getattr(namespace(), name)(other, self)


def _equality(name: str) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else getattr(namespace(), name)(self, other)

    return compare


class Operators:
    __slots__ = ()

    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "abs", "bitwise_invert"))
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __getitem__ = _binary("_index")
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 1000.0  # so that ``numpy_array * array`` comes here

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """`singa.ops`."""
        return namespace()
