"""One NVIDIA GPU."""

import contextlib
import ctypes
import functools
import os
import struct
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from singa.engine import DeviceArray, Download
from singa.errors import DeviceMemoryError, EngineError
from singa_gpukit import GPU, GpuDevice, GraphRecorder, Launcher, Matrix, Parameter, Products, Program
from singacuda import _driver
from singacuda._cublas import CapturableBinding, Cublas
from singacuda._transfers import EarlyUploads, Transfers

T = TypeVar("T")

_MOST_PARAMETERS = 128
_FIRST_WITH_TF32 = 8  # the compute capability that also brought bfloat16
_SLOT_FORMATS: dict[Any, str] = {None: "Q", np.int32: "i4x", np.uint32: "I4x", np.float32: "f4x"}  # 8 bytes each

_PER_THREAD_STREAM = 2  # one handle, which means another stream in each thread
_OUT_OF_MEMORY = 2  # in the runtime's statuses and in the driver's
_CUBLAS_STATUS_ALLOC_FAILED = 3


class _PerThread(threading.local):
    """State that threads cannot share, because CuPy and the libraries release the GIL during a call."""

    def __init__(self) -> None:
        self.has_context = False
        self.handles: dict[Callable[[], Any], Any] = {}
        # cuLaunchKernel takes a table of pointers to the arguments. With one slot for each, the table never changes.
        self.slots = (ctypes.c_uint64 * _MOST_PARAMETERS)()
        first = ctypes.addressof(self.slots)
        self.table = (ctypes.c_void_p * _MOST_PARAMETERS)(*range(first, first + ctypes.sizeof(self.slots), 8))
        self.table_address = ctypes.addressof(self.table)


