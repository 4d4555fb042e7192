"""Undoing the two kinds of state that a forward pass changes: random streams and running statistics."""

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
    """A journal of what layers at any depth change within a block. If the block raises, the changes are undone."""

    __slots__ = ("__weakref__", "_outer", "_token", "undo_actions")

    def __enter__(self) -> Self:
        self.undo_actions: list[Callable[[], object]] = []
        self._outer, self._token = _innermost(), _current.set(weakref.ref(self))
        return self

    def __exit__(self, error: object, *details: object) -> None:
        _current.reset(self._token)
        if error is not None:
            self.undo()
        elif self._outer is not None:
            self._outer.undo_actions += self.undo_actions

    def undo(self) -> None:
        """Put everything back as it was before the block."""
        while self.undo_actions:
            self.undo_actions.pop()()


# The reference is weak, because Ctrl-C can end a block without its `__exit__`. That journal must not grow for ever.
_current: ContextVar[weakref.ref[Changes] | None] = ContextVar("changes", default=None)


def _innermost() -> Changes | None:
    reference = _current.get()
    return reference() if reference else None


def next_draw(stream: Stream, sample_size: int) -> Draw:
    _on_undo(functools.partial(setattr, stream, "calls", stream.calls))
    return stream.next_draw(sample_size)


def store(storage: Storage, data: Data) -> None:
    """Give `storage` new contents. An undo puts the old array back, so only an exported array has to be copied."""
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


def _on_undo(action: Callable[[], object]) -> None:
    if changes := _innermost():
        changes.undo_actions.append(action)
