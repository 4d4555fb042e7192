"""The base classes of specs, and the spec of a fused run."""

from dataclasses import dataclass, field
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]

PRECISIONS = ("float32", "tf32", "bfloat16")
"""From the finest to the coarsest. All have float32's range, with 24, 11 and 8 significant bits."""


@dataclass(frozen=True)
class Spec:
    """One operation's shapes and options. A spec is hashable, and equal specs share one kernel.

    Shapes are logical: an image is NCHW, whatever its layout in memory.
    """

    dtype: str = field(default="float32", kw_only=True)
    """``"float32"`` or ``"float64"``."""

    training: bool = field(default=False, kw_only=True)
    """Whether `backward` may follow. If not, `forward` need save nothing. The output means the same either way."""

    @property
    def kind(self) -> str:
        """The key in `Engine.kernels`: by default, the class's name in lower case."""
        return type(self).__name__.lower()

    @property
    def arity(self) -> int:
        """How many arguments `forward` takes. An absent one, such as a missing bias, is passed as None."""
        return 1

    @property
    def writes(self) -> tuple[int, ...]:
        """The positions of the arguments that `forward` changes in place."""
        return ()


@dataclass(frozen=True)
class Product(Spec):
    """An operation that consists mostly of matrix products, and therefore follows `singa.precision`."""

    precision: str = field(default="float32", kw_only=True)
    """The coarsest of `PRECISIONS` to which the operands of the products may be rounded, in both passes.

    Sums and results stay float32. A kernel may ignore this field. A kernel that does round must set `Kernel.precision`.
    """


@dataclass(frozen=True)
class Fused(Spec):
    """A straight run of layers as one kernel, of a kind such as ``"batchnorm+merge+relu"``.

    Each member's output is the next member's first argument. So `forward` takes all arguments of the first member,
    followed by the remaining arguments of each later member. For the kind above, that is
    ``forward(x, gamma, beta, mean, var, other)``, where `other` is the second term of the merge.

    Two kinds of run have further rules:

    * A run that ends in ``merge+layernorm`` outputs ``(y, sum)``, because a residual path also reads the merge's sum.
      Its `backward` takes ``(dy, dsum)``, either of which may be None. All four arrays have the shape of the merge's
      inputs, and the layer norm is over their last axis.
    * In a run that ends in a loss, the `scale` that `backward` takes is a number, or a ``(rows,)`` array with one scale
      for each row.

    >>> from singa.engine import specs
    >>> run = Fused((specs.Dense(8, 4, 2), specs.Activation((8, 2), "relu")))
    >>> run.kind, run.arity
    ('dense+relu', 3)
    """

    members: tuple[Spec, ...]

    @property
    def kind(self) -> str:
        return "+".join(member.kind for member in self.members)

    @property
    def gives_sum(self) -> bool:
        """Whether the output is ``(y, sum)``."""
        return self.kind.endswith("merge+layernorm")

    @property
    def arity(self) -> int:
        return 1 + sum(member.arity - 1 for member in self.members)

    @property
    def writes(self) -> tuple[int, ...]:
        positions, start = [], 0
        for member in self.members:
            positions += [start + position for position in member.writes]
            start += member.arity - 1
        return tuple(positions)
