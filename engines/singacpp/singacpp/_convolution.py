"""Convolution, ``convolution[+batchnorm][+merge][+relu][+pooling]``, and transposed convolution."""

import dataclasses
from typing import Any

import numpy as np

from singa.engine import Device, derived, specs
from singacpp import _algorithms
from singacpp._groups import MergedGroups
from singacpp._kernel import EpilogueKernel, Gradients, NativeKernel, Wanted, members
from singacpp._layout import Floats, empty, empty_nhwc, row_major_floats, to_nchw, to_nhwc
from singacpp._native import check, ffi, floats, lib
from singacpp._pooling import Pooling


def _native_plan(kernel: NativeKernel[Any], spec: specs.Convolution, *, training: bool) -> tuple[Any, int]:
    """Return the ``conv_shape`` and the ``conv_algorithm`` for `spec`, and set the precision of `kernel`.

    Only direct convolution rounds: Winograd's transforms would amplify the error, and depthwise has no matrix product.
    """
    algorithm = _algorithms.choose(spec, lib.vector_lanes(), training=training)
    precision = kernel.choose_precision(spec) if algorithm == "CONV_DIRECT" else lib.PRECISION_FLOAT32
    axes = zip(spec.shape[2:], spec.output_shape[2:], spec.kernel, spec.stride, spec.pad, spec.dilation, strict=True)
    shape = ffi.new("conv_shape *", (*spec.shape[:2], spec.filters, spec.groups, *axes, precision))
    return shape, getattr(lib, algorithm)


