"""Samples in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from singa import _checks, _foreign
from singa._blame import warn
from singa.datasets import _labels
from singa.datasets._dataset import Batch, Dataset, Indices
from singa.datasets._pixels import PixelFormat, as_inputs, looks_like_images
from singa.errors import ArgumentTypeError, ShapeError


@dataclass(frozen=True)
class ArrayOptions:
    """The user's settings for a set of arrays. See `Arrays` for their meanings."""

    classes: Sequence[str] | None = None
    images: bool | None = None
    pixels: PixelFormat = PixelFormat()  # noqa: RUF009 - it is immutable
    task: str | None = None


class Arrays(Dataset):
    """Samples in memory, along the first axis of `inputs` and `labels`.

    Labels that are whole numbers, one-hot rows or text make a classification, and any others a regression. `task`,
    which is 'classification' or 'regression', overrides that choice. `classes` names the classes; text labels are their
    own names. The label `ignore_index` does not count as a class.

    With `images`, the inputs become numbers from 0 to 1, of shape ``(N, C, H, W)``. They may also be given as
    ``(N, H, W)``, or with `channels_last` as ``(N, H, W, C)``. By default, uint8 inputs with three or four axes are
    images. uint8 is divided by 255, and other types by `white`: by default 65535 for uint16, 1 for bool and floats, and
    255 for the rest. Floats that lie mostly above 1 are divided by 255 too, with a warning unless they span a byte's
    range.

    >>> data = Arrays(np.full((3, 2, 2), 255, np.uint8), ["dog", "cat", "dog"])
    >>> images, labels = next(data.batches(3)())
    >>> data.classes, labels.tolist(), images.shape, float(images.max())
    (['cat', 'dog'], [1, 0, 1], (3, 1, 2, 2), 1.0)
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
        options = ArrayOptions(classes, images, PixelFormat(white, channels_last=channels_last), task)
        self._set_arrays(inputs, labels, options)
        resolve_classes([self], ignore_index, with_warning=True)

    def _set_arrays(self, inputs: ArrayLike, labels: ArrayLike, options: ArrayOptions) -> None:
        """The range of the labels is left to `resolve_classes`, since one of them may turn out to be `ignore_index`."""
        self.inputs, self.labels = (np.asarray(_foreign.to_numpy(values)) for values in (inputs, labels))
        images = options.images
        self.images = looks_like_images(self.inputs) if images is None else _checks.boolean("images", images)
        if not self.inputs.ndim or not self.inputs.size or self.inputs.shape[:1] != self.labels.shape[:1]:
            raise ShapeError(
                f"Expected one label for each of at least one input, got inputs of shape {self.inputs.shape} "
                f"and labels of shape {self.labels.shape}."
            )
        self._pixels = options.pixels.fitted_to(self.inputs) if self.images else None
        shape = as_inputs(self.inputs[:1], self._pixels).shape[1:]
        self._task = _labels.checked_task(options.task)
        self.labels, self._named = _labels.numbered(self.labels, options.classes, self._task)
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
            for extreme in (np.min, np.max) if column.dtype.kind == "f" else ():  # reductions need no copy of the data
                finite &= np.isfinite(extreme(column, axis=tuple(range(1, column.ndim))))
        return self._members[~finite[self._members]]


def datasets_of(pairs: Sequence[Sequence[NDArray[Any]]], options: ArrayOptions) -> list[Arrays]:
    """A dataset for each ``(inputs, labels)`` pair, with the scale and classes of the first, the training set.

    The caller must still run `resolve_classes` on them.
    """
    parts = [Arrays.__new__(Arrays) for _ in pairs]
    first, named = parts[0], pairs[0][1].dtype.kind in "US"
    first._set_arrays(pairs[0][0], pairs[0][1], options)
    if options.pixels.white and all(not first.images or inputs.dtype == np.uint8 for inputs, _ in pairs):
        warn("white has no effect here: it is for images of another type than uint8.")
    for part, (inputs, labels) in zip(parts[1:], pairs[1:], strict=True):
        if options.images is None and not first.images and looks_like_images(inputs):
            raise ArgumentTypeError(
                f"Test inputs are uint8 images, but training inputs are {first.inputs.dtype}. Set images to true."
            )
        if options.classes is None and named != (labels.dtype.kind in "US"):
            raise ArgumentTypeError("One set has names as labels, and another numbers. List the names as classes.")
        classes = first.classes if named else options.classes
        part._set_arrays(
            inputs,
            labels,
            replace(options, classes=classes, images=first.images, pixels=first._pixels or PixelFormat()),
        )
        if first.input_shape != part.input_shape:
            raise ShapeError(
                f"Training inputs have shape {first.input_shape}, but test inputs have {part.input_shape}."
            )
    _share_classes(parts, [part.classes for part in parts])
    return parts


def resolve_classes(parts: Sequence[Arrays], ignore_index: int | None, *, with_warning: bool) -> None:
    """Check the labels of all `parts`, and give them one list of classes, which leaves out `ignore_index`.

    `with_warning` asks for a warning if the labels look like the targets of a regression.
    """
    if ignore_index is not None:
        _checks.integer("ignore_index", ignore_index, -_checks.LARGEST_SIZE)
    _share_classes(parts, [part._classes(ignore_index) for part in parts])
    first = parts[0]
    guessed = first.classes and not first._named and not first._task
    if with_warning and guessed and (message := _labels.regression_warning(first.labels, ignore_index)):
        warn(message)


def _share_classes(parts: Sequence[Arrays], found: Sequence[Sequence[str] | None]) -> None:
    longest = max((list(classes or ()) for classes in found), key=lambda names: len(names))
    for part in parts:
        part.classes = longest if all(found) else None
