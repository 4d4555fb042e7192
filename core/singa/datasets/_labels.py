"""What labels mean: classes, by name or by number, or the targets of a regression."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa.errors import ArgumentError, ArgumentTypeError

TASKS = CLASSIFICATION, REGRESSION = "classification", "regression"
FEW_CLASSES = 20  # up to this many different values are taken for classes or categories without a doubt

_MOST_UNNAMED_CLASSES = 100_000  # higher labels are not taken for class numbers


def nfc(text: Any) -> Any:
    """`text` in Unicode's NFC, since macOS stores accents decomposed. Anything but a string is returned as it is."""
    return unicodedata.normalize("NFC", text) if isinstance(text, str) else text


def checked_task(task: str | None) -> str | None:
    return None if task is None else _checks.choice("task", task, TASKS)


def numbered(
    labels: NDArray[Any], classes: Sequence[str] | None, task: str | None
) -> tuple[NDArray[Any], Sequence[str] | None]:
    """The labels as numbers, and the class names: `classes`, or else the text labels or one-hot columns, or None."""
    if classes is not None and len(set(classes)) < len(classes):
        twice = next(name for name, count in Counter(classes).items() if count > 1)
        raise ArgumentError(f"The class {twice!r} is listed twice.")
    if labels.dtype == object and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)
    if task == REGRESSION and (classes is not None or labels.dtype.kind in "US"):
        raise ArgumentError("The task is a regression, so it needs numbers as labels, and has no classes.")
    if labels.dtype.kind in "US":
        return _by_name(labels, classes)
    if labels.dtype.kind not in "biuf" or not labels.size:
        raise ArgumentTypeError(f"Labels must be real numbers or text, got {labels.dtype} of shape {labels.shape}.")
    if task != REGRESSION and _is_one_hot(labels):
        return labels.astype(np.float32), classes or _numerals(labels.shape[1])
    if task == CLASSIFICATION and not _are_whole(labels):
        raise ArgumentError("The task is a classification, but the labels are not whole numbers, one-hot rows or text.")
    return labels, classes


def classes_of(labels: NDArray[Any], named: Sequence[str] | None, ignore_index: int | None) -> Sequence[str] | None:
    """The class names for numeric labels: `named`, or else '0', '1' and so on. None for a regression."""
    if not _are_whole(labels):
        return named
    counted = _counted(labels, ignore_index)
    lowest, highest = counted.min(initial=0), counted.max(initial=0)
    if named is None:
        return _numerals(int(highest) + 1) if lowest >= 0 and highest < _MOST_UNNAMED_CLASSES else None
    if lowest < 0 or highest >= len(named):
        raise ArgumentError(
            f"The label {lowest if lowest < 0 else highest} is out of range for {len(named)} classes. "
            "If it marks samples that do not count, make it the ignore_index."
        )
    return named


def regression_warning(labels: NDArray[Any], ignore_index: int | None) -> str | None:
    """The text of a warning if the labels are many and sparse, as a regression's would be. Otherwise None."""
    found = np.unique(_counted(labels, ignore_index))
    count = int(found.max(initial=0)) + 1
    if count <= FEW_CLASSES or (len(found) >= 0.95 * count and labels.size >= 2 * count):
        return None
    return (
        f"The labels are taken for {count} classes, of which {len(found)} occur in {len(labels)} samples. "
        "Set task to regression if they are quantities, and else to classification."
    )


def _by_name(labels: NDArray[Any], classes: Sequence[str] | None) -> tuple[NDArray[Any], Sequence[str]]:
    found, places = np.unique(labels, return_inverse=True)
    names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in found.tolist()]
    if classes is None:
        classes = list({nfc(name): name for name in names}.values())
    numbers = {spell(name): number for spell in (nfc, lambda name: name) for number, name in enumerate(classes)}
    if unknown := [name for name in names if nfc(name) not in numbers]:
        raise ArgumentError(f"The label {unknown[0]!r} is not one of the classes.")
    ids = np.array([numbers.get(name, numbers[nfc(name)]) for name in names])
    return ids[places].reshape(labels.shape), classes


def _is_one_hot(labels: NDArray[Any]) -> bool:
    return bool(labels.ndim == 2 and labels.shape[1] > 1 and labels.min() >= 0 and np.allclose(labels.sum(axis=1), 1))


def _are_whole(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind != "f" or (labels.size == len(labels) and np.array_equal(labels, np.floor(labels)))


def _counted(labels: NDArray[Any], ignore_index: int | None) -> NDArray[Any]:
    return labels if ignore_index is None else labels[labels != ignore_index]


def _numerals(count: int) -> list[str]:
    return [str(number) for number in range(count)]
