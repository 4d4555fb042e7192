"""What a reader may know of the pass that it serves, and how the trainer opens one."""

import contextvars
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign
from singa.engine import random
from singa.errors import ArgumentTypeError, StateError

Reader: TypeAlias = Callable[[], Iterable[Any]]

SKIPPED = object()


@dataclass(frozen=True)
class Pass:
    """One pass over the data, as one rank sees it. Its random numbers depend on `seed` and `number` alone."""

    seed: int = 0
    number: int = 0
    skip: int = 0
    """How many batches of this pass a resumed run has already trained on."""
    rank: int = 0
    ranks: int = 1

    def share(self, size: int) -> slice:
        """This rank's samples in a batch of `size`. A rank that would get none gets the first, as a dummy."""
        if self.rank >= size:
            return slice(0, 1)
        each, rest = divmod(size, self.ranks)
        start = self.rank * each + min(self.rank, rest)
        return slice(start, start + each + (self.rank < rest))

    def permutation(self, size: int, key: int = 0) -> NDArray[np.intp]:
        """The numbers below `size`, shuffled. Each `key` gives another order."""
        return np.argsort(self._bits(size, f"permutation {int(key)}"), kind="stable")

    def uniform(self, shape: int | tuple[int, ...], key: int = 0) -> NDArray[np.float64]:
        """Numbers from 0 up to 1. Each `key`, such as a sample's index, gives different ones."""
        size = math.prod(shape) if isinstance(shape, tuple) else shape
        fractions: NDArray[np.float64] = (self._bits(size, f"uniform {int(key)}") >> np.uint64(11)) * 2.0**-53
        return fractions.reshape(shape)

    def _bits(self, size: int, purpose: str) -> NDArray[np.uint64]:
        words = random.words(random.Draw(_derived_seed(self.seed, purpose), 0, self.number % 2**32), 2 * size)
        bits: NDArray[np.uint64] = words[0::2].astype(np.uint64) << np.uint64(32) | words[1::2]
        return bits


class Share(NamedTuple):
    """A batch that holds only the samples `Pass.share(size)` of a global batch of `size`."""

    batch: Any
    size: int


class Source(ABC):
    """A reader of batches that is told about the pass, so that it can skip what this rank does not need.

    Give it a ``__len__`` if the number of batches is known.
    """

    @abstractmethod
    def read(self, current: Pass) -> Iterable[Any]:
        """The batches from number `current.skip` on. Each is whole, or a `Share`."""

    def __call__(self) -> Iterator[Any]:
        """All the batches, whole: a source also serves as a plain reader."""
        return (item.batch if isinstance(item, Share) else item for item in self.read(_scope().current))


class _Scope(NamedTuple):
    """How plain readers, which take no argument, learn of the pass."""

    current: Pass
    seed: int
    branches: Iterator[int]

    def branch(self) -> int:
        """A seed for the next reader that is opened in this scope. A resumed run opens them in the same order."""
        return _derived_seed(self.seed, f"branch {next(self.branches)}")


_open_scope: contextvars.ContextVar[_Scope] = contextvars.ContextVar("open_scope")


def _scope() -> _Scope:
    if scope := _open_scope.get(None):
        return scope
    draw = random.fill_stream().next_draw()  # outside a trainer, each call counts as a new pass
    return _Scope(Pass(draw.seed, draw.call), draw.seed, itertools.count())


def _derived_seed(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:8], "little")


def own_pass() -> Pass:
    """The current pass, with a seed that no other reader in it has."""
    scope = _scope()
    return replace(scope.current, seed=scope.branch())


def thread_context() -> contextvars.Context:
    """A context for a reader that runs in a thread. It derives its own seeds, so timing cannot change them."""
    context = contextvars.copy_context()
    if scope := _open_scope.get(None):
        context.run(_open_scope.set, _Scope(scope.current, scope.branch(), itertools.count()))
    return context


def require_reader(what: str, reader: Any) -> Reader:
    if not callable(reader) and not _foreign.is_instance(reader, "torch.utils.data", "DataLoader"):
        cure = "Pass its batches(batch_size)." if hasattr(reader, "batches") else "For a list, pass `lambda: the_list`."
        raise ArgumentTypeError(
            f"{what} must be a function that returns a fresh iterable, got {_checks.kind_of(reader)}. {cure}"
        )
    return reader  # type: ignore[no-any-return]


def iterate(reader: Reader) -> Generator[Any, None, None]:
    """The reader's items. Closing this closes the reader's own generator."""
    items = reader() if callable(reader) else reader
    if _foreign.is_instance(items, "pandas", "DataFrame"):  # it would give the names of its columns
        raise ArgumentTypeError("A reader returned a DataFrame. Return [(inputs, labels)], or zip(rows, labels).")
    if not hasattr(items, "__iter__") and not hasattr(items, "__getitem__"):
        raise ArgumentTypeError(f"A reader must return an iterable, got {_checks.kind_of(items)}.")
    yield from items


def batches(reader: Reader, current: Pass) -> Generator[Any, None, None]:
    """One pass of `reader` from batch `current.skip` on.

    A plain reader gets there by reading the earlier ones. Each gives `SKIPPED`, so that the caller may stop meanwhile.
    """
    context = contextvars.copy_context()
    context.run(_open_scope.set, _Scope(Pass(current.seed, current.number), current.seed, itertools.count()))
    if isinstance(reader, Source):
        items, owed = iterate(lambda: reader.read(current)), 0
    else:
        items, owed = iterate(reader), current.skip
    end = object()
    try:
        while (item := context.run(next, items, end)) is not end:
            yield SKIPPED if owed else item
            owed = max(owed - 1, 0)
    finally:
        context.run(items.close)
    if owed:
        raise StateError(
            f"The run resumes after batch {current.skip} of its pass, but the reader has only {current.skip - owed}. "
            "Resume with the same data and batch size."
        )
