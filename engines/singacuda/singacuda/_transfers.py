"""Copies between the host and a GPU that do not wait for the queue. They pass through pinned memory."""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

_PIECE = 16 << 20  # bytes; the GPU fetches one piece while the host copies the next to pinned memory
_MOST_UNDER_WAY = 256 << 20
_THREADS = 4  # one core copies at a fraction of the bus's speed
_SMALLEST_SHARE = 1 << 20


class Staged(NamedTuple):
    """A queued copy. `pinned` must not go back to CuPy's pool before `event` is done."""

    event: Any
    pinned: Any
    nbytes: int


class Transfers:
    """Stages copies in pinned memory. It uses the current GPU and stream, and raises CuPy's errors."""

    def __init__(self, cuda: Any) -> None:
        self._cuda, self._runtime = cuda, cuda.runtime
        self._under_way: deque[Staged] = deque()
        self._nbytes = 0
        self._lock = threading.Lock()
        self._helpers = ThreadPoolExecutor(_THREADS - 1, "singacuda")

    def upload(self, target: int, source: int, nbytes: int, stream: int) -> None:
        for start in range(0, nbytes, _PIECE):
            pinned = self._pinned(size := min(_PIECE, nbytes - start))
            self.copy_on_host(pinned.ptr, source + start, size)
            self._runtime.memcpyAsync(target + start, pinned.ptr, size, self._runtime.memcpyHostToDevice, stream)
            self._keep(pinned, size)

    def start_download(self, source: int, nbytes: int, stream: int) -> Staged:
        pinned = self._pinned(nbytes)
        self._runtime.memcpyAsync(pinned.ptr, source, nbytes, self._runtime.memcpyDeviceToHost, stream)
        return self._keep(pinned, nbytes)

    def copy_on_host(self, target: int, source: int, nbytes: int) -> None:
        share, others = max(-(-nbytes // _THREADS), _SMALLEST_SHARE), []
        try:
            while nbytes > share:
                others.append(self._helpers.submit(ctypes.memmove, target, source, share))
                target, source, nbytes = target + share, source + share, nbytes - share
        except RuntimeError:  # the main thread has ended, and the helpers with it
            pass
        try:
            ctypes.memmove(target, source, nbytes)
        finally:
            for other in others:
                other.result()

    def _pinned(self, nbytes: int) -> Any:
        """Pinned memory cannot be swapped out, so beyond a limit this waits for earlier copies."""
        with self._lock:
            while self._under_way and (self._under_way[0].event.done or self._nbytes >= _MOST_UNDER_WAY):
                self._under_way[0].event.synchronize()
                self._nbytes -= self._under_way.popleft().nbytes
        return self._cuda.alloc_pinned_memory(nbytes)

    def _keep(self, pinned: Any, nbytes: int) -> Staged:
        staged = Staged(self._cuda.Event(disable_timing=True), pinned, nbytes)
        staged.event.record()
        with self._lock:
            self._under_way.append(staged)
            self._nbytes += nbytes
        return staged


@dataclass
class _EarlyUpload:
    source: NDArray[Any]  # kept, so that no other array can get its address
    buffer: Any
    arrived: Any


class EarlyUploads:
    """Uploads on a stream of their own, which overlap the kernels of the step before. It raises CuPy's errors."""

    def __init__(self, cuda: Any, allocate: Callable[[int], Any]) -> None:
        self._cuda, self._runtime, self._allocate = cuda, cuda.runtime, allocate
        self._stream = cuda.Stream(non_blocking=True)
        self._transfers = Transfers(cuda)
        self._by_source: weakref.WeakValueDictionary[tuple[int, int], _EarlyUpload] = weakref.WeakValueDictionary()

    def start(self, source: NDArray[Any]) -> object:
        """Copy `source` to a buffer on the GPU, which `deliver` finds for as long as the result is alive."""
        with self._stream:
            early = _EarlyUpload(source, self._allocate(source.nbytes), self._cuda.Event(disable_timing=True))
            self._transfers.upload(early.buffer.ptr, source.ctypes.data, source.nbytes, self._stream.ptr)
            early.arrived.record()
        self._by_source[source.ctypes.data, source.nbytes] = early
        return early

    def deliver(self, target: int, source: NDArray[Any], stream: int) -> bool:
        """If `source` was uploaded early, queue a copy within the GPU on `stream`, and return True."""
        if not self._by_source or not (early := self._by_source.get((source.ctypes.data, source.nbytes))):
            return False
        runtime, copied = self._runtime, self._cuda.Event(disable_timing=True)
        runtime.streamWaitEvent(stream, early.arrived.ptr)
        runtime.memcpyAsync(target, early.buffer.ptr, source.nbytes, runtime.memcpyDeviceToDevice, stream)
        copied.record()
        runtime.streamWaitEvent(self._stream.ptr, copied.ptr)  # the pool will hand the buffer to a later upload
        return True
