"""From a function of arrays to a `Draft`: it is traced without running, and each operation is written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from singa import graph
from singa.engine.storage import Storage
from singa.graph import Array, Op, Value
from singa.onnx._pruning import leading_to
from singa.onnx._writing import elementwise, integers, kernels, layout
from singa.onnx._writing.draft import Draft, Term, file_dtype

WRITERS: dict[str, Callable[..., Any]] = layout.WRITERS | kernels.WRITERS
"""The writers by primitive. Each takes the draft, the operation and its inputs, and returns the output or a list."""


class ExportTrace(graph.Trace):
    """A trace that also records integer arithmetic on constants, since a constant may be the size of a free axis."""

    def __init__(self) -> None:
        super().__init__(graph.ReplayInfo())
        # Under an outer tape, a gradient that the model takes is recorded as unfused `ops`, which have writers.
        self.watches.append(graph.Tape(lambda _: False))

    def record(self, primitive: graph.Primitive, inputs: Sequence[Value | None], outputs: list[Value]) -> None:
        count = len(self.ops)
        super().record(primitive, inputs, outputs)
        if len(self.ops) == count and _writer_of(primitive):
            self.ops.append(Op(primitive, inputs, outputs, self.site))


def _writer_of(primitive: graph.Primitive) -> Callable[..., Any] | None:
    if isinstance(primitive, graph.Elementwise):
        return elementwise.write
    return integers.writer_of(primitive.name) if isinstance(primitive, graph.Host) else WRITERS.get(primitive.name)


class TraceWriter:
    """Writes traces into one draft. `parameter` gives the constant for each tensor that a trace reads."""

    def __init__(self, draft: Draft, inputs: Mapping[Value, Term], parameter: Callable[[Storage], Term]) -> None:
        self._draft, self._terms, self._parameter = draft, dict(inputs), parameter

    def write(self, trace: ExportTrace, results: Sequence[Value]) -> list[Term]:
        """Write the operations that lead to `results`, and return the term for each result."""
        draft, outer_scope = self._draft, self._draft.scope
        self._terms |= {value: self._parameter(storage) for storage, (value, _) in trace.leaves.items()}
        for op in leading_to(trace.ops, results):  # this drops the input checks, which have no results
            draft.scope = op.site.name if op.site else outer_scope
            made = self._written(op)
            for y, result in zip(op.outputs, made if isinstance(made, list) else [made], strict=False):
                if isinstance(result, str):
                    result = Term(result, y.shape, file_dtype(y.dtype))
                if isinstance(result, Term) and result.values is None:
                    draft.shapes[result.name] = result.shape
                self._terms[y] = result if y.dtype == graph.OBJECT else draft.reshape(result, y.shape)
        draft.scope = outer_scope
        return [self._term(y) for y in results]

    def _written(self, op: Op) -> Any:
        primitive, draft = op.primitive, self._draft
        if isinstance(primitive, graph.KernelCall) and primitive.writes:
            raise draft.refusal("it changes its statistics as it runs. Call it with training=False.")
        if writer := _writer_of(primitive):
            return writer(draft, op, *map(self._term, op.inputs))
        if not isinstance(primitive, graph.KernelCall) or not (formula := graph.decomposition(primitive.spec)):
            raise draft.refusal(f"{primitive.name} has no ONNX form.")
        with graph.using(trace := ExportTrace()):
            y = formula(primitive, *[None if x is None else Array(x) for x in op.inputs])
        return self.write(trace, [graph.value_of(y)])

    def _term(self, value: Value | None) -> Any:
        """The term for a value. One that no operation wrote is a constant. An object, such as a draw, is kept."""
        if value is None or value in self._terms:
            return value and self._terms[value]
        if value.dtype == graph.OBJECT:
            return value.data
        self._terms[value] = self._draft.constant(value.device.to_host(graph.read(Array(value))))
        return self._terms[value]
