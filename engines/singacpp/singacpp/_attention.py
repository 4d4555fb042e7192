"""Attention. Heads are read in place with any strides, and results are stored as ``(batch, steps, heads, width)``.

So neither splitting a projection into heads nor joining them again needs a copy.
"""

import math
from typing import Any

from singa.engine import Device, Draw, specs
from singacpp._kernel import NO_DRAW, Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, Indices, address, empty, indices, pointer, row_major
from singacpp._native import check, ffi, floats, lib
from singacpp._walks import FLOAT_BYTES


def _head_array(array: Floats | None) -> tuple[Any, ...]:
    """Return the fields of a ``head_array``, which keep its memory alive. An axis of size 1 is broadcast."""
    if array is None:
        return ffi.NULL, 0, 0, 0
    if array.strides[3] != FLOAT_BYTES and array.shape[3] > 1:
        array = row_major(array)
    strides = [stride // FLOAT_BYTES * (size > 1) for size, stride in zip(array.shape[:3], array.strides, strict=False)]
    return address(array), *strides


def _empty_heads(shape: specs.Shape) -> Floats:
    batch, heads, steps, width = shape
    return empty((batch, steps, heads, width)).transpose(0, 2, 1, 3)


class Attention(NativeKernel[specs.Attention]):
    def __init__(self, spec: specs.Attention, device: Device) -> None:
        super().__init__(spec, device)
        sizes = spec.batch, spec.heads, spec.key_heads, spec.queries, spec.keys, spec.width
        dropout = spec.threshold, 1 / (1 - spec.rate)
        precision = self.choose_precision(spec)
        self._plan = ffi.new("attention_plan *", (*sizes, spec.scale, spec.causal, *dropout, precision))
        # The dropout mask is saved only if it is no larger than y, so that memory stays linear in the length.
        floats_per_query = math.ceil(spec.keys / lib.vector_lanes() / 2)
        saves = spec.training and spec.rate and floats_per_query <= spec.width
        self._keep_bits_shape = (*spec.query_shape[:3], floats_per_query) if saves else None

    def forward(
        self,
        q: Floats,
        k: Floats,
        v: Floats,
        mask: Floats | None,
        query_lengths: Indices | None,
        key_lengths: Indices | None,
        draw: Draw | None,
    ) -> tuple[Floats, Any]:
        if mask is not None and 0 in mask.strides:  # undo broadcasting, which a copy would expand
            mask = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]
        y, statistics = _empty_heads(q.shape), empty((*q.shape[:3], 2))
        arrays = (
            *map(_head_array, (q, k, v, mask)),
            mask is not None and mask.shape[3] > 1,
            *map(indices, (query_lengths, key_lengths)),
            draw or NO_DRAW,
            _head_array(y),
            floats(statistics),
            pointer("uint16_t[]", empty(self._keep_bits_shape)) if self._keep_bits_shape else ffi.NULL,
        )
        check(lib.attention_forward(self._plan, [arrays]))
        return y, arrays

    def backward(self, arrays: Any, dy: Floats, wanted: Wanted) -> Gradients:
        dq = _empty_heads(dy.shape) if wanted[0] else None
        dk, dv = (_empty_heads(self.spec.key_shape) if wanted[1] or wanted[2] else None for _ in range(2))
        gradients = tuple(map(_head_array, (dy, dq, dk, dv)))
        check(lib.attention_backward(self._plan, [arrays], [gradients]))
        return dq, dk, dv
