"""Convolution, alone or with a relu.

cuDNN does the three products. The bias, its gradient and the relu stay with gpukit, which reads memory less often
for them. gpukit also does any product for which cuDNN has no deterministic algorithm within the workspace limit.
"""

from functools import cached_property
from typing import Any

from singa.engine import Array, derived, specs
from singa_cudnn._algorithms import BACKWARD_DATA, BACKWARD_FILTER, FORWARD, Pass
from singa_cudnn._kernel import Arrays, Wanted, descriptor, math_type, precision_of, tensor
from singa_cudnn._layout import ChannelsLast, pixels_of, pixels_shape
from singa_cudnn._library import check, lib
from singa_gpukit import parts
from singacuda import CudaDevice

_CHANNELS_IN_A_LOAD = 4  # tensor cores read 16 bytes at a time


class Convolution(parts.Convolution):
    device: CudaDevice
    recordable = True

    def __init__(self, spec: Any, device: CudaDevice) -> None:
        super().__init__(spec, device)
        op, data_type = self.op, lib.CUDNN_DATA_FLOAT
        self.precision = precision_of(op, device)
        is_aligned = op.groups == 1 and op.shape[1] % _CHANNELS_IN_A_LOAD == op.filters % _CHANNELS_IN_A_LOAD == 0
        self._channels_last = self.precision != "float32" and is_aligned
        self._y_shape, self._filters_shape = op.output_shape, (op.filters, op.shape[1] // op.groups, *op.kernel)

        x, y = (tensor(shape, channels_last=self._channels_last) for shape in (op.shape, self._y_shape))
        layout = lib.CUDNN_TENSOR_NHWC if self._channels_last else lib.CUDNN_TENSOR_NCHW
        w = descriptor("Filter", lib.cudnnSetFilter4dDescriptor, data_type, layout, *self._filters_shape)
        geometry = *op.pad, *op.stride, *op.dilation, lib.CUDNN_CROSS_CORRELATION
        window = descriptor("Convolution", lib.cudnnSetConvolution2dDescriptor, *geometry, data_type)
        check(lib.cudnnSetConvolutionGroupCount(window, op.groups))
        check(lib.cudnnSetConvolutionMathType(window, math_type(self.precision)))
        self._descriptors = x, w, window, y
        self._forward = Pass(FORWARD, op, device, x, w, window, y)

    @cached_property
    def _backward_data(self) -> Pass:
        x, w, window, y = self._descriptors
        return Pass(BACKWARD_DATA, self.op, self.device, w, y, window, x)

    @cached_property
    def _backward_filter(self) -> Pass:
        x, w, window, y = self._descriptors
        return Pass(BACKWARD_FILTER, self.op, self.device, x, y, window, w)

    def fallbacks(self) -> tuple[str, ...]:
        passes = {"forward pass": self._forward}
        if self.op.training:
            passes |= {"input gradient": self._backward_data, "weight gradient": self._backward_filter}
        return tuple(
            f"singacuda does the {name}: no algorithm of cuDNN's qualifies"
            for name, each in passes.items()
            if not each.has_algorithm
        )

    def forward(self, x: Array, weight: Array, bias: Array | None) -> tuple[Array, Any]:
        stored, y = self._stored(x), self._empty(self._y_shape)
        filters = weight
        if self._channels_last and self.op.kernel != (1, 1):
            key = ChannelsLast, self._filters_shape
            filters = derived([weight], key, lambda: pixels_of(weight.reshape(self._filters_shape)))
        if self._forward.run(stored, filters, y):
            parts.add_bias_and_rectify(self.device, y, bias, self.slope)
        else:
            self.passes.forward(x, weight, bias, self.slope, planes := self.device.empty(self._y_shape))
            y = self._stored(planes)
        return self._logical(y, self._y_shape), (stored, weight, filters, self.rectified_output(y))

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        x, weight, filters, y = saved
        dy = self.rectified_gradient(y, self._stored(dy))
        return (
            self._input_gradient(weight, filters, dy) if wanted[0] else None,
            self._weight_gradient(x, dy) if wanted[1] else None,
            parts.by_channel(self.device, dy.shape).sum(dy) if self.op.bias and wanted[2] else None,
        )

    def _input_gradient(self, weight: Array, filters: Array, dy: Array) -> Array:
        if self._backward_data.run(filters, dy, dx := self._empty(self.op.shape)):
            return self._logical(dx, self.op.shape)
        return self.passes.input_gradient(weight, self._logical(dy, self._y_shape))

    def _weight_gradient(self, x: Array, dy: Array) -> Array:
        if self._backward_filter.run(x, dy, dfilters := self._empty(self._filters_shape)):
            return self._logical(dfilters, self._filters_shape).reshape(self.op.weight_shape)
        return self.passes.weight_gradient(self._logical(x, self.op.shape), self._logical(dy, self._y_shape))

    # Other kernels see the logical shape, (N, C, H, W). cuDNN gets the stored array, which may be channels-last.

    def _stored(self, images: Array) -> Array:
        return pixels_of(images) if self._channels_last else images

    def _logical(self, stored: Array, shape: specs.Shape) -> Array:
        return ChannelsLast(stored, shape) if self._channels_last else stored

    def _empty(self, shape: specs.Shape) -> Array:
        return self.device.empty(pixels_shape(shape) if self._channels_last else shape)
