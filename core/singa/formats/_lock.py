"""A lock that gives a folder one writer. It is a `flock`, so it ends with the process and leaves no file behind."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from singa._blame import warn
from singa.errors import StateError


class _Lock(NamedTuple):
    descriptor: int
    writer: object


_held: dict[Path, _Lock] = {}


@contextlib.contextmanager
def sole_writer(folder: Path, writer: object) -> Iterator[None]:
    """Create `folder`, and within the block refuse it to all other writers, in this process or another."""
    folder.mkdir(parents=True, exist_ok=True)
    real = folder.resolve()
    if (real in _held and _held[real].writer is writer) or (descriptor := _lock(folder)) is None:
        yield
        return
    _held[real] = _Lock(descriptor, writer)
    try:
        yield
    finally:
        if _held.pop(real, None):
            os.close(descriptor)


def _lock(folder: Path) -> int | None:
    """The descriptor that holds the lock, or None on a system that cannot lock a folder."""
    if sys.platform != "win32":
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                raise StateError(f"Another run is writing to {folder}. Wait for it, or use another folder.") from None
        else:
            return descriptor
    warn(f"{folder} cannot be locked on this system. See that no other run writes to it.")
    return None


def _close_inherited_locks() -> None:
    """Runs in a forked worker, which would otherwise keep the lock after its parent was killed."""
    while _held:
        os.close(_held.popitem()[1].descriptor)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_locks)
