"""The base class of the OpenCL and CUDA devices, and its matrix products."""

from collections.abc import Callable
from typing import NamedTuple

from singa_gpukit._launching import LaunchingDevice
from singa_gpukit._product import Matrix, multiply


class Products(NamedTuple):
    """`GpuDevice.matmul` and `GpuDevice.batched_matmul`, with the precision that they round their operands to."""

    precision: str
    matmul: Callable[..., None]
    batched_matmul: Callable[..., None]


class GpuDevice(LaunchingDevice):
    """A device that runs `KERNELS`. A subclass implements `build`, and the four methods of any `Device`.

    Kernels drop their buffers while work on them is still queued, so the device must reuse memory in queue order.
    """

    def matmul(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix, *, accumulate: bool = False) -> None:
        """Queue ``c = a · b``, or ``c += a · b``. `a` is ``(m, k)``, `b` is ``(k, n)``, and `c` is never transposed.

        A device with a BLAS library overrides this and `batched_matmul`. All products but those of convolution and
        attention go through them.

        Without `accumulate`, `c` may start as NaN. No size is 0, and `leading` is at least a stored row's length.
        """
        multiply(self, m, n, k, a, b, c, accumulate=accumulate)

    def batched_matmul(self, batch: int, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        """Queue ``c = a · b`` for `batch` sets of matrices. Each array holds its matrices one after another."""
        multiply(self, m, n, k, a, b, c, batch=batch)

    def products(self, precision: str) -> Products:
        """The products for a kernel whose spec permits `precision`. A device with tensor cores overrides this."""
        return Products("float32", self.matmul, self.batched_matmul)
