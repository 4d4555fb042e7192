"""Samples in memory."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from singa import _checks, _foreign
from singa.datasets import _labels
from singa.datasets._dataset import Batch, Dataset, Indices
from singa.datasets._pixels import Pixels, as_inputs, looks_like_images
from singa.errors import ArgumentTypeError, ShapeError


@dataclass(frozen=True)
class Reading:
    """What is known of how arrays are meant, before they are looked at. See `Arrays`."""

    classes: Sequence[str] | None = None
    images: bool | None = None
    pixels: Pixels = Pixels()  # noqa: RUF009 - it is immutable
    task: str | None = None


class Arrays(Dataset):
    """Samples in memory, along the first axis of `inputs` and `labels`.

    Whole numbers or one-hot rows as labels are classes, which `classes` may name; `ignore_index` is none of them.
    Labels that are text name their own classes. Any other labels are targets for a regression. `task`, which is
    'classification' or 'regression', settles that.

    `images` become numbers from 0 to 1, of shape ``(N, C, H, W)``; they may be given as ``(N, H, W)``, or with
    `channels_last` as ``(N, H, W, C)``. By default, uint8 inputs of three or four axes are images. Bytes are divided by
    255, and other types by `white`: by default 65535 for uint16, 1 for bool and floats, and else 255. Floats that lie
    mostly above 1 are divided by 255 too, with a warning unless they span a byte's range.
    """

    inputs: NDArray[Any]
    labels: NDArray[Any]
    images: bool

    def __init__(
        self,
        inputs: ArrayLike,
        labels: ArrayLike,
        *,
        classes: Sequence[str] | None = None,
        images: bool | None = None,
        white: float | None = None,
        channels_last: bool | None = None,
        task: str | None = None,
        ignore_index: int | None = None,
    ) -> None:
        self._take(inputs, labels, Reading(classes, images, Pixels(white, channels_last=channels_last), task))
        settle_classes([self], ignore_index, warn=True)

    def _take(self, inputs: ArrayLike, labels: ArrayLike, reading: Reading) -> None:
        """Until `settle_classes`, a label that is negative or not in the list may yet be the one to ignore."""
        self.inputs, self.labels = (np.asarray(_foreign.to_numpy(values)) for values in (inputs, labels))
        images = reading.images
        self.images = looks_like_images(self.inputs) if images is None else _checks.boolean("images", images)
        if not self.inputs.ndim or not self.inputs.size or self.inputs.shape[:1] != self.labels.shape[:1]:
            raise ShapeError(
                f"Expected one label for each of at least one input, got inputs of shape {self.inputs.shape} "
                f"and labels of shape {self.labels.shape}."
            )
        self._pixels = reading.pixels.decided_by(self.inputs) if self.images else None
        shape = as_inputs(self.inputs[:1], self._pixels).shape[1:]
        self._task = _labels.checked_task(reading.task)
        self.labels, self._named = _labels.numbered(self.labels, reading.classes, self._task)
        lowest = self.labels.min()
        super().__init__(len(self.inputs), shape, self._named or self._classes(lowest if lowest < 0 else None))

    def _classes(self, ignore_index: int | None) -> Sequence[str] | None:
        return None if self._task == _labels.REGRESSION else _labels.classes_of(self.labels, self._named, ignore_index)

    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        return as_inputs(self.inputs[samples], self._pixels), self.labels[samples]

    def _extremes(self) -> Indices:
        rows = self.labels.reshape(len(self.labels), -1)
        return self._members[[rows.min(axis=1)[self._members].argmin(), rows.max(axis=1)[self._members].argmax()]]

    def _not_finite(self) -> Indices:
        finite = np.ones(len(self.inputs), bool)
        for column in self.inputs, self.labels:
            for extreme in (np.min, np.max) if column.dtype.kind == "f" else ():  # which need no copy of the data
                finite &= np.isfinite(extreme(column, axis=tuple(range(1, column.ndim))))
        return self._members[~finite[self._members]]


def alike(pairs: Sequence[Sequence[NDArray[Any]]], reading: Reading) -> list[Arrays]:
    """``(inputs, labels)`` pairs as datasets that are read like the first, the training set. See `settle_classes`."""
    parts = [Arrays.__new__(Arrays) for _ in pairs]
    first, named = parts[0], pairs[0][1].dtype.kind in "US"
    first._take(pairs[0][0], pairs[0][1], reading)
    if reading.pixels.white and all(not first.images or inputs.dtype == np.uint8 for inputs, _ in pairs):
        warnings.warn("white has no effect here: it is for images of another type than uint8.", stacklevel=2)
    for part, (inputs, labels) in zip(parts[1:], pairs[1:], strict=True):
        if reading.images is None and not first.images and looks_like_images(inputs):
            raise ArgumentTypeError(
                f"Test inputs are uint8 images, but training inputs are {first.inputs.dtype}. Set images to true."
            )
        if reading.classes is None and named != (labels.dtype.kind in "US"):
            raise ArgumentTypeError("One set has names as labels, and another numbers. List the names as classes.")
        classes = first.classes if named else reading.classes
        part._take(
            inputs, labels, replace(reading, classes=classes, images=first.images, pixels=first._pixels or Pixels())
        )
        if first.input_shape != part.input_shape:
            raise ShapeError(
                f"Training inputs have shape {first.input_shape}, but test inputs have {part.input_shape}."
            )
    _share_classes(parts, [part.classes for part in parts])
    return parts


def settle_classes(parts: Sequence[Arrays], ignore_index: int | None, *, warn: bool) -> None:
    """Check the labels of a set's parts and give all the same classes, once it is known which label does not count.

    With `warn`, say so if the classes may be quantities.
    """
    if ignore_index is not None:
        _checks.integer("ignore_index", ignore_index, -_checks.LARGEST_SIZE)
    _share_classes(parts, [part._classes(ignore_index) for part in parts])
    first = parts[0]
    guessed = first.classes and not first._named and not first._task
    if warn and guessed and (doubt := _labels.doubt_about_classes(first.labels, ignore_index)):
        warnings.warn(doubt, stacklevel=3)


def _share_classes(parts: Sequence[Arrays], found: Sequence[Sequence[str] | None]) -> None:
    longest = max((list(classes or ()) for classes in found), key=lambda names: len(names))
    for part in parts:
        part.classes = longest if all(found) else None
