"""Transposed convolution and resizing."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted
from singa_gpukit._kernels.convolution import Convolution
from singa_gpukit._kernels.pointwise import add_bias_and_rectify
from singa_gpukit._kernels.sweep import by_channel
from singa_gpukit._launching import IDENTITY, divisors, upload_plan


class ConvTranspose(GpuKernel[specs.ConvTranspose]):
    """Uses the adjoint convolution's passes, with its forward pass and its input gradient exchanged."""

    def __init__(self, spec: specs.ConvTranspose, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._passes = Convolution(spec.adjoint, device).passes

    @classmethod
    def sizes(cls, op: specs.ConvTranspose) -> Iterable[int]:
        return Convolution.sizes(op.adjoint)

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Result:
        y = self._passes.input_gradient(weight, x)
        add_bias_and_rectify(self.device, y, bias)
        return y, (x, weight)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, weight), dx = saved, None
        if wanted[0]:
            dx = self.device.empty(x.shape)
            self._passes.forward(dy, weight, None, IDENTITY, dx)
        return (
            dx,
            self._passes.weight_gradient(dy, x) if wanted[1] else None,
            by_channel(self.device, dy.shape).sum(dy) if self.op.bias and wanted[2] else None,
        )


class Resize(GpuKernel[specs.Resize]):
    @classmethod
    def sizes(cls, op: specs.Resize) -> Iterable[int]:
        return math.prod(op.shape), math.prod(op.output_shape), 4 * sum((*op.shape[2:], *op.size))

    def forward(self, x: Array) -> Result:
        return self._resized(self._forward, x, self.op.output_shape), None

    def backward(self, saved: None, dy: Array, wanted: Wanted) -> Arrays:
        return (self._resized(self._backward, dy, self.op.shape),)

    @cached_property
    def _forward(self) -> Arrays:
        return self._plans(transposed=False)

    @cached_property
    def _backward(self) -> Arrays:
        return self._plans(transposed=True)

    def _plans(self, *, transposed: bool) -> Arrays:
        """The `size`, `starts` and `taps` that resize.cl takes."""
        rows, columns = (self.op.taps(axis, transposed=transposed) for axis in (0, 1))
        starts = np.concatenate([rows.starts[:-1], columns.starts + rows.starts[-1]])
        bits = np.concatenate([rows.weights, columns.weights]).astype(np.float32).view(np.uint32)
        taps = np.stack([np.concatenate([rows.cells, columns.cells]), bits], axis=1)
        plans = divisors(len(rows.starts) - 1, len(columns.starts) - 1), starts.tolist(), taps.ravel().tolist()
        return tuple(upload_plan(self.device, *fields) for fields in plans)

    def _resized(self, plans: Arrays, x: Array, shape: specs.Shape) -> Array:
        y = self.device.empty(shape)
        self.each("resize.resize", y.size, *plans, x, *x.shape[2:], y, y.size)
        return y
