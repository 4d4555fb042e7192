"""Batch, layer, group, local response and L2 normalization, and softmax."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted
from singa_gpukit._kernels.pointwise import add
from singa_gpukit._kernels.sweep import by_channel, by_row
from singa_gpukit._program import pack_for

_STATISTICS_FLOATS, _MOMENTS_FLOATS = 3, 4  # the sizes of moments.h's Statistics and Moments

# Each team combines its channel's partial results for itself, provided that it has this many values to read for each
# of them. Otherwise a separate launch combines them once.
_VALUES_PER_PARTIAL = 16


class BatchNorm(GpuKernel[specs.BatchNorm]):
    """Batch normalization, alone or with a merge and a relu, which cost no further pass over memory."""

    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._sweep = by_channel(device, self.op.shape)
        self._count = math.prod(self.op.shape) // self.op.shape[1]
        self._has_many_parts = self._sweep.parts > max(self._count // (self._sweep.parts * _VALUES_PER_PARTIAL), 1)
        self._other_count = spec.arity - self.op.arity

    @classmethod
    def sizes(cls, op: specs.BatchNorm) -> list[int]:
        return [math.prod(op.shape), _MOMENTS_FLOATS * op.shape[1]]

    def forward(self, x: Array, gamma: Array, beta: Array, mean: Array, var: Array, *others: Array) -> Result:
        return self.forward_into((mean, var), x, gamma, beta, mean, var, *others)

    def forward_into(self, targets: Sequence[Array], *arguments: Array) -> Result:
        """`forward`, with the new running statistics written to `targets`."""
        (x, gamma, beta, mean, var, *others), op, device = arguments, self.op, self.device
        statistics, y = device.empty((x.shape[1], _STATISTICS_FLOATS)), device.empty(x.shape)
        measured = self._measure(x) if op.batch_statistics else (None, 0)
        numbers = self._count, op.momentum, 1 - op.momentum, op.epsilon
        epilogue = add(device, *others) if others else None, self.slope, y
        self._sweep(
            "batchnorm.normalize_forward",
            x,
            gamma,
            beta,
            mean,
            var,
            *targets,
            *measured,
            *numbers,
            statistics,
            *epilogue,
        )
        return y, (x, statistics, self.rectified_output(y), gamma)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, statistics, y, gamma), sweep, device = saved, self._sweep, self.device
        inputs = x, statistics, y, self.slope, dy
        partials, parts = (sweep.partials(), sweep.partials()), sweep.parts
        sweep("batchnorm.gradient_parts", *inputs, *partials)
        if not (wanted[0] or any(wanted[5:])):
            return None, *sweep.totals(*partials)
        if self._has_many_parts:
            partials, parts = sweep.totals(*partials), 1

        dx, dgamma, dbeta = device.empty(x.shape), device.empty(gamma.shape), device.empty(gamma.shape)
        dother = device.empty(x.shape) if any(wanted[5:]) else None
        weight = 1 / self._count if self.op.batch_statistics else 0.0
        sweep("batchnorm.normalize_backward", *inputs, gamma, *partials, parts, weight, dgamma, dbeta, dx, dother)
        return dx, dgamma, dbeta, None, None, *[dother] * self._other_count

    def _measure(self, x: Array) -> tuple[Array, int]:
        """The moments of each channel's parts, and how many parts a channel has."""
        sweep, partials = self._sweep, self._sweep.partials(_MOMENTS_FLOATS)
        sweep("batchnorm.measure_parts", x, partials)
        if not self._has_many_parts:
            return partials, sweep.parts
        combined = self.device.empty((sweep.channels, _MOMENTS_FLOATS))
        combine = by_row(self.device, sweep.channels, sweep.parts)
        combine("batchnorm.combine_parts", partials, sweep.parts, self._count, combined)
        return combined, 1


