"""How far predicted numbers are from their targets. With several outputs, each is the mean over the outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine.device import HOST
from singa.graph import Array
from singa.metric._base import MeanOfRows, WholeSet, as_batch, counted, matrix_of
from singa.metric._tallies import Fit, Floats, Squares
from singa.ops.scores import Scores

_DOUBLE = np.dtype(np.float64)


class MAE(MeanOfRows):
    """The mean absolute error, ``unit · mean |x - y|``. Lower is better.

    If the targets were divided by a number, give it as `unit` to get the error in their own units.

    >>> MAE().evaluate(np.array([1.0, 2.0]), np.array([1.0, 5.0]))
    1.5
    """

    higher_is_better = False

    def __init__(self, *, unit: float = 1.0) -> None:
        self.unit = _checks.real("MAE: unit", unit, above=0)

    def _scores(self, x: Any, y: Any, loss: Any) -> Scores:
        return _scores(self, x, y)

    def _by_row(self, scores: Scores, loss: Any) -> Array:
        return graph.host(_absolute_errors, _in_double(scores), (scores.rows,), _DOUBLE, unit=self.unit)


class RMSE(WholeSet):
    """``unit · √mean (x - y)²`` for each output, averaged over the outputs. Lower is better. For `unit`, see `MAE`."""

    higher_is_better = False

    def __init__(self, *, unit: float = 1.0) -> None:
        self.unit = _checks.real("RMSE: unit", unit, above=0)

    def _tally(self, x: Any, y: Any, loss: Any) -> Array:
        found = _scores(self, x, y)
        return graph.host(_squares, [*_in_double(found), found.keep], unit=self.unit)


class R2(WholeSet):
    """The coefficient of determination, ``1 - Σ(x - y)² / Σ(y - mean y)²``, averaged over the outputs.

    Higher is better: 1 is a perfect fit, and 0 is as good as predicting the targets' mean. For constant targets it is 1
    if they are met exactly, and otherwise 0. For a single sample it is NaN.

    >>> R2().evaluate(np.array([0.0, 3.0]), np.array([0.0, 4.0]))
    0.875
    """

    higher_is_better = True

    def _tally(self, x: Any, y: Any, loss: Any) -> Array:
        found = _scores(self, x, y)
        return graph.host(_fit, [*_in_double(found), found.keep])


def _scores(metric: object, x: Any, y: Any) -> Scores:
    owner = type(metric).__name__
    return Scores(owner, as_batch(owner, x), y)


def _in_double(found: Scores) -> list[Array]:
    found.require_matrix_target()
    target = graph.reshape(graph.stop_gradient(found.target), (found.rows, found.columns))
    return [graph.move(matrix, HOST, _DOUBLE) for matrix in (matrix_of(found), target)]


def _absolute_errors(x: Floats, y: Floats, unit: float) -> Any:
    return unit * np.abs(x - y).mean(axis=1)


def _squares(x: Floats, y: Floats, keep: NDArray[np.int32] | None, unit: float = 1.0) -> Squares:
    errors = unit * counted(x - y, keep)
    return Squares(len(errors), np.square(errors).sum(axis=0))


def _fit(x: Floats, y: Floats, keep: NDArray[np.int32] | None) -> Fit:
    targets = counted(y, keep)
    means = targets[0] + (targets - targets[0]).mean(axis=0)  # exact if all targets are equal
    return Fit(*_squares(x, y, keep), means, np.square(targets - means).sum(axis=0))
