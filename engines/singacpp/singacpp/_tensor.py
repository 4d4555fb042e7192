"""The operations behind `singa.tensor`, and the embedding lookup."""

import math

from singa.engine import Device, Draw, RowSparse, specs
from singacpp._kernel import NativeKernel, Wanted
from singacpp._layout import (
    Floats,
    Indices,
    address,
    contiguous,
    copied,
    copy_into,
    empty,
    from_contiguous,
    indices,
    is_channels_last,
    row_major,
)
from singacpp._native import check, floats, lib


class Elementwise(NativeKernel[specs.Elementwise]):
    def __init__(self, spec: specs.Elementwise, device: Device) -> None:
        super().__init__(spec, device)
        sizes = spec.shape if spec.operand in ("row", "column") else (1, math.prod(spec.shape))
        self._operation = getattr(lib, f"OP_{spec.op.upper()}"), *sizes
        self._b_strides = spec.operand == "column", spec.operand in ("row", "full")

    def forward(self, a: Floats, b: Floats | None, alpha: float, beta: float) -> tuple[Floats, None]:
        channels_last = is_channels_last(a)
        a = contiguous(a, channels_last)
        if b is not None:
            b = contiguous(b, channels_last and self.spec.operand == "full")
        y = empty(a.shape)
        check(lib.elementwise(*self._operation, floats(a), floats(b), *self._b_strides, alpha, beta, floats(y)))
        return from_contiguous(y, channels_last), None


class Reduce(NativeKernel[specs.Reduce]):
    def __init__(self, spec: specs.Reduce, device: Device) -> None:
        super().__init__(spec, device)
        self._op = getattr(lib, f"REDUCE_{spec.op.upper()}")

    def forward(self, x: Floats) -> tuple[Floats, None]:
        axis = self.spec.axis
        if x.shape[1] == 1 or (x.flags.f_contiguous and not x.flags.c_contiguous):
            x, axis = x.T, None if axis is None else 1 - axis
        rows, cols = (1, x.size) if axis is None else x.shape
        function, y = (lib.reduce_columns, empty((cols,))) if axis == 0 else (lib.reduce_rows, empty((rows,)))
        check(function(self._op, rows, cols, floats(row_major(x)), cols, floats(y)))
        return y, None


class Transpose(NativeKernel[specs.Transpose]):
    def forward(self, x: Floats) -> tuple[Floats, None]:
        return copied(x.transpose(self.spec.axes)), None


class Copy(NativeKernel[specs.Copy]):
    def forward(self, target: Floats, source: Floats, target_start: int, source_start: int) -> tuple[None, None]:
        leading, length = (slice(None),) * self.spec.axis, self.spec.length
        copy_into(
            target[*leading, target_start : target_start + length],
            source[*leading, source_start : source_start + length],
        )
        return None, None


class Random(NativeKernel[specs.Random]):
    def __init__(self, spec: specs.Random, device: Device) -> None:
        super().__init__(spec, device)
        self._distribution = getattr(lib, f"RANDOM_{spec.distribution.upper()}")

    def forward(self, draw: Draw, a: float, b: float) -> tuple[Floats, None]:
        y = empty((self.spec.size,))
        check(lib.random_fill(draw, self._distribution, a, b, y.size, floats(y)))
        return y, None


class Scatter(NativeKernel[specs.Scatter]):
    def forward(self, ids: Indices, values: Floats) -> tuple[Floats, None]:
        y = empty((self.spec.rows, self.spec.width))
        check(lib.scatter_rows(len(ids), *y.shape, indices(ids), floats(row_major(values)), floats(y)))
        return y, None


class Embedding(NativeKernel[specs.Embedding]):
    def forward(self, ids: Indices, table: Floats) -> tuple[Floats, Indices]:
        y, strides = empty((len(ids), self.spec.width)), [stride // table.itemsize for stride in table.strides]
        check(lib.gather_rows(*y.shape, indices(ids), address(table), *strides, floats(y)))
        return y, ids

    def backward(self, ids: Indices, dy: Floats, wanted: Wanted) -> tuple[None, RowSparse]:
        return None, RowSparse(ids, dy)