class LayerNorm(GpuKernel[specs.LayerNorm]):
    def __init__(self, spec: specs.LayerNorm, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._rows = by_row(device, *spec.shape, packed=True)

    @classmethod
    def sizes(cls, op: specs.LayerNorm) -> list[int]:
        return [math.prod(op.shape), _STATISTICS_FLOATS * op.shape[0]]

    def forward(self, x: Array, scale: Array | None, bias: Array | None) -> Result:
        op, device = self.op, self.device
        y, statistics = device.empty(x.shape), device.empty((x.shape[0], _STATISTICS_FLOATS))
        self._rows("layernorm.layernorm_forward", x, scale, bias, op.rms, op.epsilon, statistics, y)
        return y, (x, statistics, scale)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, statistics, scale), device = saved, self.device
        dx = dscale = dbias = None
        if wanted[0]:
            dx = device.empty(x.shape)
            self._rows("layernorm.layernorm_backward", x, statistics, scale, self.op.rms, dy, dx)
        if wanted[1] or wanted[2]:
            columns = by_channel(device, x.shape)
            scale_parts, bias_parts = columns.partials(), columns.partials()
            columns("layernorm.parameter_parts", x, statistics, dy, scale_parts, bias_parts)
            dscale, dbias = columns.totals(scale_parts, bias_parts)
        return dx, dscale, dbias


class GroupNorm(GpuKernel[specs.GroupNorm]):
    def __init__(self, spec: specs.GroupNorm, device: GpuDevice) -> None:
        super().__init__(spec, device)
        (batch, channels), plane = spec.shape[:2], math.prod(spec.shape[2:])
        self._group_channels, self._layout = channels // spec.groups, (plane, channels)
        packed = pack_for(device.tuning, plane) > 1
        self._groups = by_row(device, batch * spec.groups, self._group_channels * plane, packed=packed)
        self._planes = by_row(device, batch * channels, plane, packed=packed)

    @classmethod
    def sizes(cls, op: specs.GroupNorm) -> Iterable[int]:
        return math.prod(op.shape), _STATISTICS_FLOATS * op.shape[0] * op.groups

    def forward(self, x: Array, gamma: Array, beta: Array) -> Result:
        y, statistics = self.device.empty(x.shape), self.device.empty((self._groups.channels, _STATISTICS_FLOATS))
        self._groups("groupnorm.groupnorm_forward", x, gamma, beta, *self._layout, self.op.epsilon, statistics, y)
        return y, (x, statistics, gamma)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, statistics, gamma), device, dx = saved, self.device, None
        inputs, sums = (x, statistics, self._group_channels, dy), [device.empty(x.shape[:2]) for _ in range(2)]
        self._planes("groupnorm.groupnorm_plane_sums", *inputs, *sums)
        if wanted[0]:
            dx = device.empty(x.shape)
            self._groups("groupnorm.groupnorm_backward", *inputs, *sums, gamma, *self._layout, dx)
        return dx, *map(by_channel(device, x.shape[:2]).sum, sums)


class LRN(GpuKernel[specs.LRN]):
    def __init__(self, spec: specs.LRN, device: GpuDevice) -> None:
        super().__init__(spec, device)
        channels = spec.shape[1]
        self._layout = math.prod(spec.shape), channels, math.prod(spec.shape[2:]), min(spec.size // 2, channels)

    def forward(self, x: Array) -> Result:
        op, y = self.op, self.device.empty(x.shape)
        bases = self.device.empty(x.shape) if op.training else None
        self.each("normalization.lrn_forward", x.size, x, y, bases, *self._layout, op.k, op.alpha / op.size, op.beta)
        return y, (x, y, bases)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        op, dx = self.op, self.device.empty(dy.shape)
        self.each("normalization.lrn_backward", dy.size, *saved, dy, dx, *self._layout, op.alpha / op.size, op.beta)
        return (dx,)


class Softmax(GpuKernel[specs.Softmax]):
    def forward(self, x: Array) -> Result:
        y = self.device.empty(x.shape)
        by_row(self.device, *x.shape)("normalization.softmax_forward", x, y)
        return y, y

    def backward(self, y: Array, dy: Array, wanted: Wanted) -> Arrays:
        dx = self.device.empty(y.shape)
        by_row(self.device, *y.shape)("normalization.softmax_backward", y, dy, dx)
        return (dx,)


class L2Norm(GpuKernel[specs.L2Norm]):
    def forward(self, x: Array) -> Result:
        y, norms = self.device.empty(x.shape), self.device.empty(x.shape[:1])
        by_row(self.device, *x.shape)("normalization.l2norm_forward", x, math.sqrt(self.op.epsilon), y, norms)
        return y, (y, norms)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        dx = self.device.empty(dy.shape)
        by_row(self.device, *dy.shape)("normalization.l2norm_backward", *saved, dy, dx)
        return (dx,)
