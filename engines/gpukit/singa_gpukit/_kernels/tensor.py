"""The operations behind `singa.tensor`, and table look-ups."""

import math
from collections.abc import Iterable

import numpy as np

from singa.engine import Array, RowSparse, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted, function, zeros
from singa_gpukit._kernels.sweep import as_one, by_channel
from singa_gpukit._launching import ceil_div, divisors, upload_plan

_OPERATIONS = (
    *("abs", "exp", "log", "sigmoid", "sign", "sqrt", "square", "tanh", "clamp"),
    *("add", "sub", "rsub", "mul", "div", "rdiv", "pow", "lt", "le", "gt", "ge", "axpby"),
)
"""In the order of tensor.cl's enum."""

_TILE = 32  # as in tensor.cl


class Elementwise(GpuKernel[specs.Elementwise]):
    def forward(self, a: Array, b: Array | None, alpha: float, beta: float) -> Result:
        op, y = self.op, self.device.empty(self.op.shape)
        spread = op.shape[1] if op.operand == "column" else 1, 1 if b is None else b.size
        self.each("tensor.elementwise", y.size, a, b, y, y.size, _OPERATIONS.index(op.op), *spread, alpha, beta)
        return y, None


class Reduce(GpuKernel[specs.Reduce]):
    def forward(self, x: Array) -> Result:
        op = self.op
        if op.axis is None:
            return as_one(self.device, x.size).sum(x, op.op), None
        return by_channel(self.device, op.shape if op.axis == 0 else (1, *op.shape)).sum(x, op.op), None


class Transpose(GpuKernel[specs.Transpose]):
    """``y = x.transpose(spec.axes)``, as a new row-major array."""

    def __init__(self, spec: specs.Transpose, device: GpuDevice) -> None:
        super().__init__(spec, device)
        sizes, strides = _merged_axes(spec)
        self._tiles = 0
        if strides[3] == 1:
            self._plan = upload_plan(device, *divisors(*sizes[::-1]), *strides[::-1])
            return
        contiguous = strides.index(1)
        first, second = (axis for axis in range(3) if axis != contiguous)
        output_strides = [math.prod(sizes[axis + 1 :]) for axis in range(3)]
        counts = ceil_div(sizes[3], _TILE), ceil_div(sizes[contiguous], _TILE), sizes[second]
        self._tiles = math.prod(counts) * sizes[first]
        self._plan = upload_plan(
            device,
            *(sizes[3], sizes[contiguous], strides[3], output_strides[contiguous]),
            *divisors(*counts),
            *(strides[first], strides[second], output_strides[first], output_strides[second]),
        )

    def forward(self, x: Array) -> Result:
        y = self.device.empty(self.op.output_shape)
        if self._tiles:
            function(self.device, "tensor.transpose")(self._tiles, self._plan, x, y)
        else:
            self.each("tensor.permute", y.size, self._plan, x, y, y.size)
        return y, None


def _merged_axes(op: specs.Transpose) -> tuple[list[int], list[int]]:
    """The output's sizes and the input's strides along them, as four axes. Axes that stay adjacent are merged."""
    sizes, strides = [1] * 4, [0, 0, 0, 1 if math.prod(op.shape) == 1 else 0]
    for axis in op.axes:
        size, stride = op.shape[axis], math.prod(op.shape[axis + 1 :])
        if size == 1:
            continue
        if strides[-1] == size * stride:
            sizes[-1], strides[-1] = sizes[-1] * size, stride
        else:
            sizes.append(size)
            strides.append(stride)
    return sizes[-4:], strides[-4:]


class Copy(GpuKernel[specs.Copy]):
    @classmethod
    def sizes(cls, op: specs.Copy) -> Iterable[int]:
        return math.prod(op.target_shape), math.prod(op.source_shape)

    def forward(self, target: Array, source: Array, target_start: int, source_start: int) -> Result:
        op = self.op
        inner = math.prod(op.source_shape[op.axis + 1 :])
        run = op.length * inner
        if size := math.prod(op.source_shape[: op.axis]) * run:
            into = target, target_start * inner, op.target_shape[op.axis] * inner
            out_of = source, source_start * inner, op.source_shape[op.axis] * inner
            self.each("tensor.copy", size, *into, *out_of, run, size)
        return None, None


class Embedding(GpuKernel[specs.Embedding]):
    @classmethod
    def sizes(cls, op: specs.Embedding) -> Iterable[int]:
        return op.count * op.width, op.rows * op.width

    def forward(self, ids: Array, table: Array) -> Result:
        y = self.device.empty((self.op.count, self.op.width))
        self.each("tensor.gather", y.size, self.indices(ids), table, y, y.size, self.op.width)
        return y, ids

    def backward(self, ids: Array, dy: Array, wanted: Wanted) -> Arrays:
        return None, RowSparse(ids, dy)


class Scatter(GpuKernel[specs.Scatter]):
    """The host sorts the ids, so that one work-item adds up each element, in order and without atomics."""

    @classmethod
    def sizes(cls, op: specs.Scatter) -> Iterable[int]:
        return op.count * op.width, op.rows * op.width

    def forward(self, ids: Array, values: Array) -> Result:
        y = zeros(self.device, (self.op.rows, self.op.width))
        self.device.call(self._add_rows, ids, values, y)
        return y, None

    def _add_rows(self, ids: Array, values: Array, y: Array) -> None:
        order = ids.argsort(kind="stable")
        rows, starts = np.unique(ids[order], return_index=True)
        tables = map(self.indices, (rows, np.append(starts, len(ids)), order))
        size = len(rows) * self.op.width
        self.each("tensor.scatter", size, *tables, values, y, size, self.op.width)
