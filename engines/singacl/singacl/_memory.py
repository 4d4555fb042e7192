"""A pool of device memory."""

from typing import Any

from singa.errors import DeviceMemoryError
from singacl._hardware import cl, is_cpu

_SLACK = 64 << 20  # the pool holds at most twice the peak use, plus this


class Pool:
    """Keeps dropped buffers for reuse. One in-order queue does all the work, so reuse needs no waiting."""

    def __init__(self, queue: cl.CommandQueue, owner: str) -> None:
        from pyopencl.tools import ImmediateAllocator, MemoryPool

        self._queue, self._owner = queue, owner
        # Drivers defer an allocation until its first use, but ImmediateAllocator makes it fail at once. PoCL also needs
        # ALLOC_HOST_PTR for that, or it aborts at the launch.
        flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if is_cpu(queue.device) else 0)
        self._pool = MemoryPool(ImmediateAllocator(queue, flags))
        self._largest: int = queue.device.max_mem_alloc_size
        self._peak = 0
        self.ran_short = False  # set when a deferred allocation fails at a launch or a copy
        self.total: int = queue.device.global_mem_size

    @property
    def in_use(self) -> int:
        return self._pool.active_bytes

    def allocate(self, nbytes: int) -> Any:
        if nbytes > self._largest:
            raise self._no_room(nbytes, f"its largest buffer is {_mebibytes(self._largest)}")
        needed = self.in_use + nbytes
        if needed > self.total:  # a CPU driver would grant it, and the process would be killed later
            raise self._no_room(nbytes, "that is more than is free")
        buffer = self._take(nbytes)
        # Idle buffers must not pile up when shapes keep changing. The check includes the new buffer, because a GPU's
        # driver may grant more than it has, and then fail at the launch or page to the host.
        self._peak = max(self._peak, needed)
        is_too_large = self._pool.managed_bytes > min(2 * self._peak + _SLACK, self.total)
        if (is_too_large or self.ran_short) and self._pool.held_blocks:
            self._release()
        return buffer

    def _take(self, nbytes: int) -> Any:
        try:
            return self._pool.allocate(nbytes)
        except cl.Error:
            self._release()
        try:
            return self._pool.allocate(nbytes)
        except cl.Error as error:
            raise self._no_room(nbytes, str(error)) from error

    def _release(self) -> None:
        self._queue.finish()  # queued work holds on to its buffers
        self._pool.free_held()
        self.ran_short = False

    def _no_room(self, nbytes: int, cause: str) -> DeviceMemoryError:
        return DeviceMemoryError(
            f"{self._owner} cannot allocate {_mebibytes(nbytes)}: {cause}. {_mebibytes(self.in_use)} of its "
            f"{_mebibytes(self.total)} are in use. Use a smaller batch, or drop tensors that are no longer needed."
        )


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
