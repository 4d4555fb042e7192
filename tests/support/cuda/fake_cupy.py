"""A machine with GPUs, behind the few names of CuPy that singacuda uses.

It is stricter than a GPU. Every address must lie in a live allocation of the current device, and all work must go to
the current stream. New memory holds NaN, guard bytes surround it, and copies from pinned memory happen as late as they
may: work on another stream does not see them. During a capture, all but launches and library calls is refused.
"""

import ctypes
import functools
import itertools
import math
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from support.cuda import emulator

_GUARD = 512
_LAG = 4  # calls by which the GPU is behind, for a download to pinned memory
_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
_CAPTURE_UNSUPPORTED = 900
COMPUTE_TYPES = {"CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_32F_FAST_16BF": 75, "CUBLAS_COMPUTE_32F_FAST_TF32": 77}


class StatusError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CUDARuntimeError(StatusError):
    pass


class CUDADriverError(StatusError):
    pass


class CUBLASError(StatusError):
    pass


class CompileException(Exception):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Pointer:
    """CuPy's MemoryPointer, or its PinnedMemoryPointer."""

    def __init__(self, ptr):
        self.ptr = ptr


class _ThreadState(threading.local):
    def __init__(self):
        self.device, self.has_context, self.streams = 0, False, {}
        self.captured = None  # during a capture, the (name, work) of the graph's nodes


def view(address, shape, dtype=np.float32):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype).reshape(shape)


