"""Reading ``.npy`` and ``.npz`` files. Unlike `numpy.load`, these readers check a declared size against the file."""

import os
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from singa._blame import prefixed, warn
from singa.datasets import _binary
from singa.datasets._arrays import ArrayOptions, Arrays, datasets_of, resolve_classes
from singa.datasets._pixels import PixelFormat
from singa.errors import FormatError, SingaError
from singa.formats.internal import PathLike, open_to_read

_NAMES = {
    "train": (("x_train", "y_train"), ("x", "y"), ("inputs", "labels"), ("images", "labels"), ("arr_0", "arr_1")),
    "validation": (("x_val", "y_val"), ("x_valid", "y_valid")),
    "test": (("x_test", "y_test"),),
}
_HELD_OUT = re.compile(r"(^|_)(val|valid|validation|test)(_|$)", re.IGNORECASE)
_ERRORS_OF_A_DAMAGED_ZIP = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    OSError,
    OverflowError,
    ValueError,
)


def read_npz(path: PathLike) -> dict[str, NDArray[Any]]:
    """The arrays in an ``.npz`` archive, by name. Pickled objects are refused."""
    arrays = {}
    with open_to_read(path) as file:
        unclaimed = file.seek(0, os.SEEK_END)
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if not member.filename.endswith(".npy"):
                        continue
                    what, unclaimed = f"{path}: {member.filename!r}", unclaimed - member.compress_size
                    if unclaimed < 0 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise FormatError(f"{what} is not stored as NumPy stores arrays.")
                    most = _binary.capacity(member.compress_size, member.compress_type == zipfile.ZIP_DEFLATED)
                    with archive.open(member) as stream:
                        arrays[member.filename.removesuffix(".npy")] = _read_npy(stream, most, what)
        except SingaError:
            raise
        except _ERRORS_OF_A_DAMAGED_ZIP as error:
            raise FormatError(f"{path} is damaged, or is not an .npz archive ({error}).") from None
    return arrays


def read_npy(path: PathLike) -> NDArray[Any]:
    with open_to_read(path) as file:
        return _read_npy(file, os.fstat(file.fileno()).st_size, str(path))


def npz(
    path: PathLike,
    *,
    classes: Sequence[str] | None = None,
    images: bool | None = None,
    white: float | None = None,
    channels_last: bool | None = None,
    task: str | None = None,
    ignore_index: int | None = None,
) -> tuple[Arrays, Arrays | None]:
    """The training and test sets in an ``.npz`` archive. See `Arrays` for the keywords.

    The training set is the arrays ``x`` and ``y``, or ``x_train`` and ``y_train``. The test set is ``x_test`` and
    ``y_test``, or else ``x_val`` and ``y_val``, and may be absent.

    >>> np.savez("data.npz", x=np.zeros((6, 4)), y=[0, 1, 2, 0, 1, 2])
    >>> train, test = npz("data.npz")
    >>> len(train), train.classes, test
    (6, ['0', '1', '2'], None)
    """
    options = ArrayOptions(classes, images, PixelFormat(white, channels_last=channels_last), task)
    train, *held_out = parts = npz_parts(path, options)
    with prefixed(f"{path}: "):
        resolve_classes(parts, ignore_index, with_warning=True)
    return train, held_out[-1] if held_out else None


def npz_parts(path: PathLike, options: ArrayOptions) -> list[Arrays]:
    """The training set, followed by the validation set and the test set where they exist."""
    arrays = read_npz(path)
    with prefixed(f"{path}: "):
        pairs = [_pair(arrays, part) for part in _NAMES]
        if pairs[0] is None:
            raise FormatError(
                f"expected the arrays x and y, or x_train and y_train, got {', '.join(arrays) or 'none'}."
            )
        parts = datasets_of([pair for pair in pairs if pair], options)
    taken = {id(array) for pair in pairs for array in pair or ()}
    if unknown := [name for name, array in arrays.items() if id(array) not in taken and _HELD_OUT.search(name)]:
        hint = "A set is held out as x_val and y_val, or x_test and y_test."
        warn(f"{path}: no use is made of {', '.join(unknown)}. {hint}")
    return parts


def inputs_in(path: PathLike) -> NDArray[Any]:
    """The inputs to predict for: an archive's only array, or else its test, validation or training inputs."""
    arrays = _by_lower_case(read_npz(path))
    names = list(arrays) if len(arrays) == 1 else [x for part in reversed(_NAMES) for x, _ in _NAMES[part]]
    for name in names:
        if name in arrays:
            return arrays[name]
    raise FormatError(f"{path}: expected one array, or one called x, got {', '.join(arrays) or 'none'}.")


def _by_lower_case(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name.lower(): array for name, array in arrays.items()}


def _pair(arrays: Mapping[str, NDArray[Any]], part: str) -> list[NDArray[Any]] | None:
    found = _by_lower_case(arrays)
    return next(([found[x], found[y]] for x, y in _NAMES[part] if x in found and y in found), None)


def _read_npy(file: IO[bytes], most: int, what: str) -> NDArray[Any]:
    layout = np.lib.format
    try:
        version = layout.read_magic(file)
        if version != (1, 0):  # later versions are for headers of huge or non-ASCII record types
            raise ValueError(f"version {version}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the header is a Python literal, and Python warns of odd ones
            shape, column_major, dtype = layout.read_array_header_1_0(file)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise FormatError(f"{what} is not a plain NumPy array ({error!s:.80}).") from None
    if dtype.kind not in "biufUS":
        raise FormatError(f"{what} holds {dtype} values. Save plain numbers or text instead.")
    array = _binary.read_array(file, shape[::-1] if column_major else shape, dtype, most, what)
    return array.T if column_major else array
