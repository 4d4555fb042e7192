"""The optimizer update, of one parameter or of many."""

from dataclasses import dataclass
from typing import NamedTuple

from singa.engine.specs._base import Spec


class Step(NamedTuple):
    """The hyperparameters of one `Update`. They are an argument and not in the spec, as they may change every step."""

    rate: float
    momentum: float = 0.0
    beta_1: float = 0.0
    beta_2: float = 0.0
    epsilon: float = 0.0
    correction_1: float = 1.0
    """``1 - beta_1^t``, for update number t."""
    correction_2: float = 1.0
    """``1 - beta_2^t``, for update number t."""
    clip: float = float("inf")
    l2: float = 0.0
    weight_decay: float = 0.0
    shrink_l1: float = 0.0
    shrink_l2: float = 0.0


@dataclass(frozen=True)
class Update(Spec):
    """``forward(w, g, s0, s1, s2, step, scale, rows, ages) -> None``: change `w` and its state in place.

    * The weights `w` and the state arrays `s0`, `s1` and `s2` are row-major ``(rows, width)``. The rule uses the first
      `states` of the state arrays, and the others are None.
    * `step` is a `Step`.
    * `scale` multiplies the gradient `g`. It is None or an array ``(1,)``. It stays on the device so that clipping by a
      norm need not read that norm back.
    * In a dense update, the field `touched` and the arguments `rows` and `ages` are None. `g` has the shape of `w`, and
      k below is 1.
    * In a sparse update, the argument `rows` is an index array ``(touched,)`` of distinct rows, and no other row is
      read or written. `g` is ``(touched, width)``. `ages` is an index array ``(touched,)`` that gives each row's
      k >= 1: the number of steps since the row was last updated, counting this one.

    With η, μ, β1, β2 and ε for the `rate`, `momentum`, `beta_1`, `beta_2` and `epsilon` of `step`, each element goes
    through these stages:

    1. ``g = clamp(g · scale, ±clip) + l2 · w``. NaN stays NaN, and a term whose coefficient is 0 is left out.
    2. ``w *= (1 - η · weight_decay)^k``, under every rule but 'lamb'.
    3. The rule:

       * 'decay': nothing. `g` is None, and stage 1 is skipped.
       * 'sgd': ``w -= η·g``. With `momentum`: ``s0 = μ·s0 + η·g``, then ``w -= s0``, or ``w -= μ·s0 + η·g`` if
         `nesterov`.
       * 'adagrad': ``s0 += g²``; ``w -= η·g / √(s0 + ε)``.
       * 'rmsprop': with ρ = `beta_2`, ``s0 = ρ^k·s0 + (1 - ρ)·g²`` and ``d = s0``. If `centered`, then
         ``s1 = ρ^k·s1 + (1 - ρ)·g`` and ``d = max(s0 - s1², 0)``. Next, ``u = η·g / (√d + ε)``, or ``η·g / √(d + ε)``
         if `epsilon_inside`. Without `momentum`, ``w -= u``. With it, ``v = μ·v + u`` and ``w -= v``, where v is the
         last state array in use.
       * 'adam': ``s0 = β1·s0 + (1 - β1)·g``; ``s1 = β2·s1 + (1 - β2)·g²``; ``v = s1``, or ``v = s2 = max(s2, s1)`` if
         `amsgrad`; ``w -= η · √correction_2 / correction_1 · s0 / (√v + ε)``.
       * 'lamb': `s0` and `s1` as for 'adam'; ``u = s0 / correction_1 / (√(s1 / correction_2) + ε) + weight_decay · w``;
         ``w -= η·q·u``. If `trust_ratio`, ``q = ‖w‖ / ‖u‖`` over all the rows being updated. q is 1 without
         `trust_ratio`, or if either norm is 0.

    4. ``w = sign(w) · max(|w| - η·k·shrink_l1, 0) / (1 + η·k·shrink_l2)``.
    """

    rows: int
    width: int
    rule: str
    touched: int | None = None
    momentum: bool = False
    nesterov: bool = False
    centered: bool = False
    epsilon_inside: bool = False
    amsgrad: bool = False
    trust_ratio: bool = False

    arity = 9
    writes = (0, 2, 3, 4)

    @property
    def states(self) -> int:
        """How many state arrays the rule uses."""
        fixed = {"decay": 0, "sgd": 0, "adagrad": 1, "rmsprop": 1, "adam": 2, "lamb": 2}[self.rule]
        return fixed + self.momentum + self.centered + self.amsgrad


@dataclass(frozen=True)
class Updates(Spec):
    """``forward(kept, steps, scale, *gradients, *stored) -> None``: the dense `Update` of several parameters at once.

    The results must be bit for bit those of the same engine's 'update' kernel. An engine that has no 'updates' kernel
    gets one 'update' call for each parameter.

    * Member i takes ``steps[choices[i]]`` as its `step`, ``gradients[i]`` as its `g`, and ``stored[4·i : 4·i + 4]`` as
      its `w`, `s0`, `s1` and `s2`. A gradient has as many elements as its `w`, in any shape.
    * `scale` is as in `Update`, and applies to all members.
    * `kept` lets the kernel cache what it works out from `stored`, such as a table of addresses. It is None, or the
      `saved` that `forward` returned from an earlier call with the very same `stored` arrays.
    """

    members: tuple[Update, ...]
    choices: tuple[int, ...]

    @property
    def arity(self) -> int:
        return 3 + 5 * len(self.members)

    @property
    def writes(self) -> tuple[int, ...]:
        return tuple(range(3 + len(self.members), self.arity))
