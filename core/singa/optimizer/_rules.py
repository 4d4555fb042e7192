"""The update rules. Each only fills in the numbers of `specs.Update`, which holds the arithmetic."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Unpack

from singa import _checks
from singa.engine.specs import Step
from singa.errors import UnsupportedError
from singa.optimizer._optimizer import Optimizer, Options, Rate
from singa.optimizer._patterns import NamePatterns
from singa.optimizer._penalties import Constraint, Regularizer
from singa.optimizer._settings import ParameterSettings
from singa.proto.model_pb2 import ConstraintConf, RegularizerConf


class SGD(Optimizer):
    """``v = momentum·v + lr·g``, then ``w -= v``, or with `nesterov`, ``w -= momentum·v + lr·g``.

    `decay` is not weight decay: it divides the rate by ``1 + decay · iterations``.

    >>> import numpy as np
    >>> from singa import tensor
    >>> weights = {"w": tensor.from_numpy(np.ones(2))}
    >>> SGD(lr=0.25).update(weights, {"w": np.array([1.0, 2.0])})
    >>> tensor.to_numpy(weights["w"]).tolist()
    [0.75, 0.5]
    """

    def __init__(
        self,
        lr: Rate | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        *,
        nesterov: bool = False,
        decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, momentum, weight_decay, regularizer, constraint, **options)
        self.decay = _checks.real(self._about("decay"), decay, 0)
        self._variant = {"rule": "sgd", "nesterov": _checks.boolean(self._about("nesterov"), nesterov)}

    def _step(self, rate: float, done: int) -> Step:
        return Step(rate / (1 + self.decay * done), self.momentum or 0.0)


class Nesterov(SGD):
    """`SGD` with Nesterov's momentum: ``v = momentum·v + lr·g``, then ``w -= momentum·v + lr·g``."""

    def __init__(
        self,
        lr: Rate | None = None,
        momentum: float | None = 0.9,
        weight_decay: float | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        **options: Unpack[Options],
    ) -> None:
        momentum = 0.9 if momentum is None else momentum
        super().__init__(lr, momentum, weight_decay, regularizer, constraint, nesterov=True, **options)


class AdaGrad(Optimizer):
    """``v += g²``, then ``w -= lr·g / √(v + epsilon)``. `lr_gen` is ignored; pass a schedule as `lr`."""

    def __init__(
        self,
        epsilon: float = 1e-8,
        lr: Rate | None = None,
        weight_decay: float | None = None,
        lr_gen: Callable[[int], float] | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint, **options)
        self.epsilon = _checks.real(self._about("epsilon"), epsilon, 0)
        self._variant = {"rule": "adagrad"}

    def _step(self, rate: float, done: int) -> Step:
        return Step(rate, epsilon=self.epsilon)

    def _check_momentum(self, what: str, momentum: float) -> float:
        if momentum:
            raise UnsupportedError(f"{what} is set, but AdaGrad has no momentum. RMSProp has.")
        return 0.0


class RMSProp(Optimizer):
    """``v = rho·v + (1 - rho)·g²``, then ``w -= lr·g / √(v + epsilon)``.

    Without `epsilon_inside` the divisor is ``√v + epsilon``. If `centered`, the square of the mean gradient is taken
    off v. `momentum` accumulates the steps.
    """

    def __init__(
        self,
        rho: float = 0.9,
        epsilon: float = 1e-8,
        lr: Rate | None = None,
        weight_decay: float | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        *,
        momentum: float | None = None,
        centered: bool = False,
        epsilon_inside: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, momentum, weight_decay, regularizer, constraint, **options)
        self.rho = _checks.real(self._about("rho"), rho, 0, 1)
        self.epsilon = _checks.real(self._about("epsilon"), epsilon, 0)
        self._variant = {
            "rule": "rmsprop",
            "centered": _checks.boolean(self._about("centered"), centered),
            "epsilon_inside": _checks.boolean(self._about("epsilon_inside"), epsilon_inside),
        }

    def _step(self, rate: float, done: int) -> Step:
        return Step(rate, self.momentum or 0.0, 0.0, self.rho, self.epsilon)


