"""Metrics, with results on the host. For sequences ``(N, T, K)`` they leave out the steps past `Tensor.lengths`.

A metric of your own is a function ``f(scores, targets)`` of arrays, which gives the mean or a value for each sample.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph, ops
from singa._overrides import is_customised
from singa.engine import specs
from singa.engine.device import HOST
from singa.errors import ShapeError, UnsupportedError
from singa.graph import Array
from singa.ops import losses, scores
from singa.ops.scores import Mean, Scores
from singa.tensor import Tensor
from singa.tensor._tensor import wrap

__all__ = ["Accuracy", "Metric", "Precision", "Recall"]


class Metric:
    """The base of metrics. A subclass overrides `forward`."""

    higher_is_better: bool | None = None
    """The direction in which callbacks count the metric as improving, if it is known."""

    def forward(self, x: Any, y: Any) -> Tensor:
        """The value for each sample, for scores `x` and targets `y`."""
        raise UnsupportedError(f"{type(self).__name__} must override forward.")

    def evaluate(self, x: Any, y: Any) -> float:
        """The mean value."""
        return scores.mean_of_rows(type(self).__name__, self.forward(x, y), *self._counted_rows(x, y)).value

    @graph.traced
    def __call__(self, x: Any, y: Any) -> Array:
        """The mean value, as an array. No gradient flows through it."""
        return graph.host(_as_number, [self._measured(ops.asarray(x), ops.asarray(y), None)], (), np.float32)

    def _measured(self, x: Array, y: Any, loss: Any) -> Array:
        """The `Mean`, as a net records it. Some settings default to those of the net's `loss`."""
        y = graph.as_array(f"{type(self).__name__}: y", y, copy=False)
        y = graph.move(y, y.device, np.dtype("float32")) if y.dtype == "float64" != x.dtype else y
        return graph.python(self._mean_by_evaluate, [x, y])

    def _mean_by_evaluate(self, x: Tensor, y: Tensor) -> Mean:
        leading, keep = self._counted_rows(x, y)
        count = int(np.prod(leading) if keep is None else keep.sum())
        return Mean(float(self.evaluate(x, y)) * count, count)

    def _counted_rows(self, x: Any, y: Any) -> tuple[tuple[int, ...], NDArray[np.bool_] | None]:
        return scores.counted_rows(type(self).__name__, x, y)


def _as_number(mean: Mean) -> NDArray[np.float32]:
    return np.asarray(mean.value, np.float32)


class _KernelMetric(Metric):
    higher_is_better = True

    def forward(self, x: Any, y: Any) -> Tensor:
        values, found = self._values(x, y, None)
        return wrap(np.array(values, np.float32).reshape(found.leading), HOST)

    def evaluate(self, x: Any, y: Any) -> float:
        if is_customised(self, _KernelMetric, "forward"):
            return super().evaluate(x, y)
        mean: Mean = graph.read(self._own_mean(x, y, None))
        return mean.value

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        raise NotImplementedError

    def _measured(self, x: Array, y: Any, loss: Any) -> Array:
        graph.assume(lambda: dict(vars(self)))
        is_own = is_customised(self, _KernelMetric, "forward", "evaluate")
        return super()._measured(x, y, loss) if is_own else self._own_mean(x, y, loss)

    @graph.traced
    def _own_mean(self, x: Any, y: Any, loss: Any) -> Array:
        values, found = self._values(x, y, loss)
        return graph.host(scores.mean_of, [values, found.count()])

    @graph.traced
    def _values(self, x: Any, y: Any, loss: Any) -> tuple[Array, Scores]:
        """A value for each row, which is 0 for one that does not count."""
        found = Scores(type(self).__name__, x, y, classes=True, per_pixel=getattr(loss, "per_pixel", None))
        values = self._by_row(found, loss)
        if found.keep is not None:
            values = graph.host(np.multiply, [values, found.keep], values.shape, np.float64)
        return values, found

    def _counted_rows(self, x: Any, y: Any) -> tuple[tuple[int, ...], NDArray[np.bool_] | None]:
        found = self._values(x, y, None)[1]  # it finds the ignored labels
        return found.leading, None if found.keep is None else np.asarray(found.keep, bool)


class Accuracy(_KernelMetric):
    """1 where the best score is the label's, and otherwise 0. Of equal scores the highest class wins.

    `y` holds class indices, or rows whose largest entry marks the class. Indices equal to `ignore_index` do not count;
    in a net, that defaults to the loss's. Scores ``(N, K, H, W)`` with labels ``(N, H, W)`` are judged at each pixel.
    """

    def __init__(self, *, ignore_index: int | None = None) -> None:
        if ignore_index is not None:
            ignore_index = _checks.integer("Accuracy: ignore_index", ignore_index, -_checks.LARGEST_SIZE)
        self.ignore_index = ignore_index

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        if scores.columns == 1:
            raise ShapeError(f"Accuracy compares two or more classes' scores, got shape {scores.given_shape}.")
        if scores.has_labels:
            labels = scores.labels(
                getattr(loss, "ignore_index", None) if self.ignore_index is None else self.ignore_index
            )
        else:
            scores.require_matrix_target(or_labels=True)
            labels = graph.host(_marked_classes, [scores.target], (scores.rows,), np.int32, rows=scores.rows)
        return scores.by_row(specs.Accuracy(scores.rows, scores.columns, dtype=scores.dtype), labels)


def _marked_classes(target: NDArray[Any], rows: int) -> NDArray[np.int32]:
    classes: NDArray[np.int32] = target.reshape(rows, -1).argmax(axis=1).astype(np.int32)
    return classes


class _TopK(_KernelMetric):
    def __init__(self, top_k: int) -> None:
        self.top_k = _checks.integer(f"{type(self).__name__}: top_k", top_k)

    def _share_of_hits(self, scores: Scores, divisor: Callable[[NDArray[Any]], Any]) -> Array:
        if self.top_k > scores.columns:
            raise ShapeError(f"{scores.owner}: top_k is {self.top_k}, but x has only {scores.columns} classes.")
        target = graph.stop_gradient(scores.matrix_target())
        hits = scores.by_row(specs.TopK(scores.rows, scores.columns, self.top_k, dtype=scores.dtype), target)
        return graph.host(lambda hits, target: hits / divisor(target), [hits, target], hits.shape, np.float64)


class Precision(_TopK):
    """The share of the `top_k` best scores that are positives. `y` is a matrix of 0 and 1."""

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        return self._share_of_hits(scores, lambda target: self.top_k)


class Recall(_TopK):
    """The share of the positives that are among the `top_k` best scores; 0 for a row that has none."""

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        return self._share_of_hits(scores, lambda target: np.maximum(np.count_nonzero(target, axis=1), 1))


def measured(metric: Metric | Callable[..., Any], x: Array, y: Any, loss: Any) -> Array:
    """How a net uses its metric, which may be a function: a `Mean`."""
    if isinstance(metric, Metric):
        return metric._measured(x, y, loss)
    return losses.of_function(metric, graph.stop_gradient(x), y).measured()
