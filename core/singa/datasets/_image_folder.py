"""Folders of images, with one sub-folder for each class."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.datasets import _image
from singa.datasets._dataset import Batch, Dataset, Indices
from singa.datasets._image import ImageTransform
from singa.datasets._labels import nfc
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, MissingFileError
from singa.formats.internal import PathLike, path_text

# HEIC is listed so that a phone's photos are reported as unreadable, and not skipped.
IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
# Notes and metadata that often lie beside images. They are skipped without a warning.
_NOTE_SUFFIXES = {".csv", ".db", ".html", ".ini", ".json", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml"}
_DEEP_SUFFIXES = ".pgm", ".png", ".tif", ".tiff"  # the formats that can have more than 8 bits
_MOST_FILES_SAMPLED = 32
_SYSTEM_FOLDERS = "__MACOSX", "@eaDir", "$RECYCLE.BIN"
_PARTS = ("train", "training"), ("val", "valid", "validation"), ("test", "testing")
_MOST_NAMED = 5


class ImageFiles(Dataset):
    """Image files and their labels, decoded on `threads` threads in the background.

    `split` holds out the same fraction of each class, chosen by file name, so it hardly changes when files are added.
    """

    _draws_per_sample = _image.DRAWS

    def __init__(
        self,
        paths: Sequence[PathLike],
        labels: Sequence[int],
        classes: Sequence[str],
        transform: ImageTransform | None = None,
        *,
        threads: int = 2,
    ) -> None:
        if not isinstance(transform, ImageTransform | None):
            raise ArgumentTypeError(f"transform must be an ImageTransform, got {transform!r}.")
        if not paths or len(paths) != len(labels):
            raise ArgumentError(
                f"Expected one label for each of at least one file, got {len(labels)} for {len(paths)}."
            )
        self.transform = transform or ImageTransform()
        self._paths = list(paths)
        self._labels = np.array([_checks.integer("A label", label, 0, len(classes) - 1) for label in labels], np.int32)
        self._threads = _checks.integer("threads", threads, 0, 256)
        super().__init__(len(paths), self.transform.shape, classes)

    @property
    def paths(self) -> list[PathLike]:
        """The files, in the order in which they are read outside training."""
        return [self._paths[sample] for sample in self._members]

    def _held_out(self, fraction: float) -> NDArray[np.bool_]:
        names = [_readable(os.path.basename(path)) for path in self.paths]
        hashes = np.array([hashlib.sha256(name.encode()).hexdigest() for name in names])
        labels, held_out = self._labels[self._members], np.zeros(len(self), bool)
        for label in np.unique(labels):
            places = np.flatnonzero(labels == label)
            count = min(max(round(fraction * len(places)), 1), len(places) - 1)
            held_out[places[np.argsort(hashes[places], kind="stable")[:count]]] = True
        return held_out

    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        return self.transform._load([self._paths[sample] for sample in samples], draws), self._labels[samples]


def image_folder(
    folder: PathLike,
    transform: ImageTransform | None = None,
    *,
    classes: Sequence[str] | None = None,
    threads: int = 2,
    check: bool = True,
) -> tuple[ImageFiles, ImageFiles | None]:
    """The training and test sets in `folder`. Each sub-folder is a class, with its images at any depth.

    If `folder` has a sub-folder ``train`` (or ``training``), the classes are inside that one. The test set is then in
    ``test`` (``testing``), or else in ``val`` (``valid``, ``validation``). Classes are sorted by name, unless `classes`
    gives their order. Hidden files and notes are skipped, and anything else that is left out gets a warning. With
    `check`, every header is read now, so that an unreadable image is reported before training starts.
    """
    train, *held_out = image_parts(folder, transform, classes, threads, check, fit_scale=True)
    return train, held_out[-1] if held_out else None


def image_parts(
    folder: PathLike,
    transform: ImageTransform | None,
    classes: Sequence[str] | None,
    threads: int,
    check: bool,
    *,
    fit_scale: bool,
) -> list[ImageFiles]:
    """The training set, followed by the validation set and the test set where they exist.

    With `fit_scale`, the scale of images deeper than 8 bits is taken from the training set, and otherwise from
    `transform`.
    """
    parts = _read_parts(folder, transform, classes, threads, check)
    if fit_scale:
        paths = [path for path in parts[0].paths if os.fspath(path).lower().endswith(_DEEP_SUFFIXES)]
        fitted = _image.fitted_to(parts[0].transform, paths[:: len(paths) // _MOST_FILES_SAMPLED + 1])
        for part in parts:
            part.transform = fitted
    return parts


def _read_parts(
    folder: PathLike, transform: ImageTransform | None, classes: Sequence[str] | None, threads: int, check: bool
) -> list[ImageFiles]:
    root = Path(path_text("image_folder: folder", folder))
    if not root.is_dir():
        raise MissingFileError(f"There is no folder {root}.")
    folders = {entry.name.lower(): entry for entry in _folders_in(root)}
    training, validation, test = (next((folders[name] for name in names if name in folders), None) for names in _PARTS)

    def read(part: Path, names: Sequence[str] | None) -> ImageFiles:
        files = _files_by_class(part)
        names = sorted(files) if names is None else list(names)
        keys = list(map(nfc, names))
        if unknown := [name for name in files if name not in keys]:
            raise FormatError(f"{part / unknown[0]} is not one of the classes.{_checks.suggestion(unknown[0], names)}")
        paths = [path for name in keys for path in files.get(name, ())]
        if check:
            _require_readable(paths)
        labels = [label for label, name in enumerate(keys) for _ in files.get(name, ())]
        return ImageFiles(paths, labels, names, transform, threads=threads)

    if training is None or not _folders_in(training):
        whole = read(root, classes)
        if len(whole.classes or ()) == 1 and not classes and (only := _nested(folders.values())):
            warn(f"There is only one class. If the classes are inside {only}, name that folder.")
        return [whole]
    train = read(training, classes)
    for other in folders.values():
        if other not in (training, validation, test) and _has_images(other):
            warn(f"{other} is left out, since the classes are those in {training}.")
    if test and not any(_readable(entry.name) in map(nfc, train.classes or ()) for entry in _visible(test)):
        warn(f"{test} has no sub-folder named after a class, and is left out.")
        test = None
    return [train, *(read(part, train.classes) for part in (validation, test) if part)]


def images_to_predict(folder: Path) -> list[Path]:
    files = list(_files_under(folder))
    _warn_of_other_kinds(files)
    if not any(map(_is_image, files)):
        raise FormatError(f"The folder {folder} has no images.")
    return list(filter(_is_image, files))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _has_images(folder: Path) -> bool:
    return any(map(_is_image, _files_under(folder)))


def _warn_of_other_kinds(files: Sequence[Path]) -> None:
    if others := [path for path in files if not _is_image(path) and path.suffix.lower() not in _NOTE_SUFFIXES]:
        endings = ", ".join(sorted({path.suffix.lower() or "a name with no ending" for path in others})[:_MOST_NAMED])
        warn(
            f"{len(others)} files, such as {others[0]}, are left out, since {endings} is not read. "
            "If they are images, convert them to PNG, JPEG or TIFF."
        )


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at any depth, in the same order on every file system. Links are followed, except in a cycle."""
    real = folder.resolve()
    for entry in _visible(folder) if real not in above else ():
        if entry.is_dir():
            yield from _files_under(entry, (*above, real))
        else:
            yield entry


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    found = {entry: list(_files_under(entry, (root.resolve(),))) for entry in _folders_in(root)}
    for entry, paths in found.items():
        if images := list(filter(_is_image, paths)):
            files.setdefault(_readable(entry.name), []).extend(images)
    _warn_of_other_kinds([path for paths in found.values() for path in paths])
    if not files:
        raise FormatError(f"{root} has no sub-folder with images. Put those of each class in a sub-folder of its name.")
    if empty := [entry.name for entry in found if _readable(entry.name) not in files]:
        warn(f"{root} has no images in {', '.join(empty[:20])}, so no such class is read.")
    loose = [entry for entry in _visible(root) if entry not in found and _is_image(entry)]
    if loose:
        warn(f"{len(loose)} images, such as {loose[0]}, are in no class's folder and are left out.")
    return files


def _nested(folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that has images in several sub-folders, as the top folder of an unpacked archive has."""
    return next((one for one in folders if sum(_has_images(inner) for inner in _folders_in(one)) > 1), None)


def _folders_in(folder: Path) -> list[Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _visible(folder: Path) -> list[Path]:
    entries = [entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name not in _SYSTEM_FOLDERS]
    return sorted(entries, key=lambda entry: (_readable(entry.name), entry.name))


def _readable(name: str) -> str:
    """A file name that is safe to print even if it is not UTF-8. It is in NFC, since macOS decomposes accents."""
    raw = os.fsencode(name)
    try:
        return unicodedata.normalize("NFC", raw.decode())
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _require_readable(paths: Sequence[Path]) -> None:
    faults = []
    for path in paths:
        try:
            with _image.opened(path):
                pass
        except (FormatError, OSError) as error:
            faults.append(str(error))
    if faults:
        more = f" And {len(faults) - _MOST_NAMED} more." if len(faults) > _MOST_NAMED else ""
        raise FormatError(" ".join(faults[:_MOST_NAMED]) + more)
