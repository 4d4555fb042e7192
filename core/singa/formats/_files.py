"""Checking paths, opening files with clear errors, and writing them atomically."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError, MissingFileError

PathLike = str | os.PathLike[str]


def path_text(what: str, path: Any) -> str:
    """`path` as a string. `what` describes the argument, for the error."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentTypeError(f"{what} must be a path, got {path!r}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ArgumentError(f"{what} must be a path, got {text!r}.")
    return text


def file_path(what: str, path: Any) -> str:
    """Like `path_text`, but refuses a path that can only be a folder, such as ``out/``.

    The path may be a prefix that gets an ending, and ``out/`` would then become the hidden file ``out/.bin``.
    """
    text = path_text(what, path)
    if os.path.basename(text) in ("", os.curdir, os.pardir):
        raise ArgumentError(f"{what} is a folder, {text}. Give a name in it, such as {os.path.join(text, 'weights')}.")
    return text


def storable_text(what: str, text: Any) -> str:
    """Check that `text` is a string that UTF-8 can encode, and return it."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"{what}: names and metadata must be strings, got {text!r}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"{what}: {text[:80]!r} cannot be written as UTF-8.") from None
    return text


def named(what: str, items: Any) -> dict[str, Any]:
    """Check that `items` is a mapping whose keys are storable text, and return it as a dict."""
    if not isinstance(items, Mapping):
        raise ArgumentTypeError(f"{what} must be a dict by name, got {_checks.kind_of(items)}.")
    return {storable_text(what, name): item for name, item in items.items()}


def open_to_read(path: PathLike) -> BinaryIO:
    """Open a binary file. Raises `MissingFileError` if it is absent or is a folder."""
    name = path_text("The file to read", path)
    try:
        return open(name, "rb")
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"There is no file {name}.") from None
    except IsADirectoryError:
        raise MissingFileError(f"{name} is a folder, not a file.") from None


def read_bytes(path: PathLike) -> bytes:
    with open_to_read(path) as file:
        return file.read()


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block ends without an error.

    Until then, and after an error, a full disk or a kill, the old file stays whole. The new file keeps the old one's
    permissions, and a symbolic link is written through. A kill may leave a hidden ``.<name>.<random>.tmp`` beside it.

    >>> with atomic_write("notes.txt") as file:
    ...     file.write(b"whole")
    5
    """
    name = file_path("The file to write", path)
    try:
        old_mode = os.stat(name).st_mode
    except FileNotFoundError:
        old_mode = None
    if old_mode is not None and not stat.S_ISREG(old_mode):
        with open(name, "wb") as stream:  # a pipe or a device must not be replaced; for a folder, open raises
            yield stream
        return
    if old_mode is not None and not os.access(name, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    target = os.path.realpath(name)
    folder, base = os.path.split(target)
    if not os.path.isdir(folder):
        raise MissingFileError(f"Cannot write {name}: there is no folder {folder}.")
    temporary = os.path.join(folder, f".{base[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old_mode is not None:
                with contextlib.suppress(OSError):  # some file systems have no permissions
                    os.chmod(temporary, stat.S_IMODE(old_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = name
        raise
    _sync_folder(folder)


def _sync_folder(folder: str) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
