"""Plain matrix products. All go through `GpuDevice.matmul`."""

from collections.abc import Iterable

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice, Matrix
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted
from singa_gpukit._kernels.pointwise import add_bias_and_rectify
from singa_gpukit._kernels.sweep import by_channel


def _product(device: GpuDevice, a: Array, transpose_a: bool, b: Array, transpose_b: bool) -> Array:
    m, k = a.shape[::-1] if transpose_a else a.shape
    n = b.shape[0 if transpose_b else 1]
    c = device.empty((m, n))
    device.matmul(m, n, k, Matrix(a, a.shape[1], 0, transpose_a), Matrix(b, b.shape[1], 0, transpose_b), Matrix(c, n))
    return c


class Matmul(GpuKernel[specs.Matmul]):
    @classmethod
    def sizes(cls, op: specs.Matmul) -> Iterable[int]:
        return op.m * op.k, op.k * op.n, op.m * op.n

    def forward(self, a: Array, b: Array) -> Result:
        return _product(self.device, a, self.op.transpose_a, b, self.op.transpose_b), None


class Dense(GpuKernel[specs.Dense]):
    @classmethod
    def sizes(cls, op: specs.Dense) -> Iterable[int]:
        return op.rows * op.inputs, op.inputs * op.outputs, op.rows * op.outputs

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Result:
        y = _product(self.device, x, False, weight, self.op.transposed)
        add_bias_and_rectify(self.device, y, bias, self.slope)
        return y, (x, weight, self.rectified_output(y))

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, weight, y), device, transposed = saved, self.device, self.op.transposed
        dy = self.rectified_gradient(y, dy)
        left, right = (dy, x) if transposed else (x, dy)
        return (
            _product(device, dy, False, weight, not transposed) if wanted[0] else None,
            _product(device, left, True, right, False) if wanted[1] else None,
            by_channel(device, dy.shape).sum(dy) if self.op.bias and wanted[2] else None,
        )
