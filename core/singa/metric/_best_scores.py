"""Metrics that ask whether a sample's best scores are the right ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine import specs
from singa.errors import ShapeError
from singa.graph import Array
from singa.metric._base import MeanOfRows, checked_ignore_index, labels_of
from singa.ops.scores import Scores


class Accuracy(MeanOfRows):
    """The mean of ``argmax(x) == label``. Higher is better. Of equal scores, the highest class wins.

    `y` holds class indices, or rows whose largest entry marks the class. Indices equal to `ignore_index` do not count;
    in a net, that defaults to the loss's. Scores ``(N, K, H, W)`` with labels ``(N, H, W)`` are judged at each pixel.

    >>> Accuracy().evaluate(np.array([[0.1, 0.9], [0.8, 0.2]]), np.array([1, 1]))
    0.5
    """

    def __init__(self, *, ignore_index: int | None = None) -> None:
        self.ignore_index = checked_ignore_index("Accuracy", ignore_index)

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        if scores.columns == 1:
            raise ShapeError(f"Accuracy compares two or more classes' scores, got shape {scores.given_shape}.")
        labels = labels_of(scores, self.ignore_index, loss)
        return scores.by_row(specs.Accuracy(scores.rows, scores.columns, dtype=scores.dtype), labels)


class _TopK(MeanOfRows):
    def __init__(self, top_k: int) -> None:
        self.top_k = _checks.integer(f"{type(self).__name__}: top_k", top_k)

    def _share_of_hits(self, scores: Scores, divisor: Callable[[NDArray[Any]], Any]) -> Array:
        if self.top_k > scores.columns:
            raise ShapeError(f"{scores.owner}: top_k is {self.top_k}, but x has only {scores.columns} classes.")
        target = graph.stop_gradient(scores.matrix_target())
        hits = scores.by_row(specs.TopK(scores.rows, scores.columns, self.top_k, dtype=scores.dtype), target)
        return graph.host(lambda hits, target: hits / divisor(target), [hits, target], hits.shape, np.float64)


class Precision(_TopK):
    """``hits / top_k``, where hits is the number of positives among a sample's `top_k` best scores.

    `y` has a 0 or a 1 for each score. Higher is better.

    >>> Precision(2).evaluate(np.array([[0.9, 0.8, 0.1]]), np.array([[1, 0, 0]]))
    0.5
    """

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        return self._share_of_hits(scores, lambda target: self.top_k)


class Recall(_TopK):
    """``hits / positives``, with hits as in `Precision`; 0 for a sample with no positives. Higher is better.

    >>> Recall(1).evaluate(np.array([[0.9, 0.8, 0.1]]), np.array([[1, 0, 1]]))
    0.5
    """

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        return self._share_of_hits(scores, lambda target: np.maximum(np.count_nonzero(target, axis=1), 1))
