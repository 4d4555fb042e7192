"""The layers that divide each row, or each pixel, by a sum of its own."""

from typing import Any

import numpy as np

from singa.engine import Device, specs
from singacpp._dense import vector
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, empty, logical, pixels, pointer, row_major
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
        y, gains = empty(x.shape), pointer("double[]", np.empty(len(x)))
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
        operands = floats(row_major(x)), vector(scale)
        check(lib.layernorm_forward(self._plan, *operands, vector(bias), floats(y), statistics))
        return y, ((*operands, statistics), scale is not None, bias is not None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        arrays, has_scale, has_bias = saved
        dx = empty(dy.shape) if wanted[0] else None
        dscale = empty(dy.shape[1:]) if has_scale and wanted[1] else None
        dbias = empty(dy.shape[1:]) if has_bias and wanted[2] else None
        check(lib.layernorm_backward(self._plan, *arrays, *map(floats, (row_major(dy), dx, dscale, dbias))))
        return dx, dscale, dbias


class LRN(NativeKernel[specs.LRN]):
    def __init__(self, spec: specs.LRN, device: Device) -> None:
        super().__init__(spec, device)
        batch, channels, height, width = spec.shape
        sizes = batch * height * width, channels, min(spec.size // 2, channels - 1)
        self._plan = ffi.new("lrn_plan *", (*sizes, spec.alpha / spec.size, spec.beta, spec.k))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        x = pixels(x)
        y = empty(x.shape)
        check(lib.lrn_forward(self._plan, floats(x), floats(y)))
        return logical(y), x

    def backward(self, x: Floats, dy: Floats, wanted: Wanted) -> Gradients:
        dx = empty(x.shape)
        check(lib.lrn_backward(self._plan, floats(x), floats(pixels(dy)), floats(dx)))
        return (logical(dx),)
