"""The sources of a run file's `data` section. Each loads its samples, and reads new inputs the same way."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, datasets
from singa._blame import prefixed
from singa.config import Config
from singa.datasets import Dataset, internal
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, ShapeError
from singa.net import FeedForwardNet
from singa.run._data_info import DataInfo
from singa.run._text_models import text_model_in

NamedBatches: TypeAlias = Iterator[tuple[list[str], NDArray[Any]]]
"""Batches, each with a name for every sample."""


class DataSource(Config):
    """The base of the sources. Used directly, it reads the inputs of a model that no run file made."""

    _paths: ClassVar[tuple[str, ...]] = ()  # the fields that hold a path, the main one first

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        """The training set, then any held-out sets, with the test set last. `known` is what a checkpoint fixes."""
        raise NotImplementedError

    def _inputs(self, given: Any, name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        """Batches of inputs for the net. `given` is a `Path` that exists, or an object in memory."""
        if isinstance(given, Path) and given.is_dir():
            files, transform = internal.images_to_predict(given), self._transform(info)
            for start in range(0, len(files), batch_size):
                some = files[start : start + batch_size]
                yield list(map(str, some)), transform.load(some)
        elif self._is_image(given):
            yield [name], self._transform(info).load([given])
        else:
            yield from self._batches(_array_in(given), name, info, batch_size)

    def _predict(self, net: FeedForwardNet, given: Any, name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        """The net's outputs for each batch of `_inputs`."""
        for names, batch in self._inputs(given, name, info, batch_size):
            with prefixed(f"{name}: "):
                outputs = np.array(net.predict(batch))
            if len(outputs) != len(names):
                raise ArgumentError(f"{name} must have its samples along a first axis, even if there is only one.")
            yield names, outputs

    def _is_image(self, given: Any) -> bool:
        if isinstance(given, Path):
            return given.suffix.lower() in internal.IMAGE_SUFFIXES
        return internal.is_content(given) or _foreign.is_instance(given, "PIL.Image", "Image")

    def _batches(self, stored: NDArray[Any], name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        if is_one_sample(stored.shape, info):
            stored = stored[np.newaxis]
        if not stored.ndim or not stored.size:
            raise ShapeError(f"{name} has no samples: its shape is {stored.shape}.")
        images = internal.looks_like_images(stored)
        if images:
            self._require_known_scale(name, info)
        pixels = self._pixels(info) if (images if info.images is None else info.images) else None
        for start in range(0, len(stored), batch_size):
            with prefixed(f"{name}: "):
                batch = internal.as_inputs(stored[start : start + batch_size], pixels)
            yield [f"{name}[{start + place}]" for place in range(len(batch))], batch

    def _require_known_scale(self, path: object, known: DataInfo) -> None:
        """Refuse uint8 images for a model that was trained on other arrays, whose scale is unknown."""
        if known.images is False and getattr(self, "images", None) is None:
            raise ArgumentError(
                f"{path} holds uint8 images, but the model was trained on inputs of another type. "
                "Save them with the type and the scale of those."
            )

    def _pixels(self, known: DataInfo) -> internal.PixelFormat:
        """The model's pixel format, overridden by this source's `white` and `channels_last`."""
        given = {name: value for name in ("white", "channels_last") if (value := getattr(self, name, None)) is not None}
        return dataclasses.replace(known.pixels or internal.PixelFormat(), **given)

    def _transform(self, info: DataInfo) -> datasets.ImageTransform:
        shape: Any = info.input_shape
        if not info.images or not shape or len(shape) != 3:
            raise ArgumentError("This model was not trained on images by a run file. Give it .npy, .npz or IDX files.")
        plain = datasets.ImageTransform(shape[1:], channels=shape[0], mean=[0], std=[1], center_crop=1)
        return internal.with_pixels(plain, self._pixels(info))


class FileSource(DataSource):
    file: str | None = None

    _paths: ClassVar[tuple[str, ...]] = ("file",)
    _required: ClassVar[tuple[str, ...]] = ("file",)


class FolderSource(DataSource):
    folder: str | None = None

    _paths: ClassVar[tuple[str, ...]] = ("folder",)
    _required: ClassVar[tuple[str, ...]] = ("folder",)


class FashionMnistSource(FolderSource):
    _required = ()

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        return datasets.fashion_mnist(self.folder)


class ArraySource(DataSource):
    """The settings that IDX and ``.npz`` sources share. See `datasets.Arrays`."""

    classes: list[str] | None = None
    task: str | None = None
    ignore_index: int | None = None
    white: float | None = None
    channels_last: bool | None = None

    def _array_options(self, known: DataInfo, images: bool | None) -> internal.ArrayOptions:
        task = internal.REGRESSION if known.targets else self.task
        return internal.ArrayOptions(known.classes or self.classes, known.images or images, self._pixels(known), task)


class IdxSource(ArraySource, FolderSource):
    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        return internal.idx_parts(str(self.folder), self._array_options(known, None))


class NpzSource(ArraySource, FileSource):
    images: bool | None = None

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        return internal.npz_parts(str(self.file), self._array_options(known, self.images))


class TextSource(FileSource):
    length: int = 64

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        return datasets.text(str(self.file), _checks.integer("data.text.length", self.length), classes=known.classes)

    def _predict(self, net: FeedForwardNet, given: Any, name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        """For each line or string, the output at its last step. A Transformer sees as much of its end as fits."""
        tokenizer = (model := text_model_in(net)) and model.tokenizer
        if isinstance(given, Path):
            lines = enumerate(internal.read_text(given).split("\n"), 1)
            texts = {f"{name}:{number}": line for number, line in lines if line}
        elif isinstance(given, str) and given:
            texts = {name: given}
        else:
            raise ArgumentTypeError(
                f"A model of text takes text files, or strings that are not empty, got {given!r:.80}."
            )
        for where, text in texts.items():
            with prefixed(f"{where}: "):
                ids = tokenizer(text) if tokenizer else internal.encode(text, info.classes or ())[np.newaxis]
                outputs = np.array(net.predict(np.asarray(ids)[:, -model.settings.positions :] if model else ids))
            yield [where], outputs[:, -1]


class ImageSource(FolderSource):
    size: int | list[int] = 224
    channels: int = 3
    mean: list[float] | None = None
    std: list[float] | None = None
    white: float | None = None
    center_crop: float = datasets.ImageTransform.center_crop
    random_crop: bool = True
    smallest_crop: float = datasets.ImageTransform.smallest_crop
    flip: bool = True
    threads: int = 2
    check: bool = True

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        transform, fit_scale = self._transform(known), known.pixels is None
        return internal.image_parts(
            str(self.folder), transform, known.classes, self.threads, self.check, fit_scale=fit_scale
        )

    def _is_image(self, given: Any) -> bool:
        if not isinstance(given, Path) and not super()._is_image(given):
            raise ArgumentTypeError(
                f"This model takes image files, their bytes or Pillow images, got {_checks.kind_of(given)}."
            )
        return True  # any file is tried as an image, whatever its suffix

    def _transform(self, info: DataInfo) -> datasets.ImageTransform:
        settings = {key: value for key, value in self.as_dict().items() if key not in ("folder", "threads", "check")}
        with prefixed("data.images."):
            return internal.with_pixels(datasets.ImageTransform(**settings), self._pixels(info))


def _array_in(given: Any) -> NDArray[Any]:
    if not isinstance(given, Path):
        if not _foreign.is_array(given):
            raise ArgumentTypeError(f"An input must be a path, an array or an image, got {given!r:.80}.")
        return np.asarray(_foreign.to_numpy(given))
    if read := {".npy": internal.read_npy, ".npz": internal.inputs_in}.get(given.suffix.lower()):
        return read(given)
    try:  # IDX files have no suffix of their own, so this is also where a file of an unknown kind arrives
        return datasets.read_idx(given)
    except FormatError as error:
        raise FormatError(f"{error} The inputs may be images, or .npy, .npz or IDX files.") from None


def is_one_sample(shape: tuple[int, ...], info: DataInfo) -> bool:
    """Whether an array of `shape` is a single sample: it has the input's shape, or is an image in another layout."""
    sample = tuple(info.input_shape or ())
    if info.images and len(sample) == 3:
        return shape in (sample, (*sample[1:], sample[0])) or (1, *shape) == sample
    return info.input_shape is not None and shape == sample
