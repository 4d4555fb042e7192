"""Metrics for binary and multi-label targets, and for classes that are scored one by one."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa._overrides import is_customised
from singa.errors import ArgumentError
from singa.graph import Array
from singa.loss import Loss, SoftmaxCrossEntropy
from singa.metric._base import MeanOfRows, WholeSet, as_batch, checked_ignore_index, counted, labels_of, matrix_of
from singa.metric._tallies import Overlap, Ranking
from singa.ops.scores import Scores

Keep = NDArray[np.int32] | None


class BinaryAccuracy(MeanOfRows):
    """The mean of ``(x > threshold) == y`` over all outputs, for targets of 0 or 1. Higher is better.

    Scores are taken as logits, so `threshold` defaults to 0. In a net whose loss has no link, such as `SquaredError`,
    it defaults to 0.5. If your scores are probabilities, give 0.5.

    >>> BinaryAccuracy().evaluate(np.array([2.0, -1.0, 0.5, -3.0]), np.array([1, 0, 0, 0]))
    0.75
    """

    def __init__(self, *, threshold: float | None = None) -> None:
        self.threshold = _checked_threshold(self, threshold)

    def _scores(self, x: Any, y: Any, loss: Any) -> Scores:
        return Scores(type(self).__name__, as_batch(type(self).__name__, x), y)

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        inputs = [matrix_of(scores), _positives(scores, or_labels=False)]
        return graph.host(_agreement, inputs, (scores.rows,), np.float64, threshold=_threshold(self.threshold, loss))


class _Overlap(WholeSet):
    higher_is_better = True
    _miss_weight: ClassVar[float]

    def __init__(
        self, *, average: str | None = None, threshold: float | None = None, ignore_index: int | None = None
    ) -> None:
        owner, averages = type(self).__name__, ("binary", "macro", "micro", "weighted")
        self.average = None if average is None else _checks.choice(f"{owner}: average", average, averages)
        self.threshold = _checked_threshold(self, threshold)
        self.ignore_index = checked_ignore_index(owner, ignore_index)

    def _tally(self, x: Any, y: Any, loss: Any) -> Array:
        found, targets = _scores_and_targets(self, x, y, self.ignore_index, loss)
        is_multi_label = targets.ndim == 2 and found.columns > 1
        is_binary = found.columns <= 2 and not is_multi_label
        if self.average == "binary" and not is_binary:
            raise ArgumentError(f"{found.owner}: average='binary' is for two classes, got scores {found.given_shape}.")
        settings = self._miss_weight, self.average or ("binary" if is_binary else "macro"), is_multi_label
        inputs = [matrix_of(found), targets, found.keep]
        return graph.host(_overlap, inputs, threshold=_threshold(self.threshold, loss), settings=settings)


class F1(_Overlap):
    """``2·TP / (2·TP + FP + FN)``, the harmonic mean of precision and recall. Higher is better.

    With class indices as targets, the prediction is the class with the best score. With a target of 0 or 1 for each
    score, each output is a binary prediction of its own, by `threshold` as in `BinaryAccuracy`. For `ignore_index`, see
    `Accuracy`.

    `average` says how the classes are combined:

    * 'binary': the value of class 1 alone. This is the default for two classes.
    * 'macro': the mean over the classes that occur or are predicted. This is the default for more.
    * 'weighted': the mean, weighted by how often each class is the target.
    * 'micro': the formula on the counts of all classes together.

    >>> F1().evaluate(np.array([2.0, -1.0, 0.5, -3.0]), np.array([1, 1, 0, 0]))
    0.5
    """

    _miss_weight = 0.5


class IoU(_Overlap):
    """The intersection over the union, ``TP / (TP + FP + FN)``. Higher is better.

    Scores ``(N, K, H, W)`` are judged at each pixel. The arguments are those of `F1`.
    """

    _miss_weight = 1.0


class AUC(WholeSet):
    """The area under the ROC curve, ``P(a positive scores above a negative) + ½·P(they tie)``. Higher is better.

    With several outputs or more than two classes, it is the mean over those that have both positives and negatives, and
    NaN if none has. Each class is ranked against the rest by the softmax of the scores, or by the scores themselves in
    a net whose loss has no link. The value is exact, which takes 16 bytes for each score until the pass ends.

    >>> AUC().evaluate(np.array([2.0, -1.0, 0.5, -3.0]), np.array([1, 1, 0, 0]))
    0.75
    """

    higher_is_better = True

    def __init__(self, *, ignore_index: int | None = None) -> None:
        self.ignore_index = checked_ignore_index("AUC", ignore_index)

    def _tally(self, x: Any, y: Any, loss: Any) -> Array:
        found, targets = _scores_and_targets(self, x, y, self.ignore_index, loss)
        return graph.host(_ranking, [matrix_of(found), targets, found.keep], are_logits=_gives_logits(loss))


def _scores_and_targets(metric: object, x: Any, y: Any, ignore_index: int | None, loss: Any) -> tuple[Scores, Array]:
    """The scores, and their targets: either a class for each row, or a 0 or 1 for each score."""
    owner, is_softmax = type(metric).__name__, isinstance(loss, SoftmaxCrossEntropy)
    per_pixel = getattr(loss, "per_pixel", None) is not False
    found = Scores(owner, as_batch(owner, x), y, classes=is_softmax, per_pixel=per_pixel)
    if found.columns > 1 and (found.has_labels or is_softmax):
        return found, labels_of(found, ignore_index, loss)
    return found, _positives(found, or_labels=found.columns > 1)


def _positives(found: Scores, *, or_labels: bool) -> Array:
    """A 0 or a 1 for each score. `or_labels` is whether an error should offer class indices as the alternative."""
    found.require_matrix_target(or_labels=or_labels)
    shape = found.rows, found.columns
    return graph.host(_rounded, [graph.reshape(found.target, shape), found.keep], shape, np.int32, owner=found.owner)


def _rounded(targets: NDArray[Any], keep: Keep, owner: str) -> NDArray[np.int32]:
    real = counted(targets, keep)
    if (invalid := real[~((real >= 0) & (real <= 1))]).size:
        raise ArgumentError(f"{owner}: the target of each score must be from 0 to 1, got {invalid[0]:g}.")
    return (targets > 0.5).astype(np.int32)


def _checked_threshold(metric: object, threshold: Any) -> float | None:
    return None if threshold is None else _checks.real(f"{type(metric).__name__}: threshold", threshold)


def _gives_logits(loss: Any) -> bool:
    return not isinstance(loss, Loss) or is_customised(loss, Loss, "link")


def _threshold(given: float | None, loss: Any) -> float:
    if given is not None:
        return given
    return 0.0 if _gives_logits(loss) else 0.5


def _agreement(x: NDArray[Any], positives: NDArray[np.int32], threshold: float) -> Any:
    return ((x > threshold) == positives).mean(axis=1)


def _overlap(x: NDArray[Any], y: NDArray[np.int32], keep: Keep, threshold: float, settings: Any) -> Overlap:
    x, y = counted(x, keep), counted(y, keep)
    if y.ndim == 1:
        classes = x.shape[1]
        best = classes - 1 - x[:, ::-1].argmax(axis=1)  # of equal scores the highest class, as for Accuracy
        counts = [np.bincount(labels, minlength=classes) for labels in (y[best == y], best, y)]
    else:
        predicted, actual = x > threshold, y > 0
        if x.shape[1] == 1:  # one output tells two classes apart
            predicted, actual = np.hstack([~predicted, predicted]), np.hstack([~actual, actual])
        counts = [marks.sum(axis=0) for marks in (predicted & actual, predicted, actual)]
    return Overlap(np.array(counts, np.float64), *settings)


def _ranking(x: NDArray[Any], y: NDArray[np.int32], keep: Keep, are_logits: bool) -> Ranking:
    scores, positives = counted(x, keep).astype(np.float64), counted(y, keep)
    if y.ndim == 1:
        classes = np.arange(x.shape[1])
        if are_logits:
            with np.errstate(invalid="ignore"):
                scores -= scores.max(axis=1, keepdims=True)
                scores -= np.logaddexp.reduce(np.sort(scores), axis=1, keepdims=True)  # sorted, so that ties stay ties
        judged = classes[1:] if len(classes) == 2 else classes
        scores, positives = scores[:, judged], positives[:, None] == judged
    return Ranking([np.stack([scores, positives], axis=1)])
