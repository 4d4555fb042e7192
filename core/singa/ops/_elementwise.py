"""Element-wise functions. Their operands are broadcast, and promoted to one dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from singa import graph
from singa.engine.device import Device
from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph import BOOL, Array, DType
from singa.ops._axes import broadcast_shape
from singa.ops._dtypes import float32, int64
from singa.ops._kernels import on_host
from singa.ops._operands import common_device, common_dtype, converted, floats, number, operand, promote, unconverted

F = TypeVar("F", bound=Callable[..., Array])

# For each function that takes booleans, the function that computes it on their stored 0s and 1s.
_ON_BOOLEANS = {
    **dict.fromkeys(("bitwise_and", "multiply", "minimum"), "minimum"),
    **dict.fromkeys(("bitwise_or", "add", "maximum"), "maximum"),
    **{name: name for name in ("where", "less", "less_equal", "equal", "not_equal")},
    "bitwise_xor": "not_equal",
}


def _apply(what: str, name: str, given: Sequence[Any], floating: bool = False) -> Array:
    """The function that NumPy and `specs.Map` call `name`. With `floating`, integers and booleans become float32."""
    return _record(what, name, *promote(what, given, floating=floating))


def _record(what: str, name: str, operands: Sequence[Any], dtype: DType, device: Device) -> Array:
    shape = broadcast_shape(what, [x.shape for x in operands if isinstance(x, Array)])
    kind, gives_bool = dtype.kind, name in graph.COMPARISONS
    if kind in "iu":
        # A number that is only compared need not fit the array's dtype.
        inputs = [x if isinstance(x, Array) else number(what, x, int64 if gives_bool else dtype) for x in operands]
        y = on_host(getattr(np, name), inputs, shape, BOOL if gives_bool else dtype)
        return converted(y, BOOL, common_device(())) if gives_bool else y
    if kind == "b":
        if name not in _ON_BOOLEANS:
            raise ArgumentTypeError(f"{what} takes no booleans. Convert them with ops.astype, or use ~, &, | and ^.")
        name, dtype, gives_bool = _ON_BOOLEANS[name], float32, True
    y = graph.elementwise(name, [x if isinstance(x, Array) else float(x) for x in operands], shape, dtype, device)
    return graph.with_dtype(y, BOOL) if gives_bool else y


def _public(function: F, name: str, doc: str) -> F:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return graph.traced(function)  # type: ignore[return-value]


def _unary(name: str, doc: str, *, floating: bool = True) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return _apply(name, name, (x,), floating)

    return _public(function, name, doc)


def _binary(name: str, doc: str, *, floating: bool = False) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return _apply(name, name, (x1, x2), floating)

    return _public(function, name, doc)


def _bitwise(name: str, doc: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        operands, dtype, device = promote(name, (x1, x2))
        if dtype.kind == "f":
            raise ArgumentTypeError(f"{name} takes no floats. Note that & and | bind more tightly than a comparison.")
        return _record(name, name, operands, dtype, device)

    return _public(function, name, doc)


def _logical(name: str, doc: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return _apply(name, name.replace("logical", "bitwise"), (as_mask(name, x1), as_mask(name, x2)))

    return _public(function, name, doc)


def as_mask(what: str, x: Any) -> Array:
    """`x` as booleans: true where it is not 0."""
    y = operand(what, x)
    return y if y.dtype == BOOL else _apply(what, "not_equal", (y, 0))


abs = _unary("abs", "The absolute value. Its gradient at 0 is 0.", floating=False)
negative = _unary("negative", "``-x``.", floating=False)
positive = _unary("positive", "``+x``.", floating=False)
sign = _unary("sign", "-1, 0 or 1, and NaN for NaN.", floating=False)
ceil = _unary("ceil", "Rounds up.", floating=False)
floor = _unary("floor", "Rounds down.", floating=False)
round = _unary("round", "Rounds to the nearest whole number, and a half to the even one.", floating=False)
trunc = _unary("trunc", "Rounds towards 0.", floating=False)
signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "e to the power of `x`.")
expm1 = _unary("expm1", "``exp(x) - 1``, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "``log(1 + x)``, accurate near 0.")
erf = _unary("erf", "The error function.")
sigmoid = _unary("sigmoid", "``1 / (1 + exp(-x))``.")
relu = _unary("relu", "``maximum(x, 0)``. Its gradient at 0 is 0.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")

add = _binary("add", "``x1 + x2``.")
subtract = _binary("subtract", "``x1 - x2``.")
multiply = _binary("multiply", "``x1 * x2``.")
divide = _binary("divide", "``x1 / x2``. Integers give float32.", floating=True)
floor_divide = _binary("floor_divide", "``x1 // x2``.")
remainder = _binary("remainder", "``x1 % x2``, which has the sign of `x2`.")
maximum = _binary("maximum", "The larger operand, or NaN if either is NaN. Ties share the gradient.")
minimum = _binary("minimum", "The smaller operand, or NaN if either is NaN. Ties share the gradient.")
atan2 = _binary("atan2", "The angle of the point whose y is `x1` and whose x is `x2`.", floating=True)
hypot = _binary("hypot", "``sqrt(x1**2 + x2**2)``, without overflow in the squares.", floating=True)
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`.", floating=True)
nextafter = _binary("nextafter", "The float next to `x1`, in the direction of `x2`.", floating=True)
equal = _binary("equal", "``x1 == x2``.")
not_equal = _binary("not_equal", "``x1 != x2``.")
less = _binary("less", "``x1 < x2``.")
less_equal = _binary("less_equal", "``x1 <= x2``.")

bitwise_and = _bitwise("bitwise_and", "``x1 & x2``, of integers or booleans.")
bitwise_or = _bitwise("bitwise_or", "``x1 | x2``, of integers or booleans.")
bitwise_xor = _bitwise("bitwise_xor", "``x1 ^ x2``, of integers or booleans.")
bitwise_left_shift = _bitwise("bitwise_left_shift", "``x1 << x2``, of integers.")
bitwise_right_shift = _bitwise("bitwise_right_shift", "``x1 >> x2``, of integers.")
logical_and = _logical("logical_and", "Whether both are true. A number is true if it is not 0.")
logical_or = _logical("logical_or", "Whether either is true. A number is true if it is not 0.")
logical_xor = _logical("logical_xor", "Whether exactly one is true. A number is true if it is not 0.")


@graph.traced
def logical_not(x: Any, /) -> Array:
    """Whether `x` is false, or 0."""
    return _apply("logical_not", "equal", (x, False))


@graph.traced
def bitwise_invert(x: Any, /) -> Array:
    """``~x``, of integers or booleans."""
    x = operand("bitwise_invert", x)
    if x.dtype.kind == "f":
        raise ArgumentTypeError(f"bitwise_invert takes integers or booleans, got {x.dtype}.")
    return logical_not(x) if x.dtype == BOOL else _apply("bitwise_invert", "bitwise_invert", (x,))


@graph.traced
def greater(x1: Any, x2: Any, /) -> Array:
    """``x1 > x2``."""
    return _apply("greater", "less", (x2, x1))


@graph.traced
def greater_equal(x1: Any, x2: Any, /) -> Array:
    """``x1 >= x2``."""
    return _apply("greater_equal", "less_equal", (x2, x1))


@graph.traced
def isnan(x: Any, /) -> Array:
    """Whether `x` is NaN."""
    x = operand("isnan", x)
    return not_equal(x, x)


@graph.traced
def isinf(x: Any, /) -> Array:
    """Whether `x` is infinite."""
    return equal(abs(floats("isinf", x)), math.inf)


@graph.traced
def isfinite(x: Any, /) -> Array:
    """Whether `x` is neither infinite nor NaN."""
    return less(abs(floats("isfinite", x)), math.inf)


@graph.traced
def log2(x: Any, /) -> Array:
    """The logarithm to base 2."""
    return log(floats("log2", x)) / math.log(2)


@graph.traced
def log10(x: Any, /) -> Array:
    """The logarithm to base 10."""
    return log(floats("log10", x)) / math.log(10)


@graph.traced
def reciprocal(x: Any, /) -> Array:
    """``1 / x``."""
    return _apply("reciprocal", "divide", (1.0, x))


@graph.traced
def square(x: Any, /) -> Array:
    """``x * x``."""
    x = operand("square", x)
    return multiply(x, x)


@graph.traced
def pow(x1: Any, x2: Any, /) -> Array:
    """``x1 ** x2``."""
    (base, exponent), dtype, device = promote("pow", (x1, x2))
    if dtype.kind in "iu" and not isinstance(exponent, Array) and exponent < 0:
        raise ArgumentError(f"pow: integers have no negative powers. Write the exponent as {float(exponent)}.")
    if dtype.kind == "f" and isinstance(base, Array) and not isinstance(exponent, Array) and exponent in (1, 2, 3):
        return math.prod([base] * int(exponent - 1), start=base)  # products are much faster than pow
    return _record("pow", "pow", (base, exponent), dtype, device)


@graph.traced
def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where `condition` holds, and `x2` elsewhere.

    >>> where([True, False], [1.0, 2.0], 0.0).tolist()
    [1.0, 0.0]
    """
    condition, *branches = as_mask("where", condition), unconverted("where", x1), unconverted("where", x2)
    dtype, device = common_dtype(branches), common_device([condition, *branches])
    branches = [converted(x, dtype, device) if graph.is_array(x) else x for x in branches]
    mask = graph.move(condition, device, dtype if dtype.kind == "f" else float32)
    return _record("where", "where", [mask, *branches], dtype, device)


@graph.traced
def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """`x`, limited to the range from `min` to `max`. At the limits themselves the gradient still goes to `x`."""
    y = operand("clip", x)
    if min is not None:
        y = where(_apply("clip", "less_equal", (min, y)), y, maximum(y, min))
    if max is not None:
        y = where(_apply("clip", "less_equal", (y, max)), y, minimum(y, max))
    return y
