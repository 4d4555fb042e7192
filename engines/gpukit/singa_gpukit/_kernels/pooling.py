"""Pooling."""

from collections.abc import Iterable

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted
from singa_gpukit._kernels.sweep import by_row
from singa_gpukit._kernels.window import window_fields, window_sizes
from singa_gpukit._launching import upload_plan


class Pooling(GpuKernel[specs.Pooling]):
    def __init__(self, spec: specs.Pooling, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._plan = upload_plan(device, *window_fields(spec))
        self._output_shape = spec.output_shape
        disjoint = all(kernel <= stride for kernel, stride in zip(spec.kernel, spec.stride, strict=True))
        self._max_backward = "pooling.max_backward_disjoint" if disjoint else "pooling.max_backward"

    @classmethod
    def sizes(cls, op: specs.Pooling) -> Iterable[int]:
        return window_sizes(op)

    def forward(self, x: Array) -> Result:
        op, y, winners = self.op, self.device.empty(self._output_shape), None
        if op.mode == "max":
            winners = self.device.empty(y.shape, "int32") if op.training else None
            self.each("pooling.max_forward", y.size, self._plan, x, y, winners, y.size)
        elif op.kernel == op.shape[2:] and op.pad == (0, 0):
            by_row(self.device, y.size, x.size // y.size)("pooling.global_average", x, y)
        else:
            self.each("pooling.average_forward", y.size, self._plan, x, y, y.size, op.count_include_pad)
        return y, winners

    def backward(self, winners: Array, dy: Array, wanted: Wanted) -> Arrays:
        dx = self.device.empty(self.op.shape)
        if self.op.mode == "max":
            self.each(self._max_backward, dx.size, self._plan, dy, winners, dx, dx.size)
        else:
            self.each("pooling.average_backward", dx.size, self._plan, dy, dx, dx.size, self.op.count_include_pad)
        return (dx,)
