"""Convolution and pooling: the operations that slide a window over an image."""

import functools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import Arrays, Reference, Result, Wanted, per_channel, total
from singa.engine.device import Array

# Samples are unfolded a few at a time, which bounds the memory and keeps the columns in the cache.
_UNFOLDED_ELEMENTS = 1 << 20


class PaddedImages:
    """A buffer for `batch` padded images, with two views of it.

    `image` is the part inside the padding, and `windows` is ``(N, C, kh, kw, H', W')``, for an output of H' × W' cells.
    """

    def __init__(self, spec: specs.Convolution | specs.Pooling, batch: int, dtype: str, fill: float = 0) -> None:
        dilation = spec.dilation if isinstance(spec, specs.Convolution) else (1, 1)
        (_, channels, height, width), (top, left), counts = spec.shape, spec.pad, spec.output_shape[2:]
        axes = zip((top + height, left + width), counts, spec.stride, spec.kernel, dilation, strict=True)
        sizes = [max(end, (count - 1) * s + (k - 1) * d + 1) for end, count, s, k, d in axes]
        self._buffer = np.full((batch, channels, *sizes), fill, dtype)
        self.image = self._buffer[:, :, top : top + height, left : left + width]
        outer, inner = self._buffer.strides[:2], self._buffer.strides[2:]
        strides = *outer, *np.multiply(inner, dilation), *np.multiply(inner, spec.stride)
        self.windows = np.lib.stride_tricks.as_strided(self._buffer, (batch, channels, *spec.kernel, *counts), strides)

    def holding(self, x: Array) -> Self:
        """Copy `x` into the image, and return this object."""
        self.image[...] = x
        return self

    def taps(self) -> Iterator[Array]:
        """For each cell of the kernel, in row-major order, a view of that cell in all windows."""
        return _taps(self.windows)


def _taps(windows: Array) -> Iterator[Array]:
    return (windows[:, :, row, column] for row, column in np.ndindex(*windows.shape[2:4]))


class Convolution(Reference[specs.Convolution]):
    def forward(self, x: Array, weight: Array, bias: Array) -> Result:
        spec, filters = self.spec, self.by_group(weight)
        y = self.device.empty(spec.output_shape, spec.dtype)
        for part in self._batch_slices():
            np.matmul(filters, self._unfold(x[part]), out=self._grouped(y[part]))
        if bias is not None:
            y += per_channel(bias, 4)
        return y, (x, filters)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, filters), spec = saved, self.spec
        dx = self.device.empty(spec.shape, spec.dtype) if wanted[0] else None
        dweight = np.zeros(filters.shape)
        for part in self._batch_slices():
            gradient = self._grouped(np.ascontiguousarray(dy[part]))
            if dx is not None:
                dx[part] = self._fold(filters.mT @ gradient)
            if wanted[1]:
                for sample_gradient, columns in zip(gradient, self._unfold(x[part]), strict=True):
                    dweight += sample_gradient @ columns.mT
        dbias = self.rounded(total(dy, (0, 2, 3))) if spec.bias else None
        return dx, self.rounded(dweight).reshape(spec.weight_shape) if wanted[1] else None, dbias

    def by_group(self, weight: Array) -> Array:
        """`weight` as one matrix for each group, with a row for each filter."""
        return np.ascontiguousarray(weight).reshape(self.spec.groups, -1, weight.shape[1])

    def _batch_slices(self) -> Iterator[slice]:
        spec = self.spec
        step = max(1, _UNFOLDED_ELEMENTS // math.prod((spec.shape[1], *spec.kernel, *spec.output_shape[2:])))
        return (slice(start, start + step) for start in range(0, spec.shape[0], step))

    def _grouped(self, array: Array) -> Array:
        """``(N, ..., H', W')`` as one matrix for each sample and group, with a column for each window."""
        return array.reshape(len(array), self.spec.groups, -1, math.prod(array.shape[-2:]))

    def _unfold(self, x: Array) -> Array:
        return self._grouped(PaddedImages(self.spec, len(x), self.spec.dtype).holding(x).windows.copy())

    def _fold(self, columns: Array) -> Array:
        padded = PaddedImages(self.spec, len(columns), self.spec.dtype)
        for tap, values in zip(padded.taps(), _taps(columns.reshape(padded.windows.shape)), strict=True):
            tap += values
        return padded.image


class Pooling(Reference[specs.Pooling]):
    def forward(self, x: Array) -> Result:
        spec = self.spec
        if spec.mode == "average":
            padded = PaddedImages(spec, len(x), "float64").holding(x)
            return self.rounded(sum(padded.taps()) / self._divisors()), None
        padded = PaddedImages(spec, len(x), spec.dtype, -np.inf).holding(x)
        y = functools.reduce(np.maximum, padded.taps(), -np.inf)
        return y, (padded, y)

    def backward(self, saved: tuple[PaddedImages, Array], dy: Array, wanted: Wanted) -> Arrays:
        spec = self.spec
        if spec.mode == "average":
            dx, share = PaddedImages(spec, len(dy), "float64"), dy / self._divisors()
            for tap in dx.taps():
                tap += share
            return (self.rounded(dx.image),)
        (x, y), dx = saved, PaddedImages(spec, len(dy), spec.dtype)
        unclaimed = np.ones(y.shape, bool)
        in_image = PaddedImages(spec, 1, "bool").holding(True)
        for tap, values, real in zip(dx.taps(), x.taps(), in_image.taps(), strict=True):
            wins = ((values == y) | np.isnan(values)) & real & unclaimed
            unclaimed ^= wins
            tap += np.where(wins, dy, 0)
        return (dx.image,)

    def _divisors(self) -> Array:
        spec, cells = self.spec, []
        for n, k, s, p, count in zip(
            spec.shape[2:], spec.kernel, spec.stride, spec.pad, spec.output_shape[2:], strict=True
        ):
            starts = np.arange(count) * s - p
            low, high = (-p, n + p) if spec.count_include_pad else (0, n)
            cells.append(np.minimum(starts + k, high) - np.maximum(starts, low))
        return np.outer(*cells)
