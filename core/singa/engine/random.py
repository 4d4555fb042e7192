"""The one random generator: Philox4x32-10 (Salmon et al., 2011).

A random word is a pure function of its coordinates, so every engine, layout, rank and resumed run sees the same one.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _checks

__all__: list[str] = []

_WORD_MASK = 2**32 - 1
_BLOCKS_IN_CACHE = 8192  # so many are computed at a time, to keep the temporaries in the CPU's cache


class Draw(NamedTuple):
    """The coordinates of an array of random 32-bit words.

    For element i, counted in logical row-major order, let ``j = offset + i``. The element is word ``j % 4`` of
    Philox4x32-10 with the key ``(low(seed), high(seed))`` and the counter
    ``(low(j // 4), high(j // 4), call, stream)``. Here `low` and `high` are the two 32-bit halves of a number.
    """

    seed: int
    stream: int
    call: int
    offset: int = 0


def words(draw: Draw, size: int) -> NDArray[np.uint32]:
    """The first `size` words of `draw`."""
    first, skip = divmod(draw.offset, 4)
    blocks = np.empty(((skip + size + 3) // 4, 4), np.uint32)
    for start in range(0, len(blocks), _BLOCKS_IN_CACHE):
        part = blocks[start : start + _BLOCKS_IN_CACHE]
        index = np.arange(len(part), dtype=np.uint64) + np.uint64(first + start)
        a, b, c, d = index & _WORD_MASK, index >> 32, np.full_like(index, draw.call), np.full_like(index, draw.stream)
        key0, key1 = draw.seed & _WORD_MASK, draw.seed >> 32
        for _ in range(10):
            p, q = a * 0xD2511F53, c * 0xCD9E8D57
            a, b, c, d = (q >> 32) ^ b ^ key0, q & _WORD_MASK, (p >> 32) ^ d ^ key1, p & _WORD_MASK
            key0, key1 = (key0 + 0x9E3779B9) & _WORD_MASK, (key1 + 0xBB67AE85) & _WORD_MASK
        part.T[:] = a, b, c, d
    return blocks.reshape(-1)[skip : skip + size]


@dataclass
class Stream:
    """The random state of one consumer, such as a layer. A checkpoint has to store only these three numbers."""

    seed: int
    number: int
    calls: int = 0

    def next_draw(self, sample_size: int = 0) -> Draw:
        """The stream's next draw.

        With `sample_size`, the elements in one sample, the draw starts at this rank's first sample of the global batch.
        """
        draw = Draw(self.seed, self.number, self.calls & _WORD_MASK, _first_sample.get() * sample_size)
        self.calls += 1
        return draw

    def initial_draw(self, index: int) -> Draw:
        """The draw that initializes a layer's parameter number `index`.

        Its call numbers count down from the largest, so that they do not collide with those of `next_draw`.
        """
        return Draw(self.seed, self.number, _WORD_MASK - index)


_first_sample = ContextVar("first_sample", default=0)
_fills = Stream(0, 0)
_stream_numbers = itertools.count(1)


def seed(value: int) -> None:
    """Set the seed of new streams, and restart their numbering. Existing streams keep their seed."""
    global _fills, _stream_numbers
    _fills = Stream(_checks.integer("seed", value, 0, 2**64 - 1), 0)
    _stream_numbers = itertools.count(1)


def new_stream() -> Stream:
    return Stream(_fills.seed, next(_stream_numbers))


def fill_stream() -> Stream:
    """The stream shared by `Tensor.uniform` and the other random fills."""
    return _fills


@contextmanager
def batch_offset(first_sample: int) -> Iterator[None]:
    """Within the block, treat each batch as the part of a global batch that starts at sample `first_sample`."""
    token = _first_sample.set(first_sample)
    try:
        yield
    finally:
        _first_sample.reset(token)
