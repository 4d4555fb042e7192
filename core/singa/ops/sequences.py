"""Functions for the layers on sequences ``(batch, steps, features)``: pooling, heads and the attention cache."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from singa import _checks, graph
from singa.errors import ShapeError
from singa.graph import Array
from singa.ops._creation import arange
from singa.ops._elementwise import where
from singa.ops._operands import astype, floats

__all__: list[str] = []

POOLING_MODES = "mean", "max", "first", "last"


@graph.traced
def pool_steps(x: Any, /, mode: str = "mean") -> Array:
    """Reduce sequences ``(N, T, F)`` to ``(N, F)``: the 'mean', 'max', 'first' or 'last' of each one's real steps.

    >>> from singa import tensor
    >>> pool_steps(tensor.from_sequences([[[1.0], [3.0]], [[5.0]]])).tolist()
    [[2.0], [5.0]]
    """
    x, mode = floats("pool_steps", x), _checks.choice("pool_steps: mode", mode, POOLING_MODES)
    if x.ndim != 3 or not x.shape[1]:
        raise ShapeError(f"pool_steps takes sequences (N, T, features) of at least one step, got shape {x.shape}.")
    y: Array
    if mode == "first" or (mode == "last" and x.lengths is None):
        y = x[:, 0 if mode == "first" else -1]
    elif x.lengths is None:
        y = x.mean(axis=1) if mode == "mean" else x.max(axis=1)
    else:
        step, length = arange(x.shape[1])[:, None], x.lengths[:, None, None]
        if mode == "max":
            y = where(step < length, x, -math.inf).max(axis=1)
        elif mode == "last":
            y = where(step == length - 1, x, 0.0).sum(axis=1)
        else:
            y = where(step < length, x, 0.0).sum(axis=1) / astype(length[:, 0], x.dtype, device=x.device)
    return y


def split_heads(x: Array, width: int) -> Array:
    """From ``(batch, steps, heads · width)`` to ``(batch, heads, steps, width)``."""
    return graph.permute(graph.reshape(x, (*x.shape[:2], x.shape[2] // width, width)), (0, 2, 1, 3))


def join_heads(x: Array) -> Array:
    """The reverse of `split_heads`."""
    batch, heads, steps, width = x.shape
    return graph.reshape(graph.permute(x, (0, 2, 1, 3)), (batch, steps, heads * width))


class AttentionCache:
    """The keys and values of the steps so far, so that generation computes only each new step.

    Make one for each batch that you generate, and pass it as ``cache=`` to all of the model's `MultiHeadAttention`
    layers. It has one entry for each layer, so a layer that runs twice in each step needs two caches.
    """

    def __init__(self) -> None:
        self._past: dict[Hashable, tuple[Array, Array]] = {}
        self._memories: dict[Hashable, tuple[Array, Array]] = {}

    @property
    def steps(self) -> int:
        """How many steps all its layers have seen. That is the position of the next step."""
        return min((k.shape[2] for k, _ in self._past.values()), default=0)


def steps_seen(cache: AttentionCache, layer: Hashable) -> int:
    return cache._past[layer][0].shape[2] if layer in cache._past else 0


def append_to_cache(cache: AttentionCache, layer: Any, k: Array, v: Array) -> tuple[Array, Array]:
    """Append `k` and `v` to the cache of a self-attention layer, and return all of that layer's keys and values."""
    if past := cache._past.get(layer):
        if len(past[0]) != len(k):
            raise ShapeError(f"{layer.name}: its cache holds a batch of {len(past[0])}, and this one has {len(k)}.")
        k, v = graph.concat([past[0], k], 2), graph.concat([past[1], v], 2)
    cache._past[layer] = k, v
    return k, v


def cross_attention_cache(cache: AttentionCache) -> dict[Hashable, tuple[Array, Array]]:
    """The keys and values of each cross-attention layer, which that layer computes at its first call."""
    return cache._memories
