"""The layers that are one cuDNN call in each direction."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from singa.engine import Array, specs
from singa_cudnn._kernel import Arrays, CudnnKernel, S, Wanted, beyond_grid, descriptor, queue, tensor
from singa_cudnn._layout import EitherLayout
from singa_cudnn._library import ONE, ZERO, lib
from singa_gpukit import parts

_LARGEST_WINDOW = 1000  # cuDNN states no limit, but 1,100 cells are reported to fail (apache/mxnet#4376)


class _Unary(CudnnKernel[S]):
    """A layer with one input. Its cuDNN calls take the handle, some settings, and then arrays with descriptors."""

    def bind(self, family: str, settings: tuple[Any, ...], x_shape: specs.Shape, y_shape: specs.Shape) -> None:
        self._forward, self._backward = (getattr(lib, f"cudnn{family}{way}") for way in ("Forward", "Backward"))
        self._settings, self._x, self._y, self._y_shape = settings, tensor(x_shape), tensor(y_shape), y_shape

    def forward(self, x: Array) -> tuple[Array, Any]:
        y = self.device.empty(self._y_shape)
        queue(self.device, self._forward, *self._settings, ONE, self._x, x, ZERO, self._y, y)
        return y, (x, y)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        x, y = saved
        dx = self.device.empty(x.shape)
        read = self._y, y, self._y, dy, *self.input_for_backward(x)
        queue(self.device, self._backward, *self._settings, ONE, *read, ZERO, self._x, dx)
        return (dx,)

    def input_for_backward(self, x: Array) -> tuple[Any, ...]:
        return self._x, x


class Activation(_Unary[specs.Activation]):
    recordable = True

    @classmethod
    def declines(cls, spec: specs.Activation) -> str | None:
        return "its relu has no negative slope" if spec.negative_slope else super().declines(spec)

    def plan(self) -> None:
        mode = getattr(lib, f"CUDNN_ACTIVATION_{self.spec.mode.upper()}")
        activation = descriptor("Activation", lib.cudnnSetActivationDescriptor, mode, lib.CUDNN_PROPAGATE_NAN, 0)
        self.bind("Activation", (activation,), self.spec.shape, self.spec.shape)

    def forward(self, x: Array) -> tuple[Array, Any]:
        y, _ = super().forward(x)
        return y, (y, y)  # cuDNN's backward pass accepts y in place of x, so x can be freed


class _ReLU(Activation):
    recordable = True

    def plan(self) -> None:
        super().plan()
        self.slope = 0.0

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        # cuDNN does not say what its gradient is where y is NaN, or where dy is infinite and y is 0.
        return (self.rectified_gradient(saved[1], dy),)


class ReLU(EitherLayout):
    for_planes, for_pixels = _ReLU, parts.ReLU


class Merge(EitherLayout):
    """gpukit's kernel. It is registered here because a run fuses only if all its members belong to one engine."""

    for_planes = for_pixels = parts.Merge


class Softmax(_Unary[specs.Softmax]):
    recordable = True

    def plan(self) -> None:
        shape = self.spec.shape
        self.bind("Softmax", (lib.CUDNN_SOFTMAX_ACCURATE, lib.CUDNN_SOFTMAX_MODE_INSTANCE), shape, shape)

    def input_for_backward(self, x: Array) -> tuple[Any, ...]:
        return ()


