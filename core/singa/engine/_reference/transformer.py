"""Attention, layer norm and GELU."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from singa.engine import random, specs
from singa.engine._reference.common import Arrays, Reference, Result, Wanted, double, erf, sigmoid
from singa.engine.device import Array

_TILE_SCORES = 2**18


class _Tile(NamedTuple):
    """A block of one head's queries and all of that head's keys, without padding. The first two fields are indices."""

    queries: tuple[int, int, slice]
    keys: tuple[int, int, slice]
    weights: Array
    dropout: Array


class Attention(Reference[specs.Attention]):
    def forward(self, q: Array, k: Array, v: Array, *others: Any) -> Result:
        y = np.zeros(q.shape, q.dtype)
        for tile in self._tiles(q, k, *others):
            y[tile.queries] = (tile.weights * tile.dropout) @ v[tile.keys]
        return y, (q, k, v, others)

    def backward(self, saved: Any, dy: Array, wanted: Wanted) -> Arrays:
        q, k, v, others = saved
        dq, dk, dv = np.zeros(q.shape), np.zeros(k.shape), np.zeros(v.shape)
        for queries, keys, weights, dropout in self._tiles(q, k, *others):
            dweights = double(dy[queries]) @ v[keys].T * dropout
            dscores = self.spec.scale * weights * (dweights - (weights * dweights).sum(1, keepdims=True))
            dq[queries] = dscores @ k[keys]
            dk[keys] += dscores.T @ q[queries]
            dv[keys] += (weights * dropout).T @ dy[queries]
        return self.rounded(dq), self.rounded(dk), self.rounded(dv)

    def _tiles(
        self, q: Array, k: Array, mask: Array, query_lengths: Array, key_lengths: Array, draw: random.Draw
    ) -> Iterator[_Tile]:
        spec, height = self.spec, max(1, _TILE_SCORES // self.spec.keys)
        mask = np.broadcast_to(0.0 if mask is None else mask, spec.score_shape)
        for sample, head in np.ndindex(spec.batch, spec.heads):
            query_length = spec.queries if query_lengths is None else int(query_lengths[sample])
            key_length = spec.keys if key_lengths is None else int(key_lengths[sample])
            keys = sample, head // (spec.heads // spec.key_heads), slice(key_length)
            for top in range(0, query_length, height):
                queries = sample, head, slice(top, min(top + height, query_length))
                scores = spec.scale * (double(q[queries]) @ k[keys].T) + mask[queries][:, :key_length]
                if spec.causal:
                    scores[~np.tri(len(scores), key_length, top + key_length - query_length, bool)] = -np.inf
                dropout = self._dropout(draw, (sample * spec.heads + head) * spec.queries + top, *scores.shape)
                yield _Tile(queries, keys, _softmax_or_zeros(scores), dropout)

    def _dropout(self, draw: random.Draw, first_row: int, rows: int, columns: int) -> Array:
        spec = self.spec
        if not spec.rate:
            return 1.0
        words = random.words(draw._replace(offset=draw.offset + first_row * spec.keys), rows * spec.keys)
        return (words.reshape(rows, -1)[:, :columns] >= spec.threshold) / (1 - spec.rate)


def _softmax_or_zeros(scores: Array) -> Array:
    highest = scores.max(1, keepdims=True, initial=-np.inf)
    exps = np.exp(scores - highest)
    return np.where(highest == -np.inf, 0, exps / exps.sum(1, keepdims=True))


class LayerNorm(Reference[specs.LayerNorm]):
    def forward(self, x: Array, scale: Array, bias: Array) -> Result:
        centred = self._centred(double(x))
        gain = 1 / np.sqrt(np.square(centred).mean(1, keepdims=True) + self.spec.epsilon)
        normal, scale = centred * gain, 1 if scale is None else scale
        return self.rounded(normal * scale + (0 if bias is None else bias)), (normal, gain, scale, bias)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        normal, gain, scale, bias = saved
        dnormal = double(dy) * scale
        dx = gain * (self._centred(dnormal) - normal * (dnormal * normal).mean(1, keepdims=True))
        dscale = self.rounded((dy * normal).sum(0)) if np.ndim(scale) else None
        return self.rounded(dx), dscale, None if bias is None else self.rounded(double(dy).sum(0))

    def _centred(self, rows: Array) -> Array:
        return rows if self.spec.rms else rows - rows.mean(1, keepdims=True)


class GELU(Reference[specs.GELU]):
    def forward(self, x: Array) -> Result:
        x = double(x)
        if self.spec.tanh:  # (1 + tanh(u)) / 2 is sigmoid(2u)
            factor = 2 * math.sqrt(2 / math.pi)
            cdf = sigmoid(factor * (x + 0.044715 * x**3))
            density = cdf * (1 - cdf) * factor * (1 + 3 * 0.044715 * x**2)
        else:
            cdf, density = (1 + erf(x / math.sqrt(2))) / 2, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray(x * cdf, self.spec.dtype), cdf + x * density

    def backward(self, slope: Array, dy: Array, wanted: Wanted) -> Arrays:
        return (np.asarray(dy * slope, self.spec.dtype),)