def _bias_relu_backward(dy: Floats, y: Floats | None, bias_wanted: bool) -> tuple[Floats, Floats | None]:
    """Return the gradients of ``z`` and ``bias`` in ``y = relu(z + bias)``. `y` is None if there is no relu.

    The arrays are row-major, with the bias along their last axis.
    """
    if y is None and not bias_wanted:
        return dy, None
    cols = dy.shape[-1]
    dz = None if y is None else empty(dy.shape)
    dbias = empty((cols,)) if bias_wanted else None
    check(lib.bias_relu_backward(dy.size // cols, cols, floats(dy), floats(y), floats(dz), floats(dbias)))
    return dy if dz is None else dz, dbias


class Convolution(EpilogueKernel):
    """The bias, a merge with one other input and a relu are applied as each output is stored.

    With a max pooling, the backward pass takes the relu and the bias first, since the pooled gradient is smaller.
    """

    def __init__(self, spec: specs.Spec, device: Device) -> None:
        super().__init__(spec, device)
        first, last = members(spec)[0], members(spec)[-1]
        self._groups = MergedGroups(first, lib.vector_lanes())
        self._shape, self._algorithm = _native_plan(self, self._groups.wide, training=spec.training)
        self._output_shape = first.output_shape
        self._pooling = Pooling(last, device) if isinstance(last, specs.Pooling) else None
        # The cache key has only what the packed weights depend on, so other batch and image sizes share them.
        self._packing_key = "singacpp", self._algorithm, self.precision, first.kernel, first.groups

    @classmethod
    def declines(cls, spec: specs.Spec) -> str | None:
        for member in members(spec):
            if isinstance(member, specs.Merge) and member.count > 2:
                return "only a merge of two inputs is fused"
            if isinstance(member, specs.Pooling) and member.mode != "max":
                return "only max pooling gains from fusion"
        return super().declines(spec)

    def forward(self, x: Floats, weight: Floats, bias: Floats | None, *addend: Floats) -> tuple[Floats, Any]:
        x = to_nhwc(x)
        if not self.spec.training:
            packed = derived([weight], self._packing_key, lambda: self._pack(weight))
            return to_nchw(self._convolve(x, packed, bias, addend)[0]), None
        # In training, C packs the weights at each step into a workspace. All layers reuse it, so it stays in the cache.
        weight = self._groups.widen(weight)
        y, choices = self._convolve(x, weight, bias, addend)
        return to_nchw(y), (x, weight, bias is not None, y if self._relu else None, choices)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        x, weight, has_bias, y, choices = saved
        dz, dbias = _bias_relu_backward(to_nhwc(dy), y, has_bias and wanted[2])
        if self._pooling:
            dz = self._pooling.unpool(choices, dz)
        dx = dweight = None
        if wanted[1]:
            dweight = empty(weight.shape)
            check(lib.conv_weight_gradient(self._shape, self._algorithm, floats(x), floats(dz), floats(dweight)))
            dweight = self._groups.narrow(dweight)
        if wanted[0]:
            dx = empty(x.shape)
            check(lib.conv_input_gradient(self._shape, self._algorithm, floats(dz), floats(weight), floats(dx)))
            dx = to_nchw(dx)
        return (dx, dweight, dbias, to_nchw(dz)) if len(wanted) > 3 else (dx, dweight, dbias)

    def _pack(self, weight: Floats) -> Floats:
        packed = empty((lib.conv_packed_floats(self._shape, self._algorithm),))
        check(lib.conv_pack(self._shape, self._algorithm, floats(self._groups.widen(weight)), floats(packed)))
        return packed

    def _convolve(
        self, x: Floats, weight: Floats, bias: Floats | None, addend: tuple[Floats, ...]
    ) -> tuple[Floats, Any]:
        """Return the NHWC output, and the pooling's choices. `weight` must be packed, except in training."""
        y = empty_nhwc(self._output_shape)
        inputs = floats(x), floats(weight), not self.spec.training
        epilogue = row_major_floats(bias), floats(to_nhwc(addend[0]) if addend else None), self._relu
        check(lib.conv_forward(self._shape, self._algorithm, *inputs, *epilogue, floats(y)))
        return self._pooling.pool(y, self.spec.training) if self._pooling else (y, None)


class FoldedConvolution(Convolution):
    """A convolution and the batch norm after it, for inference. The norm is folded into the weights and the bias."""

    @classmethod
    def declines(cls, spec: specs.Spec) -> str | None:
        if spec.training or members(spec)[1].batch_statistics:
            return "batch norm is folded into a convolution only for inference"
        return super().declines(spec)

    def forward(self, x: Floats, weight: Floats, bias: Floats | None, *rest: Floats) -> tuple[Floats, None]:
        norm, addend = rest[:4], rest[4:]
        epsilon = members(self.spec)[1].epsilon
        key = *self._packing_key, epsilon
        packed, shift = derived([weight, bias, *norm], key, lambda: self._fold(weight, bias, norm, epsilon))
        return to_nchw(self._convolve(to_nhwc(x), packed, shift, addend)[0]), None

    def _fold(
        self, weight: Floats, bias: Floats | None, norm: tuple[Floats, ...], epsilon: float
    ) -> tuple[Floats, Floats]:
        gamma, beta, mean, variance = (array.astype(np.float64) for array in norm)
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + epsilon)
            shift = beta + scale * (-mean if bias is None else bias - mean)
            return self._pack(weight * scale.astype(np.float32)[:, None]), shift.astype(np.float32)


class ConvTranspose(NativeKernel[specs.ConvTranspose]):
    """Runs the adjoint convolution with its forward pass and its input gradient swapped."""

    def __init__(self, spec: specs.ConvTranspose, device: Device) -> None:
        super().__init__(spec, device)
        self._groups = MergedGroups(dataclasses.replace(spec.adjoint, precision=spec.precision), lib.vector_lanes())
        self._plan, self._output_shape = _native_plan(self, self._groups.wide, training=True), spec.output_shape

    def forward(self, x: Floats, weight: Floats, bias: Floats | None) -> tuple[Floats, Any]:
        x, weight, y = to_nhwc(x), self._groups.widen(weight), empty_nhwc(self._output_shape)
        check(lib.conv_input_gradient(*self._plan, floats(x), floats(weight), floats(y)))
        if bias is not None:
            matrix = y.size // bias.size, bias.size
            check(lib.elementwise(lib.OP_ADD, *matrix, floats(y), row_major_floats(bias), 0, 1, 0, 0, floats(y)))
        return to_nchw(y), (x, weight)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        (x, weight), dx, dweight = saved, None, None
        dy, dbias = _bias_relu_backward(to_nhwc(dy), None, self.spec.bias and wanted[2])
        if wanted[1]:
            dweight = empty(weight.shape)
            check(lib.conv_weight_gradient(*self._plan, floats(dy), floats(x), floats(dweight)))
            dweight = self._groups.narrow(dweight)
        if wanted[0]:
            dx, no_epilogue = empty(x.shape), (ffi.NULL, ffi.NULL, False)
            check(lib.conv_forward(*self._plan, floats(dy), floats(weight), False, *no_epilogue, floats(dx)))
            dx = to_nchw(dx)
        return dx, dweight, dbias
