"""Readers, and the decorators that make one from another.

A reader is a function of no arguments that returns a fresh iterable. The trainer calls it once for each pass, and needs
one whose items are batches. A PyTorch DataLoader is a reader as it is.

>>> list(batch(firstn(lambda: range(100), 5), 2)())
[[0, 1], [2, 3], [4]]
"""

from singa.reader._decorators import ComposeNotAligned, batch, chain, compose, firstn, map_readers, shuffle
from singa.reader._prefetch import buffered, xmap_readers
from singa.reader._source import Pass, Reader, Share, Source

__all__ = [
    "ComposeNotAligned",
    "Pass",
    "Reader",
    "Share",
    "Source",
    "batch",
    "buffered",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "shuffle",
    "xmap_readers",
]
