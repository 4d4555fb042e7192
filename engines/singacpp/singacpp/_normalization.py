"""Layers that normalise each row, or each pixel, by itself: softmax, L2 norm, layer norm and LRN."""

from typing import Any

import numpy as np

from singa.engine import Device, host_memory, specs
from singacpp._activation import threshold_and_scale
from singacpp._kernel import NO_DRAW, FusedKernel, Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, empty, full, pointer, row_major, row_major_floats, to_nchw, to_nhwc
from singacpp._native import check, ffi, floats, lib


class Softmax(NativeKernel[specs.Softmax]):
    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        y = empty(x.shape)
        check(lib.softmax_forward(*x.shape, floats(row_major(x)), floats(y)))
        return y, y

    def backward(self, y: Floats, dy: Floats, wanted: Wanted) -> Gradients:
        dx = empty(y.shape)
        check(lib.softmax_backward(*y.shape, floats(y), floats(row_major(dy)), floats(dx)))
        return (dx,)


class L2Norm(NativeKernel[specs.L2Norm]):
    def forward(self, x: Floats) -> tuple[Floats, Any]:
        y, gains = empty(x.shape), pointer("double[]", host_memory.empty((len(x),), np.float64))
        check(lib.l2norm_forward(*x.shape, self.spec.epsilon, floats(row_major(x)), floats(y), gains))
        return y, (y, gains)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        y, gains = saved
        dx = empty(y.shape)
        check(lib.l2norm_backward(*y.shape, floats(y), gains, floats(row_major(dy)), floats(dx)))
        return (dx,)


class LayerNorm(NativeKernel[specs.LayerNorm]):
    def __init__(self, spec: specs.LayerNorm, device: Device) -> None:
        super().__init__(spec, device)
        self._plan = ffi.new("layernorm_plan *", (*spec.shape, spec.epsilon, spec.rms))

    def forward(self, x: Floats, scale: Floats | None, bias: Floats | None) -> tuple[Floats, Any]:
        y, statistics = empty(x.shape), pointer("row_statistics[]", empty((len(x), 3)))
        operands = floats(row_major(x)), row_major_floats(scale)
        check(lib.layernorm_forward(self._plan, *operands, row_major_floats(bias), floats(y), statistics))
        return y, ((*operands, statistics), scale is not None, bias is not None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        arrays, has_scale, has_bias = saved
        dx = empty(dy.shape) if wanted[0] else None
        dscale = empty(dy.shape[1:]) if has_scale and wanted[1] else None
        dbias = empty(dy.shape[1:]) if has_bias and wanted[2] else None
        check(lib.layernorm_backward(self._plan, *arrays, *map(floats, (row_major(dy), dx, dscale, dbias))))
        return dx, dscale, dbias


class ResidualNorm(FusedKernel):
    """``dropout+merge+layernorm`` and ``merge+layernorm``."""

    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        norm, self._has_dropout = self.member(specs.LayerNorm), spec.members[0].kind == "dropout"
        self._rows, self._columns = norm.shape
        self._plan = ffi.new("layernorm_plan *", (*norm.shape, norm.epsilon, norm.rms))
        self._mask = threshold_and_scale(self.member(specs.Dropout)) if self._has_dropout else (0, 1.0)

    @classmethod
    def declines(cls, spec: specs.Fused) -> str | None:
        return "only a sum of two terms is fused" if spec.members[-2].arity > 2 else super().declines(spec)

    def forward(self, branch: Floats, *arguments: Any) -> tuple[tuple[Floats, Floats], Any]:
        draw, (other, scale, bias) = arguments[0] if self._has_dropout else NO_DRAW, arguments[-3:]
        y, total, mask = empty(branch.shape), empty(branch.shape), (draw, *self._mask)
        operands = floats(total), row_major_floats(scale)
        statistics = pointer("row_statistics[]", empty((self._rows, 3)))
        terms = floats(row_major(branch)), floats(row_major(other))
        outputs = floats(y), statistics
        check(lib.residual_norm_forward(self._plan, mask, *terms, *operands, row_major_floats(bias), *outputs))
        return (y, total), ((mask, *operands, statistics), y.shape, scale is not None, bias is not None)

    def backward(self, saved: Any, dys: tuple[Floats | None, Floats | None], wanted: Wanted) -> Gradients:
        (arrays, shape, has_scale, has_bias), (dy, dsum) = saved, dys
        dy = full(shape, 0) if dy is None else dy
        dother = empty(shape) if wanted[0] or wanted[-3] else None
        dbranch = empty(shape) if wanted[0] and self._mask != (0, 1.0) else None
        dscale = empty((self._columns,)) if has_scale and wanted[-2] else None
        dbias = empty((self._columns,)) if has_bias and wanted[-1] else None
        gradients = map(floats, (dother, dbranch, dscale, dbias))
        check(lib.residual_norm_backward(self._plan, *arrays, row_major_floats(dy), row_major_floats(dsum), *gradients))
        return dother if dbranch is None else dbranch, *[None] * self._has_dropout, dother, dscale, dbias


class LRN(NativeKernel[specs.LRN]):
    def __init__(self, spec: specs.LRN, device: Device) -> None:
        super().__init__(spec, device)
        batch, channels, height, width = spec.shape
        sizes = batch * height * width, channels, min(spec.size // 2, channels - 1)
        self._plan = ffi.new("lrn_plan *", (*sizes, spec.alpha / spec.size, spec.beta, spec.k))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        x = to_nhwc(x)
        y = empty(x.shape)
        check(lib.lrn_forward(self._plan, floats(x), floats(y)))
        return to_nchw(y), x

    def backward(self, x: Floats, dy: Floats, wanted: Wanted) -> Gradients:
        dx = empty(x.shape)
        check(lib.lrn_backward(self._plan, floats(x), floats(to_nhwc(dy)), floats(dx)))
        return (to_nchw(dx),)
