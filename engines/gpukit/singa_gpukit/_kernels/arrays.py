"""Reductions over axes, batched products and strided copies."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from singa.engine import Array, specs
from singa.errors import EngineError
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import LARGEST_ARRAY, GpuKernel, ProductKernel, Result, function
from singa_gpukit._launching import COALESCED, ceil_div, divisors, power_of_two, upload_plan
from singa_gpukit._product import Matrix
from singa_gpukit._tuning import Tuning

_REDUCTIONS = ("sum", "max", "min")  # in the order of arrays.cl's enum
_FEWEST_TERMS, _MOST_TERMS = 8, 256  # for one work-item
_GROUPS_PER_UNIT = 8
_TILE = 32  # as in arrays.cl


class _Pass(NamedTuple):
    """The sizes that ``reduce_axis`` takes, in its order."""

    outputs: int
    length: int
    inner: int
    part: int
    parts: int
    lanes: int
    team: int


class ReduceAxes(GpuKernel[specs.ReduceAxes]):
    """Each run of neighbouring axes is reduced in turn, the longest first, and a long one in several passes."""

    def __init__(self, spec: specs.ReduceAxes, device: GpuDevice) -> None:
        super().__init__(spec, device)
        axes = [axis for axis, size in enumerate(spec.shape) if size > 1]
        runs = [(reduced, list(run)) for reduced, run in itertools.groupby(axes, spec.axes.__contains__)]
        sizes = [math.prod(spec.shape[axis] for axis in run) for _, run in runs]
        self._passes: list[_Pass] = []
        for n in sorted((n for n, (reduced, _) in enumerate(runs) if reduced), key=lambda n: -sizes[n]):
            self._passes += _passes(device.tuning, math.prod(sizes[:n]), sizes[n], math.prod(sizes[n + 1 :]))
            sizes[n] = 1
        self._passes = self._passes or list(_passes(device.tuning, 1, 1, math.prod(sizes)))  # a copy

    def forward(self, x: Array) -> Result:
        launch, reduction = function(self.device, "arrays.reduce_axis"), _REDUCTIONS.index(self.op.op)
        for sizes in self._passes:
            y = self.device.empty((sizes.outputs,))
            launch(ceil_div(sizes.outputs * sizes.team, self.device.tuning.group), x, y, *sizes, reduction)
            x = y
        return x.reshape(self.op.output_shape), None


def _passes(tuning: Tuning, outer: int, length: int, inner: int) -> Iterator[_Pass]:
    """The passes that reduce the middle axis of ``(outer, length, inner)``."""
    work_items = _GROUPS_PER_UNIT * tuning.units * tuning.group
    terms = min(max(outer * length * inner // work_items, _FEWEST_TERMS), _MOST_TERMS)
    lanes = min(tuning.group, COALESCED, power_of_two(inner))
    team = min(tuning.group // lanes, power_of_two(ceil_div(length, _FEWEST_TERMS)))
    parts = ceil_div(length, team * terms)
    yield _Pass(outer * parts * inner, length, inner, min(team * terms, length), parts, lanes, team)
    if parts > 1:
        yield from _passes(tuning, outer, parts, inner)


class BatchedMatmul(ProductKernel[specs.BatchedMatmul]):
    @classmethod
    def sizes(cls, op: specs.BatchedMatmul) -> Iterable[int]:
        return [math.prod(op.batch) * size for size in (op.m * op.k, op.k * op.n, op.m * op.n)]

    def forward(self, a: Array, b: Array) -> Result:
        op = self.op
        y = self.device.empty((*op.batch, op.m, op.n))
        matrices = Matrix(a, a.shape[-1], 0, op.transpose_a), Matrix(b, b.shape[-1], 0, op.transpose_b), Matrix(y, op.n)
        if (batch := math.prod(op.batch)) == 1:
            self.products.matmul(op.m, op.n, op.k, *matrices)
        else:
            self.products.batched_matmul(batch, op.m, op.n, op.k, *matrices)
        return y, None


class _CopyAxis(NamedTuple):
    """One axis of a copy, and its strides in the target and in the source."""

    size: int
    target: int
    source: int


class StridedCopy(GpuKernel[specs.StridedCopy]):
    """If the target and the source are densest along different axes, tiles are transposed in local memory."""

    def __init__(self, spec: specs.StridedCopy, device: GpuDevice) -> None:
        super().__init__(spec, device)
        axes = _merged_axes(spec)
        long = [axis for axis in axes if axis.source and axis.size >= _TILE // 4]
        densest = min(long, key=lambda axis: abs(axis.source), default=axes[0])  # in the source
        if axes[0] in long and densest is not axes[0]:
            tiled, others = [axes[0], densest], [axis for axis in axes[1:] if axis is not densest]
            axes = [axis._replace(size=ceil_div(axis.size, _TILE)) for axis in tiled] + others
            self._name, self._sizes = "arrays.copy_transposed", [axis.size for axis in tiled]
            self._groups = math.prod(axis.size for axis in axes)
        else:
            self._name, self._sizes = "arrays.copy_strided", [math.prod(spec.shape)]
            self._groups = device.groups(self._sizes[0])
        fields = (field for size, *strides in axes for field in (*divisors(size), *strides))
        self._axes = upload_plan(device, *fields), len(axes)

    @classmethod
    def sizes(cls, op: specs.StridedCopy) -> Iterable[int]:
        yield math.prod(op.shape)
        for strides in op.target_strides, op.source_strides:
            yield sum((size - 1) * abs(stride) for size, stride in zip(op.shape, strides, strict=True))

    def forward(self, target: Array, source: Array, target_start: int, source_start: int) -> Result:
        if (size := max(target.size, source.size)) > LARGEST_ARRAY:  # the spec lacks these sizes, so `declines` cannot
            raise EngineError(f"{self.device} cannot index an array of {size:,} elements: {LARGEST_ARRAY:,} at most.")
        places = target, target_start, source, source_start
        function(self.device, self._name)(self._groups, *self._axes, *places, *self._sizes)
        return None, None


def _merged_axes(op: specs.StridedCopy) -> list[_CopyAxis]:
    """At least one axis, by increasing stride in the target. Axes that are contiguous in both arrays are merged."""
    axes = map(_CopyAxis, op.shape, op.target_strides, op.source_strides)
    merged: list[_CopyAxis] = []
    for axis in sorted((axis for axis in axes if axis.size > 1), key=lambda axis: abs(axis.target)):
        if merged and axis[1:] == (merged[-1].size * merged[-1].target, merged[-1].size * merged[-1].source):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return merged or [_CopyAxis(1, 0, 0)]
