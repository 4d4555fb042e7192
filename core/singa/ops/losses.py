"""The losses, as operations on arrays. `singa.loss` wraps them in SINGA's interface."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine import specs
from singa.engine.device import HOST
from singa.engine.specs import Spec
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.ops._activations import log_softmax, softplus
from singa.ops._elementwise import where
from singa.ops._operands import asarray
from singa.ops.scores import Scores, common_lengths, mean_of
from singa.tensor import convert

__all__: list[str] = []


class Losses(NamedTuple):
    """One batch's losses. Their mean is their sum divided by `count`."""

    terms: Array
    count: Array  # type: ignore[assignment]
    """The divisor of the mean. The array holds a Python number."""
    from_kernel: bool = False
    """Whether `terms` come from a loss kernel, whose backward pass scales the gradient at no cost."""
    shares: Array | None = None
    """What each row or sample adds to `count`. None if they all add the same."""

    def weighted(self, weights: Array | None) -> Losses:
        """These losses with each sample counted as many times as `weights` says."""
        if weights is None:
            return self
        terms, samples = self.terms, weights.shape[0]
        if not terms.shape or terms.shape[0] % samples:
            raise ArgumentError(
                "Sample weights need a built-in loss, or a function that gives a value for each sample, not their mean."
            )
        factors = graph.move(graph.reshape(weights, (samples, 1)), terms.device, terms.dtype)
        count = graph.host(_weighted_count, [self.count, self.shares, weights])
        return Losses(graph.reshape(terms, (samples, terms.size // samples)) * factors, count)

    def gradient(self, scale: Array) -> Array:
        """The gradient of ``scale · sum(terms)`` with respect to `terms`. `scale` holds a Python number."""
        return scale if self.from_kernel else _broadcast_like(_as_array(scale, self.terms), self.terms)

    def measured(self) -> Array:
        """An array that holds the batch's `Mean`, summed in float64."""
        return graph.host(mean_of, [self.terms, self.count])

    def mean(self, kernel_factor: float = 1.0) -> Array:
        """The mean as an array. `kernel_factor` scales the gradient of a kernel whose own is off by a constant."""
        scale = graph.host(reciprocal, [self.count])
        mean: Array = self.terms.sum() * _as_array(scale, self.terms)
        if not self.from_kernel:
            return mean
        scale = graph.host(np.multiply, [scale, graph.host_object(kernel_factor)])
        return graph.with_rule([mean], [self.terms, scale], _gradient_of_mean)[0]


def _gradient_of_mean(visit: graph.Visit) -> list[Array]:
    (terms, scale), (dy,) = visit.inputs, visit.dys
    return [scale if isinstance(dy, graph.One) else _broadcast_like(dy * _as_array(scale, terms), terms)]


def _as_array(number: Array, terms: Array) -> Array:
    return graph.move(graph.host(np.asarray, [number], (), np.float64), terms.device, terms.dtype)


def _broadcast_like(number: Array, terms: Array) -> Array:
    return graph.elementwise("positive", [number], terms.shape, terms.dtype, terms.device)


def _weighted_count(count: float, shares: NDArray[Any] | None, weights: NDArray[Any]) -> float:
    by_sample = count / len(weights) if shares is None else shares.reshape(len(weights), -1).sum(axis=1, dtype=float)
    return float((weights.astype(float).reshape(-1) * by_sample).sum())


def reciprocal(count: float) -> float:
    return 1 / count if count else 0.0


def by_kernel(scores: Scores, spec: Spec, target: Array, *more: Array | None) -> Losses:
    """The losses from the kernel of `spec`, or from its formula for a second derivative or the target's gradient."""
    if len(graph.current().watches) > 1 or graph.is_differentiated(target):
        matrix = graph.reshape(scores.x, (scores.rows, scores.columns))
        rows = _FORMULAS[spec.kind](spec, matrix, target, *more)
        rows = rows if scores.keep is None else where(scores.keep != 0, rows, 0.0)
        return Losses(rows, scores.count(), False, scores.keep)
    return Losses(scores.by_row(spec, target, scores.keep, *more, is_loss=True), scores.count(), True, scores.keep)


@graph.traced
def cross_entropy(
    scores: Any,
    labels: Any,
    /,
    *,
    ignore_index: int | None = None,
    class_weights: Sequence[float] | None = None,
    label_smoothing: float = 0.0,
) -> Array:
    """The mean of ``-Σ t·log softmax(scores)``, with the classes on the last axis.

    `labels` holds class indices, or target distributions t, which are scaled to sum to 1. Padded steps, and indices
    equal to `ignore_index`, do not count. The keywords are those of `loss.SoftmaxCrossEntropy`.

    >>> round(float(cross_entropy([[0.0, 0.0]], [1])), 4)
    0.6931
    """
    what, x, y = "cross_entropy", asarray(scores), asarray(labels)
    if not x.ndim or y.shape not in (x.shape, x.shape[:-1], (*x.shape[:-1], 1)):
        raise ShapeError(f"{what}: for scores {x.shape}, labels must be {x.shape[:-1]} or the same, got {y.shape}.")
    if x.ndim > 3:  # which `Scores` would take for images
        x, y = _as_sequences(what, x, y)
    settings = checked_settings(what, ignore_index, class_weights, label_smoothing)
    return softmax_cross_entropy(Scores(what, x, y), *settings).mean()


def _as_sequences(what: str, scores: Array, labels: Array) -> tuple[Array, Array]:
    """Scores ``(N, T, ..., K)`` and their labels with the middle axes joined into one, and lengths to match."""
    rows_per_step, lengths = math.prod(scores.shape[2:-1]), common_lengths(what, [scores, labels])
    leading = scores.shape[0], scores.shape[1] * rows_per_step
    x, y = (graph.reshape(item, (*leading, *item.shape[scores.ndim - 1 :])) for item in (scores, labels))
    return graph.with_lengths(x, None if lengths is None else lengths * rows_per_step), graph.with_lengths(y, None)


def checked_settings(
    what: str, ignore_index: Any, class_weights: Any, label_smoothing: Any
) -> tuple[int | None, list[float] | None, float]:
    if ignore_index is not None:
        ignore_index = _checks.integer(f"{what}: ignore_index", ignore_index, -_checks.LARGEST_SIZE)
    if class_weights is not None:
        weights = convert.array_like(f"{what}: class_weights", class_weights)
        if weights.ndim != 1:
            raise ShapeError(f"{what}: class_weights must be a vector, got shape {weights.shape}.")
        class_weights = [_checks.real(f"{what}: each class weight", weight, 0) for weight in weights.tolist()]
    return ignore_index, class_weights, _checks.real(f"{what}: label_smoothing", label_smoothing, 0, 1)


def softmax_cross_entropy(
    scores: Scores, ignore_index: int | None, class_weights: Sequence[float] | None, smoothing: float
) -> Losses:
    weights = None if class_weights is None else np.array(class_weights, scores.dtype)
    if weights is not None and len(weights) != scores.columns:
        raise ShapeError(f"{scores.owner}: there are {scores.columns} classes and {len(weights)} class weights.")
    indexed = scores.has_labels
    target = scores.labels(ignore_index) if indexed else _distributions(scores)
    spec = specs.SoftmaxCrossEntropy(scores.rows, scores.columns, not indexed, smoothing, dtype=scores.dtype)
    losses = by_kernel(scores, spec, target, None if weights is None else graph.constant(weights, scores.device))
    if weights is None or not indexed:
        return losses
    shares = graph.host(_weights_of_labels, [target, scores.keep], (scores.rows,), weights.dtype, weights=weights)
    return losses._replace(count=graph.host(convert.total, [shares]), shares=shares)


def _weights_of_labels(labels: NDArray[np.int32], keep: NDArray[np.int32] | None, weights: NDArray[Any]) -> Any:
    return weights[labels] if keep is None else np.where(keep > 0, weights[labels], 0)


def _distributions(scores: Scores) -> Array:
    scores.require_matrix_target(or_labels=True)
    shape, dtype = (scores.rows, scores.columns), scores.x.dtype
    given = graph.reshape(graph.move(scores.target, HOST, dtype), shape)
    checked = graph.host(_normalized, [given, scores.keep], shape, dtype, owner=scores.owner)
    if graph.is_differentiated(given):
        checked = given / given.sum(axis=1, keepdims=True)
    return graph.move(checked, scores.device, dtype)


def _normalized(rows: NDArray[Any], keep: NDArray[np.int32] | None, owner: str) -> NDArray[Any]:
    if keep is not None:
        rows = np.where(keep[:, None], rows, 1)
    sums = rows.sum(axis=1, keepdims=True)
    valid = (rows >= 0).all(axis=1) & (sums[:, 0] > 0) & np.isfinite(sums[:, 0])
    if not valid.all():
        raise ArgumentError(
            f"{owner}: row {np.argmin(valid)} of y is no distribution: "
            "it needs finite values of at least 0, and one above 0."
        )
    return rows / sums  # type: ignore[no-any-return]


def _softmax_formula(spec: Any, x: Array, target: Array, weights: Array | None) -> Array:
    if not spec.distributions:
        target = asarray(target[:, None] == np.arange(spec.columns), dtype=x.dtype, device=x.device)
    factors = (1 - spec.smoothing) * target + spec.smoothing / spec.columns
    factors = factors if weights is None else factors * weights
    terms: Array = factors * where(factors == 0, 0.0, log_softmax(x))
    return -terms.sum(axis=1)


_FORMULAS: dict[str, Any] = {
    "softmaxcrossentropy": _softmax_formula,
    "sigmoidcrossentropy": lambda spec, x, target: (softplus(x) - x * target).mean(axis=1),
    "squarederror": lambda spec, x, target: ((x - target) ** 2).sum(axis=1) / 2,
}


def of_errors(scores: Scores, penalty: Callable[[Array], Array]) -> Losses:
    """Each row's mean of ``penalty(x - target)``, which must be 0 at 0."""
    errors = graph.reshape(scores.x, (scores.rows, scores.columns)) - scores.matrix_target()
    if scores.keep is not None:  # before the penalty, since padding may hold NaN
        errors = where(scores.keep[:, None] != 0, errors, 0.0)
    return Losses(penalty(errors).mean(axis=1), scores.count(), False, scores.keep)


def of_function(function: Callable[..., Any], x: Array, y: Any) -> Losses:
    """The losses from a user's ``function(scores, targets)``, which returns the mean, or values by sample or step."""
    y = graph.as_array("y", y)
    y = graph.move(y, x.device, x.dtype) if y.dtype.kind == x.dtype.kind == "f" else y
    values = function(x, y)
    if not isinstance(values, Array) and graph.is_differentiated(x):
        raise ArgumentTypeError(
            f"The loss must return an array made with singa.ops, got {_checks.kind_of(values)}, "
            "through which no gradient flows."
        )
    values, batch = asarray(values, dtype=x.dtype if x.dtype.kind == "f" else "float32"), x.shape[0]
    if x.lengths is None or values.shape[:2] != x.shape[:2]:
        if values.shape[:1] != (batch,):
            return Losses(values.mean() * batch, graph.host_object(batch))
        return Losses(graph.reshape(values, (batch, values.size // batch)).mean(axis=1), graph.host_object(batch))
    real = np.arange(x.shape[1]) < x.lengths[:, None]
    by_step = graph.reshape(values, (*x.shape[:2], values.size // real.size)).mean(axis=2)
    return Losses(where(real, by_step, 0.0), graph.host(convert.total, [x.lengths]), shares=x.lengths)
