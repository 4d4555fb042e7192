"""The sizes that suit a class of device."""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Tile(NamedTuple):
    """A work-group's share of a matrix product, and the patch of it that a work-item keeps in registers."""

    rows: int
    columns: int
    depth: int
    patch_rows: int
    patch_columns: int


@dataclass(frozen=True)
class Tuning:
    """The sizes that the kernels are compiled for. Use `dataclasses.replace` to set `units` for the actual device."""

    name: str

    group: int
    """Work-items in a work-group, for every kernel. A power of two."""

    span: int
    """Elements that one work-group takes in an element-wise kernel."""

    vector: int
    """Floats in the vectors of a matrix product."""

    tiles: tuple[Tile, ...]
    """The tiles that a matrix product chooses from."""

    units: int
    """Compute units (multiprocessors, cores). Long sums are split until all have work. No program depends on it."""


GPU = Tuning(
    "gpu",
    group=256,
    span=1024,
    vector=4,
    tiles=(Tile(128, 128, 8, 8, 8), Tile(64, 128, 16, 4, 8), Tile(64, 64, 16, 4, 4), Tile(32, 128, 16, 4, 4)),
    units=64,
)
"""Many work-items that share tiles through local memory."""

GPU_128 = replace(GPU, name="gpu128", group=128, span=512, tiles=(Tile(64, 64, 16, 4, 8), Tile(32, 64, 16, 4, 4)))
"""For a GPU that cannot run work-groups of 256, as many mobile ones cannot."""

GPU_64 = replace(GPU, name="gpu64", group=64, span=256, tiles=(Tile(32, 64, 16, 4, 8), Tile(32, 32, 16, 4, 4)))
"""For a GPU that cannot run work-groups of 128 either."""

CPU = Tuning("cpu", group=1, span=8192, vector=8, tiles=(Tile(64, 64, 32, 4, 16),), units=4)
"""One work-item in each group, which turns every kernel into plain loops that the compiler can vectorise."""
