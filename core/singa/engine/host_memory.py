"""A pool for large host arrays, so that a steady training step takes no page faults.

Arrays are allocated from a few large memory mappings (arenas), whose pages cost nothing until they are touched.
Adjacent free blocks (holes) are merged, so the memory of one shape can serve any smaller one. NumPy keeps an array
alive for as long as any view of it exists, so its bytes can be reused as soon as the array itself is destroyed.

Nothing here waits for a lock, because a finalizer or a signal handler may run in the middle of an allocation.
"""

import bisect
import contextlib
import functools
import math
import mmap
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from singa.engine.recorder import current_recorder
from singa.errors import DeviceMemoryError

__all__ = ["empty"]

_SMALLEST_POOLED = 16 * 1024
_ARENA_BYTES = 2**30
_HUGE_PAGE = 2 * 2**20
_PAGE = 4096
# Added to each block. Arrays that lie a whole number of pages apart, and are read in step, compete for cache sets.
_SKEW = 9 * 64


class _Arena:
    """One memory mapping. The bytes from `top` on are free, and so are the holes below `top`."""

    def __init__(self, length: int) -> None:
        self.memory = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)  # private, so a forked child gets a copy
        self._advise("MADV_HUGEPAGE", 0, length)  # TLB misses on small pages slow a step by a few percent
        self.top = 0
        self.returned: list[tuple[int, int]] = []  # (start, end) of freed blocks that are not holes yet
        self._lock = threading.Lock()
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}  # each hole's end, by its start
        self._start_of: dict[int, int] = {}  # each hole's start, by its end

    def take(self, size: int) -> int | None:
        """Reserve `size` bytes by best fit, and return their start. None if they do not fit, or the arena is locked."""
        if not self._lock.acquire(False):
            return None
        try:
            while self.returned:
                self._merge(*self.returned.pop())
            index = bisect.bisect_left(self._holes, (size,))
            if index < len(self._holes):
                room, start = self._holes[index]
                self._remove_hole(start, start + room)
                if room > size:
                    self._add_hole(start + size, start + room)
                return start
            if self.top + size > len(self.memory):
                return None
            self.top += size
            return self.top - size
        finally:
            self._lock.release()

    def release(self, *, old_holes: bool) -> None:
        """Give the pages of the returned blocks back to the system. With `old_holes`, all other free pages too."""
        if not self._lock.acquire(False):
            return
        try:
            free = [*self._end_of.items(), (self.top, len(self.memory))] if old_holes else []
            while self.returned:
                free.append(self._merge(*self.returned.pop()))
            for start, end in free:  # whole huge pages only, because a huge page that is split stays split
                self._advise("MADV_DONTNEED", _round_up(start, _HUGE_PAGE), end - end % _HUGE_PAGE)
        finally:
            self._lock.release()

    def _merge(self, start: int, end: int) -> tuple[int, int]:
        """Free a block, merge it with its free neighbours, and return the start and end of the result."""
        if (before := self._start_of.get(start)) is not None:
            self._remove_hole(before, start)
            start = before
        if end == self.top:
            self.top = start
            return start, len(self.memory)
        if (after := self._end_of.get(end)) is not None:
            self._remove_hole(end, after)
            end = after
        self._add_hole(start, end)
        return start, end

    # The next two methods update all three tables in one statement, so that Ctrl-C cannot leave them inconsistent.

    def _add_hole(self, start: int, end: int) -> None:
        hole = end - start, start
        index = bisect.bisect_left(self._holes, hole)
        self._holes[index:index], self._end_of[start], self._start_of[end] = [hole], end, start

    def _remove_hole(self, start: int, end: int) -> None:
        del self._holes[bisect.bisect_left(self._holes, (end - start, start))], self._end_of[start], self._start_of[end]

    def _advise(self, advice: str, start: int, end: int) -> None:
        if start < end and hasattr(mmap, advice):
            with contextlib.suppress(OSError):  # a kernel without huge pages, or locked memory
                self.memory.madvise(getattr(mmap, advice), start, end - start)


_arenas: list[_Arena] = []
_in_use: dict[int, tuple[weakref.ref[NDArray[Any]], _Arena, tuple[int, int]]] = {}
"""For each array in use, by the id of its weak reference: that reference, its arena, and its block's start and end."""
_dead: list[weakref.ref[NDArray[Any]]] = []
"""The weak references of destroyed arrays. Their callback is `list.append`, as Python code could swallow a Ctrl-C."""
_shrinking: list[weakref.ref[NDArray[Any]] | None] = []
"""Not empty between `shrink` and the next allocation. Its weak references release each array as it is destroyed."""


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A row-major array with unset contents. A large one comes from the pool, and is aligned to a cache line."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    array = np.empty(shape, dtype) if nbytes < _SMALLEST_POOLED else _pooled(shape, dtype, nbytes)
    if recorder := current_recorder():
        recorder.allocated(array)
    return array


def _pooled(shape: tuple[int, ...], dtype: DTypeLike, nbytes: int) -> NDArray[Any]:
    _shrinking.clear()
    _reclaim_dead()
    size = _round_up(nbytes, _PAGE) + _SKEW
    for arena in _arenas:
        if (start := arena.take(size)) is not None:
            break
    else:
        arena, start = _new_arena(size, shape), 0
    array: NDArray[Any] = np.ndarray(shape, dtype, arena.memory, start)
    reference = weakref.ref(array, _dead.append)
    _in_use[id(reference)] = reference, arena, (start, start + size)
    return array


def shrink() -> None:
    """Give all free memory back to the system, and until the next allocation, also the memory of each destroyed array.

    This runs when a parameter is destroyed. The rest of its net, such as gradients and saved activations, may be
    destroyed just afterwards.
    """
    if not _shrinking:
        _shrinking.append(None)
        _reclaim_dead()
        for arena in _arenas:
            arena.release(old_holes=True)
        for reference, _, _ in list(_in_use.values()):
            if (array := reference()) is not None:
                _shrinking.append(weakref.ref(array, functools.partial(_release_at_once, reference)))


def _release_at_once(reference: weakref.ref[NDArray[Any]], _: object) -> None:
    if arena := _reclaim(reference):
        arena.release(old_holes=False)


def _reclaim_dead() -> None:
    try:
        while _dead:
            _reclaim(_dead.pop())
    except IndexError:  # another thread took the last one
        pass


def _reclaim(reference: weakref.ref[NDArray[Any]]) -> _Arena | None:
    """Return a destroyed array's block to its arena, and return the arena. None if that has already been done."""
    if not (entry := _in_use.pop(id(reference), None)):
        return None
    _, arena, block = entry
    arena.returned.append(block)
    return arena


def _new_arena(size: int, shape: tuple[int, ...]) -> _Arena:
    """Add an arena whose first `size` bytes are reserved. Unused arenas have proved too small, and are dropped."""
    _arenas[:] = [arena for arena in _arenas if arena.top]
    preferred = _round_up(max(_ARENA_BYTES, 4 * size), _HUGE_PAGE)  # Linux aligns a mapping of whole huge pages
    for length in preferred, size:  # the address space may be limited
        with contextlib.suppress(OSError, OverflowError):
            arena = _Arena(length)
            arena.top = size
            _arenas.append(arena)
            return arena
    raise DeviceMemoryError(f"The host has no room for an array of shape {shape} ({size / 2**30:.3g} GiB).")


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