class Adam(Optimizer):
    """``w -= lr · √(1 - beta_2^t) / (1 - beta_1^t) · m / (√v + epsilon)``, for moving averages m of g and v of g².

    With `amsgrad`, the divisor takes the largest v so far. A parameter's own momentum replaces `beta_1`.
    """

    _needs_step = True

    def __init__(
        self,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        lr: Rate | None = None,
        weight_decay: float | None = None,
        regularizer: Regularizer | RegularizerConf | None = None,
        constraint: Constraint | ConstraintConf | None = None,
        *,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint, **options)
        self.beta_1 = self._check_momentum(self._about("beta_1"), beta_1)
        self.beta_2 = self._check_momentum(self._about("beta_2"), beta_2)
        self.epsilon = _checks.real(self._about("epsilon"), epsilon, 0)
        self._variant = {"rule": "adam", "amsgrad": _checks.boolean(self._about("amsgrad"), amsgrad)}

    def _step(self, rate: float, done: int) -> Step:
        beta_1, beta_2, t = self.beta_1, self.beta_2, done + 1
        return Step(rate, 0.0, beta_1, beta_2, self.epsilon, 1 - beta_1**t, 1 - beta_2**t)

    def _check_momentum(self, what: str, momentum: float) -> float:
        return _checks.real(what, momentum, 0, below=1)

    def _with_momentum(self, step: Step, momentum: float, done: int) -> Step:
        return step._replace(beta_1=momentum, correction_1=1 - momentum ** (done + 1))


class AdamW(Adam):
    """`Adam` with decoupled decay: ``w -= lr · weight_decay · w`` before each step.

    The two lists hold regular expressions, found anywhere in a parameter's name. A parameter is decayed unless it is
    excluded and not included. Its own `l2_rate` or regularizer replaces `weight_decay`, and `decay_mult` scales it.
    `gradient_clip_norm` limits the norm of all gradients together, before any other clipping.
    """

    def __init__(
        self,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        lr: Rate | None = None,
        weight_decay: float = 0.0,
        *,
        amsgrad: bool = False,
        include_in_weight_decay: Sequence[str] | None = None,
        exclude_from_weight_decay: Sequence[str] | None = None,
        gradient_clip_norm: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(beta_1, beta_2, epsilon, lr, weight_decay, amsgrad=amsgrad, **options)
        self._included = NamePatterns(self._about("include_in_weight_decay"), include_in_weight_decay)
        self._excluded = NamePatterns(self._about("exclude_from_weight_decay"), exclude_from_weight_decay)
        self._unchecked_patterns = [self._included, self._excluded]
        self._first_clipnorm = self._optional("gradient_clip_norm", gradient_clip_norm)

    def _with_decay(self, step: Step, name: Hashable, own: ParameterSettings, l2: float, lazy: bool) -> Step:
        exempt = self._excluded[name] and not self._included[name] and name not in self.regularizers
        return step._replace(weight_decay=0.0 if exempt else l2, shrink_l1=own.l1_rate)


class LAMB(AdamW):
    """``w -= lr · ‖w‖ / ‖u‖ · u``, where u is Adam's direction plus ``weight_decay · w``.

    Parameters that match `exclude_from_layer_adaptation`, which is by default `exclude_from_weight_decay`, go without
    the ratio of the norms.
    """

    def __init__(
        self,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        lr: Rate | None = None,
        weight_decay: float = 0.0,
        *,
        exclude_from_weight_decay: Sequence[str] | None = None,
        exclude_from_layer_adaptation: Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            beta_1, beta_2, epsilon, lr, weight_decay, exclude_from_weight_decay=exclude_from_weight_decay, **options
        )
        unadapted = exclude_from_layer_adaptation or exclude_from_weight_decay
        self._unadapted = NamePatterns(self._about("exclude_from_layer_adaptation"), unadapted)
        if exclude_from_layer_adaptation:
            self._unchecked_patterns = [*self._unchecked_patterns, self._unadapted]
        self._variant = {"rule": "lamb", "trust_ratio": True}

    def _variant_of(self, name: Hashable) -> Mapping[str, Any]:
        return {"rule": "lamb"} if self._unadapted[name] else self._variant
