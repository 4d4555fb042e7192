"""The base class of a plugin's own specs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from singa.engine.specs._base import Shape, Spec


@dataclass(frozen=True)
class Composite(Spec):
    """``forward(x, *parameters) -> y``: a plugin's own kind of operation, defined by its `formula`.

    The formula runs on any device that has no kernel for the spec. It also provides the conformance kit's expected
    results, the second derivatives and the ONNX export.
    """

    shape: Shape
    """The shape of `x`."""

    @property
    def parameter_shapes(self) -> tuple[Shape, ...]:
        """The shapes of the arguments after `x`. These are the layer's parameters, in the order of their creation."""
        return ()

    @property
    def arity(self) -> int:
        return 1 + len(self.parameter_shapes)

    def formula(self, *arguments: Any) -> Any:
        """The output, computed from `forward`'s arguments with `singa.ops` alone."""
        raise NotImplementedError(f"{type(self).__name__} must override formula.")

    @classmethod
    def examples(cls) -> Sequence[Self]:
        """The specs that `singa check` tries. `singa bench` times the largest. Override this to cover your options."""
        return [cls(shape) for shape in [(3, 7), (1, 1), (2, 33), (2, 3, 5, 4), (67, 1001), (512, 1024)]]
