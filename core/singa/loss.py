"""Losses. They run where the scores are. For sequences ``(N, T, K)`` they leave out the steps past `Tensor.lengths`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from singa import _checks, tensor
from singa._overrides import is_customised
from singa._scores import Mean, Scores
from singa.engine import specs
from singa.engine.device import HOST, Array
from singa.engine.specs import Spec
from singa.errors import ArgumentError, ShapeError, StateError, UnsupportedError
from singa.layer import is_training
from singa.proto.model_pb2 import kEval, kTrain
from singa.tensor import Tensor, _arrays, _convert
from singa.tensor._tensor import as_tensor, host_values, wrap

__all__ = ["Loss", "SigmoidCrossEntropy", "SoftmaxCrossEntropy", "SquaredError"]


class _Measured(NamedTuple):
    """One batch's loss. Nothing has been read back from the device yet."""

    losses: Tensor
    count: float  # type: ignore[assignment]
    """What the sum of the losses is divided by for their mean."""
    gradient: Callable[[float], Tensor]
    """From a scale to the scaled gradient."""

    def mean(self) -> Mean:
        losses = self.losses.device.to_host(self.losses._storage.array)
        return Mean(_convert.total(losses), self.count)


class Loss:
    """The base of losses. For one of your own, override `forward` and `backward`."""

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
        """From scores to predictions, for `FeedForwardNet.predict`. By default they are the same."""
        return x

    def _measure(self, x: Any, y: Any, training: bool) -> _Measured:
        """How a net uses the loss."""
        scores, target = as_tensor("x", x), as_tensor("y", y)
        mean = self._mean(self.forward(kTrain if training else kEval, scores, target), scores, target)
        if not training and is_customised(self, Loss, "evaluate") and is_customised(self, _KernelLoss, "evaluate"):
            mean = Mean(self.evaluate(kEval, scores, target) * mean.count, mean.count)
        rows = Scores(type(self).__name__, scores, target)

        def gradient(scale: float) -> Tensor:
            dx = as_tensor(f"{rows.owner}: the gradient", self.backward()) * scale
            if rows.keep is not None and dx.size() == scores.size():
                dx._reshaped((rows.rows, rows.columns)).mult_column(rows.keep)
            return dx

        return _Measured(wrap(np.array([mean.total]), HOST), mean.count, gradient)

    def _mean(self, losses: Any, x: Any, y: Any) -> Mean:
        """The mean of what `forward` gave."""
        return Scores(type(self).__name__, x, y).mean(losses)


class _KernelLoss(Loss):
    _last: _Measured | None = None

    def forward(self, flag: bool | int, x: Any, y: Any) -> Tensor:
        training = is_training(flag)
        measured = self._run(self._scores(x, y), training)
        if training:
            self._last = measured
        return measured.losses

    def backward(self) -> Tensor:
        if self._last is None:
            raise StateError(f"{type(self).__name__}: backward needs an earlier forward in training mode.")
        return self._last.gradient(1.0)

    def evaluate(self, flag: bool | int, x: Any, y: Any) -> float:
        is_training(flag)
        if is_customised(self, _KernelLoss, "forward"):
            return super().evaluate(flag, x, y)
        return self._run(self._scores(x, y), False).mean().value

    def _measure(self, x: Any, y: Any, training: bool) -> _Measured:
        if is_customised(self, _KernelLoss, "forward", "backward", "evaluate"):
            return super()._measure(x, y, training)
        return self._run(self._scores(x, y), training)

    def _mean(self, losses: Any, x: Any, y: Any) -> Mean:
        own = self._run(self._scores(x, y), False)
        values = host_values(f"{type(self).__name__}: the result of forward", losses)
        if values.size != own.losses.size():
            return super()._mean(losses, x, y)
        return Mean(_convert.total(values), own.count)

    def _scores(self, x: Any, y: Any) -> Scores:
        return Scores(type(self).__name__, x, y, classes=isinstance(self, SoftmaxCrossEntropy))

    def _run(self, scores: Scores, training: bool) -> _Measured:
        raise NotImplementedError

    def _launch(self, scores: Scores, spec: Spec, target: Array, *rest: Array) -> _Measured:
        kernel, device, shape = scores.kernel(spec), scores.device, scores.tensor.shape
        losses, saved = kernel.forward(scores.matrix, target, scores.keep_indices(), *rest)
        for given in scores.tensor, scores.y:
            if spec.training and isinstance(given, Tensor):
                given._storage.borrowed = not given._storage.exported
        wanted = (True,) + (False,) * (spec.arity - 1)

        def gradient(scale: float) -> Tensor:
            return wrap(kernel.backward(saved, scale, wanted)[0], device)._reshaped(shape)

        return _Measured(wrap(losses, device)._reshaped(scores.leading), scores.count(), gradient)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}


