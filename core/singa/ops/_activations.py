"""Activations, softmax and related functions, most of which the array API standard lacks."""

import functools
import math
from collections.abc import Callable
from typing import Any

from singa import _checks, graph
from singa.graph import Array
from singa.ops import _kernels
from singa.ops._axes import checked_axes, checked_axis
from singa.ops._elementwise import (
    abs,
    erf,
    exp,
    expm1,
    isfinite,
    isinf,
    log,
    log1p,
    maximum,
    relu,
    sigmoid,
    tanh,
    where,
)
from singa.ops._manipulation import broadcast_arrays, moveaxis
from singa.ops._operands import arrays, floats
from singa.ops._statistics import apply_keepdims

_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _with_derivative(x: Array, value: Callable[[Array], Array], derivative: Callable[[Array], Array]) -> Array:
    """``value(x)``, with the gradient ``dy * derivative(x)``. That saves only `x`, and no intermediate result."""
    if not graph.is_differentiated(x):
        return value(x)
    return graph.with_rule([value(graph.stop_gradient(x))], [x], _rule_of(derivative))[0]


@functools.cache
def _rule_of(derivative: Callable[[Array], Array]) -> Callable[[graph.Visit], list[Array]]:
    """The same rule object for the same `derivative`, so that the plan cache recognises it."""
    return lambda visit: [visit.dys[0] * derivative(visit.inputs[0])]


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


def _gelu_derivative(x: Array) -> Array:
    return _normal_cdf(x) + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _tanh_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * tanh(x * (_TANH_SCALE + _TANH_SCALE * _CUBIC * x * x))


def _tanh_gelu_derivative(x: Array) -> Array:
    cdf = _tanh_cdf(x)
    return cdf + cdf * (1 - cdf) * x * (2 * _TANH_SCALE + 6 * _TANH_SCALE * _CUBIC * x * x)


def _silu_derivative(x: Array) -> Array:
    gate = sigmoid(x)
    return gate * (1 + x * (1 - gate))


@graph.traced
def gelu(x: Any, /, *, approximate: str = "none") -> Array:
    """``x · Φ(x)``, where Φ is the standard normal distribution function.

    With ``approximate="tanh"``, ``Φ(x) = (1 + tanh(√(2/π) · (x + 0.044715 · x³))) / 2``.

    >>> round(float(gelu(1.0)), 4)
    0.8413
    """
    x, by_tanh = floats("gelu", x), _checks.choice("gelu: approximate", approximate, ("none", "tanh")) == "tanh"
    if not x.size:
        return graph.zeros_like(x)
    view = None if x.shape else (1,)
    y = _kernels.run("GELU", (view or x.shape, by_tanh), [x], x.shape, view=view, is_pointwise=True)
    return graph.with_lengths(y, x.lengths)


@graph.decomposition_of("gelu", composite=True)
def _gelu_formula(call: Any, x: Array) -> Array:
    cdf, derivative = (_tanh_cdf, _tanh_gelu_derivative) if call.spec.tanh else (_normal_cdf, _gelu_derivative)
    return _with_derivative(graph.reshape(x, call.shape), lambda x: x * cdf(x), derivative)


@graph.traced
def silu(x: Any, /) -> Array:
    """``x * sigmoid(x)``, also known as swish."""
    return _with_derivative(floats("silu", x), lambda x: x * sigmoid(x), _silu_derivative)


@graph.traced
def softplus(x: Any, /) -> Array:
    """``log(1 + exp(x))``, without overflow."""
    return _with_derivative(floats("softplus", x), lambda x: maximum(x, 0.0) + log1p(exp(-abs(x))), sigmoid)


@graph.traced
def elu(x: Any, /, *, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""
    x, alpha = floats("elu", x), _checks.real("elu: alpha", alpha)
    is_positive = x > 0
    return where(is_positive, x, alpha * expm1(where(is_positive, 0.0, x)))


@graph.traced
def relu6(x: Any, /) -> Array:
    """``min(max(x, 0), 6)``. Its gradient at both limits is 0."""
    x = floats("relu6", x)
    return where(x >= 6, 6.0, relu(x))


@graph.traced
def hard_swish(x: Any, /) -> Array:
    """``x * relu6(x + 3) / 6``."""
    y = floats("hard_swish", x)
    return y * relu6(y + 3) / 6


@graph.traced
def logaddexp(x1: Any, x2: Any, /) -> Array:
    """``log(exp(x1) + exp(x2))``, without overflow."""
    a, b = broadcast_arrays(*arrays("logaddexp", (x1, x2), floating=True))
    is_first = a >= b
    larger, smaller = where(is_first, a, b), where(is_first, b, a)
    gap = where(isinf(larger) & (a == b), 0.0, smaller - larger)  # two equal infinities have no difference
    return larger + log1p(exp(gap))


@graph.traced
def softmax(x: Any, /, *, axis: int = -1) -> Array:
    """``exp(x) / sum(exp(x))`` along `axis`, without overflow.

    >>> softmax([[0.0, 0.0], [1000.0, 0.0]]).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    x = floats("softmax", x)
    axis = checked_axis("softmax", axis, x.shape)
    if not x.size:
        return graph.zeros_like(x)
    lines = moveaxis(x, axis, -1)
    matrix = x.size // x.shape[axis], x.shape[axis]
    y = _kernels.run("Softmax", (matrix,), [lines], lines.shape, view=None if x.ndim == 2 else matrix)
    return graph.with_lengths(moveaxis(y, -1, axis), x.lengths)


def _shifted(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Returns ``(shift, x - shift, logsumexp(x - shift))``, where the shift keeps ``exp`` from overflowing."""
    largest = _kernels.reduce("max", graph.stop_gradient(x), axes)
    shift = where(isfinite(largest), largest, 0.0)
    rest = x - shift
    return shift, rest, log(_kernels.reduce("sum", exp(rest), axes))


@graph.traced
def log_softmax(x: Any, /, *, axis: int = -1) -> Array:
    """``x - logsumexp(x)`` along `axis`: the logarithm of `softmax`, accurate even where that is tiny."""
    x = floats("log_softmax", x)
    _, rest, logarithm = _shifted(x, (checked_axis("log_softmax", axis, x.shape),))
    return rest - logarithm


@graph.traced
def logsumexp(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """``log(sum(exp(x)))`` over one axis, several or all, without overflow."""
    x = floats("logsumexp", x)
    axes = checked_axes("logsumexp", axis, x.shape)
    shift, _, logarithm = _shifted(x, axes)
    return apply_keepdims(shift + logarithm, axes, keepdims)
