"""Normalizing along the last axis."""

from typing import Any

from singa import _checks, graph
from singa.errors import ShapeError
from singa.graph import Array
from singa.ops import _kernels
from singa.ops._elementwise import sqrt
from singa.ops._operands import arrays


@graph.traced
def layer_norm(x: Any, /, scale: Any = None, bias: Any = None, *, epsilon: float = 1e-5) -> Array:
    """``scale · (x - mean) / √(variance + epsilon) + bias``, along the last axis. `scale` and `bias` are vectors.

    >>> layer_norm([[1.0, 3.0]], bias=[10.0, 10.0], epsilon=1e-12).tolist()
    [[9.0, 11.0]]
    """
    return _normalized("layer_norm", x, scale, bias, epsilon, rms=False)


@graph.traced
def rms_norm(x: Any, /, scale: Any = None, *, epsilon: float = 1e-5) -> Array:
    """``scale · x / √(mean(x²) + epsilon)``, along the last axis. `scale` is a vector.

    >>> rms_norm([[2.0, -2.0]], [1.0, 3.0], epsilon=1e-12).tolist()
    [[1.0, -3.0]]
    """
    return _normalized("rms_norm", x, scale, None, epsilon, rms=True)


def _normalized(what: str, x: Any, scale: Any, bias: Any, epsilon: float, *, rms: bool) -> Array:
    epsilon = _checks.real(f"{what}: epsilon", epsilon, above=0)
    x, *vectors = arrays(what, [x, *(item for item in (scale, bias) if item is not None)], floating=True)
    if not x.ndim or any(vector.shape != x.shape[-1:] for vector in vectors):
        shapes = " and ".join(str(item.shape) for item in (x, *vectors))
        raise ShapeError(f"{what} takes an array (..., width), and vectors (width,); got {shapes}.")
    if not x.size:
        return graph.zeros_like(x)
    matrix = x.size // x.shape[-1], x.shape[-1]
    call = _kernels.call_like(x, "LayerNorm", (matrix, epsilon, rms), x.shape, view=None if x.ndim == 2 else matrix)
    (y,) = graph.kernel(call, x, None if scale is None else vectors[0], None if bias is None else vectors[-1])
    return graph.with_lengths(y, x.lengths)


@graph.decomposition_of("layernorm", composite=True)
def _formula(call: Any, x: Array, scale: Array | None, bias: Array | None) -> Array:
    x = graph.reshape(x, call.spec.shape)
    if not call.spec.rms:
        x = x - x.mean(axis=1, keepdims=True)
    y = x / sqrt((x * x).mean(axis=1, keepdims=True) + call.spec.epsilon)
    y = y if scale is None else y * scale
    return graph.reshape(y if bias is None else y + bias, call.shape)
