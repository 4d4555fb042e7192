"""What OpenCL and CUDA each supply."""

import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from singa.engine import Device, DeviceArray
from singa_gpukit._program import Program
from singa_gpukit._tuning import Tuning

_PROGRAMS_KEPT = 1024  # generated ones have no end

Launcher: TypeAlias = Callable[..., None]
"""``launcher(groups, *arguments)`` queues a kernel function, from any thread.

The grid has one dimension: `groups` >= 1 work-groups of ``tuning.group`` work-items. A pointer argument is a
`DeviceArray`, or None for null. A scalar is a Python number; an integer is within the range of its type.
"""


class Matrix(NamedTuple):
    """A matrix inside a float32 array.

    Element (i, j) is number ``offset + i · leading + j``, or ``offset + j · leading + i`` if `transposed`.
    """

    array: DeviceArray
    leading: int
    offset: int = 0
    transposed: bool = False


class Products(NamedTuple):
    """`GpuDevice.matmul` and `GpuDevice.batched_matmul`, with the precision that they round their operands to."""

    precision: str
    matmul: Callable[..., None]
    batched_matmul: Callable[..., None]


class GpuDevice(Device):
    """A device that runs `KERNELS`. Beyond the four methods of any device, it implements `build`.

    Kernels drop their buffers while work on them is still queued. That is safe if memory is reused in queue order.
    """

    tuning: Tuning
    """The sizes that this device's programs are built for."""

    has_addresses = False
    """Whether kernels may follow pointers that they find in memory. OpenCL 1.2 has no such thing."""

    def __init__(self, id: int, tuning: Tuning) -> None:
        super().__init__(id)
        self.tuning = tuning
        self._built = functools.lru_cache(_PROGRAMS_KEPT)(self.build)
        self._build_lock = threading.Lock()

    @abstractmethod
    def build(self, program: Program) -> Mapping[str, Launcher]:
        """Compile `program`, and return a launcher for each of its `Program.signatures`. The result is cached."""

    def matmul(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix, *, accumulate: bool = False) -> None:
        """Queue ``c = a · b``, or ``c += a · b``. `a` is ``(m, k)``, `b` is ``(k, n)``, and `c` is never transposed.

        A device with a BLAS library overrides this and `batched_matmul`: every plain product comes through them.
        Without `accumulate`, `c` may start as NaN. No size is 0, and `leading` is at least a stored row's length.
        """
        from singa_gpukit._kernels.product import multiply

        multiply(self, m, n, k, a, b, c, accumulate=accumulate)

    def batched_matmul(self, batch: int, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        """Queue ``c = a · b`` for `batch` sets of matrices, which follow each other with no gaps."""
        from singa_gpukit._kernels.product import multiply

        multiply(self, m, n, k, a, b, c, batch=batch)

    def products(self, precision: str) -> Products:
        """The two products for a kernel that may round to `precision`. A device with tensor cores overrides this."""
        return Products("float32", self.matmul, self.batched_matmul)

    def address(self, array: DeviceArray) -> int:
        """Where `array` starts, in 64 bits. Only a device that `has_addresses` implements this."""
        raise NotImplementedError

    def publish(self) -> None:
        """Called once a kernel has queued the filling of arrays that it keeps, and that any thread may then read.

        With one queue there is nothing to do. A device with several waits here, because their users cannot order work
        that they do not know of.
        """

    def _function(self, program: Program, name: str) -> Launcher:
        with self._build_lock:
            return self._built(program)[name]
