"""The two things that a forward pass changes, random streams and running statistics, and the way back from both."""

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from singa.engine.random import Draw, Stream
from singa.engine.storage import Storage
from singa.graph._value import Data
from singa.tensor import compute


class Changes:
    """Notes all that is changed within a block, by layers at any depth. If the block fails, that is undone."""

    __slots__ = ("__weakref__", "_outer", "_token", "steps")

    def __enter__(self) -> Self:
        self.steps: list[Callable[[], object]] = []
        self._outer, self._token = _innermost(), _current.set(weakref.ref(self))
        return self

    def __exit__(self, error: object, *details: object) -> None:
        _current.reset(self._token)
        if error is not None:
            self.undo()
        elif self._outer is not None:
            self._outer.steps += self.steps

    def undo(self) -> None:
        """Put everything back as it was before the block."""
        while self.steps:
            self.steps.pop()()


# It is weak, because Ctrl-C can end a block without its `__exit__`. That block must not collect steps for ever.
_current: ContextVar[weakref.ref[Changes] | None] = ContextVar("changes", default=None)


def _innermost() -> Changes | None:
    reference = _current.get()
    return reference() if reference else None


def next_draw(stream: Stream, sample_size: int) -> Draw:
    _on_undo(functools.partial(setattr, stream, "calls", stream.calls))
    return stream.next_draw(sample_size)


def store(storage: Storage, data: Data) -> None:
    """Give `storage` new contents. Its old array is all that the way back needs, so nothing is copied."""
    earlier = compute.clone(storage.array, storage.device) if storage.exported else storage.array
    _on_undo(functools.partial(_put, storage, earlier, borrowed=True))
    _put(storage, data, borrowed=False)


def _put(storage: Storage, data: Data, *, borrowed: bool) -> None:
    if storage.exported:  # another library shares the memory
        compute.overwrite(storage.array, data, storage.device)
        storage.written()
    else:
        storage.replace(data, storage.device)
        storage.borrowed = borrowed


def _on_undo(step: Callable[[], object]) -> None:
    if changes := _innermost():
        changes.steps.append(step)