class Machine:
    """`cupy` is the module. `calls` lists the launches, library calls and waits so far."""

    def __init__(self, gpus=2, capacity=1 << 30):
        self.gpus, self.capacity = gpus, capacity
        self.calls, self.faults = [], []
        self.graphs = []  # the names of the nodes of each that has been captured
        self.thread = _ThreadState()
        self.allocations = {}  # address: (size, device)
        self.compute_types = set()  # that cuBLAS was asked for
        self._pinned, self._late_copies, self._functions, self._owners = set(), [], {}, {}
        self._late_downloads = []
        self.uploads = []  # the (stream, size) of each
        self._events = weakref.WeakValueDictionary()
        self._home_streams = {}  # by address. CuPy's pool reuses memory for the stream that allocated it.
        self._foreign_reads = {}  # address: (stream, time) of a copy that the home stream has not waited for
        self._numbers = itertools.count(1000)
        self._lock = threading.RLock()
        self.cupy = self._module()

    # What the tests and the cuDNN double use.

    def used(self):
        return sum(size for size, device in list(self.allocations.values()) if device == self.thread.device)

    def array(self, address, shape, dtype=np.float32):
        """Device memory as a NumPy array."""
        self._finish_copies(self.current_stream().ptr)
        start = self._locate(address, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        assert start not in [copy[1] for copy in self._late_copies.copy()], "it is being uploaded on another stream"
        return view(address, shape, dtype)

    def _locate(self, address, nbytes):
        """The start of the allocation that holds these bytes."""
        start = address if address in self.allocations else max(a for a in [0, *list(self.allocations)] if a <= address)
        size, device = self.allocations.get(start, (0, None))
        assert address + nbytes <= start + size, "not within device memory"
        assert device == self.thread.device, f"memory of GPU {device} is used while {self.thread.device} is current"
        return start

    def submit(self, name, stream, work):
        """Do `work`, or make it a node of the graph that is being captured."""
        if self.thread.captured is None:
            self.queue(name, stream)
            work()
        else:
            assert stream == self.current_stream().ptr, f"{name} went past the capture"
            self.thread.captured.append((name, work))

    def refuse_in_capture(self):
        if self.thread.captured is not None:
            raise CUDARuntimeError(_CAPTURE_UNSUPPORTED)

    def queue(self, name, stream):
        self.refuse_in_capture()
        assert stream == self.current_stream().ptr, f"{name} went to a stream that is not the current one"
        self._finish_copies(stream)
        self._finish_downloads(math.inf if name == "wait" else len(self.calls))
        self.calls.append(name)

    def current_stream(self, device_id=-1):
        return SimpleNamespace(ptr=self.thread.streams.get(self.thread.device if device_id < 0 else device_id, 0))

    def new_handle(self):
        self.refuse_in_capture()
        self._owners[handle := next(self._numbers)] = self.thread.device, weakref.ref(threading.current_thread())
        return handle

    def check_handle(self, handle):
        device, user = self._owners[handle]
        assert device == self.thread.device, "the handle belongs to another GPU"
        others = set(threading.enumerate()) - {threading.current_thread()}
        assert user() not in others, "two threads share a handle"
        self._owners[handle] = device, weakref.ref(threading.current_thread())

    # Memory.

    def _allocate(self, size):
        self.refuse_in_capture()  # CUDA allows it, but the graph would go on using what the pool has got back
        if self.used() + size > self.capacity:
            raise OutOfMemoryError(size)
        block = np.full(size + 3 * _GUARD, 0xFF, np.uint8)
        skip = _GUARD + -block.ctypes.data % _GUARD
        pointer = Pointer(block.ctypes.data + skip)
        self.allocations[pointer.ptr] = size, self.thread.device
        self._home_streams[pointer.ptr] = self.current_stream().ptr
        weakref.finalize(pointer, self._free, block, skip, size)
        return pointer

    def _free(self, block, skip, size):
        self._finish_copies()
        del self.allocations[address := block.ctypes.data + skip], self._home_streams[address]
        if self._foreign_reads.pop(address, None):
            self.faults.append("memory went back to the pool while another stream might still read it")
        if (block[:skip] != 0xFF).any() or (block[skip + size :] != 0xFF).any():
            self.faults.append(f"a write went outside an allocation of {size} bytes, by one of {self.calls[-8:]}")

    def _allocate_pinned(self, size):
        block = np.empty(size, np.uint8)
        pointer = Pointer(block.ctypes.data)
        self._pinned.add(pointer.ptr)
        weakref.finalize(pointer, self._free_pinned, block)
        return pointer

    def _free_pinned(self, block):
        block[:] = 0xFF  # someone else has it now
        self._finish_copies()
        self._pinned.remove(block.ctypes.data)

    def _finish_copies(self, stream=None):
        """Those of one stream, or of all."""
        with self._lock:
            while due := next((copy for copy in self._late_copies if stream in (None, copy[0])), None):
                ctypes.memmove(*due[1:])
                self._late_copies.remove(due)  # only now may another thread find its event done

    def _finish_downloads(self, now):
        with self._lock:
            while self._late_downloads and self._late_downloads[0][0] <= now:
                _, address, contents = self._late_downloads.pop(0)
                assert address in self._pinned, "pinned memory was dropped while a copy to it was under way"
                ctypes.memmove(address, contents, len(contents))

    def _copy(self, dst, src, size, kind, stream):
        self.refuse_in_capture()
        assert stream == self.current_stream().ptr and size > 0
        if kind == _TO_DEVICE and src in self._pinned:
            self._locate(dst, size)
            with self._lock:
                self._late_copies.append((stream, dst, src, size))
            self.uploads.append((stream, size))
            return
        if kind == _WITHIN_DEVICE:
            self.queue("copy", stream)
            self.array(dst, (size,), np.uint8)[:] = self.array(src, (size,), np.uint8)
            if self._home_streams[src] != stream:
                self._foreign_reads[src] = stream, next(self._numbers)
            return
        memory = self.array({_TO_DEVICE: dst, _TO_HOST: src}[kind], (size,), np.uint8)
        if kind == _TO_HOST and dst in self._pinned:
            self._late_downloads.append((len(self.calls) + _LAG, dst, memory.tobytes()))
            self.calls.append("download")
            return
        self.queue("memcpy", stream)
        ctypes.memmove(dst, src, size)

    def _wait_for_event(self, stream, handle, flags=0):
        self.refuse_in_capture()
        event = self._events[handle]
        self._finish_copies(event.stream)
        for address, (reader, time) in list(self._foreign_reads.items()):
            if (self._home_streams[address], reader) == (stream, event.stream) and time < event.time:
                del self._foreign_reads[address]

    # Kernels.

    def _function(self, code, name):
        ptr = next(self._numbers)
        self._functions[ptr] = emulator.Function(code, name), self.thread.device
        return SimpleNamespace(kernel=SimpleNamespace(ptr=ptr))

    def _launch(self, f, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, table, extra):
        function, device = self._functions[f]
        assert self.thread.has_context, "the thread has no context"
        assert device == self.thread.device, "the function was loaded on another GPU"
        assert 0 < grid_x < 2**31 and 0 < block_x <= 1024
        assert (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, 0)
        slots = view(table, (len(function.signature),), np.uint64)
        arguments = np.array([view(int(slot), (), np.uint64) for slot in slots], np.uint64)  # a launch copies them

        def work():
            for letter, argument in zip(function.signature, arguments.tolist(), strict=True):
                if letter == "P" and argument:
                    self.array(argument, (1,), np.uint8)
            own_table = arguments.ctypes.data + 8 * np.arange(len(arguments), dtype=np.uint64)
            function(grid_x, block_x, own_table.ctypes.data)

        self.submit(function.name, stream, work)

    def _through_cupy(self, gemm, handle, *arguments):
        if self.thread.captured is not None:
            raise NotImplementedError("CuPy does not call cuBLAS during a capture")
        self._queue_gemm(gemm, self.current_stream().ptr, handle, *arguments)

    def _queue_gemm(self, gemm, stream, handle, *arguments):
        self.check_handle(handle)
        self.submit("gemm", stream, functools.partial(gemm, *arguments))

    def cublas_library(self):
        """cuBLAS itself, as ctypes sees it. The arguments pass through C, in the types that singacuda declares."""
        from singacuda._cublas import PROTOTYPES

        streams = {}

        def checked(body, *arguments):
            try:
                body(*(argument or 0 for argument in arguments))
            except Exception as error:
                self.faults.append(repr(error))
                return 1
            return 0

        def on_its_stream(gemm):
            return lambda handle, *arguments: self._queue_gemm(gemm, streams.get(handle, 0), handle, *arguments)

        bodies = streams.__setitem__, on_its_stream(self._gemm), on_its_stream(self._gemm_strided_batched)
        functions = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(functools.partial(checked, body))
            for (name, parameters), body in zip(PROTOTYPES.items(), bodies, strict=True)
        }
        return SimpleNamespace(**functions)

    def _gemm(self, transa, transb, m, n, k, alpha, *operands):
        a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute_type, algorithm = operands
        assert (a_type, b_type, c_type, algorithm) == (0, 0, 0, -1) and compute_type in COMPUTE_TYPES.values()
        self.compute_types.add(compute_type)

        def matrix(address, rows, columns, leading, transposed=0):
            if transposed:
                return matrix(address, columns, rows, leading).T
            assert leading >= rows > 0 and columns > 0
            flat = self.array(address, ((columns - 1) * leading + rows,))
            return np.lib.stride_tricks.as_strided(flat, (rows, columns), (4, 4 * leading))

        alpha, beta, result = view(alpha, ()), view(beta, ()), matrix(c, m, n, ldc)
        with np.errstate(all="ignore"):
            product = alpha * (matrix(a, m, k, lda, transa) @ matrix(b, k, n, ldb, transb))
            result[...] = product + beta * result if beta else product

    def _gemm_strided_batched(self, transa, transb, m, n, k, alpha, *operands):
        a, b, beta, c, (batch, *how) = operands[:4], operands[4:8], operands[8], operands[9:13], operands[13:]
        for index in range(batch):
            x, y, z = ((start + 4 * index * stride, kind, leading) for start, kind, leading, stride in (a, b, c))
            self._gemm(transa, transb, m, n, k, alpha, *x, *y, beta, *z, *how)

    def _launch_graph(self, nodes, device):
        assert device == self.thread.device, "the graph was captured on another GPU"
        self.queue("graph", self.current_stream().ptr)
        with np.errstate(all="ignore"):
            for _, work in nodes:
                work()

    # The rest of CuPy.

    def _set_device(self, device):
        assert 0 <= device < self.gpus
        self.thread.device, self.thread.has_context = device, True

    def _module(self):
        machine = self

        class Event:
            def __init__(self, block=False, disable_timing=False):
                self.ptr = next(machine._numbers)
                machine._events[self.ptr] = self

            def record(self, stream=None):
                machine.refuse_in_capture()
                self.stream, self.time = machine.current_stream().ptr, next(machine._numbers)
                uploads = [copy for copy in machine._late_copies.copy() if copy[0] == self.stream]
                self.copies = [*uploads, *machine._late_downloads]

            @property
            def done(self):
                late = {*map(id, machine._late_copies), *map(id, machine._late_downloads)}
                return late.isdisjoint(map(id, self.copies))

            def synchronize(self):
                if not self.done:
                    machine._finish_copies(self.stream)
                    machine.queue("wait", machine.current_stream().ptr)

        class Stream:
            def __init__(self, non_blocking=False):
                self.ptr, self.device_id = next(machine._numbers), machine.thread.device
                self.non_blocking = non_blocking

            def __enter__(self):
                assert self.device_id == machine.thread.device
                self.outer = machine.current_stream().ptr
                machine.thread.streams[self.device_id] = self.ptr
                return self

            def __exit__(self, *error):
                machine.thread.streams[self.device_id] = self.outer

            def begin_capture(self):
                assert self.non_blocking, "another thread's work on the default stream would end the capture"
                assert self.ptr == machine.current_stream().ptr
                machine.refuse_in_capture()
                machine.thread.captured = []

            def end_capture(self):
                nodes, machine.thread.captured = machine.thread.captured, None
                machine.graphs.append([name for name, _ in nodes])
                return SimpleNamespace(launch=functools.partial(machine._launch_graph, nodes, self.device_id))

        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            memcpyHostToDevice=_TO_DEVICE,
            memcpyDeviceToHost=_TO_HOST,
            memcpyDeviceToDevice=_WITHIN_DEVICE,
            streamWaitEvent=self._wait_for_event,
            driverGetVersion=lambda: 13000,
            runtimeGetVersion=lambda: 13000,
            getDeviceCount=lambda: self.gpus,
            getDevice=lambda: self.thread.device,
            setDevice=self._set_device,
            getDeviceProperties=lambda device: {
                "name": b"Test double",
                "major": 9,
                "minor": 0,
                "multiProcessorCount": 4,
                "totalGlobalMem": self.capacity,
            },
            memGetInfo=lambda: (self.capacity - self.used(), self.capacity),
            memcpyAsync=self._copy,
            streamSynchronize=lambda stream: self.queue("wait", stream),
        )
        cublas = SimpleNamespace(
            CUBLASError=CUBLASError,
            create=lambda: self.new_handle(),
            gemmEx=functools.partial(self._through_cupy, self._gemm),
            gemmStridedBatchedEx=functools.partial(self._through_cupy, self._gemm_strided_batched),
            **COMPUTE_TYPES,
        )
        cuda = SimpleNamespace(
            runtime=runtime,
            cublas=cublas,
            compiler=SimpleNamespace(CompileException=CompileException),
            driver=SimpleNamespace(launchKernel=self._launch, CUDADriverError=CUDADriverError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            alloc=self._allocate,
            set_allocator=lambda allocator=None: None,
            alloc_pinned_memory=self._allocate_pinned,
            get_current_stream=self.current_stream,
            Event=Event,
            Stream=Stream,
        )
        return SimpleNamespace(
            cuda=cuda,
            from_dlpack=np.from_dlpack,
            RawModule=lambda code, options=(): SimpleNamespace(get_function=functools.partial(self._function, code)),
            ndarray=lambda shape, dtype, memptr: self.array(memptr.ptr, shape, dtype),
            get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None),
        )
