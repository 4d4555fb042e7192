"""Dropout, and arrays of random numbers."""

import math
from collections.abc import Iterable

from singa.engine import Array, Draw, specs
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted, stream
from singa_gpukit._launching import ceil_div

_WORD = 2**32 - 1
_DISTRIBUTIONS = ("uniform", "bernoulli", "gaussian")


def philox_words(draw: Draw) -> tuple[int, ...]:
    """The two words of Philox's key, and the last two of its counter."""
    return draw.seed & _WORD, draw.seed >> 32, draw.call & _WORD, draw.stream & _WORD


class Dropout(GpuKernel[specs.Dropout]):
    """The mask is never stored: the backward pass draws it again."""

    def forward(self, x: Array, draw: Draw) -> Result:
        y = self.device.empty(x.shape)
        self.device.call(self._drop, x, y, draw)
        return y, draw

    def _drop(self, x: Array, y: Array, draw: Draw) -> None:
        op = self.op
        block, skip = divmod(draw.offset, 4)
        mask = (op.threshold, 1 / (1 - op.rate)) if op.rate < 1 else (0, 0.0)
        position = *philox_words(draw), block & _WORD, block >> 32, skip
        stream(self.device, "random.dropout", skip + x.size, x, y, x.size, *position, *mask, run=skip)

    def backward(self, draw: Draw, dy: Array, wanted: Wanted) -> Arrays:
        return self.forward(dy, draw)[:1]


class Random(GpuKernel[specs.Random]):
    @classmethod
    def sizes(cls, op: specs.Random) -> Iterable[int]:
        return [op.size]

    def forward(self, draw: Draw, a: float, b: float) -> Result:
        y = self.device.empty((self.op.size,))
        self.device.call(self._fill, y, draw, a, b)
        return y, None

    def _fill(self, y: Array, draw: Draw, a: float, b: float) -> None:
        op = self.op
        if op.distribution == "bernoulli":
            a = math.ceil(a * 2**24) / 2**24  # exact in float32, and `u < a` holds for the same values of u
        distribution = _DISTRIBUTIONS.index(op.distribution)
        self.each("random.sample", ceil_div(op.size, 4), y, op.size, *philox_words(draw), distribution, a, b)
