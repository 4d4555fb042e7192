"""What all specs share, and runs of several."""

from dataclasses import dataclass, field
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]

PRECISIONS = ("float32", "tf32", "bfloat16")
"""From the finest to the coarsest. They have float32's range, and 24, 11 and 8 significant bits."""


@dataclass(frozen=True)
class Spec:
    """One operation, with all that is fixed about it. Shapes are logical: NCHW, whatever the memory layout."""

    dtype: str = field(default="float32", kw_only=True)
    """``"float32"`` or ``"float64"``."""

    training: bool = field(default=False, kw_only=True)
    """Whether `backward` may follow. If not, a kernel need save nothing. It never changes the output's meaning."""

    @property
    def kind(self) -> str:
        """The key in an engine's table: by default, the class's name in lower case."""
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
    """An operation whose time goes into matrix products, and which therefore follows `singa.precision`."""

    precision: str = field(default="float32", kw_only=True)
    """The coarsest of `PRECISIONS` to which the operands of products may be rounded, in both passes. Sums and results
    stay float32. A kernel is free to ignore this; one that rounds says so in `Kernel.precision`."""


@dataclass(frozen=True)
class Fused(Spec):
    """A straight run of layers as one kernel, of a kind such as ``"batchnorm+merge+relu"``.

    Each member's output is the next one's first argument. So `forward` takes all arguments of the first member, and
    then those of each later member but its first. For that example: ``forward(x, gamma, beta, mean, var, other)``.

    Two endings add to that:

    * ``merge+layernorm`` gives ``(y, sum)``, since a residual path reads the sum too. `backward` takes a pair of
      gradients, either of which may be None. All these have the terms' shape, whose last axis is the norm's columns.
    * After a loss, `backward` takes the scale as a number, or as a ``(rows,)`` array with one for each row.
    """

    members: tuple[Spec, ...]

    @property
    def kind(self) -> str:
        return "+".join(member.kind for member in self.members)

    @property
    def gives_sum(self) -> bool:
        """Whether the results are ``(y, sum)``."""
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
