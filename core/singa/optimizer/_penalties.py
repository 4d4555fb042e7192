"""Regularizers and constraints. An optimizer folds the built-in ones into its kernel, and calls any other's `apply`."""

from typing import Any

from singa import _checks
from singa.errors import ArgumentTypeError, UnsupportedError
from singa.optimizer import _gradient
from singa.proto.model_pb2 import ConstraintConf, RegularizerConf
from singa.tensor import Tensor, axpy
from singa.tensor.internal import target


class Regularizer:
    """Adds the gradient of a penalty on the weights. Subclasses override `apply`."""

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        """Change `grad` in place, and return it."""
        raise UnsupportedError(f"{type(self).__name__} must override apply.")


class L2Regularizer(Regularizer):
    """``grad += coefficient · value``."""

    def __init__(self, coefficient: float) -> None:
        self.coefficient = _checks.real("L2Regularizer: coefficient", coefficient, 0)

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        if not target("L2Regularizer: grad", grad).is_empty() and self.coefficient:
            axpy(self.coefficient, value, grad)
        return grad


class CppRegularizer(L2Regularizer):
    """The regularizer that a `RegularizerConf` describes."""

    def __init__(self, conf: RegularizerConf) -> None:
        _require_l2("CppRegularizer", conf, RegularizerConf)
        super().__init__(conf.coefficient)


class Constraint:
    """Limits a gradient. Subclasses override `apply`."""

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        """Change `grad` in place, and return it."""
        raise UnsupportedError(f"{type(self).__name__} must override apply.")


class L2Constraint(Constraint):
    """Scales a gradient down until ``grad.l2()``, its norm **divided by its size**, is at most `threshold`."""

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = None if threshold is None else _checks.real("L2Constraint: threshold", threshold, 0)

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        if gradient := _gradient.read("L2Constraint", grad, target("L2Constraint: grad", grad)):
            self._limit(gradient, grad.size())
            grad.copy_data(gradient.tensor(grad))
        return grad

    def _limit(self, gradient: _gradient.Gradient, size: int) -> None:
        if self.threshold is not None:
            _gradient.clip_by_norm([gradient], self.threshold * size)


class CppConstraint(L2Constraint):
    """The constraint that a `ConstraintConf` describes."""

    def __init__(self, conf: ConstraintConf) -> None:
        _require_l2("CppConstraint", conf, ConstraintConf)
        super().__init__(conf.threshold if conf.HasField("threshold") else None)


# By exact type, since a subclass may have changed `apply`.
FUSED_REGULARIZERS = L2Regularizer, CppRegularizer
FUSED_CONSTRAINTS = L2Constraint, CppConstraint


def as_regularizer(what: str, given: Any) -> Regularizer | None:
    if isinstance(given, RegularizerConf):
        return CppRegularizer(given)
    if given is None or isinstance(given, Regularizer):
        return given
    raise ArgumentTypeError(f"{what} must be a Regularizer or a RegularizerConf, got {given!r}.")


def as_constraint(what: str, given: Any) -> Constraint | None:
    if isinstance(given, ConstraintConf):
        return CppConstraint(given)
    if given is None or isinstance(given, Constraint):
        return given
    raise ArgumentTypeError(f"{what} must be a Constraint or a ConstraintConf, got {given!r}.")


def _require_l2(owner: str, conf: RegularizerConf | ConstraintConf, kind: type) -> None:
    if not isinstance(conf, kind):
        raise ArgumentTypeError(f"{owner}: conf must be a {kind.__name__}, got {conf!r}.")
    _checks.choice(f"{owner}: conf.type", conf.type, ("l2",))
