"""The optimizer update, of one parameter or of many."""

from dataclasses import dataclass
from typing import NamedTuple

from singa.engine.specs._base import Spec


class Step(NamedTuple):
    """The numbers of one update. They may change at every step, so they are no part of the spec."""

    rate: float
    momentum: float = 0.0
    beta_1: float = 0.0
    beta_2: float = 0.0
    epsilon: float = 0.0
    correction_1: float = 1.0
    """``1 - beta_1^t``."""
    correction_2: float = 1.0
    """``1 - beta_2^t``."""
    clip: float = float("inf")
    l2: float = 0.0
    weight_decay: float = 0.0
    shrink_l1: float = 0.0
    shrink_l2: float = 0.0


@dataclass(frozen=True)
class Update(Spec):
    """``forward(w, g, s0, s1, s2, step, scale, rows, ages) -> None``: change `w` and its state in place.

    `w` and the state arrays are row-major ``(rows, width)``; the rule uses the first `states` of them, and the rest are
    None. `step` is a `Step`, and `scale` is None or an array ``(1,)``, so that clipping by a norm reads nothing back.

    For a dense update `touched`, `rows` and `ages` are None, `g` is like `w`, and k is 1. For a sparse one, `rows` is
    ``(touched,)`` distinct indices, `g` is ``(touched, width)``, and no other row is read or written. `ages` is like
    `rows`, and gives each row's k >= 1: the steps since it was last updated, this one included.

    With η = `rate`, μ = `momentum` and ε = `epsilon`, for each element:

    1. ``g = clamp(g · scale, ±clip) + l2 · w``. NaN stays NaN, and a term whose coefficient is 0 is left out.
    2. ``w *= (1 - η · weight_decay)^k``, under every rule but 'lamb'.
    3. The rule:

       * 'decay': nothing. `g` is None, and step 1 is skipped.
       * 'sgd': ``w -= η·g``. With `momentum`: ``s0 = μ·s0 + η·g``, then ``w -= s0``, or ``w -= μ·s0 + η·g`` if
         `nesterov`.
       * 'adagrad': ``s0 += g²``; ``w -= η·g / √(s0 + ε)``.
       * 'rmsprop': with ρ = `beta_2`, ``s0 = ρ^k·s0 + (1 - ρ)·g²`` and ``d = s0``. If `centered`, the next state is
         ``f = ρ^k·f + (1 - ρ)·g``, and ``d = max(s0 - f², 0)``. Then ``u = η·g / (√d + ε)``, or ``η·g / √(d + ε)`` if
         `epsilon_inside`. With `momentum` the next state is ``v = μ·v + u``, and ``w -= v``; without, ``w -= u``.
       * 'adam': ``s0 = β1·s0 + (1 - β1)·g``; ``s1 = β2·s1 + (1 - β2)·g²``; ``v = s1``, or ``v = s2 = max(s2, s1)`` if
         `amsgrad`; ``w -= η · √correction_2 / correction_1 · s0 / (√v + ε)``.
       * 'lamb': `s0` and `s1` as for 'adam'; ``u = s0 / correction_1 / (√(s1 / correction_2) + ε) + weight_decay · w``;
         ``w -= η·q·u``. If `trust_ratio`, ``q = ‖w‖ / ‖u‖`` over all the rows being updated, unless a norm is 0; else q
         is 1.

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

    It must give the bits that the same engine's `update` gives. An engine without it gets one `update` at a time.

    Member i takes ``steps[choices[i]]``, ``gradients[i]``, and ``stored[4·i : 4·i + 4]`` as its `w`, `s0`, `s1` and
    `s2`. A gradient has the size of its `w`, in any shape. `scale` is that of `Update`, and serves all.

    `kept` is None, or what `forward` saved at an earlier call with the very same `stored`, such as their addresses.
    """

    members: tuple[Update, ...]
    choices: tuple[int, ...]

    @property
    def arity(self) -> int:
        return 3 + 5 * len(self.members)

    @property
    def writes(self) -> tuple[int, ...]:
        return tuple(range(3 + len(self.members), self.arity))
