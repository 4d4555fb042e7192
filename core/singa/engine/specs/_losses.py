"""Losses and metrics. Each takes scores `x` of shape ``(rows, columns)``, and outputs one number for each row."""

from dataclasses import dataclass

from singa.engine.specs._base import Spec


@dataclass(frozen=True)
class _Scores(Spec):
    rows: int
    columns: int


@dataclass(frozen=True)
class SoftmaxCrossEntropy(_Scores):
    """``forward(x, target, keep, class_weights) -> losses``: ``-Σ w·t·log p`` for each row, with ``p = softmax(x)``.

    * `x` is ``(rows, columns)``, and `losses` is ``(rows,)``.
    * `target` is an index array ``(rows,)`` of classes, which stand for one-hot rows. With `distributions`, it is a
      floating-point matrix like `x`, whose rows sum to 1. Either way,
      ``t = (1 - smoothing) · target + smoothing / columns``.
    * `keep` is None, or an index array ``(rows,)`` of zeros and ones. A row with a 0 has a loss and a gradient of
      exactly 0, whatever `x` and `target` hold there.
    * `class_weights` is w. It is ``(columns,)``, or None for ones.

    Terms with ``w·t = 0`` are left out of the sum, so a score of -inf can mask a class.

    ``backward(saved, scale, wanted)`` takes a Python float in place of `dy`, and returns ``(scale · dx,)``, where
    ``dx = p·Σ(w·t) - w·t``.
    """

    distributions: bool = False
    smoothing: float = 0.0

    arity = 4


@dataclass(frozen=True)
class SigmoidCrossEntropy(_Scores):
    """``forward(x, target, keep) -> losses``: each row's **mean** of ``max(x, 0) - x·target + log(1 + exp(-|x|))``.

    ``dx = σ(x) - target``, which is the gradient of the row's **sum**. `x` and `target` are ``(rows, columns)``. `keep`
    and the `scale` of `backward` are as in `SoftmaxCrossEntropy`.
    """

    arity = 3


@dataclass(frozen=True)
class SquaredError(_Scores):
    """``forward(x, target, keep) -> losses``: ``½·Σ (x - target)²`` for each row.

    ``dx = x - target``. `x` and `target` are ``(rows, columns)``. `keep` and the `scale` of `backward` are as in
    `SoftmaxCrossEntropy`.
    """

    arity = 3


@dataclass(frozen=True)
class Accuracy(_Scores):
    """``forward(x, labels) -> y``: for each row of `x`, 1 if its largest score is at its label, and otherwise 0.

    `x` is ``(rows, columns)``, and `labels` is an index array ``(rows,)``. Of equal scores, the rightmost
    counts. A row with a NaN gives 0.
    """

    arity = 2


@dataclass(frozen=True)
class TopK(_Scores):
    """``forward(x, target) -> y``: for each row, how many of its `k` largest scores have a non-zero entry in `target`.

    `x` and `target` are ``(rows, columns)``. Of equal scores, the one in the later column ranks higher. A row with a
    NaN score gives 0.
    """

    k: int

    arity = 2
