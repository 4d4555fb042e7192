"""What all metrics share, and the two ways in which a built-in one is computed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph, ops
from singa._overrides import is_customised
from singa.engine.device import HOST
from singa.errors import UnsupportedError
from singa.graph import Array
from singa.metric._tallies import Tally
from singa.ops import scores
from singa.ops.scores import Mean, Scores
from singa.tensor import Tensor
from singa.tensor.internal import wrap


class Figure(Array):
    """A metric's value for one batch. It carries its `Tally`, so that the trainer can total a Module's metrics."""

    __slots__ = ("tally",)
    tally: Array


class Metric:
    """The base of metrics. A subclass overrides `forward`."""

    higher_is_better: bool | None = None
    """Tells callbacks which direction is an improvement. None if that is not known."""

    def forward(self, x: Any, y: Any) -> Tensor:
        """The value for each sample, for scores `x` and targets `y`."""
        raise UnsupportedError(f"{type(self).__name__} must override forward.")

    def evaluate(self, x: Any, y: Any) -> float:
        """The value for all the samples together."""
        return scores.mean_of_rows(type(self).__name__, self.forward(x, y), *self._counted_rows(x, y)).value

    @graph.traced
    def __call__(self, x: Any, y: Any) -> Array:
        """What `evaluate` gives, as an array. No gradient flows through it."""
        tally = self._measured(ops.asarray(x), ops.asarray(y), None)
        figure = Figure(graph.value_of(graph.host(_as_number, [tally], (), np.float32)))
        figure.tally = tally
        return figure

    def _measured(self, x: Array, y: Any, loss: Any) -> Array:
        """Record the batch's `Tally`. Some settings, such as `ignore_index`, default to those of the net's `loss`."""
        y = graph.as_array(f"{type(self).__name__}: y", y, copy=False)
        y = graph.move(y, y.device, np.dtype("float32")) if y.dtype == "float64" != x.dtype else y
        return graph.python(self._mean_by_evaluate, [x, y])

    def _mean_by_evaluate(self, x: Tensor, y: Tensor) -> Mean:
        leading, keep = self._counted_rows(x, y)
        count = int(np.prod(leading) if keep is None else keep.sum())
        return Mean(float(self.evaluate(x, y)) * count, count)

    def _counted_rows(self, x: Any, y: Any) -> tuple[tuple[int, ...], NDArray[np.bool_] | None]:
        return scores.counted_rows(type(self).__name__, x, y)


def _as_number(tally: Tally) -> NDArray[np.float32]:
    return np.asarray(tally.value, np.float32)


class MeanOfRows(Metric):
    """A built-in metric that is the mean of a value for each row of the scores."""

    higher_is_better = True

    def forward(self, x: Any, y: Any) -> Tensor:
        values, found = self._values(x, y, None)
        return wrap(np.array(values, np.float32).reshape(found.leading), HOST)

    def evaluate(self, x: Any, y: Any) -> float:
        if is_customised(self, MeanOfRows, "forward"):
            return super().evaluate(x, y)
        mean: Mean = graph.read(self._built_in_mean(x, y, None))
        return mean.value

    def _scores(self, x: Any, y: Any, loss: Any) -> Scores:
        return Scores(type(self).__name__, x, y, classes=True, per_pixel=getattr(loss, "per_pixel", None))

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        raise NotImplementedError

    def _measured(self, x: Array, y: Any, loss: Any) -> Array:
        graph.assume(lambda: dict(vars(self)))
        is_overridden = is_customised(self, MeanOfRows, "forward", "evaluate")
        return super()._measured(x, y, loss) if is_overridden else self._built_in_mean(x, y, loss)

    @graph.traced
    def _built_in_mean(self, x: Any, y: Any, loss: Any) -> Array:
        values, found = self._values(x, y, loss)
        return graph.host(scores.mean_of, [values, found.count()])

    @graph.traced
    def _values(self, x: Any, y: Any, loss: Any) -> tuple[Array, Scores]:
        """A value for each row, which is 0 for one that does not count."""
        found = self._scores(x, y, loss)
        values = self._by_row(found, loss)
        if found.keep is not None:
            values = graph.host(np.multiply, [values, found.keep], values.shape, np.float64)
        return values, found

    def _counted_rows(self, x: Any, y: Any) -> tuple[tuple[int, ...], NDArray[np.bool_] | None]:
        found = self._values(x, y, None)[1]  # computing the values also marks the ignored labels in `keep`
        return found.leading, None if found.keep is None else np.asarray(found.keep, bool)


class WholeSet(Metric):
    """A built-in metric that is not a mean over samples. Each batch gives a `Tally` that merges with the others."""

    def forward(self, x: Any, y: Any) -> Tensor:
        """Raise an error, since this metric has no value for a single sample."""
        raise UnsupportedError(f"{type(self).__name__} has no value for each sample. Use evaluate.")

    def evaluate(self, x: Any, y: Any) -> float:
        tally: Tally = graph.read(graph.traced(self._tally)(x, y, None))
        return tally.value

    def _tally(self, x: Any, y: Any, loss: Any) -> Array:
        raise NotImplementedError

    def _measured(self, x: Array, y: Any, loss: Any) -> Array:
        graph.assume(lambda: dict(vars(self)))
        is_overridden = is_customised(self, WholeSet, "evaluate")
        return super()._measured(x, y, loss) if is_overridden else self._tally(x, y, loss)


def as_batch(owner: str, x: Any) -> Array:
    """The scores as a batch. A vector is taken as one score for each sample."""
    array = graph.stop_gradient(graph.as_array(f"{owner}: x", x, copy=False))
    return graph.reshape(array, (array.size, 1)) if array.ndim < 2 else array


def matrix_of(found: Scores) -> Array:
    return graph.reshape(found.x, (found.rows, found.columns))


def counted(rows: NDArray[Any], keep: NDArray[np.int32] | None) -> NDArray[Any]:
    """The rows that are neither padding nor ignored."""
    return rows if keep is None else rows[keep > 0]


def checked_ignore_index(owner: str, index: Any) -> int | None:
    return None if index is None else _checks.integer(f"{owner}: ignore_index", index, -_checks.LARGEST_SIZE)


def labels_of(found: Scores, ignore_index: int | None, loss: Any) -> Array:
    """The class of each row, from targets that are class indices, or rows whose largest entry marks the class."""
    if found.has_labels:
        return found.labels(getattr(loss, "ignore_index", None) if ignore_index is None else ignore_index)
    found.require_matrix_target(or_labels=True)
    return graph.host(_marked_classes, [found.target], (found.rows,), np.int32, rows=found.rows)


def _marked_classes(target: NDArray[Any], rows: int) -> NDArray[np.int32]:
    classes: NDArray[np.int32] = target.reshape(rows, -1).argmax(axis=1).astype(np.int32)
    return classes
