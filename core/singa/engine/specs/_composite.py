"""The base of the specs that plugins bring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from singa.engine.specs._base import Shape, Spec


@dataclass(frozen=True)
class Composite(Spec):
    """A plugin's own kind of operation, which `formula` defines: ``forward(x, *parameters) -> y``.

    The formula runs wherever the device has no kernel for the spec. It also gives the conformance kit's right answers,
    second derivatives and the ONNX form.
    """

    shape: Shape
    """Of `x`."""

    @property
    def parameter_shapes(self) -> tuple[Shape, ...]:
        """Of the arguments after `x`, which are the layer's parameters in their order."""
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
