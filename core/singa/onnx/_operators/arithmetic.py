"""Element-wise operators, and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from singa import ops
from singa.graph import Array
from singa.onnx._operators.signature import FixedOperand, OnHost, Operand


def _unary(function: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap `function`, so that its own keywords do not count as attributes."""
    return lambda x: function(x)


def _variadic(function: Callable[..., Array]) -> Callable[..., Array]:
    """An operator that combines any number of inputs with `function`, from left to right."""

    def operator(*operands: Operand) -> Array:
        return ops.asarray(functools.reduce(function, operands))

    return operator


def _is_integer(x: Any) -> bool:
    return isinstance(x, Array) and x.dtype.kind in "iu"


def _truncated_remainder(a: Any, b: Any) -> Array:
    """The remainder with the sign of `a`, as in C."""
    rest = ops.abs(a) % ops.abs(b)
    return ops.sign(a) * rest if _is_integer(a) else ops.copysign(rest, a)


def _divide(a: Any, b: Any) -> Array:
    """ONNX's division of integers rounds towards zero."""
    return (a - _truncated_remainder(a, b)) // b if _is_integer(a) else ops.divide(a, b)


def _mod(a: Operand, b: Operand, *, fmod: Literal[0, 1] = 0) -> Array:
    return _truncated_remainder(a, b) if fmod else ops.remainder(a, b)


def _pow(x: Array, exponent: FixedOperand) -> Array:
    return ops.astype(ops.pow(x, exponent), x.dtype)


def _mean(*terms: Operand) -> Array:
    return ops.divide(functools.reduce(ops.add, terms), len(terms))


def _where(condition: Array, a: Operand, b: Operand) -> Array:
    return ops.where(condition, a, b)


def _clip(x: Array, low: FixedOperand | None = None, high: FixedOperand | None = None) -> Array:
    if isinstance(low, float) and isinstance(high, float) and (low, high) == (0, 6):
        return ops.relu6(x)
    return ops.clip(x, low, high)


def _is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ops.logical_or((x == math.inf) & bool(detect_positive), (x == -math.inf) & bool(detect_negative))


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def operator(x: Array, axes: OnHost | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        axis = tuple(axes.ravel().tolist()) if axes is not None and axes.size else () if noop_with_empty_axes else None
        return ops.astype(function(x, axis=axis, keepdims=bool(keepdims)), x.dtype)

    return operator


def _extreme(function: Callable[..., Array], identity: float) -> Callable[..., Array]:
    """`ops.max` or `ops.min`, extended to empty arrays, for which ONNX gives the `identity` of the reduction."""

    def reduce(x: Array, **options: Any) -> Array:
        if x.size:
            return function(x, **options)
        limit: Any = identity if x.dtype.kind == "f" else identity > 0
        if _is_integer(x):
            limit = ops.iinfo(x).max if limit else ops.iinfo(x).min
        return ops.full(ops.sum(x, **options).shape, limit, dtype=x.dtype)

    return reduce


def _arg_extreme(function: Callable[..., Array]) -> Callable[..., Array]:
    def operator(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        found = function(ops.flip(x, axis=axis) if select_last_index else x, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return operator


def _cumulative_sum(x: Array, axis: OnHost, *, exclusive: int = 0, reverse: int = 0) -> Array:
    at = axis.item()
    y = ops.cumulative_sum(ops.flip(x, axis=at) if reverse else x, axis=at, include_initial=bool(exclusive))
    y = ops.moveaxis(ops.moveaxis(y, at, 0)[:-1], 0, at) if exclusive else y
    return ops.astype(ops.flip(y, axis=at) if reverse else y, x.dtype)


def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """Computed with ``log1p`` of the sum less 1, since ONNX's tests need the digits of a result near 0."""
    if not x.size:
        return x
    rest = x - ops.stop_gradient(x).max(axis, keepdims=True)
    is_largest = rest == 0
    ties = ops.where(is_largest, 1.0, 0.0).sum(axis, keepdims=True) - 1
    return rest - ops.log1p(ops.where(is_largest, ops.expm1(rest), ops.exp(rest)).sum(axis, keepdims=True) + ties)


def _lp_normalization(x: Array, *, axis: int = -1, p: Literal[1, 2] = 2) -> Array:
    total = ops.sum(ops.abs(x) ** p, axis=axis, keepdims=True)
    total = ops.where(total == 0, 1.0, total)
    return x / (total if p == 1 else ops.sqrt(total))


_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Reciprocal Round Sigmoid Sign"
_SAME_NAME += " Sin Sinh Softplus Sqrt Tan Tanh"
_UNARY = {"Neg": ops.negative, "Not": ops.logical_not, "BitwiseNot": ops.bitwise_invert, "HardSwish": ops.hard_swish}
_VARIADIC: dict[str, Callable[..., Array]] = {
    "Add": ops.add,
    "Sum": ops.add,
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Div": _divide,
    "Max": ops.maximum,
    "Min": ops.minimum,
    "Equal": ops.equal,
    "Less": ops.less,
    "Greater": ops.greater,
    "LessOrEqual": ops.less_equal,
    "GreaterOrEqual": ops.greater_equal,
    "And": ops.logical_and,
    "Or": ops.logical_or,
    "Xor": ops.logical_xor,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceL1": lambda x, **options: ops.sum(ops.abs(x), **options),
    "ReduceL2": lambda x, **options: ops.sqrt(ops.sum(x * x, **options)),
    "ReduceLogSumExp": ops.logsumexp,
    "ReduceMax": _extreme(ops.max, -math.inf),
    "ReduceMean": ops.mean,
    "ReduceMin": _extreme(ops.min, math.inf),
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, **options: ops.sum(x * x, **options),
}
TABLE: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(ops, name.lower())) for name in _SAME_NAME.split()},
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _variadic(function) for name, function in _VARIADIC.items()},
    **{name: _reduction(function) for name, function in _REDUCTIONS.items()},
    "ArgMax": _arg_extreme(ops.argmax),
    "ArgMin": _arg_extreme(ops.argmin),
    "Clip": _clip,
    "CumSum": _cumulative_sum,
    "Elu": lambda x, *, alpha=1.0: ops.elu(x, alpha=alpha),
    "Gelu": lambda x, *, approximate="none": ops.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: ops.clip(alpha * x + beta, 0.0, 1.0),
    "IsInf": _is_inf,
    "LeakyRelu": lambda x, *, alpha=0.01: ops.where(x > 0, x, alpha * x),
    "LogSoftmax": log_softmax,
    "LpNormalization": _lp_normalization,
    "Mean": _mean,
    "Mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "Mod": _mod,
    "Pow": _pow,
    "PRelu": lambda x, slope: ops.where(x > 0, x, slope * x),
    "Relu": lambda x: ops.maximum(x, 0) if _is_integer(x) else ops.relu(x),
    "Selu": lambda x, *, alpha=1.6732631921768188, gamma=1.0507010221481323: gamma * ops.elu(x, alpha=alpha),
    "Softmax": lambda x, *, axis=-1: ops.softmax(x, axis=axis),
    "Swish": lambda x, *, alpha=1.0: x * ops.sigmoid(alpha * x),
    "Where": _where,
}
