"""Building programs, and the sizes and plans with which their functions are launched."""

import contextlib
import functools
import itertools
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from singa.engine import Array, Device, DeviceArray
from singa.errors import DeviceMemoryError
from singa_gpukit._program import Program, plugin_program, tuned_program
from singa_gpukit._recorder import Recorder, recorder_of
from singa_gpukit._recording import Recordings
from singa_gpukit._tuning import Tuning

THIN_SPAN = 256
"""Elements for each work-group of a FOR_EACH_THIN loop. It must equal the macro in common.h."""

COALESCED = 32
"""How many consecutive floats neighbouring work-items should read together."""

IDENTITY = 1.0
"""The slope that makes a kernel's built-in relu do nothing."""

_PROGRAM_CACHE_SIZE = 1024  # bounded, because there is no limit to the number of generated programs

Launcher: TypeAlias = Callable[..., None]
"""``launcher(groups, *arguments)`` queues a kernel function, from any thread.

The grid has one dimension: `groups` >= 1 work-groups of ``tuning.group`` work-items. A pointer argument is a
`DeviceArray`, or None for null. A scalar is a Python number; an integer is within the range of its type.
"""


class LaunchingDevice(Device):
    """The part of a `GpuDevice` that builds programs and launches them."""

    tuning: Tuning
    """The sizes that this device's programs are built for."""

    has_addresses = False
    """Whether kernels can follow pointers that are stored in device memory. In OpenCL 1.2 they cannot."""

    _argument_bytes = 256
    """The limit on the total size of a kernel's arguments. The default is that of OpenCL's embedded profile."""

    recorder: type[Recorder] | None = None
    """The class that records steps for replay. Set it only if all the device's library calls go through `call`.

    It is not inherited, because a subclass may hand its products to a library.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.recorder = vars(cls).get("recorder")

    def __init__(self, id: int, tuning: Tuning) -> None:
        super().__init__(id)
        self.tuning = tuning
        self._built = functools.lru_cache(_PROGRAM_CACHE_SIZE)(self.build)
        self._build_lock = threading.Lock()
        self._recordings = Recordings()

    @abstractmethod
    def build(self, program: Program) -> Mapping[str, Launcher]:
        """Compile `program`, and return a launcher for each of its `Program.signatures`. The result is cached."""

    def compile(self, source: str, /, **defines: int) -> Mapping[str, Launcher]:
        """Build a plugin's own `source`, and return a launcher for each kernel function. Builds are cached.

        The source is in the dialect of this package's README, which serves both OpenCL and CUDA. `defines` are macros.
        """
        program = plugin_program(self.tuning, source, defines)
        return {name: self._function(program, name) for name in program.signatures}

    def groups(self, count: int) -> int:
        """How many work-groups to launch for a function that loops with FOR_EACH over `count` elements."""
        return ceil_div(count, self.tuning.span)

    def address(self, array: DeviceArray) -> int:
        """The 64-bit address of `array`'s first element. Only a device that `has_addresses` implements this."""
        raise NotImplementedError

    def publish(self) -> None:
        """Make the work queued so far visible to every queue. A kernel calls this after filling an array that it keeps.

        With one queue there is nothing to do. A device with several must wait here, because the kernel may next run on
        another queue, which knows nothing of that work.
        """

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        """Run ``function(*arguments)``, which queues work. A replayed step calls it again, with that step's arguments.

        Each value that differs between steps (an array, a `Draw` or a loss's scale) must therefore be a separate
        argument, and not part of a tuple or a closure.
        """
        if recorder := recorder_of(self):
            recorder._call(function, arguments)
        else:
            function(*arguments)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Capture the launches of `work` without running them, and return a function that queues them at each call.

        `work` does not allocate, copy or wait. Only a device whose `recorder` is `GraphRecorder` implements this.
        """
        raise NotImplementedError

    def current_queue(self) -> Hashable:
        """A key that identifies the calling thread's queue, on a device that has several."""
        return None

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = "float32") -> Array:
        try:
            array = super().empty(shape, dtype)
        except DeviceMemoryError:
            if not self._recordings.drop_all():
                raise
            array = super().empty(shape, dtype)
        return recorder._track(array) if (recorder := recorder_of(self)) else array

    def assign(self, array: Array, source: NDArray[Any]) -> None:
        self.call(super().assign, array, source)

    def _copy_all(self, pairs: Iterable[tuple[DeviceArray, DeviceArray]]) -> None:
        """Copy each pair's first array to its second, in one launch."""
        self._move_all((self.address(source), self.address(target), source.nbytes) for source, target in pairs)

    def _packed(self, arrays: Sequence[DeviceArray]) -> DeviceArray:
        """The elements of `arrays`, one after another. It takes at most one launch."""
        if len(arrays) == 1:
            return arrays[0]
        packed: DeviceArray = self.empty((sum(array.size for array in arrays),), arrays[0].dtype)
        sizes = [array.nbytes for array in arrays]
        targets = itertools.accumulate(sizes, initial=self.address(packed))
        self._move_all(zip(map(self.address, arrays), targets, sizes, strict=False))
        return packed

    def _move_all(self, moves: Iterable[tuple[int, int, int]]) -> None:
        """Make the copies ``(source, target, bytes)`` on a device that `has_addresses`. Sizes are multiples of 4."""
        table, groups = list[int](), 0
        for source, target, nbytes in moves:
            if words := nbytes // 4:
                table += source, target, words, groups
                groups += self.groups(words)
        if groups:
            launch = self._function(tuned_program("moves", self.tuning), "move_all")
            launch(groups, self.from_host(np.array(table, np.uint64)), len(table) // 4)

    def _function(self, program: Program, name: str) -> Launcher:
        with self._build_lock:
            launcher = self._built(program)[name]
        return functools.partial(self.call, launcher) if self.recorder else launcher


def ceil_div(n: int, d: int) -> int:
    return -(-n // d)


def power_of_two(size: int) -> int:
    """The least power of two that is not below `size`."""
    return 1 << (size - 1).bit_length()


def divisors(*sizes: int) -> list[int]:
    """The fields of a ``Divisor`` for each size (Granlund and Montgomery, 1994)."""
    fields: list[int] = []
    for size in sizes:
        shift = (size - 1).bit_length()
        fields += size, (1 << 32) * ((1 << shift) - size) // size + 1, shift
    return fields


def upload_plan(device: LaunchingDevice, *fields: int) -> Array:
    """Upload a plan: a constant struct of 32-bit integers that a kernel function reads. Fields wrap modulo 2³²."""
    recorder = recorder_of(device)
    with recorder._paused() if recorder else contextlib.nullcontext():  # a plan outlives the step that first needs it
        plan = device.from_host(np.array([field & 0xFFFFFFFF for field in fields], np.uint32))
    device.publish()
    return plan