class CudaDevice(GpuDevice):
    """An NVIDIA GPU. Buffers are CuPy memory pointers from CuPy's pool, and work goes to CuPy's current stream."""

    kind = "cuda"
    has_addresses = True

    tf32: bool
    """Whether ``SINGA_TF32=1`` is set, which `matmul` follows. Kernels follow their spec's precision instead."""

    autotune: bool
    """Whether libraries may time their algorithms, and use unrepeatable ones. ``SINGA_AUTOTUNE=1`` asks for that."""

    def __init__(self, id: int = 0) -> None:
        self.tf32 = os.environ.get("SINGA_TF32", "0") not in ("", "0")
        self.autotune = os.environ.get("SINGA_AUTOTUNE", "0") not in ("", "0")
        self._cupy = _driver.import_cupy()
        self._cuda = self._cupy.cuda
        self._runtime = self._cuda.runtime
        self._thread = _PerThread()
        self._idle_handles: defaultdict[Callable[[], Any], list[Any]] = defaultdict(list)
        self._transfers = Transfers(self._cuda)
        self._forked = False
        self._properties = self._runtime.getDeviceProperties(id)
        super().__init__(id, replace(GPU, units=self._properties["multiProcessorCount"]))
        try:
            self.activate()
            self._early_uploads = EarlyUploads(self._cuda, self.allocate)
        except self._runtime.CUDARuntimeError as error:
            raise EngineError(f"{self} cannot be opened ({error}). Check with nvidia-smi who is using it.") from error
        try:
            # CuPy's wheel comes without these libraries. Find that out now, not in the middle of a step.
            self._cublas = self._cuda.cublas
            self._cupy.RawModule(code='extern "C" __global__ void nothing() {}').get_function("nothing")
        except Exception as error:
            raise EngineError(
                f"CuPy has no cuBLAS or NVRTC that works with {self.describe()} ({_driver.one_line(error)}). "
                f"{_driver.INSTALL} CUDA 13 needs compute capability 7.5."
            ) from error
        if os.environ.get("SINGA_CUDA_GRAPHS", "0") not in ("", "0"):
            self._use_graphs()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    @classmethod
    def count(cls) -> int:
        return _driver.count_gpus()

    def describe(self) -> str:
        name, major, minor, total = (self._properties[key] for key in ("name", "major", "minor", "totalGlobalMem"))
        return f"{name.decode()} (compute capability {major}.{minor}, {total / 2**30:.1f} GiB)"

    def memory(self) -> tuple[int, int]:
        """Free and total bytes. What the pool holds unused counts as free."""
        self.activate()
        free, total = self._runtime.memGetInfo()
        return free + self._cupy.get_default_memory_pool().free_bytes(), total

    def export(self, array: DeviceArray) -> Any:
        """A CuPy array that shares memory with `array`."""
        self.activate()
        return self._cupy.ndarray(array.shape, array.dtype, array.buffer)

    # For engines that call a CUDA library.

    def activate(self) -> int:
        """Make this GPU the calling thread's current one, and return the stream to queue work on.

        The GPU stays current afterwards: switching back would open a context on a GPU that nobody may be using.
        """
        if self._forked:
            raise EngineError(f"{self} was opened before this process forked. Use multiprocessing's 'spawn' method.")
        if not self._thread.has_context or self._runtime.getDevice() != self._id:
            self._runtime.setDevice(self._id)  # since CUDA 12 this also binds the context, which launches need
            self._thread.has_context = True
        stream: int = self._cuda.get_current_stream(self._id).ptr
        return stream

    def handle(self, create: Callable[[], T]) -> T:
        """The calling thread's own result of `create` on this GPU, for library handles. Call `activate` first.

        A handle is slow to make and to destroy, so a finished thread's handle goes to the next thread.
        """
        handles = self._thread.handles
        if create not in handles:
            idle = self._idle_handles[create]
            try:
                handles[create] = idle.pop()
            except IndexError:
                self._cupy.get_default_memory_pool().free_all_blocks()  # libraries allocate outside the pool
                handles[create] = create()
            weakref.finalize(threading.current_thread(), idle.append, handles[create])
        handle: T = handles[create]
        return handle

    # The device contract.

    def allocate(self, nbytes: int) -> Any:
        self.activate()
        try:
            if nbytes <= self._properties["totalGlobalMem"]:  # the pool's arithmetic wraps at 2^64
                return self._cuda.alloc(nbytes)
        except self._cuda.memory.OutOfMemoryError:
            pass
        except self._runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:  # allocators other than CuPy's pool report it this way
                raise self._failure(error) from error
        raise self._out_of_memory(f"{nbytes / 2**20:,.1f} MiB")

    def upload(self, buffer: Any, source: NDArray[Any]) -> None:
        stream = self.activate()
        if not self._checked(self._early_uploads.deliver, buffer.ptr, source, stream):
            self._checked(self._transfers.upload, buffer.ptr, source.ctypes.data, source.nbytes, stream)

    def upload_ahead(self, source: NDArray[Any]) -> object:
        self.activate()
        try:
            return self._checked(self._early_uploads.start, source)
        except DeviceMemoryError:
            return None  # the step may still fit, and `upload` then does the work

    def download(self, buffer: Any, target: NDArray[Any]) -> None:
        self._wait(target.ctypes.data, buffer.ptr, target.nbytes, self._runtime.memcpyDeviceToHost)

    def start_download(self, arrays: Sequence[DeviceArray], target: NDArray[Any]) -> Download:
        stream, packed = self.activate(), self._packed(arrays)
        staged = self._checked(self._transfers.start_download, packed.buffer.ptr, target.nbytes, stream)

        def wait() -> None:
            self._checked(staged.event.synchronize)
            self._transfers.copy_on_host(target.ctypes.data, staged.pinned.ptr, staged.nbytes)

        return Download(lambda: self._checked(getattr, staged.event, "done"), wait)

    def synchronize(self) -> None:
        self._wait()

    def address(self, array: DeviceArray) -> int:
        return int(array.buffer.ptr)

    def publish(self) -> None:
        self._wait()  # the next reader may be on another stream

    def build(self, program: Program) -> Mapping[str, Launcher]:
        self.activate()
        module = self._cupy.RawModule(code=program.source("cuda"), options=program.cuda_options)  # cached on disk
        try:
            functions = {name: module.get_function(name).kernel for name in program.signatures}
        except self._cuda.compiler.CompileException as error:
            raise EngineError(f"{self} cannot compile the {program.name} kernels: {error}") from error
        except self._cuda.driver.CUDADriverError as error:
            raise self._failure(error) from error
        return {name: self._launcher(functions[name], parameters) for name, parameters in program.signatures.items()}

    def matmul(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix, *, accumulate: bool = False) -> None:
        self.products("tf32" if self.tf32 else "float32").matmul(m, n, k, a, b, c, accumulate=accumulate)

    def batched_matmul(self, batch: int, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        self.products("tf32" if self.tf32 else "float32").batched_matmul(batch, m, n, k, a, b, c)

    def products(self, precision: str) -> Products:
        if self._properties["major"] < _FIRST_WITH_TF32:
            precision = "float32"
        cublas = Cublas(self._cublas, precision, self._cublas_handle, self._cublas_failure)
        if self.recorder is None:
            return Products(precision, cublas.matmul, cublas.batched_matmul)
        return Products(precision, self._recorded(cublas.matmul), self._recorded(cublas.batched_matmul))

    def current_queue(self) -> Hashable:
        stream = self.activate()
        return (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self.activate()
        for create in list(self._idle_handles):
            self.handle(create)  # making one waits for the GPU, which a capture forbids
        with self.handle(self._capture_stream) as stream:
            self._checked(stream.begin_capture)
            try:
                work()
            except BaseException as error:
                with contextlib.suppress(self._runtime.CUDARuntimeError):
                    stream.end_capture()
                error.add_note("This happened while a CUDA graph was captured. Try without SINGA_CUDA_GRAPHS.")
                raise
            graph = self._checked(stream.end_capture)

        def launch() -> None:
            self.activate()
            self._checked(graph.launch)

        return launch

    def _use_graphs(self) -> None:
        try:
            self._cublas = CapturableBinding(self._cublas, self.activate)
        except (OSError, AttributeError) as error:
            raise EngineError(f"cuBLAS cannot be called directly ({error}). Unset SINGA_CUDA_GRAPHS.") from error
        self.recorder = GraphRecorder
        # The default stream cannot be captured. Work on it would also spoil the capture of a stream that waits for it.
        self._capture_stream = functools.partial(self._cuda.Stream, non_blocking=True)

    def _recorded(self, product: Callable[..., None]) -> Callable[..., None]:
        """Wrap `product` for replay: `call` must get the three matrices' arrays as arguments of their own."""

        def assembled(sizes: Any, forms: Any, options: Any, *arrays: DeviceArray) -> None:
            product(*sizes, *(Matrix(array, *form) for array, form in zip(arrays, forms, strict=True)), **options)

        def taken_apart(*arguments: Any, **options: Any) -> None:
            sizes, matrices = arguments[:-3], arguments[-3:]
            self.call(assembled, sizes, [each[1:] for each in matrices], options, *(each.array for each in matrices))

        return taken_apart

    def _cublas_handle(self) -> int:
        self.activate()
        handle: int = self.handle(self._cublas.create)  # CuPy's own would not do: others may change its math mode
        return handle

    def _cublas_failure(self, error: Any, task: str) -> Exception:
        if error.status == _CUBLAS_STATUS_ALLOC_FAILED:
            return self._out_of_memory("cuBLAS's workspace")
        return EngineError(f"cuBLAS failed on {self} to {task}: {error}")

    def _wait(self, *copy: int) -> None:
        """Wait for the queue, after adding a `copy` to it."""
        stream = self.activate()
        if copy:
            self._checked(self._runtime.memcpyAsync, *copy, stream)
        self._checked(self._runtime.streamSynchronize, stream)

    def _checked(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return function(*arguments)
        except self._runtime.CUDARuntimeError as error:
            raise self._failure(error) from error

    def _launcher(self, function: Any, parameters: Sequence[Parameter]) -> Launcher:
        """Launch through the driver. Calling `function` would need a NumPy scalar for each number, to fix its type."""
        pack_into = struct.Struct("".join(_SLOT_FORMATS[parameter.scalar] for parameter in parameters)).pack_into
        pointers = [index for index, parameter in enumerate(parameters) if parameter.scalar is None]
        launch_kernel, group, thread = self._cuda.driver.launchKernel, self.tuning.group, self._thread

        def launch(groups: int, *arguments: Any) -> None:
            values = list(arguments)
            for index in pointers:
                values[index] = 0 if (array := values[index]) is None else array.buffer.ptr
            try:
                pack_into(thread.slots, 0, *values)
            except OverflowError:  # from Python 3.14, `struct` does not round a huge number to infinity
                pack_into(thread.slots, 0, *(ctypes.c_float(v).value if isinstance(v, float) else v for v in values))
            try:
                launch_kernel(function.ptr, groups, 1, 1, group, 1, 1, 0, self.activate(), thread.table_address, 0)
            except self._cuda.driver.CUDADriverError as error:
                raise self._failure(error) from error

        return launch

    def _failure(self, error: Any) -> Exception:
        """Translate an error of the runtime or the driver. After a kernel has failed, any later call may report it."""
        if error.status == _OUT_OF_MEMORY:
            return self._out_of_memory("the driver's own needs")
        return EngineError(f"Work on {self} failed ({error}). To find which, set CUDA_LAUNCH_BLOCKING=1.")

    def _out_of_memory(self, wanted: str) -> DeviceMemoryError:
        self._cupy.get_default_memory_pool().free_all_blocks()  # so that a second try can succeed outside the pool
        free, total = self.memory()
        return DeviceMemoryError(
            f"{self} has no room for {wanted}: {free / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free. "
            "Use a smaller batch, or drop tensors that are no longer needed."
        )

    def _disown(self) -> None:
        self._forked = True
