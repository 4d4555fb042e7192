"""One OpenCL device: a context, an in-order queue, and the programs built for it."""

import atexit
import threading
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from singa.engine import DeviceArray, Download
from singa.errors import DeviceMemoryError, EngineError
from singa_gpukit import GpuDevice, Launcher, Program, Recorder, Tuning
from singacl import _fork, _hardware
from singacl._hardware import cl
from singacl._memory import Pool

_QUEUED_UPLOAD = 4 << 20  # up to this many bytes, copying the source costs less than waiting for the queue
_UPLOADS_IN_FLIGHT = 64
_LAUNCHES_PER_FLUSH = 8
_MOST_ARGUMENT_BYTES = 1024  # OpenCL's full profile promises this much, and no more has been tested


class OpenCLDevice(GpuDevice):
    """An OpenCL device. Ids number the devices of all platforms.

    Launches are asynchronous: `download` and `synchronize` wait for them.
    """

    kind = "opencl"
    recorder = Recorder

    def __init__(self, id: int = 0, tuning: Tuning | None = None) -> None:
        _fork.check()
        self._hardware = hardware = _hardware.devices()[id]
        super().__init__(id, tuning or _hardware.tuning_for(hardware))
        _hardware.check_usable(hardware, self.tuning)
        self._argument_bytes = min(hardware.max_parameter_size, _MOST_ARGUMENT_BYTES)
        try:
            self._context = cl.Context([hardware])
            self._queue = cl.CommandQueue(self._context)
        except cl.Error as error:
            raise EngineError(f"{self} ({hardware.name}) cannot be opened: {error}. Is it in use elsewhere?") from error
        self._pool = Pool(self._queue, repr(self))
        self._lock = threading.RLock()  # a cl.Kernel holds its arguments until it is queued
        self._uploads: deque[cl.Event] = deque()
        self._launches = 0
        _fork.keep_in_children(self)
        atexit.register(self._drain)

    @classmethod
    def count(cls) -> int:
        return len(_hardware.devices())

    @classmethod
    def platform_count(cls) -> int:
        return len(_hardware.platforms())

    @classmethod
    def default_id(cls) -> int:
        return _hardware.default_id()

    def describe(self) -> str:
        hardware = self._hardware
        return (
            f"{self} {hardware.name.strip()} ({hardware.platform.name}, {hardware.max_compute_units} compute units, "
            f"{self._pool.total / 2**30:.1f} GiB, {self.tuning.name} tuning)"
        )

    @property
    def queue(self) -> cl.CommandQueue:
        """The in-order queue of all work, for engines that call PyOpenCL. PyOpenCL accepts an array's `buffer`."""
        _fork.check()
        return self._queue

    def memory(self) -> tuple[int, int]:
        """Free and total bytes. OpenCL does not tell what other processes use."""
        return max(self._pool.total - self._pool.in_use, 0), self._pool.total

    def allocate(self, nbytes: int) -> Any:
        _fork.check()
        with self._lock:
            return self._pool.allocate(nbytes)

    def upload(self, buffer: Any, source: NDArray[Any]) -> None:
        _fork.check()
        with self._lock:
            try:
                if source.nbytes > _QUEUED_UPLOAD:
                    cl.enqueue_copy(self._queue, buffer, source)
                    return
                # The event owns the copy, and waits for the transfer when it is dropped.
                self._uploads.append(cl.enqueue_copy(self._queue, buffer, source.copy(), is_blocking=False))
                while self._uploads and (len(self._uploads) > _UPLOADS_IN_FLIGHT or _is_done(self._uploads[0])):
                    self._uploads.popleft()
            except cl.Error as error:
                raise self._failure("copying to the device", error) from error

    def download(self, buffer: Any, target: NDArray[Any]) -> None:
        _fork.check()
        try:
            cl.enqueue_copy(self._queue, target, buffer)
        except cl.Error as error:
            raise self._failure("copying from the device", error) from error

    def start_download(self, arrays: Sequence[DeviceArray], target: NDArray[Any]) -> Download:
        _fork.check()

        def checked(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            try:
                return function(*arguments, **options)
            except cl.Error as error:
                raise self._failure("copying from the device", error) from error

        events = []  # all are kept, since dropping one waits for it
        for array in arrays:
            events.append(checked(cl.enqueue_copy, self._queue, target[: array.size], array.buffer, is_blocking=False))
            target = target[array.size :]
        checked(self._queue.flush)
        return Download(lambda: checked(_is_done, events[-1]), lambda: checked(cl.wait_for_events, events))

    def synchronize(self) -> None:
        _fork.check()
        try:
            self._queue.finish()
        except cl.Error as error:
            raise self._failure("queued work", error) from error

    def build(self, program: Program) -> Mapping[str, Launcher]:
        """PyOpenCL or the driver caches the binary on disk, so only the first process compiles it."""
        _fork.check()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log remarks on every build
                built = cl.Program(self._context, program.source("opencl")).build(["-w"])
            kernels = {name: cl.Kernel(built, name) for name in program.signatures}  # some drivers compile only here
        except cl.Error as error:
            raise self._failure(f"building the {program.name} kernels", error) from error
        return {
            name: self._launcher(kernels[name], [parameter.scalar for parameter in parameters])
            for name, parameters in program.signatures.items()
        }

    def _launcher(self, kernel: cl.Kernel, scalars: list[Any]) -> Launcher:
        _hardware.check_kernel(kernel, self._hardware, self.tuning)
        kernel.set_scalar_arg_dtypes(scalars)
        pointers = [index for index, scalar in enumerate(scalars) if scalar is None]
        queue, group = self._queue, self.tuning.group

        def launch(groups: int, *arguments: Any) -> None:
            _fork.check()
            values = list(arguments)
            for index in pointers:
                if (array := values[index]) is not None:
                    values[index] = array.buffer
            with self._lock:
                try:
                    kernel(queue, (groups * group,), (group,), *values)
                    self._launches += 1
                    if self._launches % _LAUNCHES_PER_FLUSH == 0:  # some drivers start no work before a flush
                        queue.flush()
                except cl.Error as error:
                    raise self._failure(f"the kernel {kernel.function_name}", error) from error

        return launch

    def _failure(self, what: str, error: Exception) -> Exception:
        if isinstance(error, cl.MemoryError):
            self._pool.ran_short = True  # release later, once the failed work has dropped its buffers
            return DeviceMemoryError(f"{self} ran out of memory in {what} ({error}). Use a smaller batch.")
        return EngineError(f"{self} failed in {what}: {error}")

    def _drain(self) -> None:
        """Wait for the queue at exit. A driver can crash if the interpreter unloads it while it is at work."""
        if not _fork.is_child:
            self._queue.finish()


def _is_done(event: cl.Event) -> bool:
    return bool(event.command_execution_status <= cl.command_execution_status.COMPLETE)
