"""The host's half of sweep.h: dealing an array ``(outer, channels, inner)`` out to work-groups, and sums by channel."""

import functools
import math
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import function
from singa_gpukit._launching import ceil_div, divisors, upload_plan
from singa_gpukit._program import pack_for

# A work-group's part is enough to pay for its tree, and little enough to stay in cache for a second pass.
_SMALLEST_PART, _LARGEST_PART = 2048, 8192
_GROUPS_PER_UNIT = 8
_RUN = 32  # floats that neighbouring work-items should read in a row
_LOADS_IN_FLIGHT = 4  # what a work-item should have to read along the inner axis
_TERMS = ("sum", "abs_sum", "square_sum")


class Sweep:
    """Launches the functions whose first parameter is a ``Sweep``. Each channel is cut into `parts`, unless `whole`.

    If it is `packed`, those functions must read and write ``Pack`` arrays.
    """

    def __init__(
        self, device: GpuDevice, outer: int, channels: int, inner: int, *, whole: bool = False, packed: bool = True
    ) -> None:
        group, size = device.tuning.group, outer * channels * inner
        by_columns = packed and inner == 1 and not whole and pack_for(device.tuning, channels) > 1
        pack = pack_for(device.tuning, channels if by_columns else inner) if packed else 1
        self._pack, self._defines = pack, {"BY_COLUMNS": 1} if by_columns else {}
        self.channels, run = channels, _RUN // pack if by_columns else _RUN
        channels, inner = (channels // pack, inner) if by_columns else (channels, inner // pack)
        lanes = min(group, _power_of_two(inner), max(_RUN, _power_of_two(inner // _LOADS_IN_FLIGHT + 1) // 2))
        down = min(group // lanes, _power_of_two(outer))  # a team's work-items along the outer axis
        across = max(group // (lanes * down), min(min(group, run) // lanes, _power_of_two(channels)))
        part = min(max(size // (_GROUPS_PER_UNIT * device.tuning.units), _SMALLEST_PART), _LARGEST_PART) // pack
        inner_part = inner if whole else _even_part(inner, part)
        # A lone work-item that walks down a column must leave its cache lines there for the next columns.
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
        """The sum of each channel, as a new array or at `start` in `into`."""
        if self.parts > 1:
            partials = self.partials()
            self("pointwise.sum_parts", x, _TERMS.index(op), partials, 0)
            return _sweep(self.device, 1, self.channels, self.parts).sum(partials, into=into, start=start)
        y = self.device.empty((self.channels,)) if into is None else into
        self("pointwise.sum_parts", x, _TERMS.index(op), y, start)
        return y


_sweep = functools.lru_cache(maxsize=1024)(Sweep)


def by_channel(device: GpuDevice, shape: specs.Shape, *, packed: bool = True) -> Sweep:
    """A sweep by axis 1, which for a matrix is by column."""
    return _sweep(device, shape[0], shape[1], math.prod(shape[2:]), packed=packed)


def by_row(device: GpuDevice, rows: int, columns: int, *, packed: bool = False) -> Sweep:
    """A sweep in which one team has each row to itself."""
    return _sweep(device, 1, rows, columns, whole=True, packed=packed)


def as_one(device: GpuDevice, size: int) -> Sweep:
    """A sweep with all elements in one channel."""
    return _sweep(device, 1, 1, size)


def _power_of_two(size: int) -> int:
    """The least one that is not below `size`."""
    return 1 << (size - 1).bit_length()


def _even_part(size: int, most: int) -> int:
    return ceil_div(size, ceil_div(size, most))
