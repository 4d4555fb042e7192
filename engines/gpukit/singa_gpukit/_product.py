"""The host's half of product.cl: describing a product, choosing its tile, and splitting its sum."""

import functools
import math
from typing import NamedTuple

from singa.engine import Array, DeviceArray
from singa_gpukit._launching import IDENTITY, THIN_SPAN, LaunchingDevice, ceil_div, divisors, upload_plan
from singa_gpukit._program import product_program
from singa_gpukit._tuning import Tile, Tuning

_FETCH_COST = 24  # the cost of bringing one element into local memory, in multiply-adds
_SHORTEST_SPLIT = 64
_LONGEST_SUM = 16384  # a float32 running sum stays accurate over this many terms
_MOST_PARTIAL_SUMS = 2**24  # 64 MiB


class Matrix(NamedTuple):
    """A matrix inside a float32 array.

    Element (i, j) is number ``offset + i · leading + j``, or ``offset + j · leading + i`` if `transposed`.
    """

    array: DeviceArray
    leading: int
    offset: int = 0
    transposed: bool = False


class Form(NamedTuple):
    """An affine function of an index's three digits: ``start + outer · i + middle · j + inner · k``."""

    outer: int = 0
    middle: int = 0
    inner: int = 0
    start: int = 0


class Axis(NamedTuple):
    """The rows, the columns or the depth of a product. Its index is a mixed-radix number with digits of these `sizes`.

    The forms give what the index adds to the offsets in A, B and C, and to the pixel coordinates y and x in B.
    """

    sizes: tuple[int, int, int]
    a: Form = Form()
    b: Form = Form()
    c: Form = Form()
    y: Form = Form()
    x: Form = Form()

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def fields(self) -> list[int]:
        forms = (self.a, self.b, self.c, self.y, self.x)
        coefficients = [field for form in forms for field in (form.start, form.outer, form.middle, form.inner)]
        return [self.size, *divisors(*self.sizes[1:]), *coefficients]


class Product:
    """``C[row, column] = Σ A[row, depth] · B[depth, column]``, for each of `batch` sets of operands.

    With an `image`, ``(height, width)``, B is 0 wherever its pixel coordinates fall outside that image. Without one,
    each axis has only its inner digit, and the operands are plain matrices.
    """

    def __init__(
        self,
        device: LaunchingDevice,
        rows: Axis,
        columns: Axis,
        depth: Axis,
        *,
        a_along_depth: bool,
        b_along_depth: bool,
        image: tuple[int, ...] | None = None,
        batch: int = 1,
        batch_strides: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        tile, split_depth = _choose(device.tuning, rows.size, columns.size, depth.size, batch)
        counts = ceil_div(rows.size, tile.rows), ceil_div(columns.size, tile.columns), batch
        program = product_program(device.tuning, tile, a_along_depth, b_along_depth, image is not None)

        self._device = device
        self._product, self._add_splits = device._function(program, "product"), device._function(program, "add_splits")
        self._splits = ceil_div(depth.size, split_depth)
        self._groups = math.prod(counts) * self._splits
        self._outputs = batch * rows.size * columns.size
        self._plan = upload_plan(
            device,
            *rows.fields(),
            *columns.fields(),
            *depth.fields(),
            *(image or (0, 0)),
            batch,
            *batch_strides,
            self._splits,
            split_depth,
            *divisors(*counts),
        )

    def __call__(
        self,
        a: Array,
        b: Array,
        c: Array,
        *,
        starts: tuple[int, int, int] = (0, 0, 0),
        bias: Array | None = None,
        accumulate: bool = False,
        slope: float = IDENTITY,
    ) -> None:
        """Queue ``c = relu(product + bias)``, with a bias for each row."""
        epilogue = c, starts[2], bias, accumulate, slope
        partials = self._device.empty((self._splits, self._outputs)) if self._splits > 1 else None
        self._product(self._groups, self._plan, a, starts[0], b, starts[1], *epilogue, partials)
        if partials is not None:
            self._add_splits(ceil_div(self._outputs, THIN_SPAN), self._plan, partials, self._outputs, *epilogue)


def _choose(tuning: Tuning, rows: int, columns: int, depth: int, batch: int) -> tuple[Tile, int]:
    """The tile and the length of a split that give the busiest compute unit the least work."""
    outputs = batch * rows * columns

    def options(tile: Tile) -> list[tuple[float, Tile, int]]:
        """The estimated cost, the tile and the length, for several numbers of splits."""
        tiles = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
        most = max(1, min(depth // _SHORTEST_SPLIT, _MOST_PARTIAL_SUMS // outputs))
        fewest = ceil_div(depth, _LONGEST_SUM)
        found = []
        for wanted in {1, tuning.units // tiles, 2 * tuning.units // tiles, 4 * tuning.units // tiles}:
            length = ceil_div(depth, min(max(wanted, fewest), most) * tile.depth) * tile.depth
            splits, area = ceil_div(depth, length), tile.rows * tile.columns
            work = (area + _FETCH_COST * (tile.rows + tile.columns)) * length + _FETCH_COST * area
            # A unit with only one work-group cannot hide that group's waits for memory.
            rounds = max(ceil_div(tiles * splits, tuning.units), 1.5)
            adding = 0 if splits == 1 else 2 * _FETCH_COST * splits * outputs / tuning.units
            found.append((rounds * work + adding, tile, length))
        return found

    return min(option for tile in tuning.tiles for option in options(tile))[1:]


def multiply(
    device: LaunchingDevice,
    m: int,
    n: int,
    k: int,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    accumulate: bool = False,
    batch: int = 1,
) -> None:
    """`GpuDevice.matmul` and `GpuDevice.batched_matmul` for a device without a BLAS library."""
    product = _matrix_product(device, batch, m, n, k, a.leading, a.transposed, b.leading, b.transposed, c.leading)
    product(a.array, b.array, c.array, starts=(a.offset, b.offset, c.offset), accumulate=accumulate)


@functools.lru_cache(maxsize=1024)
def _matrix_product(
    device: LaunchingDevice,
    batch: int,
    m: int,
    n: int,
    k: int,
    lda: int,
    transpose_a: bool,
    ldb: int,
    transpose_b: bool,
    ldc: int,
) -> Product:
    a_row, a_depth = (1, lda) if transpose_a else (lda, 1)
    b_depth, b_column = (1, ldb) if transpose_b else (ldb, 1)
    return Product(
        device,
        rows=Axis((1, 1, m), a=Form(inner=a_row), c=Form(inner=ldc)),
        columns=Axis((1, 1, n), b=Form(inner=b_column), c=Form(inner=1)),
        depth=Axis((1, 1, k), a=Form(inner=a_depth), b=Form(inner=b_depth)),
        a_along_depth=not transpose_a,
        b_along_depth=transpose_b,
        batch=batch,
        batch_strides=(m * k, k * n, m * n),
    )
