"""Layers that work element by element."""

import math
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted, stream
from singa_gpukit._kernels.sweep import as_one, by_channel
from singa_gpukit._launching import IDENTITY


def add(device: GpuDevice, first: Array, *others: Array, slope: float = IDENTITY) -> Array:
    """The sum of some arrays, through a relu of that `slope`. A single array is returned unchanged."""
    for number, other in enumerate(others, 1):
        total, own_slope = device.empty(first.shape), slope if number == len(others) else IDENTITY
        stream(device, "pointwise.add_rectify", total.size, first, other, total, total.size, own_slope)
        first = total
    return first


def add_bias_and_rectify(device: GpuDevice, y: Array, bias: Array | None, slope: float = IDENTITY) -> None:
    """Add a `bias` for each channel to `y` in place, and apply a relu of that `slope`."""
    if bias is not None or slope != IDENTITY:
        channels, pixels = y.shape[1], math.prod(y.shape[2:])
        run = channels if pixels == 1 else pixels  # a pack lies within one row of a matrix, or one plane of an image
        stream(device, "pointwise.bias_rectify", y.size, y, bias, y.size, channels, pixels, slope, run=run)


class ReLU(GpuKernel[specs.Activation]):
    """``y = x`` where ``x > 0``, and ``negative_slope · x`` elsewhere."""

    def __init__(self, spec: specs.Activation, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self.slope = spec.negative_slope

    def forward(self, x: Array) -> Result:
        y = self.device.empty(x.shape)
        self.stream("pointwise.add_rectify", x.size, x, None, y, x.size, self.slope)
        return y, y

    def backward(self, y: Array, dy: Array, wanted: Wanted) -> Arrays:
        return (self.rectified_gradient(y, dy),)


class SigmoidOrTanh(GpuKernel[specs.Activation]):
    def forward(self, x: Array) -> Result:
        y = self.device.empty(x.shape)
        self.stream("pointwise.squash_forward", x.size, x, y, x.size, self.op.mode == "tanh")
        return y, y

    def backward(self, y: Array, dy: Array, wanted: Wanted) -> Arrays:
        dx = self.device.empty(y.shape)
        self.stream("pointwise.squash_backward", y.size, y, dy, dx, y.size, self.op.mode == "tanh")
        return (dx,)


class GELU(GpuKernel[specs.GELU]):
    def forward(self, x: Array) -> Result:
        y = self.device.empty(x.shape)
        self.stream("pointwise.gelu_forward", x.size, x, y, x.size, self.op.tanh)
        return y, x

    def backward(self, x: Array, dy: Array, wanted: Wanted) -> Arrays:
        dx = self.device.empty(x.shape)
        self.stream("pointwise.gelu_backward", x.size, x, dy, dx, x.size, self.op.tanh)
        return (dx,)


class PReLU(GpuKernel[specs.PReLU]):
    def __init__(self, spec: specs.PReLU, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._sweep = as_one(device, math.prod(spec.shape)) if spec.slopes == 1 else by_channel(device, spec.shape)

    def forward(self, x: Array, slopes: Array) -> Result:
        y = self.device.empty(x.shape)
        self._sweep("pointwise.prelu_forward", x, slopes, y)
        return y, (x, slopes)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        dx, partials = self.device.empty(dy.shape), self._sweep.partials()
        self._sweep("pointwise.prelu_backward", *saved, dy, dx, partials)
        return dx, self._sweep.total(partials) if wanted[1] else None


class Merge(GpuKernel[specs.Merge]):
    """A sum of arrays, alone or with a relu."""

    def forward(self, *arrays: Array) -> Result:
        y = add(self.device, *arrays, slope=self.slope)
        return y, self.rectified_output(y)

    def backward(self, y: Any, dy: Array, wanted: Wanted) -> Arrays:
        return (self.rectified_gradient(y, dy),) * self.op.count
