"""Where arrays live."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from singa import _launch
from singa.engine import host_memory, random
from singa.engine.recorder import current_recorder
from singa.errors import EngineError

__all__: list[str] = []

Array: TypeAlias = Any
"""A NumPy array on the host, a `DeviceArray` elsewhere."""


class DeviceArray:
    """A row-major array that starts at the beginning of `buffer`, which is what `Device.allocate` returned."""

    __slots__ = ("buffer", "device", "dtype", "shape")

    def __init__(self, device: "Device", buffer: Any, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.device = device
        self.buffer = buffer
        self.shape = shape
        self.dtype = np.dtype(dtype)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes."""
        return self.size * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        """The same memory under another shape of equal size."""
        return DeviceArray(self.device, self.buffer, shape, self.dtype)

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, {self.device})"


class Download(NamedTuple):
    """A copy to the host that may still be under way."""

    done: Callable[[], bool]
    """Whether the copy has finished, so that `wait` would not block."""
    wait: Callable[[], object]
    """Call it once. Only then does the target hold the values."""


class Device(ABC):
    """Memory, and an in-order queue of work on it. A new device implements the four abstract methods.

    The core opens each id once, as ``YourDevice(id)``. If the device cannot be opened, the constructor or `count`
    raises an `EngineError` that gives the cause and the cure.
    """

    kind: ClassVar[str]
    """The `Engine.device_kind` of the engines that serve this device."""

    def __init__(self, id: int = 0) -> None:
        self._id = id

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A buffer of `nbytes` > 0 bytes that is freed when dropped. Raise `DeviceMemoryError` if there is no room."""

    @abstractmethod
    def upload(self, buffer: Any, source: NDArray[Any]) -> None:
        """Copy the contiguous `source` to the start of `buffer`. The caller may change `source` right afterwards."""

    @abstractmethod
    def download(self, buffer: Any, target: NDArray[Any]) -> None:
        """Fill the contiguous `target` from the start of `buffer`, once the work queued so far is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work queued so far."""

    # Optional: the defaults suit a single device with blocking copies.

    @classmethod
    def count(cls) -> int:
        """How many devices of this kind there are. Their ids start at 0."""
        return 1

    @classmethod
    def platform_count(cls) -> int:
        """How many drivers offer those devices."""
        return 1

    @classmethod
    def default_id(cls) -> int:
        """The device that a layer gets when only its engine is named. The MPI ranks of a host get different ones."""
        return _launch.place()[2] % max(cls.count(), 1)

    def upload_ahead(self, source: NDArray[Any]) -> object:
        """Start to copy the contiguous `source` to the device, beside the work that is queued. Any thread may call it.

        While the result is alive, the caller leaves `source` unchanged, and an `upload` of it may use that copy.
        """
        return None

    def start_download(self, arrays: Sequence[DeviceArray], target: NDArray[Any]) -> Download:
        """Start to fill the flat `target` with `arrays`, one after another. They have its dtype, and none is empty.

        An override does not wait for the queue, so that more work can be queued meanwhile.
        """
        for array in arrays:
            self.download(array.buffer, target[: array.size])
            target = target[array.size :]
        return Download(lambda: True, lambda: None)

    def describe(self) -> str:
        """The hardware, in one line."""
        return repr(self)

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        raise EngineError(f"{self} does not report its memory.")

    def export(self, array: DeviceArray) -> Any:
        """An object that speaks DLPack and shares memory with `array`."""
        raise EngineError(f"{self} cannot share memory through DLPack. Call to_host() on the tensor first.")

    # Provided for kernels and the core.

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> Array:
        """A row-major array with unset contents."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        array = DeviceArray(self, self.allocate(max(nbytes, 1)), shape, dtype)
        if recorder := current_recorder():
            recorder.allocated(array)
        return array

    def assign(self, array: Array, source: NDArray[Any]) -> None:
        """Overwrite `array` with host values of the same shape."""
        if source.size:
            self.upload(array.buffer, np.ascontiguousarray(source, array.dtype))

    def from_host(self, source: NDArray[Any]) -> Array:
        """`source` as an array of this device. The host returns `source` itself."""
        array = self.empty(source.shape, source.dtype)
        self.assign(array, source)
        return array

    def to_host(self, array: Array) -> NDArray[Any]:
        """`array` as a NumPy array. The host returns `array` itself."""
        target: NDArray[Any] = HOST.empty(array.shape, array.dtype)
        if target.size:
            self.download(array.buffer, target)
        return target

    # SINGA's device methods.

    def id(self) -> int:
        """The device's number; -1 for the host."""
        return self._id

    def host(self) -> "HostDevice":
        """The host device."""
        return HOST

    def SetRandSeed(self, seed: int) -> None:
        """The same as `singa.seed`: all devices share one generator."""
        random.seed(seed)

    get_id = id
    get_host = host
    set_rand_seed = SetRandSeed

    def __repr__(self) -> str:
        return f"{self.kind}:{self._id}"

    def __reduce__(self) -> tuple[Any, ...]:
        # A device is opened once in a process, so copies and pickles refer to it by name.
        return pkgutil.resolve_name("singa.engine.registry:open_device"), (self.kind, self._id)


class HostDevice(Device):
    """Main memory. Its arrays are NumPy arrays."""

    kind = "host"

    def allocate(self, nbytes: int) -> NDArray[Any]:
        return host_memory.empty((nbytes,), np.uint8)

    def upload(self, buffer: NDArray[Any], source: NDArray[Any]) -> None:
        buffer[: source.nbytes] = source.reshape(-1).view(np.uint8)

    def download(self, buffer: NDArray[Any], target: NDArray[Any]) -> None:
        target.reshape(-1).view(np.uint8)[:] = buffer[: target.nbytes]

    def synchronize(self) -> None:
        """Host kernels have finished when they return."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> NDArray[Any]:
        """A row-major array with unset contents. Its memory is reused once the last view of it is gone."""
        return host_memory.empty(shape, dtype)

    def assign(self, array: NDArray[Any], source: NDArray[Any]) -> None:
        array[...] = source

    def from_host(self, source: NDArray[Any]) -> NDArray[Any]:
        return source

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def __repr__(self) -> str:
        return "host"


HOST = HostDevice(-1)
