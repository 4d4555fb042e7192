"""The paths in a run's settings: made absolute when they are read, and followed when their project has moved."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from singa._blame import warn
from singa.errors import ArgumentError

PathMap: TypeAlias = Callable[[str], str]


def anchored(path: str, folder: Path) -> str:
    """`path` made absolute, with a relative one starting at `folder`."""
    if "\0" in path:
        raise ArgumentError(f"{path!r} is not a path.")
    return os.path.abspath(folder / os.path.expanduser(path))


def moved(path: str, written_in: str, folder: Path) -> str:
    """The stored `path`, updated for a run whose folder has moved from `written_in` to `folder`.

    If the file is gone from its old place, it is looked for at the same place relative to the folder.
    """
    if not os.path.isabs(path) or os.path.splitdrive(path)[0] != os.path.splitdrive(written_in)[0]:
        return path
    beside = anchored(os.path.relpath(path, written_in), folder)
    if not os.path.exists(beside):
        return path
    if not os.path.exists(path):
        return beside
    if not os.path.samefile(path, beside):
        warn(f"The run was copied, and still reads {path}. For {beside}, name it with --set.")
    return path
