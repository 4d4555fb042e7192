"""Writing the element-wise functions of floats. A formula takes the draft and the operands, and returns a name."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from singa.onnx._writing.draft import Draft, NodeInput, Term

OPERATORS = {
    **{name: name.title() for name in ("abs", "sign", "floor", "ceil", "round", "sqrt", "exp", "log", "erf", "relu")},
    **{name: name.title() for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sigmoid", "pow")},
    **{name: name.title() for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
COMPARISONS: dict[str, Callable[..., str]] = {
    "less": lambda draft, a, b: draft.op("Less", a, b),
    "less_equal": lambda draft, a, b: draft.op("LessOrEqual", a, b),
    "equal": lambda draft, a, b: draft.op("Equal", a, b),
    "not_equal": lambda draft, a, b: draft.op("Not", draft.op("Equal", a, b)),
    "signbit": lambda draft, x: draft.op("Less", draft.op("Add", x, draft.op("Reciprocal", x)), 0.0),  # for -0 too
}


def _near_zero(draft: Draft, x: NodeInput, coefficients: tuple[float, ...], elsewhere: str) -> str:
    """The series ``x · (c0 + c1·x + ...)`` where `x` is near 0, and the value `elsewhere`, which is inexact there."""
    series: NodeInput = 0.0
    for coefficient in reversed(coefficients):
        series = draft.op("Mul", x, draft.op("Add", series, coefficient))
    return draft.op("Where", draft.op("Less", draft.op("Abs", x), 0.03), series, elsewhere)


def _expm1(draft: Draft, x: NodeInput) -> str:
    return _near_zero(draft, x, (1.0, 1 / 2, 1 / 6, 1 / 24), draft.op("Sub", draft.op("Exp", x), 1.0))


def _log1p(draft: Draft, x: NodeInput) -> str:
    return _near_zero(draft, x, (1.0, -1 / 2, 1 / 3, -1 / 4), draft.op("Log", draft.op("Add", x, 1.0)))


def _remainder(draft: Draft, a: NodeInput, b: NodeInput) -> str:
    """ONNX's remainder of floats has the sign of `a`, and ours has the sign of `b`."""
    rest = draft.op("Mod", a, b, fmod=1)
    is_opposite = draft.op("Less", draft.op("Mul", rest, draft.op("Sign", b)), 0.0)
    return draft.op("Where", is_opposite, draft.op("Add", rest, b), rest)


def _floor_divide(draft: Draft, a: NodeInput, b: NodeInput) -> str:
    return draft.op("Round", draft.op("Div", draft.op("Sub", a, _remainder(draft, a, b)), b))


def _copysign(draft: Draft, a: NodeInput, b: NodeInput) -> str:
    return draft.op("Mul", draft.op("Abs", a), draft.op("Where", COMPARISONS["signbit"](draft, b), -1.0, 1.0))


def _atan2(draft: Draft, y: NodeInput, x: NodeInput) -> str:
    angle = draft.op("Where", draft.op("Equal", y, 0.0), 0.0, draft.op("Atan", draft.op("Div", y, x)))
    return draft.op(
        "Where", COMPARISONS["signbit"](draft, x), draft.op("Add", angle, _copysign(draft, math.pi, y)), angle
    )


def _hypot(draft: Draft, a: NodeInput, b: NodeInput) -> str:
    a, b = draft.op("Abs", a), draft.op("Abs", b)
    larger = draft.op("Max", a, b)
    ratio = draft.op("Where", draft.op("Equal", a, b), 1.0, draft.op("Div", draft.op("Min", a, b), larger))
    return draft.op("Mul", larger, draft.op("Sqrt", draft.op("Add", draft.op("Mul", ratio, ratio), 1.0)))


def _nextafter(draft: Draft, a: NodeInput, b: NodeInput) -> str:
    """Adds a little more than half the gap to the next float, which rounding turns into that float."""
    limits = np.finfo(np.float32)
    step = draft.op("Max", draft.op("Mul", draft.op("Abs", a), 0.6 * float(limits.eps)), 1e-45)
    return draft.op("Add", a, draft.op("Mul", step, draft.op("Sign", draft.op("Sub", b, a))))


FORMULAS: dict[str, Any] = {
    "add": lambda draft, *terms: draft.op("Add" if len(terms) == 2 else "Sum", *terms),
    "atan2": _atan2,
    "copysign": _copysign,
    "expm1": _expm1,
    "floor_divide": _floor_divide,
    "hypot": _hypot,
    "log1p": _log1p,
    "nextafter": _nextafter,
    "remainder": _remainder,
    "trunc": lambda draft, x: draft.op("Mul", draft.op("Sign", x), draft.op("Floor", draft.op("Abs", x))),
    "where": lambda draft, condition, a, b: draft.op("Where", draft.to_bool(condition), a, b),
}


def write(draft: Draft, op: Any, *inputs: Term) -> str:
    name, arrays, shape = op.primitive.name, iter(inputs), op.outputs[0].shape
    operands = [next(arrays) if number is None else float(number) for number in op.primitive.numbers]
    if name == "positive":  # the trace uses this function to broadcast and to fill
        return draft.op("Expand", *operands, shape)
    if name in COMPARISONS:
        y = draft.to_float(COMPARISONS[name](draft, *operands))
    else:
        y = draft.op(OPERATORS[name], *operands) if name in OPERATORS else FORMULAS[name](draft, *operands)
    return y if np.broadcast_shapes(*[x.shape for x in inputs]) == shape else draft.op("Expand", y, shape)
