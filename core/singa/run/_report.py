"""A net's results on a dataset: the cost and the metrics, and the errors by class or by sample."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import metric
from singa.distributed.internal import MpiWorld, Topic, world
from singa.errors import UnsupportedError
from singa.formats.internal import PathLike
from singa.loss import SoftmaxCrossEntropy
from singa.run import _plot
from singa.run._data_info import DataInfo

_MOST_CLASSES_IN_A_MATRIX = 1000


class Score(NamedTuple):
    """A net's cost and metrics on one `part` of the data: 'test', 'validation' or 'training'."""

    part: str
    samples: int
    cost: float
    metrics: dict[str, float]


class ClassScore(NamedTuple):
    """The results for one class against the rest. A ratio whose denominator is 0 is given as 0."""

    name: str
    samples: int
    precision: float
    recall: float
    f1: float
    taken_for: str | None
    """The wrong class that its samples got most often."""


class Report(NamedTuple):
    """A `Score`, with the details of a classification or of a regression. The other task's fields are empty."""

    score: Score
    classes: list[ClassScore]
    """The classes that occur in the labels or in the predictions."""
    confusion: NDArray[np.int64] | None
    """The confusion matrix of `classes`: targets by row, predictions by column. None for over 1000 classes."""
    targets: NDArray[Any] | None
    predictions: NDArray[Any] | None

    def as_dict(self) -> dict[str, Any]:
        """The results as a dict for JSON. A cost or a metric that is not finite becomes None."""
        figures = {"cost": self.score.cost, **self.score.metrics}
        found: dict[str, Any] = {"part": self.score.part, "samples": self.score.samples}
        found |= {name: value if math.isfinite(value) else None for name, value in figures.items()}
        if self.classes:
            found["classes"] = [one._asdict() for one in self.classes]
            found["confusion"] = None if self.confusion is None else self.confusion.tolist()
        return found

    def draw(self, path: PathLike) -> None:
        """Write a PNG file of the confusion matrix, or of the predictions against the targets. It needs matplotlib."""
        title = f"{self.score.part} set, {self.score.samples} samples"
        if self.confusion is not None:
            _plot.draw_confusion(self.confusion, [one.name for one in self.classes], title, path)
        elif self.targets is not None and self.predictions is not None:
            _plot.draw_predictions(self.targets, self.predictions, title, path)
        else:
            raise UnsupportedError("There is a picture only of a regression, or of at most 1000 classes.")


class OutputCollector(metric.Metric):
    """A dummy metric that collects the net's outputs, so that a report needs no second pass over the data."""

    def __init__(self, info: DataInfo, loss: Any, *, is_regression: bool) -> None:
        self._info, self._loss, self._is_regression = info, loss, is_regression
        self._pairs = Counter[tuple[int, int]]()
        """How often each pair of a target class and a predicted class occurred."""
        self._quantities: list[NDArray[Any]] = []
        """For each batch, the targets and the predictions."""

    def evaluate(self, x: Any, y: Any) -> float:
        scores, targets = np.asarray(x), np.asarray(y)
        if self._is_regression and scores.size == targets.size:
            self._quantities.append(np.stack([targets.ravel(), scores.ravel()]))
        elif isinstance(self._loss, SoftmaxCrossEntropy):
            right, predicted = self._rows(scores, targets), self._rows(scores, scores)
            # Of equal scores the highest class wins, as in Accuracy.
            best = predicted.shape[1] - 1 - predicted[:, ::-1].argmax(axis=1)
            labels = right.argmax(axis=1) if right.shape[1] > 1 else right[:, 0].astype(np.int64)
            counts = labels != (self._loss.ignore_index if right.shape[1] == 1 else None)
            self._pairs.update(zip(labels[counts].tolist(), best[counts].tolist(), strict=True))
        return 0.0

    def report(self, score: Score) -> Report:
        """The report on the outputs of all ranks."""
        pairs, quantities, job = self._pairs, self._quantities, world()
        if isinstance(job, MpiWorld):
            job.gather(Topic.TESTING)
            with job.lockstep():
                seen = job.collect((pairs, quantities))
            pairs, quantities = sum((own for own, _ in seen), Counter()), [one for _, own in seen for one in own]
        if not quantities:
            return Report(score, *_by_class(pairs, self._info.classes or ()), None, None)
        both = np.concatenate(quantities, axis=1)
        targets, predictions = self._info.table.target.in_own_units(both) if self._info.table else both
        return Report(score, [], None, targets, predictions)

    def _rows(self, scores: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
        """Reshape `values`, which are the scores or their targets, to a row for each sample, step or pixel."""
        per_pixel = self._loss.per_pixel and scores.ndim == 4
        if per_pixel and values.ndim == 4:
            values = np.moveaxis(values, 1, -1)
        by_step = scores.ndim == 3 and scores.shape[2] > 1
        columns = scores.shape[1] if per_pixel else scores.shape[2] if by_step else scores[0].size
        return values.reshape(scores.size // columns, -1)


def _by_class(pairs: Counter[tuple[int, int]], names: Sequence[str]) -> tuple[list[ClassScore], Any]:
    def name_of(label: int) -> str:
        return names[label] if label < len(names) else str(label)

    samples, predicted, taken_for = Counter[int](), Counter[int](), dict[int, str]()
    for (right, answer), count in sorted(pairs.items(), key=lambda item: (item[1], item[0])):
        samples[right] += count
        predicted[answer] += count
        if answer != right:
            taken_for[right] = name_of(answer)
    labels, classes = sorted(samples + predicted), []
    for label in labels:
        hits, actual, chosen = pairs[label, label], samples[label], predicted[label]
        shares = hits / max(chosen, 1), hits / max(actual, 1), 2 * hits / (actual + chosen)
        classes.append(ClassScore(name_of(label), actual, *shares, taken_for.get(label)))
    if not 0 < len(labels) <= _MOST_CLASSES_IN_A_MATRIX:
        return classes, None
    return classes, np.array([[pairs[right, answer] for answer in labels] for right in labels])
