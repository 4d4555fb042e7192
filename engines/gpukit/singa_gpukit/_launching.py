"""Building programs, and the sizes and plans with which their functions are launched."""

import contextlib
import functools
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from singa.engine import Array, Device, DeviceArray
from singa.errors import DeviceMemoryError
from singa_gpukit._program import Program, plugin_program
from singa_gpukit._recorder import Recorder, recorder_of
from singa_gpukit._recording import Recordings
from singa_gpukit._tuning import Tuning

THIN_SPAN = 256
"""As in common.h."""

IDENTITY = 1.0
"""The slope that makes a kernel's built-in relu do nothing."""

_PROGRAMS_KEPT = 1024  # generated ones have no end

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
    """Whether kernels may follow pointers that they find in memory. OpenCL 1.2 has no such thing."""

    _argument_bytes = 256
    """How large a kernel's arguments may be in all. Every OpenCL device takes this much; a subclass may raise it."""

    recorder: type[Recorder] | None = None
    """Who records steps for replay. Set it if the device's library calls go through `call`. It is not inherited."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.recorder = vars(cls).get("recorder")  # a subclass may hand its products to a library

    def __init__(self, id: int, tuning: Tuning) -> None:
        super().__init__(id)
        self.tuning = tuning
        self._built = functools.lru_cache(_PROGRAMS_KEPT)(self.build)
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
        """Where `array` starts, in 64 bits. Only a device that `has_addresses` implements this."""
        raise NotImplementedError

    def publish(self) -> None:
        """Called once a kernel has queued the filling of arrays that it keeps, and that any thread may then read.

        With one queue there is nothing to do. A device with several waits here, because their users cannot order work
        that they do not know of.
        """

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        """Run ``function(*arguments)``, which queues work. A replayed step calls it again, with that step's arguments.

        So whatever differs between steps must be an argument by itself: an array, a `Draw` or a loss's scale.
        """
        if recorder := recorder_of(self):
            recorder._call(function, arguments)
        else:
            function(*arguments)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Call `work`, but hold back what it queues. Return a function that queues all that, as often as it is called.

        `work` neither allocates, copies nor waits. Only a device whose `recorder` is `GraphRecorder` implements this.
        """
        raise NotImplementedError

    def current_queue(self) -> Hashable:
        """What tells the calling thread's queue from the others, on a device that has several."""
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

    def _function(self, program: Program, name: str) -> Launcher:
        with self._build_lock:
            launcher = self._built(program)[name]
        return functools.partial(self.call, launcher) if self.recorder else launcher


def ceil_div(n: int, d: int) -> int:
    return -(-n // d)


def divisors(*sizes: int) -> list[int]:
    """The fields of a ``Divisor`` for each size (Granlund and Montgomery, 1994)."""
    fields: list[int] = []
    for size in sizes:
        shift = (size - 1).bit_length()
        fields += size, (1 << 32) * ((1 << shift) - size) // size + 1, shift
    return fields


def upload_plan(device: LaunchingDevice, *fields: int) -> Array:
    """A struct of 32-bit integers in device memory. Negative and overlong fields wrap around."""
    recorder = recorder_of(device)
    with recorder._paused() if recorder else contextlib.nullcontext():  # a plan outlives the step that first needs it
        plan = device.from_host(np.array([field & 0xFFFFFFFF for field in fields], np.uint32))
    device.publish()
    return plan
