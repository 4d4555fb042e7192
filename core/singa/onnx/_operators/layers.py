"""Matrix products, normalizations and dropout. Each uses its layer's kernel where the shapes allow it."""

import math
from collections.abc import Callable
from typing import Any

from singa import graph, ops
from singa.errors import ShapeError, UnsupportedError
from singa.graph import Array, ParameterArray
from singa.onnx._operators.layout import along
from singa.onnx._operators.signature import OnHost
from singa.ops.internal import call_like
from singa.tensor.internal import storage_of


def _by_channel(vector: Array, like: Array) -> Array:
    """A vector in the shape that broadcasts along axis 1 of `like`."""
    return vector.reshape(vector.size, *[1] * (like.ndim - 2))


def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Array:
    """``alpha · a @ b + beta · c``. With a matrix `b` it runs as a dense layer."""
    a, c = a.mT if transA and a.ndim > 1 else a, c if beta else None
    is_dense = a.dtype.kind == "f" and a.size and b.size and b.ndim == 2 and a.shape[-1:] == (b.shape[bool(transB)],)
    if is_dense and c is not None and c.shape == (b.shape[not transB],) and alpha == beta == 1:
        return ops.linear(a, b, c, transposed=bool(transB))
    y = ops.linear(a, b, transposed=bool(transB)) if is_dense else a @ (b.mT if transB else b)
    y = y if alpha == 1 else y * alpha
    return ops.astype(y if c is None else y + (c if beta == 1 else c * beta), a.dtype)


def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Array]:
    """If its statistics are stored weights, it follows the phase of the call and ignores `training_mode`."""
    shape = x.shape if x.ndim in (2, 4) else (x.shape[0], x.shape[1] if x.ndim > 1 else 1, 1, math.prod(x.shape[2:]))
    if any(vector.shape != shape[1:2] for vector in (scale, bias, mean, var)):
        raise ShapeError(f"its weights {scale.shape} and statistics {mean.shape} do not fit an input {x.shape}.")
    is_stored = isinstance(mean, ParameterArray) and isinstance(var, ParameterArray) and outputs == 1
    if training_mode and not is_stored:
        axes = 0, *range(2, x.ndim)
        mu, sigma2 = x.mean(axes), ops.var(x, axis=axes)
        y = (x - _by_channel(mu, x)) * _by_channel(scale / ops.sqrt(sigma2 + epsilon), x) + _by_channel(bias, x)
        return [y, momentum * mean + (1 - momentum) * mu, momentum * var + (1 - momentum) * sigma2]
    if not x.size:
        return [x]
    is_trained = isinstance(scale, ParameterArray) and graph.is_trained(storage_of(scale.tensor))
    updates = is_stored and is_trained and bool(graph.current().training)
    view = None if shape == x.shape else shape
    call = call_like(x, "BatchNorm", (shape, updates, momentum, epsilon), x.shape, view=view)
    y, *statistics = graph.kernel(call, x, scale, bias, mean, var)
    for stored, new in zip((mean, var), statistics, strict=False):
        graph.write(stored.tensor, new)  # type: ignore[attr-defined]
    return [y]


def _rows(x: Array, axis: int) -> Array:
    """`x` with the axes from `axis` on flattened into one."""
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


def _layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Array]:
    if all(each.shape == x.shape[axis:] for each in (scale, bias) if each is not None):
        vectors = [None if each is None else each.reshape(-1) for each in (scale, bias)]
        y = ops.layer_norm(_rows(x, axis), *vectors, epsilon=_positive(epsilon)).reshape(x.shape)
    else:
        y = ops.layer_norm(_rows(x, axis), epsilon=_positive(epsilon)).reshape(x.shape) * scale
        y = y if bias is None else y + bias
    if outputs == 1:
        return [y]
    axes = tuple(range(x.ndim)[axis:])
    return [y, x.mean(axes, keepdims=True), 1 / ops.sqrt(ops.var(x, axis=axes, keepdims=True) + epsilon)]


def _positive(epsilon: float) -> float:
    """ONNX allows an epsilon of 0, and `ops` does not."""
    return epsilon or 1e-37


def _rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    if scale.shape == x.shape[axis:]:
        return ops.rms_norm(_rows(x, axis), scale.reshape(-1), epsilon=_positive(epsilon)).reshape(x.shape)
    return ops.rms_norm(_rows(x, axis), epsilon=_positive(epsilon)).reshape(x.shape) * scale


def _group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    y = ops.layer_norm(x.reshape(len(x), num_groups, -1), epsilon=_positive(epsilon))
    y = y.reshape(len(x), scale.size, -1)  # opset 18 has a weight for each group, and later ones for each channel
    return (y * _by_channel(scale, y) + _by_channel(bias, y)).reshape(x.shape)


def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


def _lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    if x.ndim == 4 and x.size and size % 2 and min(size, alpha, beta, bias) > 0:
        return graph.kernel(call_like(x, "LRN", (x.shape, size, alpha, beta, bias), x.shape), x)[0]
    squares = ops.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = graph.total([along(squares, 1, slice(start, start + x.shape[1])) for start in range(size)])
    return x * (bias + alpha / size * total) ** -beta


def _dropout(
    x: Array, ratio: OnHost | None = None, training_mode: Array | None = None, *, outputs: int, seed: int = 0
) -> list[Array]:
    """It follows the phase of the call. The plan removes a constant `training_mode`; any other must agree with it."""
    rate, is_training = 0.5 if ratio is None else ratio.item(), graph.current().training
    if not 0 <= rate < 1:
        raise ShapeError(f"its ratio must be at least 0 and below 1, got {rate}.")
    if training_mode is not None and rate and bool(training_mode) != bool(is_training):
        raise UnsupportedError(
            f"its input training_mode is {bool(training_mode)}, so call the model with training={bool(training_mode)}."
        )
    if not (rate and is_training):
        return [x, ops.ones_like(x, dtype=ops.bool)] if outputs > 1 else [x]
    kept = ops.random.bernoulli(x.shape, p=1 - rate, device=x.device)
    return [ops.where(kept, x / (1 - rate), 0.0), kept]


TABLE: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    "Gemm": gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LRN": _lrn,
    "MatMul": lambda a, b: gemm(a, b),
    "RMSNormalization": _rms_norm,
}
