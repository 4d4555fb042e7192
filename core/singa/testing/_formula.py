"""A `Composite` spec's formula wrapped as a kernel, so that a real kernel can be compared with it."""

from typing import Any

from singa import graph
from singa.engine import Array, Device, Kernel, selection
from singa.engine.specs import Composite


class Formula(Kernel[Composite]):
    """Runs the formula's operations on `engine`."""

    def __init__(self, spec: Composite, device: Device, engine: str) -> None:
        super().__init__(spec, device)
        self._engine = engine

    def forward(self, *arguments: Array) -> tuple[Array, Any]:
        @graph.traced
        def record() -> tuple[graph.Tape, list[graph.Array], graph.Array]:
            inputs = list(map(self._array, arguments))
            with graph.Tape() as tape:
                inputs = list(map(tape.watch, inputs)) if self.spec.training else inputs
                return tape, inputs, self.spec.formula(*inputs)

        with selection.using(self._engine):
            saved = record()
        return graph.read(saved[2]), saved

    def backward(self, saved: Any, dy: Array, wanted: tuple[bool, ...]) -> tuple[Array, ...]:
        tape, inputs, y = saved

        @graph.traced
        def record() -> list[graph.Array]:
            found = tape.copy().gradients([(y, self._array(dy))], inputs)
            return [graph.zeros_like(x) if dx is None else dx for x, dx in zip(inputs, found, strict=True)]

        with selection.using(self._engine):
            return tuple(map(graph.read, record()))

    def _array(self, data: Array) -> graph.Array:
        return graph.Array(graph.Value(data.shape, data.dtype, self.device, data))
