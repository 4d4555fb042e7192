"""The memory of a recorded step: finding the array that an address lies in, and placing the temporary arrays."""

import bisect
import heapq
import weakref
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_CACHE_LINE = 64
_SMALLEST_BLOCK = 128 * 1024


class Region:
    """An input of the step, or an array that the step has allocated."""

    def __init__(self, array: NDArray[Any], input_number: int | None = None) -> None:
        self.start, self.end = byte_bounds(array)
        self.shape, self.dtype, self.input_number = array.shape, array.dtype, input_number
        self.array = weakref.ref(array)
        self.is_output = False
        self.uses: list[int] = []
        """The numbers of the commands that point into it."""


class Regions:
    """Regions sorted by address. A region dies with its array, since the pool often hands the same memory out again."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._regions: list[Region] = []

    def add(self, region: Region) -> None:
        """Add a region that overlaps no live one."""
        overlap = self._overlap(region.start, region.end)
        self._starts[overlap], self._regions[overlap] = [region.start], [region]

    def find(self, start: int, end: int) -> Region | None:
        """Return a live region that overlaps the bytes from `start` to `end`, or None."""
        return next((region for region in self._regions[self._overlap(start, end)] if region.array() is not None), None)

    def _overlap(self, start: int, end: int) -> slice:
        first = bisect.bisect_right(self._starts, start)
        first -= first > 0 and self._regions[first - 1].end > start
        return slice(first, max(first, bisect.bisect_left(self._starts, end)))


class Block:
    """One allocation, which temporary arrays with disjoint lifetimes share."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.occupants: list[tuple[int, int, int]] = []  # start, end and last use, in order of address

    def gaps(self, now: int) -> list[tuple[int, int]]:
        """Return the size and the start of each free gap at command number `now`. Expired occupants are dropped."""
        self.occupants = [occupant for occupant in self.occupants if occupant[2] >= now]
        starts = [*(start for start, _, _ in self.occupants), self.size]
        ends = [0, *(end for _, end, _ in self.occupants)]
        return [(start - end, end) for start, end in zip(starts, ends, strict=True)]


def pack(regions: Sequence[Region]) -> dict[Region, tuple[Block, int]]:
    """Return a block and an offset for each region, by best fit. Regions that are never in use together may overlap.

    Many small blocks are used instead of one large one, so that they fit the holes that unrecorded steps have left in
    the host's pool.
    """
    places = {}
    blocks: dict[Block, None] = {}  # an ordered set of the blocks that may have room
    last_uses: list[tuple[int, int, Block]] = []
    for number, region in enumerate(sorted(regions, key=lambda region: region.uses[0])):
        size, now = region.end - region.start, region.uses[0]
        size += -size % _CACHE_LINE
        while last_uses and last_uses[0][0] < now:
            blocks[heapq.heappop(last_uses)[2]] = None
        gaps = [(*gap, block) for block in blocks for gap in block.gaps(now) if gap[0] >= size]
        _, offset, block = min(gaps, key=lambda gap: gap[0], default=(0, 0, Block(max(size, _SMALLEST_BLOCK))))
        bisect.insort(block.occupants, (offset, offset + size, region.uses[-1]))
        heapq.heappush(last_uses, (region.uses[-1], number, block))
        places[region], blocks[block] = (block, offset), None
        if max(block.gaps(now))[0] < _CACHE_LINE:
            del blocks[block]
    return places
