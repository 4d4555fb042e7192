"""The value of ``layer.engine``. It is in this package because tensor operations, below `layer`, follow it too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from singa import _checks

__all__: list[str] = []

AUTO = "auto"


class _Scope:
    """The engine's name for the whole process, or for one `using` block."""

    def __init__(self, name: str) -> None:
        self.name = _checks.text("layer.engine", name)


# The process's scope, followed by the open blocks of all threads. A thread with no block of its own uses the last one.
_scopes = [_Scope(os.environ.get("SINGA_ENGINE") or AUTO)]
_own_scope: ContextVar[_Scope | None] = ContextVar("engine", default=None)


def current() -> str:
    return (_own_scope.get() or _scopes[-1]).name


def assign(name: str) -> None:
    (_own_scope.get() or _scopes[-1]).name = _checks.text("layer.engine", name)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Set ``layer.engine`` for the length of a block. Threads may each have a block of their own."""
    scope = _Scope(name)
    token = _own_scope.set(scope)
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.remove(scope)
        _own_scope.reset(token)