class SoftmaxCrossEntropy(_KernelLoss):
    """``-Σ t·log softmax(x)`` over the last axis. `y` holds class indices, or rows that are scaled to sum to 1.

    Indices equal to `ignore_index` do not count. `class_weights` scales each class's terms; for indices, the mean is
    then over the weights of the labels. `label_smoothing` mixes that share of the uniform distribution into the target.
    """

    def __init__(
        self, *, ignore_index: int | None = None, class_weights: Any = None, label_smoothing: float = 0.0
    ) -> None:
        what = "SoftmaxCrossEntropy"
        lowest = -_checks.LARGEST_SIZE
        self.ignore_index = (
            None if ignore_index is None else _checks.integer(f"{what}: ignore_index", ignore_index, lowest)
        )
        self.label_smoothing = _checks.real(f"{what}: label_smoothing", label_smoothing, 0, 1)
        self.class_weights = None
        if class_weights is not None:
            weights = _convert.array_like(f"{what}: class_weights", class_weights)
            if weights.ndim != 1:
                raise ShapeError(f"{what}: class_weights must be a vector, got shape {weights.shape}.")
            self.class_weights = [_checks.real(f"{what}: each class weight", weight, 0) for weight in weights.tolist()]

    def link(self, x: Tensor) -> Tensor:
        scores = self._scores(x, None)
        return scores.tensor._like(tensor.softmax(wrap(scores.matrix, scores.device))._array())

    def _run(self, scores: Scores, training: bool) -> _Measured:
        weights = None if self.class_weights is None else np.array(self.class_weights, scores.dtype)
        if weights is not None and len(weights) != scores.columns:
            raise ShapeError(f"{scores.owner}: there are {scores.columns} classes and {len(weights)} class weights.")
        indexed = scores.has_labels
        target = scores.labels(self.ignore_index) if indexed else self._distributions(scores)
        spec = specs.SoftmaxCrossEntropy(
            scores.rows, scores.columns, not indexed, self.label_smoothing, dtype=scores.dtype, training=training
        )
        measured = self._launch(scores, spec, target, None if weights is None else scores.device.from_host(weights))
        if scores.tensor.ndim() == 1:  # SINGA gives one sample's gradient as a row
            gradient = measured.gradient
            measured = measured._replace(gradient=lambda scale: gradient(scale)._reshaped((1, scores.columns)))
        if weights is None or not indexed:
            return measured
        counted = target if scores.keep is None else target[scores.keep]
        return measured._replace(count=_convert.total(weights[counted]))

    def _distributions(self, scores: Scores) -> Array:
        scores.require_matrix_target(or_labels=True)
        rows = scores.host_target().astype(scores.dtype)
        if scores.keep is not None:
            rows[~scores.keep] = 1
        sums = rows.sum(axis=1, keepdims=True)
        valid = (rows >= 0).all(axis=1) & (sums[:, 0] > 0) & np.isfinite(sums[:, 0])
        if not valid.all():
            raise ArgumentError(
                f"{scores.owner}: row {np.argmin(valid)} of y is no distribution: "
                "it needs finite values of at least 0, and one above 0."
            )
        return scores.device.from_host(rows / sums)


class SigmoidCrossEntropy(_KernelLoss):
    """The **mean** over the last axis of ``-y·log σ(x) - (1 - y)·log(1 - σ(x))``.

    `backward` gives ``σ(x) - y``, the gradient of the **sum** over that axis. The loss is computed from the logits and
    stays finite, so `epsilon` is not needed and has no effect.
    """

    def __init__(self, epsilon: float = 1e-8) -> None:
        self.epsilon = _checks.real("SigmoidCrossEntropy: epsilon", epsilon, 0)

    def link(self, x: Tensor) -> Tensor:
        return tensor.sigmoid(x)

    def _run(self, scores: Scores, training: bool) -> _Measured:
        spec = specs.SigmoidCrossEntropy(scores.rows, scores.columns, dtype=scores.dtype, training=training)
        return self._launch(scores, spec, scores.target())


class SquaredError(_KernelLoss):
    """``½·‖x - y‖²`` for each sample. For a sequence, that is the sum over its real steps."""

    def _run(self, scores: Scores, training: bool) -> _Measured:
        spec = specs.SquaredError(scores.rows, scores.columns, dtype=scores.dtype, training=training)
        measured = self._launch(scores, spec, scores.target())
        if len(scores.leading) == 1:
            return measured
        by_sample = _arrays.reduce("sum", measured.losses._array(), scores.device, axis=1)
        return measured._replace(losses=wrap(by_sample, scores.device), count=scores.leading[0])
