"""The host's half of sweep.h: dividing an array ``(outer, channels, inner)`` among work-groups, and sums by channel."""

import functools
import math
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import function
from singa_gpukit._launching import COALESCED, ceil_div, divisors, power_of_two, upload_plan
from singa_gpukit._program import pack_for

# In floats. A work-group's part must repay its tree reduction, and yet stay in cache for a second pass.
_SMALLEST_PART, _LARGEST_PART = 2048, 8192
_GROUPS_PER_UNIT = 8
_LOADS_IN_FLIGHT = 4  # the fewest loads that each work-item should have along the inner axis
_TERMS = ("sum", "abs_sum", "square_sum")


class Sweep:
    """Launches the kernel functions whose first parameter is a ``Sweep``. sweep.h explains teams and lanes.

    Each channel is cut into `parts` for separate work-groups, unless `whole` is set. If `packed` is set, the functions
    must read and write ``Pack`` arrays.
    """

    def __init__(
        self, device: GpuDevice, outer: int, channels: int, inner: int, *, whole: bool = False, packed: bool = True
    ) -> None:
        group, size = device.tuning.group, outer * channels * inner
        by_columns = packed and inner == 1 and not whole and pack_for(device.tuning, channels) > 1
        pack = pack_for(device.tuning, channels if by_columns else inner) if packed else 1
        self._pack, self._defines = pack, {"BY_COLUMNS": 1} if by_columns else {}
        self.channels, run = channels, COALESCED // pack if by_columns else COALESCED
        channels, inner = (channels // pack, inner) if by_columns else (channels, inner // pack)

        # The work-group's shape: `lanes` along the inner axis, `down` along the outer, and `across` the channels.
        lanes = min(group, power_of_two(inner), max(COALESCED, power_of_two(inner // _LOADS_IN_FLIGHT + 1) // 2))
        down = min(group // lanes, power_of_two(outer))
        across = max(group // (lanes * down), min(min(group, run) // lanes, power_of_two(channels)))

        # The size of its part along the inner and the outer axis.
        part = min(max(size // (_GROUPS_PER_UNIT * device.tuning.units), _SMALLEST_PART), _LARGEST_PART) // pack
        inner_part = inner if whole else _even_part(inner, part)
        # On a CPU, the cache lines that one column of a part reads must stay cached for the next columns.
        most = max(part // max(across * inner_part, min(run, channels)), group // (lanes * across))
        outer_part = outer if whole else _even_part(outer, most)
        blocks, inner_parts = ceil_div(channels, across), ceil_div(inner, inner_part)

        self.device = device
        self.parts = ceil_div(outer, outer_part) * inner_parts
        self._groups = blocks * self.parts
        counts = divisors(lanes, across, blocks, inner_parts)
        self._plan = upload_plan(device, outer, channels, inner, outer_part, inner_part, self.parts, *counts)

    def __call__(self, name: str, *arguments: Any) -> None:
        function(self.device, name, self._pack, **self._defines)(self._groups, self._plan, *arguments)

    def partials(self, width: int = 1) -> Array:
        """An array with `width` floats for each part of each channel."""
        return self.device.empty((self.channels * width, self.parts))

    def total(self, partials: Array) -> Array:
        """The sum of each row of `partials`."""
        rows, parts = partials.shape
        return partials.reshape((rows,)) if parts == 1 else _sweep(self.device, 1, rows, parts).sum(partials)

    def totals(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The `total` of two arrays, in one launch."""
        if self.parts == 1:
            return self.total(a), self.total(b)
        sums = self.device.empty((self.channels,)), self.device.empty((self.channels,))
        by_row(self.device, self.channels, self.parts)("pointwise.sum_pair", a, b, *sums)
        return sums

    def sum(self, x: Array, op: str = "sum", *, into: Array | None = None, start: int = 0) -> Array:
        """The sum of each channel, as a new array or at `start` in `into`. `op` is one of `_TERMS`."""
        if self.parts > 1:
            partials = self.partials()
            self("pointwise.sum_parts", x, _TERMS.index(op), partials, 0)
            return _sweep(self.device, 1, self.channels, self.parts).sum(partials, into=into, start=start)
        y = self.device.empty((self.channels,)) if into is None else into
        self("pointwise.sum_parts", x, _TERMS.index(op), y, start)
        return y


_sweep = functools.lru_cache(maxsize=1024)(Sweep)


def by_channel(device: GpuDevice, shape: specs.Shape, *, packed: bool = True) -> Sweep:
    """A sweep whose channels are axis 1 of `shape`: the columns of a matrix. Its `sum` adds up all other axes."""
    return _sweep(device, shape[0], shape[1], math.prod(shape[2:]), packed=packed)


def by_row(device: GpuDevice, rows: int, columns: int, *, packed: bool = False) -> Sweep:
    """A sweep in which one team has each row to itself."""
    return _sweep(device, 1, rows, columns, whole=True, packed=packed)


def as_one(device: GpuDevice, size: int) -> Sweep:
    """A sweep with all elements in one channel."""
    return _sweep(device, 1, 1, size)


def _even_part(size: int, most: int) -> int:
    """The length of a part, if `size` is cut into the fewest parts of at most `most`, as evenly as possible."""
    return ceil_div(size, ceil_div(size, most))
