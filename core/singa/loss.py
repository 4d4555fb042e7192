"""Losses, computed on the scores' device. For sequences ``(N, T, K)`` they skip the steps past `Tensor.lengths`.

A loss of your own is a function ``f(scores, targets)`` of arrays, which gives the mean or a value for each sample.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph, ops, tensor
from singa._overrides import is_customised
from singa.engine import specs
from singa.errors import ShapeError, UnsupportedError
from singa.graph import Array
from singa.layer import is_training
from singa.layer.internal import History, warn
from singa.ops import losses, scores
from singa.ops.losses import Losses
from singa.ops.scores import Mean, Scores
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor
from singa.tensor.internal import as_tensor, host_values, reshaped

__all__ = ["Huber", "Loss", "MeanAbsoluteError", "SigmoidCrossEntropy", "SoftmaxCrossEntropy", "SquaredError"]


class Loss:
    """The base of losses. To write a loss with a gradient of your own, override `forward` and `backward`."""

    def forward(self, flag: bool | int, x: Any, y: Any) -> Tensor:
        """The loss of each sample, for scores `x` and targets `y`."""
        raise UnsupportedError(f"{type(self).__name__} must override forward.")

    def backward(self) -> Tensor:
        """The gradient for the last training forward. It is not divided by the batch size."""
        raise UnsupportedError(f"{type(self).__name__} must override backward.")

    def evaluate(self, flag: bool | int, x: Any, y: Any) -> float:
        """The mean loss."""
        return self._mean(self.forward(kEval, x, y), x, y).value

    def link(self, x: Tensor) -> Tensor:
        """The predictions for scores `x`, as `FeedForwardNet.predict` returns them. By default, `x` itself."""
        return x

    @graph.traced
    def __call__(self, x: Any, y: Any) -> Array:
        """The mean loss, as an array that gradients flow through."""
        x = ops.asarray(x)
        return self._losses(x, ops.asarray(y), graph.is_differentiated(x)).mean()

    def _losses(self, x: Array, y: Any, training: bool) -> Losses:
        """Record the losses for a net or a call. Here, the user's `forward` and `backward` become one operation."""
        y = graph.as_array(f"{type(self).__name__}: y", y, copy=False)
        y = graph.move(y, y.device, np.dtype("float32")) if y.dtype == "float64" != x.dtype else y
        outcome = graph.python(functools.partial(self._run_own_passes, training), [x, y])
        total = graph.host(_total_of, [outcome], (1,), np.float64)

        def backward(dys: list[Array], wanted: list[bool]) -> list[Array]:
            if graph.is_differentiated(x):
                raise graph.no_second_derivative(f"{type(self).__name__}.backward")
            return [graph.python(operator.itemgetter(1), [outcome], like=x) * graph.move(dys[0], x.device, x.dtype)]

        return Losses(graph.with_gradient([total], [x], backward)[0], graph.host(_count_of, [outcome]))

    def _run_own_passes(self, training: bool, x: Tensor, y: Tensor) -> tuple[Mean, Tensor | None]:
        """The mean loss, and in training the gradient of `x`, which is zeroed for the rows that do not count."""
        name, keep = type(self).__name__, scores.counted_rows(type(self).__name__, x, y)[1]
        mean = self._mean(self.forward(kTrain if training else kEval, x, y), x, y)
        if not training:
            if is_customised(self, Loss, "evaluate") and is_customised(self, _BuiltInLoss, "evaluate"):
                mean = Mean(self.evaluate(kEval, x, y) * mean.count, mean.count)
            return mean, None
        dx = as_tensor(f"{name}: the gradient", self.backward())
        if dx.size() != x.size():
            raise ShapeError(f"{name}: the gradient must have the scores' shape {x.shape}, got {dx.shape}.")
        if keep is not None:
            dx = reshaped(dx.clone(), (keep.size, x.size() // keep.size))
            dx.mult_column(keep)
        return mean, dx

    def _mean(self, values: Any, x: Any, y: Any) -> Mean:
        """The mean of what `forward` gave."""
        return scores.mean_of_rows(type(self).__name__, values, *scores.counted_rows(type(self).__name__, x, y))


def _total_of(outcome: tuple[Mean, Any]) -> NDArray[np.float64]:
    return np.array([outcome[0].total])


def _count_of(outcome: tuple[Mean, Any]) -> float:
    return outcome[0].count


class _BuiltInLoss(Loss):
    """A built-in loss. A subclass implements `_by_row`, and the graph gives `forward` and `backward`."""

    _history = History()
    _compares_classes = False

    def forward(self, flag: bool | int, x: Any, y: Any) -> Tensor:
        training = is_training(flag)
        by_sample, saved = self._record(x, y, training)
        self._history = self._history.after_training(saved) if training else self._history.after_evaluation()
        result: Tensor = graph.to_plain(by_sample)
        return result

    def backward(self) -> Tensor:
        gradient: Tensor = graph.to_plain(_gradient(*self._history.latest(f"{type(self).__name__}: ")))
        self._history = self._history.after_backward()
        if self._compares_classes and gradient.ndim() == 1:  # SINGA gives one sample's gradient as a row
            return reshaped(gradient, (1, gradient.size()))
        return gradient

    def evaluate(self, flag: bool | int, x: Any, y: Any) -> float:
        is_training(flag)
        if is_customised(self, _BuiltInLoss, "forward"):
            return super().evaluate(flag, x, y)
        return self._built_in_mean(x, y)[0].value

    def _by_row(self, scores: Scores) -> Losses:
        """The loss of each row of the scores: a sample, a step of a sequence, or a pixel."""
        raise NotImplementedError

    def _by_sample(self, rows: Array, scores: Scores) -> Array:
        return graph.reshape(rows, scores.leading)

    def _scores(self, x: Any, y: Any) -> Scores:
        return Scores(type(self).__name__, x, y)

    def _has_own_passes(self) -> bool:
        return is_customised(self, _BuiltInLoss, "forward", "backward", "evaluate")

    def _losses(self, x: Array, y: Any, training: bool) -> Losses:
        graph.assume(self._settings)
        return super()._losses(x, y, training) if self._has_own_passes() else self._by_row(self._scores(x, y))

    def _settings(self) -> dict[str, Any]:
        """What a replay depends on: the constructor's arguments, and any method that was replaced."""
        return {
            name: copy.copy(value) if type(value) is list else value
            for name, value in vars(self).items()
            if name in _SETTINGS
        }

    @graph.traced
    def _record(self, x: Any, y: Any, training: bool) -> tuple[Array, Any]:
        """The loss of each sample, and the arguments that `_gradient` needs for the backward pass."""
        name = type(self).__name__
        x = _float_scores(f"{name}: x", x, copy=training)  # the caller may write to either before `backward`
        y = graph.as_array(f"{name}: y", y) if training else y
        with graph.Tape(lambda storage: False) as tape:
            x = tape.watch(x) if training else x
            rows = self._by_row(found := self._scores(x, y))
        return self._by_sample(rows.terms, found), (tape, x, rows)

    def _built_in_mean(self, x: Any, y: Any) -> tuple[Mean, int]:
        """The mean and the number of values that the built-in `forward` gives, whatever a subclass overrides."""

        @graph.traced
        def record() -> tuple[Array, int]:
            by_sample, (_, _, rows) = self._record(x, y, False)
            return rows.measured(), by_sample.size

        mean, size = record()
        return graph.read(mean), size

    def _mean(self, values: Any, x: Any, y: Any) -> Mean:
        """If an overridden `forward` gives as many values as the built-in one, divide by the built-in count."""
        built_in, size = self._built_in_mean(x, y)
        given = host_values(f"{type(self).__name__}: the result of forward", values)
        return scores.mean_of(given, built_in.count) if given.size == size else super()._mean(values, x, y)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_history": History()}


_SETTINGS = frozenset(("ignore_index", "class_weights", "label_smoothing", "delta", "forward", "backward", "evaluate"))


def _float_scores(what: str, x: Any, *, copy: bool = False) -> Array:
    """Scores as floating-point numbers. Only a Tensor or an Array keeps float64."""
    array = graph.as_array(what, x, copy=copy)
    keeps_dtype = isinstance(x, Tensor | Array) and array.dtype.kind == "f"
    return array if keeps_dtype else graph.move(array, array.device, np.dtype("float32"))


@graph.traced
def _gradient(tape: graph.Tape, x: Array, rows: Losses) -> Any:
    return tape.copy().gradients([(rows.terms, rows.gradient(graph.host_object(1.0)))], [x])[0]


class SoftmaxCrossEntropy(_BuiltInLoss):
    """``-Σ t·log softmax(x)`` over the last axis.

    `y` holds class indices, for which t is one-hot, or else rows, which are scaled to sum to 1 to give t. Indices equal
    to `ignore_index` do not count. `class_weights` scales each class's terms; with indices, the mean then divides by
    the sum of the labels' weights. `label_smoothing` replaces t by ``(1 - label_smoothing)·t + label_smoothing / K``,
    for K classes.

    With `per_pixel`, scores ``(N, K, H, W)`` have K classes at each pixel. Labels ``(N, H, W)`` turn that on. Without
    it, each image gets one softmax over all its scores.

    >>> round(float(SoftmaxCrossEntropy()(np.zeros((1, 4)), np.array([2]))), 4)  # log 4
    1.3863
    """

    _compares_classes = True

    def __init__(
        self,
        *,
        ignore_index: int | None = None,
        class_weights: Any = None,
        label_smoothing: float = 0.0,
        per_pixel: bool | None = None,
    ) -> None:
        what = "SoftmaxCrossEntropy"
        settings = losses.checked_settings(what, ignore_index, class_weights, label_smoothing)
        self.ignore_index, self.class_weights, self.label_smoothing = settings
        self.per_pixel = None if per_pixel is None else _checks.boolean(f"{what}: per_pixel", per_pixel)

    def link(self, x: Tensor) -> Tensor:
        linked: Tensor = graph.to_plain(self._link(x))
        return linked

    @graph.traced
    def _link(self, x: Any) -> Array:
        found = self._scores(_float_scores("link: x", x), None)
        y = graph.reshape(ops.softmax(graph.reshape(found.x, (found.rows, found.columns))), found.x.shape)
        return graph.permute(y, (0, 3, 1, 2)) if found.per_pixel else graph.with_lengths(y, found.x.lengths)

    def _scores(self, x: Any, y: Any) -> Scores:
        found = Scores(type(self).__name__, x, y, classes=True, per_pixel=self.per_pixel)
        if self.per_pixel is None and found.per_pixel:
            self.per_pixel = True
        elif self.per_pixel is None and found.has_pixels and (y is None or not found.has_labels):
            warn(
                f"Scores {found.given_shape} get one softmax over each whole image. For one at each pixel, give "
                "SoftmaxCrossEntropy per_pixel=True; if this is meant, per_pixel=False."
            )
        return found

    def _by_row(self, scores: Scores) -> Losses:
        graph.assume(functools.partial(getattr, self, "per_pixel"))
        return losses.softmax_cross_entropy(scores, self.ignore_index, self.class_weights, self.label_smoothing)


class SigmoidCrossEntropy(_BuiltInLoss):
    """The **mean** over the last axis of ``-y·log σ(x) - (1 - y)·log(1 - σ(x))``.

    `backward` gives ``σ(x) - y``, the gradient of the **sum** over that axis, and a net trains with that. The loss is
    computed from the logits and stays finite, so `epsilon` is not needed and has no effect.

    >>> round(float(SigmoidCrossEntropy()(np.zeros((1, 2)), np.array([[0.0, 1.0]]))), 4)  # log 2
    0.6931
    """

    def __init__(self, epsilon: float = 1e-8) -> None:
        self.epsilon = _checks.real("SigmoidCrossEntropy: epsilon", epsilon, 0)

    def link(self, x: Tensor) -> Tensor:
        return tensor.sigmoid(x)

    @graph.traced
    def __call__(self, x: Any, y: Any) -> Array:
        """The mean loss, as an array. Its gradient is that of this mean, unlike `backward`'s."""
        if self._has_own_passes():
            return super().__call__(x, y)
        found = self._scores(ops.asarray(x), ops.asarray(y))
        return self._by_row(found).mean(kernel_factor=1 / found.columns)

    def _by_row(self, scores: Scores) -> Losses:
        spec = specs.SigmoidCrossEntropy(scores.rows, scores.columns, dtype=scores.dtype)
        target = scores.matrix_target()
        graph.host(_warn_unless_probabilities, [scores.target, scores.keep], rows=scores.rows)
        return losses.by_kernel(scores, spec, target)


def _warn_unless_probabilities(targets: NDArray[Any], keep: NDArray[np.int32] | None, rows: int) -> None:
    counted = targets if keep is None else targets.reshape(rows, -1)[keep > 0]
    if counted.size and ((low := counted.min()) < 0 or (high := counted.max()) > 1):
        found = low if low < 0 else high
        message = f"SigmoidCrossEntropy takes targets from 0 to 1, got {found:g}. Such a loss falls without end."
        warn(f"{message} Scale the targets.")


class SquaredError(_BuiltInLoss):
    """``½·‖x - y‖²`` for each sample. For a sequence, that is the sum over its real steps.

    >>> float(SquaredError()(np.array([[1.0, 2.0]]), np.zeros((1, 2))))
    2.5
    """

    def _by_row(self, scores: Scores) -> Losses:
        spec = specs.SquaredError(scores.rows, scores.columns, dtype=scores.dtype)
        rows = losses.by_kernel(scores, spec, scores.matrix_target())
        return rows._replace(count=graph.host_object(scores.leading[0]), shares=None)

    def _by_sample(self, rows: Array, scores: Scores) -> Array:
        return rows if len(scores.leading) == 1 else ops.sum(graph.reshape(rows, scores.leading), axis=1)


class MeanAbsoluteError(_BuiltInLoss):
    """The **mean** of ``|x - y|`` over each sample, or over each real step of a sequence."""

    def _by_row(self, scores: Scores) -> Losses:
        return losses.of_errors(scores, abs)


class Huber(_BuiltInLoss):
    """The **mean** of ``½·e²`` where ``e = |x - y|`` is at most `delta`, and of ``delta·(e - ½·delta)`` beyond.

    The mean is over each sample, or over each real step of a sequence.
    """

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = _checks.real("Huber: delta", delta, above=0)

    def _by_row(self, scores: Scores) -> Losses:
        delta = _checks.real("Huber: delta", self.delta, above=0)
        return losses.of_errors(scores, lambda e: ops.where(abs(e) <= delta, e * e / 2, delta * (abs(e) - delta / 2)))


def losses_of(loss: Loss | Callable[..., Any], x: Array, y: Any, training: bool) -> Losses:
    """Record the losses of a net's `loss`, which is a `Loss` or a function."""
    if isinstance(loss, Loss):
        return loss._losses(x, y, training)
    return losses.of_function(loss, x, y)


def linked(loss: Loss | Callable[..., Any] | None, x: Array) -> Array:
    """Record the loss's `link` on the open trace, for an export."""
    if not isinstance(loss, Loss) or not is_customised(loss, Loss, "link"):
        return x
    if not is_customised(loss, SigmoidCrossEntropy, "link"):
        return ops.sigmoid(x)
    if not is_customised(loss, SoftmaxCrossEntropy, "link") and isinstance(loss, SoftmaxCrossEntropy):
        return loss._link(x)
    raise UnsupportedError(f"{type(loss).__name__} has a link of its own, which cannot be recorded.")
