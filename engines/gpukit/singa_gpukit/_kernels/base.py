"""The base class of the GPU kernels, with their size limit, and helpers that launch kernel functions."""

import functools
import math
from collections.abc import Iterable
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from singa.engine import Array, Kernel, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._launching import IDENTITY, Launcher, ceil_div
from singa_gpukit._program import pack_for, tuned_program

S = TypeVar("S", bound=specs.Spec)
Result: TypeAlias = tuple[Any, Any]
Arrays: TypeAlias = tuple[Array, ...]
Wanted: TypeAlias = tuple[bool, ...]

LARGEST_ARRAY = 2**31 - 2**20
"""In elements. Indices are 32-bit, and a loop may step a little past the end."""


class GpuKernel(Kernel[S]):
    """A float32 kernel on a `GpuDevice`.

    If its spec is a fused run, `op` is the first member, and `slope` is the negative slope of the relu that ends it.
    Otherwise `op` is the spec itself, and `slope` is 1, which changes nothing.
    """

    device: GpuDevice

    recordable: ClassVar[bool] = False
    """Whether all its work goes through `GpuDevice.call`. It is not inherited: a subclass may add work of its own."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.recordable = vars(cls).get("recordable", cls.__module__.startswith("singa_gpukit."))

    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        if self.recordable:
            self.recorder = device.recorder
        self.op: S = _first_member(spec)
        self.slope: float = IDENTITY if self.op is spec else spec.members[-1].negative_slope

    @classmethod
    def declines(cls, spec: Any) -> str | None:
        if spec.dtype != "float32":
            return f"its kernels are float32, not {spec.dtype}"
        if (size := max(cls.sizes(_first_member(spec)))) > LARGEST_ARRAY:
            return f"a size of {size:,} is beyond its 32-bit indices"
        return None

    @classmethod
    def sizes(cls, op: Any) -> Iterable[int]:
        """The element counts and coordinates that must fit a 32-bit index. `declines` checks them."""
        return [math.prod(op.shape)]

    def each(self, name: str, size: int, *arguments: Any) -> None:
        """Launch a function that loops with FOR_EACH over `size` elements."""
        each(self.device, name, size, *arguments)

    def stream(self, name: str, size: int, *arguments: Any) -> None:
        """Launch a function that loops with FOR_PACKS over `size` elements."""
        stream(self.device, name, size, *arguments)

    def rectified_output(self, y: Array) -> Array | None:
        """`y` if a fused relu needs it for its gradient, or else None, so that its memory can be freed sooner."""
        return None if self.slope == IDENTITY else y

    def rectified_gradient(self, y: Array, dy: Array) -> Array:
        """The gradient at the input of the relu that gave `y`: `dy` where ``y > 0``, and ``slope · dy`` elsewhere."""
        if self.slope == IDENTITY:
            return dy
        dx = self.device.empty(dy.shape)
        self.stream("pointwise.relu_backward", dy.size, y, dy, dx, dy.size, self.slope)
        return dx

    def indices(self, values: Array | None) -> Array | None:
        """Upload a host array of indices as int32. None stays None."""
        return None if values is None else self.device.from_host(values.astype(np.int32, copy=False))


class ProductKernel(GpuKernel[S]):
    """A kernel that uses the device's matrix products, at the precision that its spec permits."""

    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self.products = device.products(_first_member(spec).precision)
        self.precision = self.products.precision


def _first_member(spec: Any) -> Any:
    return spec.members[0] if isinstance(spec, specs.Fused) else spec


@functools.cache
def function(device: GpuDevice, name: str, pack: int = 1, **defines: int) -> Launcher:
    """The launcher of the kernel function `name`, which has the form ``"program.function"``."""
    program, entry = name.split(".")
    return device._function(tuned_program(program, device.tuning, pack, **defines), entry)


def each(device: GpuDevice, name: str, size: int, *arguments: Any) -> None:
    """Launch a function that loops with FOR_EACH over `size` elements."""
    function(device, name)(ceil_div(size, device.tuning.span), *arguments)


def stream(device: GpuDevice, name: str, size: int, *arguments: Any, run: int = 0) -> None:
    """Launch a function that loops with FOR_PACKS. Packs are used if `size` and `run` are both multiples of 4."""
    function(device, name, pack_for(device.tuning, size, run))(ceil_div(size, device.tuning.span), *arguments)


def zeros(device: GpuDevice, shape: specs.Shape) -> Array:
    """A new float32 array of zeros."""
    y = device.empty(shape)
    stream(device, "pointwise.fill", y.size, y, y.size, 0.0)
    return y


def copy(device: GpuDevice, target: Array, source: Array, size: int, to: int = 0, start: int = 0) -> None:
    """Queue ``target[to : to + size] = source[start : start + size]``, with both arrays taken as flat."""
    each(device, "tensor.copy", size, target, to, 0, source, start, 0, size, size)
