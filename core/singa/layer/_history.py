"""Which training `forward` the next `backward` of a layer, a loss or a net belongs to."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from singa._blame import warn
from singa.errors import StateError

_MOST_BYTES = 16 << 20
_AFTER_EVALUATION = "answers for the latest training forward, and not for the evaluation forward since."
_REPEATED = (
    "answers for the latest training forward again, and not for the one before it. "
    "To use a layer twice in a step, call it inside ops.grad."
)


class History(NamedTuple):
    """The saved training passes. It is immutable: each `after_*` method returns the next state."""

    passes: tuple[Any, ...] = ()
    pending: int = 0
    """How many training forwards have had no backward pass yet."""
    warning: str = ""
    """What the next `backward` warns of, if its caller may mean another pass than the latest."""
    later_warning: str = ""
    """The same, for the `backward` after that."""

    def after_training(self, saved: Any, *, stacks: bool = False) -> History:
        """With `stacks`, several forwards may be followed by as many backwards, in reverse order."""
        if not stacks or not self.pending:
            return History((saved,), 1, "", _REPEATED if self.pending else "")
        # A loop may run training forwards and never call backward, so the stack is bounded.
        y = saved.outputs[0]
        room = _MOST_BYTES // max(math.prod(y.shape) * y.dtype.itemsize, 4096)
        return History((*self.passes[-max(room, 1) :], saved), self.pending + 1)

    def after_evaluation(self) -> History:
        return self._replace(warning=_AFTER_EVALUATION) if self.passes else self

    def after_backward(self) -> History:
        passes = self.passes[:-1] if self.pending > 1 else self.passes
        return History(passes, max(self.pending - 1, 0), self.later_warning)

    def latest(self, prefix: str) -> Any:
        """The pass for `backward`. `prefix` starts any error or warning."""
        if not self.passes:
            cause = "was too long ago" if self.pending else "is missing"
            raise StateError(f"{prefix}backward needs an earlier forward in training mode, and that {cause}.")
        if self.warning:
            warn(f"{prefix}backward {self.warning}")
        return self.passes[-1]
