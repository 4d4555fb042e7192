"""Cases for attention, layer norm and GELU."""

import math

import numpy as np

from singa.engine import Array
from singa.engine.specs import GELU, Attention, LayerNorm, Shape
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry


def _nan_in_padding(heads: Array, lengths: Array) -> Array:
    if lengths is not None:
        heads.swapaxes(1, 2)[np.arange(heads.shape[2]) >= lengths[:, None]] = np.nan
    return heads


def _mask(spec: Attention, source: InputSource) -> Array:
    if spec.mask_shape is None:
        return None
    mask = source.normal(spec.mask_shape)
    if source.values == "masked":  # hide scattered keys, whole queries, and a sample's first or last keys
        mask[source.rng.random(mask.shape) < 0.5] = -np.inf
        mask[source.rng.random(mask.shape[:3]) < 0.2] = -np.inf
        mask[0, ..., : mask.shape[3] * 2 // 3] = -np.inf
        mask[1:2, ..., mask.shape[3] // 3 :] = -np.inf
    return mask


def _as_matrix(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]


def _lengths(batch: int, steps: int, source: InputSource) -> Array:
    """Lengths from 0 to `steps`, or None. One sample is always long, so that a case is never all padding."""
    lengths = source.indices(batch, steps + 1)
    lengths[source.rng.integers(batch)] = steps - source.rng.integers(steps // 4 + 1)
    return source.optional(lengths)


@Entry(
    tiny=[
        Attention(2, 4, 2, 5, 7, 3, 0.5, True, (2, 1, 5, 7), 0.25),
        Attention(2, 2, 2, 6, 6, 8, 0.375),
        Attention(3, 2, 2, 9, 9, 4, 0.5, causal=True),
        Attention(2, 3, 1, 7, 4, 5, 0.5, causal=True),
        Attention(1, 1, 1, 1, 1, 1, 1.0),
        Attention(2, 2, 1, 1, 19, 17, 0.25, causal=True),
        Attention(2, 1, 1, 3, 35, 2, -1.5, rate=0.5),
        *(Attention(2, 3, 3, 4, 5, 6, 0.5, mask_shape=shape) for shape in [(2, 1, 1, 5), (1, 3, 4, 5), (2, 3, 4, 1)]),
    ],
    large=[
        Attention(3, 4, 4, 64, 64, 32, 0.1875, causal=True),
        Attention(2, 3, 3, 128, 128, 64, 0.125, rate=0.125),
        Attention(1, 2, 1, 301, 301, 24, 0.25, causal=True, rate=0.25),
        Attention(2, 4, 2, 70, 531, 37, 0.125, True, (2, 1, 70, 531)),
        Attention(3, 2, 2, 150, 290, 16, 0.25, mask_shape=(3, 1, 1, 290)),
        Attention(2, 2, 1, 41, 290, 5, 0.5, rate=0.25),
        Attention(2, 2, 1, 267, 45, 130, 0.125, causal=True),
        Attention(2, 6, 2, 1, 700, 64, 0.125, causal=True),
        Attention(1, 3, 3, 2, 413, 20, 0.25, True, (1, 1, 2, 413), 0.5),
    ],
    values=("bare", "mixed", "masked", "huge", "nan"),
    gradient=lambda source, arguments, y: _nan_in_padding(source.normal(y.shape), arguments["query_lengths"]),
)
def attention(spec: Attention, source: InputSource) -> Arguments:
    query_lengths, key_lengths = (_lengths(spec.batch, steps, source) for steps in (spec.queries, spec.keys))
    if source.values == "nan" and not spec.causal and not spec.rate:  # else the spec lets NaN spread further
        q = source.data(spec.query_shape)
    else:
        q = source.normal(spec.query_shape, 30 if source.values == "huge" else 1)
    return {
        "q": _nan_in_padding(q, query_lengths),
        "k": _nan_in_padding(source.normal(spec.key_shape), key_lengths),
        "v": _nan_in_padding(source.normal(spec.key_shape), key_lengths),
        "mask": _mask(spec, source),
        "query_lengths": query_lengths,
        "key_lengths": key_lengths,
        "draw": source.draw(offset=source.present()) if spec.rate else None,
    }


@Entry(
    tiny=[
        *(LayerNorm(shape, rms=rms) for shape in [(3, 7), (2, 33), (9, 16)] for rms in (False, True)),
        *(LayerNorm(shape, 0.5, rms) for shape in [(1, 1), (9, 1), (5, 2)] for rms in (False, True)),
    ],
    large=[
        LayerNorm(shape, rms=rms) for shape in [(130, 384), (67, 1001), (3001, 10), (2, 20011)] for rms in (False, True)
    ],
    values=("bare", "mixed", "shifted", "zeros", "huge", "nan"),
    parameters=("scale", "bias"),
    following=lambda shape: [LayerNorm(_as_matrix(shape)), LayerNorm(_as_matrix(shape), 0.5, rms=True)],
)
def layernorm(spec: LayerNorm, source: InputSource) -> Arguments:
    scale = source.normal(spec.shape[1:])
    scale[1::4] = 0  # catches a backward pass that recovers x from y
    return {
        "x": source.data(spec.shape),
        "scale": source.optional(scale),
        "bias": source.optional(source.normal(spec.shape[1:])),
    }


@Entry(
    tiny=[GELU(shape, tanh) for shape in [(2, 3, 5, 4), (1, 1), (3, 67), (37,)] for tanh in (False, True)],
    large=[GELU(shape, tanh) for shape in [(3, 35, 13, 11), (130, 517)] for tanh in (False, True)],
    values=("ties", "huge", "nan"),
    following=lambda shape: [GELU(shape), GELU(shape, tanh=True)],
    accuracy="pointwise",
)
def gelu(spec: GELU, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape, 2)}
