"""A pool for large host arrays, so that a steady training step takes no page faults.

Arrays are cut from a few long mappings, whose pages cost nothing until they are touched. Neighbouring holes merge, so
the memory that served one shape serves any smaller one. NumPy keeps an array alive for as long as any view of it
exists, so its death is the moment at which its bytes can be handed out again.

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
_MAPPING = 2**30
_HUGE_PAGE = 2 * 2**20
# Arrays that lie a whole number of pages apart, and are read in step, would fight over the same cache sets.
_PAGE, _SKEW = 4096, 9 * 64


class _Arena:
    """One mapping. Everything from `top` on is free, and below it only the holes are."""

    def __init__(self, length: int) -> None:
        self.memory = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)  # private, so a fork gets its own
        self._advise("MADV_HUGEPAGE", 0, length)  # walks of the page tables cost a step a few percent
        self.top = 0
        self.returned: list[tuple[int, int]] = []  # (start, end) of dead arrays that are not holes yet
        self._lock = threading.Lock()
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int | None:
        """The start of the tightest place for `size` bytes. None if there is none, or if the arena is busy."""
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
        """Give the system the pages of the returned arrays, and perhaps all other free ones."""
        if not self._lock.acquire(False):
            return
        try:
            free = [*self._end_of.items(), (self.top, len(self.memory))] if old_holes else []
            while self.returned:
                free.append(self._merge(*self.returned.pop()))
            for start, end in free:  # whole huge pages only, since one that is split stays split
                self._advise("MADV_DONTNEED", _round_up(start, _HUGE_PAGE), end - end % _HUGE_PAGE)
        finally:
            self._lock.release()

    def _merge(self, start: int, end: int) -> tuple[int, int]:
        """Free these bytes, and return the whole free stretch that they have become part of."""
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

    # These two change the three tables with no call in between, so that Ctrl-C cannot make them disagree.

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
_lent: dict[int, tuple[weakref.ref[NDArray[Any]], _Arena, tuple[int, int]]] = {}
_dead: list[weakref.ref[NDArray[Any]]] = []
"""The watchers of arrays that have died. No Python runs at a death, because it would swallow a Ctrl-C."""
_shrinking: list[weakref.ref[NDArray[Any]] | None] = []
"""From `shrink` to the next allocation it is not empty, and holds a second watcher for each array."""


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A row-major array with unset contents; a large one starts on a cache line."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    array = np.empty(shape, dtype) if nbytes < _SMALLEST_POOLED else _pooled(shape, dtype, nbytes)
    if recorder := current_recorder():
        recorder.allocated(array)
    return array


def _pooled(shape: tuple[int, ...], dtype: DTypeLike, nbytes: int) -> NDArray[Any]:
    _shrinking.clear()
    _take_back_the_dead()
    size = _round_up(nbytes, _PAGE) + _SKEW
    for arena in _arenas:
        if (start := arena.take(size)) is not None:
            break
    else:
        arena, start = _new_arena(size, shape), 0
    array: NDArray[Any] = np.ndarray(shape, dtype, arena.memory, start)
    watcher = weakref.ref(array, _dead.append)
    _lent[id(watcher)] = watcher, arena, (start, start + size)
    return array


def shrink() -> None:
    """Give the system all idle memory, and also what falls idle before the next array is asked for.

    A parameter's death calls this. The rest of its net, such as gradients and saved activations, may die just after.
    """
    if not _shrinking:
        _shrinking.append(None)
        _take_back_the_dead()
        for arena in _arenas:
            arena.release(old_holes=True)
        for watcher, _, _ in list(_lent.values()):
            if (array := watcher()) is not None:
                _shrinking.append(weakref.ref(array, functools.partial(_release_at_once, watcher)))


def _release_at_once(watcher: weakref.ref[NDArray[Any]], _: object) -> None:
    if arena := _take_back(watcher):
        arena.release(old_holes=False)


def _take_back_the_dead() -> None:
    try:
        while _dead:
            _take_back(_dead.pop())
    except IndexError:  # another thread took the last one
        pass


def _take_back(watcher: weakref.ref[NDArray[Any]]) -> _Arena | None:
    """Return a dead array's bytes to their arena, unless that has been done."""
    if not (entry := _lent.pop(id(watcher), None)):
        return None
    _, arena, place = entry
    arena.returned.append(place)
    return arena


def _new_arena(size: int, shape: tuple[int, ...]) -> _Arena:
    """One whose first `size` bytes are taken. It replaces those that are unused, since they are too short."""
    _arenas[:] = [arena for arena in _arenas if arena.top]
    roomy = _round_up(max(_MAPPING, 4 * size), _HUGE_PAGE)  # Linux aligns a mapping of whole huge pages
    for length in roomy, size:  # the address space may be limited
        with contextlib.suppress(OSError, OverflowError):
            arena = _Arena(length)
            arena.top = size
            _arenas.append(arena)
            return arena
    raise DeviceMemoryError(f"The host has no room for an array of shape {shape} ({size / 2**30:.3g} GiB).")


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
