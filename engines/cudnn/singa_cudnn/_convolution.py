"""Convolution, alone or with a relu.

cuDNN does the three products. The bias, its gradient and the relu stay with gpukit, which does them in fewer passes.
"""

from functools import cached_property
from typing import Any

from singa.engine import Array, specs
from singa_cudnn._algorithms import BACKWARD_DATA, BACKWARD_FILTER, FORWARD, Pass
from singa_cudnn._kernel import descriptor, math_type, tensor
from singa_cudnn._library import check, lib
from singa_gpukit import parts
from singacuda import CudaDevice


class Convolution(parts.Convolution):
    def __init__(self, spec: Any, device: CudaDevice) -> None:
        super().__init__(spec, device)
        self.passes: _Passes = _Passes(self.op, device, self.passes)

    def fallbacks(self) -> tuple[str, ...]:
        return tuple(
            f"singacuda does the {name}: no algorithm of cuDNN's qualifies"
            for name, each in self.passes.by_name().items()
            if not each.has_algorithm
        )


class _Passes(parts.ConvolutionPasses):
    """`portable` does a pass for which cuDNN has no deterministic algorithm within the workspace limit."""

    def __init__(self, op: specs.Convolution, device: CudaDevice, portable: parts.ConvolutionPasses) -> None:
        self._op, self._device, self._portable = op, device, portable
        x, y, data_type = tensor(op.shape), tensor(op.output_shape), lib.CUDNN_DATA_FLOAT
        filters = op.filters, op.shape[1] // op.groups, *op.kernel
        w = descriptor("Filter", lib.cudnnSetFilter4dDescriptor, data_type, lib.CUDNN_TENSOR_NCHW, *filters)
        geometry = *op.pad, *op.stride, *op.dilation, lib.CUDNN_CROSS_CORRELATION
        window = descriptor("Convolution", lib.cudnnSetConvolution2dDescriptor, *geometry, data_type)
        check(lib.cudnnSetConvolutionGroupCount(window, op.groups))
        check(lib.cudnnSetConvolutionMathType(window, math_type(device)))
        self._descriptors = x, w, window, y
        self._forward = Pass(FORWARD, op, device, x, w, window, y)

    @cached_property
    def _backward_data(self) -> Pass:
        x, w, window, y = self._descriptors
        return Pass(BACKWARD_DATA, self._op, self._device, w, y, window, x)

    @cached_property
    def _backward_filter(self) -> Pass:
        x, w, window, y = self._descriptors
        return Pass(BACKWARD_FILTER, self._op, self._device, x, y, window, w)

    def by_name(self) -> dict[str, Pass]:
        passes = {"forward pass": self._forward}
        if self._op.training:
            passes |= {"input gradient": self._backward_data, "weight gradient": self._backward_filter}
        return passes

    def forward(self, x: Array, weight: Array, bias: Array | None, slope: float, y: Array) -> None:
        if self._forward.run(x, weight, y):
            parts.add_bias_and_rectify(self._device, y, bias, slope)
        else:
            self._portable.forward(x, weight, bias, slope, y)

    def input_gradient(self, weight: Array, dy: Array) -> Array:
        dx = self._device.empty(self._op.shape)
        return dx if self._backward_data.run(weight, dy, dx) else self._portable.input_gradient(weight, dy)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        dweight = self._device.empty(self._op.weight_shape)
        return dweight if self._backward_filter.run(x, dy, dweight) else self._portable.weight_gradient(x, dy)