class Pooling(_Unary[specs.Pooling]):
    recordable = True

    @classmethod
    def declines(cls, spec: specs.Pooling) -> str | None:
        if spec.mode == "max":
            return "its max pooling keeps no indices, and defines no result for -inf and no gradient for NaN"
        if spec.output_shape != replace(spec, ceil=False).output_shape:
            return "it cannot round the output size up"
        if math.prod(spec.kernel) > _LARGEST_WINDOW:
            return f"it can fail on a window of more than {_LARGEST_WINDOW} cells"
        return super().declines(spec) or beyond_grid(spec.shape)

    @classmethod
    def sizes(cls, op: specs.Pooling) -> Iterable[int]:
        return parts.window_sizes(op)

    def plan(self) -> None:
        spec = self.spec
        mode = getattr(lib, f"CUDNN_POOLING_AVERAGE_COUNT_{'IN' if spec.count_include_pad else 'EX'}CLUDE_PADDING")
        settings = mode, lib.CUDNN_PROPAGATE_NAN, *spec.kernel, *spec.pad, *spec.stride
        pooling = descriptor("Pooling", lib.cudnnSetPooling2dDescriptor, *settings)
        self.bind("Pooling", (pooling,), spec.shape, spec.output_shape)


class LRN(_Unary[specs.LRN]):
    recordable = True

    @classmethod
    def declines(cls, spec: specs.LRN) -> str | None:
        if spec.size > 16 or spec.beta < 0.01 or spec.k < 1e-5:
            return "its LRN needs size <= 16, beta >= 0.01 and k >= 1e-5"
        return super().declines(spec) or beyond_grid(spec.shape)

    def plan(self) -> None:
        spec = self.spec
        # cuDNN divides alpha by the size, as the spec does.
        lrn = descriptor("LRN", lib.cudnnSetLRNDescriptor, spec.size, spec.alpha, spec.beta, spec.k)
        self.bind("LRNCrossChannel", (lrn, lib.CUDNN_LRN_CROSS_CHANNEL_DIM1), spec.shape, spec.shape)


class _BatchNorm(CudnnKernel[specs.BatchNorm]):
    recordable = True

    @classmethod
    def declines(cls, spec: specs.BatchNorm) -> str | None:
        if spec.training and not spec.batch_statistics:
            return "it has no gradient for fixed statistics"
        if spec.batch_statistics and math.prod(spec.shape) == spec.shape[1]:
            return "its running variance divides by zero for one value per channel"
        return super().declines(spec) or beyond_grid(spec.shape)

    def plan(self) -> None:
        shape = self.spec.shape
        self._x, self._channels = tensor(shape), tensor((1, shape[1]))
        # With one pixel the modes agree, and the first is faster. The persistent mode can overflow, so it is not used.
        self._mode = lib.CUDNN_BATCHNORM_PER_ACTIVATION if math.prod(shape[2:]) == 1 else lib.CUDNN_BATCHNORM_SPATIAL

    def forward(self, x: Array, gamma: Array, beta: Array, mean: Array, var: Array) -> tuple[Array, Any]:
        spec, y = self.spec, self.device.empty(x.shape)
        common = self._mode, ONE, ZERO, self._x, x, self._x, y, self._channels, gamma, beta
        running = mean, var, spec.epsilon
        if not spec.batch_statistics:
            queue(self.device, lib.cudnnBatchNormalizationForwardInference, *common, *running)
            return y, None
        statistics = self.device.empty(gamma.shape), self.device.empty(gamma.shape)
        batch_weight = 1 - spec.momentum  # our momentum weighs the old statistics, and cuDNN's the new
        queue(self.device, lib.cudnnBatchNormalizationForwardTraining, *common, batch_weight, *running, *statistics)
        return y, (x, gamma, statistics)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        x, gamma, statistics = saved
        dx, dgamma, dbeta = map(self.device.empty, (x.shape, gamma.shape, gamma.shape))
        images = self._mode, ONE, ZERO, ONE, ZERO, self._x, x, self._x, dy, self._x, dx
        channels = self._channels, gamma, dgamma, dbeta, self.spec.epsilon, *statistics
        queue(self.device, lib.cudnnBatchNormalizationBackward, *images, *channels)
        return dx, dgamma, dbeta


class BatchNorm(EitherLayout):
    for_planes, for_pixels = _BatchNorm, parts.BatchNorm


class FusedBatchNorm(EitherLayout):
    """gpukit's kernel, because cuDNN fuses batch norm with a sum and a relu only in half precision."""

    for_planes = for_pixels = parts.BatchNorm
