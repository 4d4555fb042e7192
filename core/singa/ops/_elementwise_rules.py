"""The gradients of the element-wise primitives. Piecewise constant ones, such as `floor`, need no rule."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from singa import graph
from singa.graph import Array, Visit
from singa.ops._elementwise import cos, cosh, divide, exp, hypot, log, sign, sin, sinh, sqrt, where
from singa.ops._kernels import sum_to


def _pow_base_gradient(dy: Array, y: Array, a: Array, b: Any) -> Array | None:
    if isinstance(b, Array):
        return dy * b * a ** where(b == 0, 1.0, b - 1)
    return dy * b * a ** (b - 1) if b else None


def _pow_exponent_gradient(dy: Array, y: Array, a: Any, b: Array) -> Array:
    if isinstance(a, Array):
        return dy * y * log(where(a == 0, 1.0, a))
    return dy * y * (math.log(a or 1) if a >= 0 else math.nan)


def _if_larger(dy: Array, a: Any, b: Any) -> Array:
    """`dy` where `a` is larger than `b`, half of it where they are equal, and otherwise 0."""
    return where(a < b, 0.0, where(a == b, 0.5 * dy, dy))


def _angle_slope(a: Any, b: Any) -> Array:
    """``b / (a**2 + b**2)``, without overflow or underflow in the squares, and 0 at the origin."""
    radius = hypot(a, b)
    radius = where(radius == 0, 1.0, radius)
    return divide(b, radius) / radius


# For each operand, its gradient from ``(dy, y, *operands)``. The other operands may be Python numbers.
_GRADIENTS: dict[str, Sequence[Callable[..., Array | None] | None]] = {
    "positive": [lambda dy, y, x: dy],
    "negative": [lambda dy, y, x: -dy],
    "abs": [lambda dy, y, x: dy * sign(x)],
    "sqrt": [lambda dy, y, x: 0.5 * dy / y],
    "exp": [lambda dy, y, x: dy * y],
    "expm1": [lambda dy, y, x: dy * exp(x)],
    "log": [lambda dy, y, x: dy / x],
    "log1p": [lambda dy, y, x: dy / (1 + x)],
    "erf": [lambda dy, y, x: dy * exp(-x * x) * (2 / math.sqrt(math.pi))],
    "sigmoid": [lambda dy, y, x: dy * y * (1 - y)],
    "relu": [lambda dy, y, x: where(y <= 0, 0.0, dy)],
    "sin": [lambda dy, y, x: dy * cos(x)],
    "cos": [lambda dy, y, x: -dy * sin(x)],
    "tan": [lambda dy, y, x: dy * (1 + y * y)],
    "asin": [lambda dy, y, x: dy / sqrt((1 - x) * (1 + x))],
    "acos": [lambda dy, y, x: -dy / sqrt((1 - x) * (1 + x))],
    "atan": [lambda dy, y, x: dy / (1 + x * x)],
    "sinh": [lambda dy, y, x: dy * cosh(x)],
    "cosh": [lambda dy, y, x: dy * sinh(x)],
    "tanh": [lambda dy, y, x: dy * (1 - y * y)],
    "asinh": [lambda dy, y, x: dy / hypot(x, 1)],
    "acosh": [lambda dy, y, x: dy / sqrt((x - 1) * (x + 1))],
    "atanh": [lambda dy, y, x: dy / ((1 - x) * (1 + x))],
    "subtract": [lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy],
    "multiply": [lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a],
    "divide": [lambda dy, y, a, b: dy / b, lambda dy, y, a, b: -dy * y / b],
    "remainder": [lambda dy, y, a, b: dy, lambda dy, y, a, b: -dy * (a // b)],
    "pow": [_pow_base_gradient, _pow_exponent_gradient],
    "maximum": [lambda dy, y, a, b: _if_larger(dy, a, b), lambda dy, y, a, b: _if_larger(dy, b, a)],
    "minimum": [lambda dy, y, a, b: _if_larger(dy, b, a), lambda dy, y, a, b: _if_larger(dy, a, b)],
    "atan2": [lambda dy, y, a, b: dy * _angle_slope(a, b), lambda dy, y, a, b: -dy * _angle_slope(b, a)],
    "hypot": [lambda dy, y, a, b: dy * a / y, lambda dy, y, a, b: dy * b / y],
    "copysign": [lambda dy, y, a, b: dy * sign(a) * sign(y), None],
    "nextafter": [lambda dy, y, a, b: dy, None],
    "where": [None, lambda dy, y, c, a, b: _where(c, dy, 0.0), lambda dy, y, c, a, b: _where(c, 0.0, dy)],
}


def _where(mask: Array, a: Any, b: Any) -> Array:
    """`where`, for a mask that is stored as 0s and 1s."""
    return where(graph.with_dtype(mask, graph.BOOL), a, b)


def _rule(formulas: Sequence[Any], visit: Visit) -> list[Array | None]:
    numbers, inputs = visit.primitive.numbers, iter(visit.inputs)
    operands = [next(inputs) if number is None else number for number in numbers]
    of_inputs = [formula for formula, number in zip(formulas, numbers, strict=True) if number is None]
    gradients: list[Array | None] = []
    for x, formula, is_wanted in zip(visit.inputs, of_inputs, visit.wanted, strict=True):
        gradient = formula(visit.dys[0], visit.outputs[0], *operands) if is_wanted and formula else None
        gradients.append(None if gradient is None else sum_to(gradient, x.shape))
    return gradients


def _add_rule(visit: Visit) -> list[Array | None]:
    """The rule for a sum of any number of terms."""
    pairs = zip(visit.inputs, visit.wanted, strict=True)
    return [sum_to(visit.dys[0], x.shape) if is_wanted else None for x, is_wanted in pairs]


graph.rules.update({name: functools.partial(_rule, formulas) for name, formulas in _GRADIENTS.items()}, add=_add_rule)
