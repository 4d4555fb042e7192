"""The IDX files of MNIST and its relatives."""

import gzip
import os
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa._blame import prefixed
from singa.datasets import _binary
from singa.datasets._arrays import ArrayOptions, Arrays, datasets_of, resolve_classes
from singa.errors import FormatError, MissingFileError
from singa.formats.internal import PathLike, open_to_read, path_text

SAMPLE = Path(__file__).with_name("fashion_mnist_sample")

_GZIP = b"\x1f\x8b"
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GARMENTS = "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"


def read_idx(path: PathLike) -> NDArray[Any]:
    """The array in an IDX file. Gzip is recognised by the content, not by the file's name."""
    with open_to_read(path) as raw:
        deflated = raw.read(2) == _GZIP
        most = _binary.capacity(raw.seek(0, os.SEEK_END), deflated)
        raw.seek(0)
        file = gzip.GzipFile(fileobj=raw) if deflated else raw
        try:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
                raise FormatError(f"{path} is not an IDX file: it starts with {magic!r}.")
            shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
            return _binary.read_array(file, shape, np.dtype(_DTYPES[magic[2]]), most, str(path))
        except (EOFError, struct.error):
            raise FormatError(f"{path} is cut off. Copy or download it again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"{path} is damaged ({error}). Copy or download it again.") from None


def idx_folder(
    folder: PathLike, *, classes: Sequence[str] | None = None, task: str | None = None, ignore_index: int | None = None
) -> tuple[Arrays, Arrays | None]:
    """The training and test sets in a folder that has MNIST's file names, gzipped or not.

    The training set is ``train-images-idx3-ubyte`` and ``train-labels-idx1-ubyte``. The files of the test set start
    with ``t10k`` or ``test``, and may be absent. See `Arrays` for the keywords.
    """
    train, *test = parts = idx_parts(folder, ArrayOptions(classes, task=task))
    with prefixed(f"{folder}: "):
        resolve_classes(parts, ignore_index, with_warning=True)
    return train, next(iter(test), None)


def idx_parts(folder: PathLike, options: ArrayOptions) -> list[Arrays]:
    """The training set, and the test set if there is one."""
    root = Path(path_text("idx_folder: folder", folder))
    if not root.is_dir():
        raise MissingFileError(f"There is no folder {root}.")
    train, test = _read_pair(root, "train"), _read_pair(root, "t10k|test")
    if train is None:
        raise MissingFileError(f"{root} has no train-images-idx3-ubyte, with or without .gz.")
    with prefixed(f"{root}: "):
        return datasets_of([train, test] if test else [train], options)


def fashion_mnist(folder: PathLike | None = None) -> tuple[Arrays, Arrays]:
    """Fashion-MNIST, by Zalando Research (MIT licence): grey 28x28 images of ten kinds of clothing.

    `folder` holds the full set. The default is the sample that singa ships: the first 4,000 training and 1,000 test
    images.

    >>> train, test = fashion_mnist()
    >>> len(train), len(test), train.input_shape, train.classes[1]
    (4000, 1000, (1, 28, 28), 'Trouser')
    """
    train, test = idx_folder(SAMPLE if folder is None else folder, classes=_GARMENTS)
    if test is None:
        raise MissingFileError(f"{folder} has no t10k-images-idx3-ubyte, with or without .gz.")
    return train, test


def _read_pair(root: Path, part: str) -> list[NDArray[Any]] | None:
    images, labels = (_find(root, part, column) for column in ("images", "labels"))
    if images and labels:
        return [read_idx(images), read_idx(labels)]
    if present := images or labels:
        raise MissingFileError(f"{present} has no file of {'labels' if images else 'images'} beside it.")
    return None


def _find(root: Path, part: str, column: str) -> Path | None:
    pattern = re.compile(rf"(\w[\w-]*[-_])?({part})[-_]{column}[-_.]idx\d[-_]ubyte(\.gz)?", re.IGNORECASE)
    found = sorted(path for path in root.iterdir() if pattern.fullmatch(path.name) and path.is_file())
    if len({path.name.lower().removesuffix(".gz").replace(".", "-") for path in found}) > 1:
        raise FormatError(f"{root} holds several sets: {', '.join(path.name for path in found)}. Keep one to a folder.")
    return found[0] if found else None
