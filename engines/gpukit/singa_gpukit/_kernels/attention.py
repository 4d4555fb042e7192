"""Attention. The backward pass needs the inputs, the output and two floats for each query, but no scores."""

import math
from collections.abc import Iterable
from typing import Any

from singa.engine import Array, Draw, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted
from singa_gpukit._kernels.random import philox_words
from singa_gpukit._kernels.sweep import by_row
from singa_gpukit._launching import ceil_div, upload_plan
from singa_gpukit._program import attention_program

_SOFTMAX_WORDS = _DOMINANT_WORDS = 2  # the sizes of attention.cl's Softmax and Dominant
_INPUTS = 7  # q, k, v, the mask, its open tiles and the two lengths


class Attention(GpuKernel[specs.Attention]):
    def __init__(self, spec: specs.Attention, device: GpuDevice) -> None:
        super().__init__(spec, device)
        program = attention_program(device.tuning, spec.width)
        self._functions = {name: device._function(program, name) for name in program.signatures}
        tile, slices = dict(program.defines)["TILE"], ceil_div(spec.width, dict(program.defines)["SLICE"])
        self._query_groups = spec.batch * spec.heads * ceil_div(spec.queries, tile) * slices
        self._key_groups = spec.batch * spec.key_heads * ceil_div(spec.keys, tile) * slices
        mask = spec.mask_shape or (1, 1, 1, 1)
        self._mask_tiles = *mask[:2], ceil_div(mask[2], tile), ceil_div(mask[3], tile)
        sizes = spec.heads, spec.key_heads, spec.queries, spec.keys, spec.width, spec.causal
        self._plan = upload_plan(device, *sizes, *_broadcast_strides(mask), *_broadcast_strides(self._mask_tiles))

    @classmethod
    def sizes(cls, op: specs.Attention) -> Iterable[int]:
        return map(
            math.prod, [op.query_shape, op.key_shape, op.mask_shape or (), (*op.query_shape[:3], _SOFTMAX_WORDS)]
        )

    def forward(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None,
        query_lengths: Array | None,
        key_lengths: Array | None,
        draw: Draw | None,
    ) -> Result:
        op, device = self.op, self.device
        y, softmaxes = device.empty(op.query_shape), device.empty((*op.query_shape[:3], _SOFTMAX_WORDS))
        masking = mask, self._open_tiles(mask), self.indices(query_lengths), self.indices(key_lengths)
        shared = draw or Draw(0, 0, 0), q, k, v, *masking, softmaxes
        device.call(self._launch, "attend", self._query_groups, *shared, y)
        return y, (shared, y)

    def backward(self, saved: Any, dy: Array, wanted: Wanted) -> Arrays:
        (shared, y), op, device = saved, self.op, self.device
        means = device.empty(op.query_shape[:3])
        by_row(device, means.size, op.width)("normalization.row_dots", y, dy, means)
        dq, dominants = device.empty(op.query_shape), device.empty((means.size, _DOMINANT_WORDS))
        device.call(self._launch, "query_gradient", self._query_groups, *shared, means, dy, dominants, dq)
        dk = dv = None
        if wanted[1] or wanted[2]:
            dk, dv = device.empty(op.key_shape), device.empty(op.key_shape)
            device.call(self._launch, "key_gradients", self._key_groups, *shared, means, dy, dominants, dk, dv)
        return dq, dk, dv

    def _launch(self, name: str, groups: int, draw: Draw, *arrays: Array) -> None:
        op, inputs, others = self.op, arrays[:_INPUTS], arrays[_INPUTS:]
        dropout = 1 / (1 - op.rate), *philox_words(draw), draw.offset % 2**32, draw.offset >> 32, op.threshold
        self._functions[name](groups, self._plan, *inputs, op.scale, *dropout, *others)

    def _open_tiles(self, mask: Array | None) -> Array | None:
        """For each tile of the mask, whether it leaves any key visible."""
        if mask is None:
            return None
        flags = self.device.empty(self._mask_tiles, "int32")
        self._functions["find_open_tiles"](flags.size, mask, *mask.shape[2:], flags)
        return flags


def _broadcast_strides(shape: specs.Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]
