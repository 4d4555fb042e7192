"""Attention, and rotary positions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine.specs import Shape
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import BOOL, Array
from singa.ops import _kernels, random
from singa.ops._creation import arange
from singa.ops._elementwise import cos, exp, sin, where
from singa.ops._operands import arrays, asarray, converted, floats
from singa.tensor import convert

_AXES = "(batch, heads, steps, width)"


@graph.traced
def attention(
    q: Any,
    k: Any,
    v: Any,
    /,
    *,
    causal: bool = False,
    mask: Any = None,
    query_lengths: Any = None,
    key_lengths: Any = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Array:
    """``dropout(softmax(scale · q·kᵀ + mask)) · v``, for arrays ``(batch, heads, steps, width)``.

    `scale` is ``1 / √width`` by default. `k` and `v` may have fewer heads than `q`; each then serves a group of query
    heads. `mask` broadcasts to ``(batch, heads, queries, keys)``. It holds numbers to add, or booleans that are false
    where a key is hidden. With `causal`, the last query sees all keys, and each earlier query sees one key fewer.

    `query_lengths` and `key_lengths` count each sample's real steps, and the padding after them is not read. A padded
    query gives zeros, and so does a query that sees no key.

    >>> from singa import ops
    >>> q, v = ops.zeros((1, 1, 3, 1)), ops.reshape(ops.asarray([2.0, 4.0, 9.0]), (1, 1, 3, 1))
    >>> attention(q, q, v, causal=True)[0, 0, :, 0].tolist()
    [2.0, 3.0, 5.0]
    """
    q, k, v = arrays("attention", (q, k, v), floating=True)
    _check_shapes(q.shape, k.shape, v.shape)
    (batch, heads, queries, width), (_, key_heads, keys, _) = q.shape, k.shape
    scale = 1 / math.sqrt(width) if scale is None else _checks.real("attention: scale", scale)
    causal, rate = _checks.boolean("attention: causal", causal), _checks.real("attention: dropout", dropout, 0, below=1)
    mask = None if mask is None else _additive_mask(mask, (batch, heads, queries, keys), q)
    query_lengths = _lengths("query_lengths", query_lengths, batch, queries)
    key_lengths = _lengths("key_lengths", key_lengths, batch, keys)
    fields = batch, heads, key_heads, queries, keys, width, scale, causal, None if mask is None else mask.shape, rate
    call = _kernels.call_like(q, "Attention", fields, q.shape)
    inputs = q, k, v, mask, query_lengths, key_lengths, random.draw(heads * queries * keys) if rate else None
    if mask is not None and graph.is_differentiated(mask):  # the kernel gives a mask no gradient
        return _formula(call, *inputs)
    return graph.kernel(call, *inputs)[0]


def _check_shapes(q: Shape, k: Shape, v: Shape) -> None:
    if len(q) != 4 or len(k) != 4 or k != v or (q[0], q[3]) != (k[0], k[3]) or 0 in q + k:
        raise ShapeError(
            f"attention: q, k and v must be {_AXES} and not empty, with one batch and width, and k like v. "
            f"Got {q}, {k} and {v}."
        )
    if q[1] % k[1]:
        raise ShapeError(f"attention: the {k[1]} heads of k must divide the {q[1]} of q. The axes are {_AXES}.")


def _additive_mask(given: Any, scores: Shape, like: Array) -> Array:
    mask = asarray(given)
    shape = (1,) * (4 - mask.ndim) + mask.shape
    if len(shape) > 4 or any(size not in (1, full) for size, full in zip(shape, scores, strict=True)):
        raise ShapeError(
            f"attention: a mask {mask.shape} does not broadcast to (batch, heads, queries, keys) {scores}."
        )
    if mask.dtype.kind in "iu":
        raise ArgumentTypeError(
            f"attention: a mask holds booleans, or floats to add; got {mask.dtype}. For 0s and 1s, pass mask == 1."
        )
    mask = where(mask, 0.0, -math.inf) if mask.dtype == BOOL else mask
    return graph.reshape(converted(mask, like.dtype, like.device), shape)


def _lengths(name: str, given: Any, batch: int, steps: int) -> Array | None:
    if given is None:
        return None
    what, lengths = f"attention: {name}", asarray(given)
    if lengths.shape != (batch,) or lengths.dtype.kind not in "iu":
        raise ShapeError(f"{what} must be {batch} integers, one for each sample; got {lengths.dtype} {lengths.shape}.")
    return graph.host(checked_lengths, [lengths], (batch,), np.int32, what=what, steps=steps)


def checked_lengths(lengths: NDArray[Any], what: str, steps: int) -> NDArray[np.int32]:
    return convert.indices(what, lengths, steps + 1)


@graph.decomposition_of("attention", composite=True)
def _formula(call: Any, q: Array, k: Array, v: Array, *others: Any) -> Array:
    """Attention from primitives. It holds all the scores at once, so its memory is quadratic in the length."""
    spec, (mask, query_lengths, key_lengths, draw) = call.spec, others
    query, key = arange(spec.queries)[:, None], arange(spec.keys)
    query_end = spec.queries if query_lengths is None else graph.reshape(query_lengths, (spec.batch, 1, 1, 1))
    key_end = spec.keys if key_lengths is None else graph.reshape(key_lengths, (spec.batch, 1, 1, 1))
    if query_lengths is not None:
        q = where(query < query_end, q, 0.0)
    if key_lengths is not None:
        k, v = (where(key[:, None] < key_end, x, 0.0) for x in (k, v))

    # The query heads of a group share one key head, so treat them as one head with more queries.
    grouped = spec.batch, spec.key_heads, spec.heads // spec.key_heads * spec.queries
    scores = _kernels.product(graph.reshape(q * spec.scale, (*grouped, spec.width)), k, transpose_b=True)
    scores = graph.reshape(scores, spec.score_shape) + (0.0 if mask is None else mask)
    is_seen = key <= (query + key_end - query_end if spec.causal else key_end - 1)
    weights = _softmax_or_zeros(where(is_seen & (query < query_end), scores, -math.inf))
    if spec.rate:
        dropping = _kernels.call_like(q, "Dropout", (spec.score_shape, spec.rate), spec.score_shape)
        (weights,) = graph.kernel(dropping, weights, draw)
    y = graph.reshape(_kernels.product(graph.reshape(weights, (*grouped, spec.keys)), v), q.shape)
    return y if query_lengths is None else where(query < query_end, y, 0.0)


def _softmax_or_zeros(scores: Array) -> Array:
    highest = _kernels.reduce("max", graph.stop_gradient(scores), [3])
    sees_nothing = highest == -math.inf
    powers = exp(scores - where(sees_nothing, 0.0, highest))
    y: Array = powers / where(sees_nothing, 1.0, _kernels.reduce("sum", powers, [3]))
    return y


@graph.traced
def rotary(x: Any, /, *, start: int = 0, base: float = 10000.0) -> Array:
    """Rotary position embedding, for the queries or the keys ``(..., steps, width)`` of an attention.

    At step t, elements i and ``i + width / 2`` are rotated as a pair by the angle
    ``(start + t) / base ** (2 · i / width)``.

    >>> [round(x, 4) for x in rotary([[1.0, 0.0]], start=1)[0].tolist()]  # cos 1 and sin 1
    [0.5403, 0.8415]
    """
    x = floats("rotary", x)
    if x.ndim < 2 or x.shape[-1] % 2 or not x.size:
        raise ShapeError(f"rotary: x must be (..., steps, width) with an even width, and not empty; got {x.shape}.")
    start, base = _checks.integer("rotary: start", start, 0), _checks.real("rotary: base", base, above=0)
    steps, half = x.shape[-2], x.shape[-1] // 2
    positions = arange(start, start + steps, dtype=x.dtype, device=x.device)
    angles = positions[:, None] * base ** -(np.arange(half) / half)
    cosine, sine = cos(angles), sin(angles)
    first, second = graph.split(x, x.ndim - 1, [half, half])
    return graph.concat([first * cosine - second * sine, first * sine + second * cosine], x.ndim - 1)
