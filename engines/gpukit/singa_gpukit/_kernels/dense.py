"""Plain matrix products. All go through `GpuDevice.products`."""

from collections.abc import Iterable
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._kernels.base import Arrays, ProductKernel, Result, Wanted
from singa_gpukit._kernels.pointwise import add_bias_and_rectify
from singa_gpukit._kernels.sweep import by_channel
from singa_gpukit._product import Matrix


def _product(kernel: ProductKernel[Any], a: Array, transpose_a: bool, b: Array, transpose_b: bool) -> Array:
    m, k = a.shape[::-1] if transpose_a else a.shape
    n = b.shape[0 if transpose_b else 1]
    c = kernel.device.empty((m, n))
    matrices = Matrix(a, a.shape[1], 0, transpose_a), Matrix(b, b.shape[1], 0, transpose_b), Matrix(c, n)
    kernel.products.matmul(m, n, k, *matrices)
    return c


class Matmul(ProductKernel[specs.Matmul]):
    @classmethod
    def sizes(cls, op: specs.Matmul) -> Iterable[int]:
        return op.m * op.k, op.k * op.n, op.m * op.n

    def forward(self, a: Array, b: Array) -> Result:
        return _product(self, a, self.op.transpose_a, b, self.op.transpose_b), None


class Dense(ProductKernel[specs.Dense]):
    @classmethod
    def sizes(cls, op: specs.Dense) -> Iterable[int]:
        return op.rows * op.inputs, op.inputs * op.outputs, op.rows * op.outputs

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Result:
        y = _product(self, x, False, weight, self.op.transposed)
        add_bias_and_rectify(self.device, y, bias, self.slope)
        return y, (x, weight, self.rectified_output(y))

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, weight, y), device, transposed = saved, self.device, self.op.transposed
        dy = self.rectified_gradient(y, dy)
        left, right = (dy, x) if transposed else (x, dy)
        return (
            _product(self, dy, False, weight, not transposed) if wanted[0] else None,
            _product(self, left, True, right, False) if wanted[1] else None,
            by_channel(device, dy.shape).sum(dy) if self.op.bias and wanted[2] else None,
        )
