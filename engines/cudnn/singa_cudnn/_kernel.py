"""What the kernels share: handles, descriptors and limits."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from singa.device import create_device
from singa.engine import Array, DeviceArray, specs
from singa_cudnn._library import check, ffi, lib
from singa_gpukit.parts import GpuKernel
from singacuda import CudaDevice

S = TypeVar("S", bound=specs.Spec)
Arrays: TypeAlias = tuple[Array, ...]
Wanted: TypeAlias = tuple[bool, ...]

LARGEST_GRID_AXIS = 65535


class _Handle:
    def __init__(self) -> None:
        created = ffi.new("cudnnHandle_t *")
        check(lib.cudnnCreate(created))
        self.pointer, self.stream = created[0], 0


def handle(device: CudaDevice) -> Any:
    """The calling thread's cuDNN handle for `device`, on the current stream."""
    stream = device.activate()
    own = device.handle(_Handle)
    if own.stream != stream:
        check(lib.cudnnSetStream(own.pointer, stream))
        own.stream = stream
    return own.pointer


def probe() -> str:
    """Load cuDNN and start it on the default GPU."""
    handle(cast(CudaDevice, create_device(CudaDevice.kind)))
    return f"cuDNN {lib.cudnnGetVersion()}"


def descriptor(kind: str, configure: Callable[..., int] | None = None, *settings: Any) -> Any:
    """A ``cudnn<kind>Descriptor_t`` after ``configure(it, *settings)``. It is destroyed when dropped."""
    created = ffi.new(f"cudnn{kind}Descriptor_t *")
    check(getattr(lib, f"cudnnCreate{kind}Descriptor")(created))
    owned = ffi.gc(created[0], getattr(lib, f"cudnnDestroy{kind}Descriptor"))
    if configure is not None:
        check(configure(owned, *settings))
    return owned


def tensor(shape: specs.Shape, rank: int = 4, *, channels_last: bool = False) -> Any:
    """The descriptor of a contiguous array. It has `rank` axes: axes of 1 are appended, or the last ones are merged."""
    padded = [*shape, *[1] * rank]
    sizes = [*padded[: rank - 1], math.prod(padded[rank - 1 :])]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(rank)]
    if channels_last:
        strides[1:] = 1, *(stride * sizes[1] for stride in strides[2:])
    return descriptor("Tensor", lib.cudnnSetTensorNdDescriptor, lib.CUDNN_DATA_FLOAT, rank, sizes, strides)


def precision_of(spec: specs.Product, device: CudaDevice) -> str:
    """The precision that cuDNN may round operands to. For float32 arrays it has nothing coarser than TF32."""
    return device.products("float32" if spec.precision == "float32" else "tf32").precision


def math_type(precision: str) -> Any:
    """cuDNN's default math type allows TF32, so float32 has to be asked for."""
    return lib.CUDNN_FMA_MATH if precision == "float32" else lib.CUDNN_DEFAULT_MATH


def address(array: Array) -> int:
    """The array's device address, or 0 for None."""
    return 0 if array is None else int(array.buffer.ptr)


def queue(device: CudaDevice, function: Callable[..., int], *arguments: Any) -> None:
    """Call a cuDNN function in a way that can be recorded. The handle is prepended, and arrays become addresses."""
    device.call(_call, device, function, *arguments)


def _call(device: CudaDevice, function: Callable[..., int], *arguments: Any) -> None:
    addressed = [address(each) if isinstance(each, DeviceArray) else each for each in arguments]
    check(function(handle(device), *addressed))


def beyond_grid(shape: specs.Shape) -> str | None:
    """A reason to decline `shape`, if any, for cuDNN kernels that may put samples or channels on a grid's y or z."""
    return f"it takes at most {LARGEST_GRID_AXIS} samples or channels" if max(shape[:2]) > LARGEST_GRID_AXIS else None


class CudnnKernel(GpuKernel[S]):
    """A kernel that makes its descriptors once, in `plan`. cuDNN only reads them, so threads can share them.

    It has gpukit's limits, which are cuDNN's too: float32, and fewer than 2³¹ elements.
    """

    device: CudaDevice

    def __init__(self, spec: S, device: CudaDevice) -> None:
        super().__init__(spec, device)
        self.plan()

    def plan(self) -> None:
        raise NotImplementedError
