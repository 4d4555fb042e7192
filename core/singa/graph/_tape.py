"""The backward walk. It records further operations, so gradients are fused, replayed and differentiated too."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from singa.engine import specs
from singa.engine.storage import Storage
from singa.errors import UnsupportedError
from singa.graph import _functions, _trace
from singa.graph._array import Array, record, value_of, with_lengths
from singa.graph._familiar import Outline
from singa.graph._kernels import KernelCall, KernelGradient
from singa.graph._primitives import SparseSum
from singa.graph._value import OBJECT, Op, Value, backward_of
from singa.tensor import Tensor
from singa.tensor.internal import storage_of


class Visit(NamedTuple):
    """One operation, as its gradient rule sees it."""

    primitive: Any
    inputs: list[Any]
    outputs: list[Array]
    dys: list[Any]
    """The gradient of each output, or None for one that has none. At least one has."""
    wanted: list[bool]
    """Which inputs need a gradient."""


Rule = Callable[[Visit], Sequence[Array | None]]
"""Gives a gradient for each input, with that input's shape, dtype and device. An unwanted one may be None."""

rules: dict[str, Rule] = {}
"""By the primitives' names. `singa.ops` fills it."""


class One(Array):
    """The gradient of a result with respect to itself. A rule can tell it by its class, and skip a product with it."""

    __slots__ = ()


def one_like(y: Array) -> Array:
    return One(value_of(_functions.full(y.shape, 1.0, y.dtype, y.device)))


def no_second_derivative(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} has no gradient. Gradients of gradients go through singa.ops, Dense and the activations."
    )


def is_trained(storage: Storage) -> bool:
    return storage.spec is not None and not storage.spec.is_static


class Tape(_trace.Watch):
    """Within its block, it notes the operations that depend on the arrays it watches and the tensors it `wants`."""

    def __init__(self, wants: Callable[[Storage], bool] = is_trained) -> None:
        super().__init__(wants)

    def __enter__(self) -> Self:
        trace = _trace.current()
        trace.watches.append(self)
        self._batch = trace.batch  # while it stays the same, none of the tape's operations has run
        return self

    def __exit__(self, *error: object) -> None:
        _trace.current().watches.remove(self)

    def watch(self, x: Array) -> Array:
        """`x` as a source of gradients. Use the result in its place."""
        watched = _functions.identity(x)
        self.values.add(value_of(watched))
        return watched

    def copy(self) -> Self:
        """A tape of the same operations, for a walk that leaves this one whole."""
        twin = copy.copy(self)
        twin.values, twin.ops = set(self.values), list(self.ops)
        return twin

    def release_parameters(self) -> None:
        """Let parameters be written in place again, though a later walk will then see their new values."""
        for op in self.ops:
            for x in op.inputs:
                if x is not None and not x.hold():
                    x.loan = None

    def gradients(
        self,
        seeds: Iterable[tuple[Array, Array]],
        sources: Sequence[Array | Tensor],
        on_final: Callable[[int, Array], None] | None = None,
    ) -> list[Array | None]:
        """The gradients of `sources`, given ``(output, its gradient)`` pairs. None for a source that reaches no output.

        It uses up the tape. `on_final` gets each source's position and gradient as soon as nothing more can be added.
        """
        trace = _trace.current()
        starts = [(value_of(y), dy) for y, dy in seeds if value_of(y) in self.values]
        leaves = [[value_of(x)] if isinstance(x, Array) else self.leaves.get(storage_of(x), []) for x in sources]
        if on_final or not trace.may_be_familiar() or self._batch is not trace.batch:
            return self._walk(starts, sources, leaves, on_final)

        customs = [op for op in self.ops if op.primitive.name == "custom"]
        outline = Outline([*trace.ops, *customs], trace.leaves)
        outline.signature += [(outline.refer([y, value_of(dy)]), type(dy)) for y, dy in starts]
        outline.signature += map(outline.refer, leaves)
        outline.signature += [(x.shape, isinstance(x, Tensor) and x.is_transpose()) for x in sources]
        outline.signature.append([x in self.values for x in outline.inputs])
        found: list[Array | None] = []

        def walk(swap: dict[Any, Any]) -> list[Value | None]:
            for op in customs:
                op.inputs = [swap.get(x, x) for x in op.inputs]
            self.values = {swap.get(x, x) for x in self.values}
            swapped = [(swap.get(y, y), type(dy)(swap.get(value_of(dy), value_of(dy)))) for y, dy in starts]
            found.extend(self._walk(swapped, sources, [[swap.get(x, x) for x in each] for each in leaves], None))
            return [None if x is None else value_of(x) for x in found]

        results = trace.run_familiar(outline, walk)
        self.ops.clear()
        return [None if x is None else Array(x) for x in results]

    def _walk(
        self,
        starts: Sequence[tuple[Value, Array]],
        sources: Sequence[Array | Tensor],
        leaves: Sequence[Sequence[Value]],
        on_final: Callable[[int, Array], None] | None,
    ) -> list[Array | None]:
        trace = _trace.current()
        trace.settle(fuse=not trace.watches)
        parts: dict[Value | None, list[Array]] = {}
        for y, dy in starts:
            parts.setdefault(y, []).append(dy)
        found: list[Array | None] = [None] * len(sources)
        site = trace.site

        def finish(position: int) -> None:
            if terms := [term for leaf in leaves[position] for term in parts.get(leaf, ())]:
                gradient = found[position] = _in_shape_of(sources[position], _sum(terms))
                if on_final:
                    on_final(position, gradient)

        final_after = self._first_readers(leaves)
        while self.ops:
            op = self.ops.pop()
            trace.site = backward_of(op.site)
            self._go_back(op, parts)
            op.tapes -= 1
            for position in final_after.pop(op, ()):
                finish(position)
        trace.site = site
        for position in final_after.get(None, ()):
            finish(position)
        return found

    def _first_readers(self, leaves: Sequence[Sequence[Value]]) -> dict[Op | None, list[int]]:
        """The sources whose gradients are complete once the walk has passed each operation, or has ended."""
        first = {x: index for index in range(len(self.ops) - 1, -1, -1) for x in self.ops[index].inputs}
        sources: dict[Op | None, list[int]] = {}
        for position in reversed(range(len(leaves))):
            indices = [first[leaf] for leaf in leaves[position] if leaf in first]
            sources.setdefault(self.ops[min(indices)] if indices else None, []).append(position)
        return sources

    def _go_back(self, op: Op, parts: dict[Value | None, list[Array]]) -> None:
        """Pass the gradients of the outputs of `op` on to its inputs."""
        wanted = [x in self.values for x in op.inputs]
        self.values.difference_update(op.outputs)
        if parts.keys().isdisjoint(op.outputs):
            return
        dys = [_sum(parts.pop(y)) if y in parts else None for y in op.outputs]
        gradients: Sequence[Array | None]
        if op.saved is not None and isinstance(op.primitive, KernelCall):
            gradients = _by_kernel(op.primitive, op.inputs, op.saved, dys, wanted)
        elif rule := rules.get(op.primitive.name):
            inputs, outputs = [None if x is None else Array(x) for x in op.inputs], [Array(y) for y in op.outputs]
            gradients = rule(Visit(op.primitive, inputs, outputs, dys, wanted))
        else:
            raise no_second_derivative(
                f"{op.site.name}: {op.primitive.name}" if op.site and op.site.name else op.primitive.name
            )
        for x, gradient, is_wanted in zip(op.inputs, gradients, wanted, strict=False):
            if is_wanted and gradient is not None:
                parts.setdefault(x, []).append(gradient)


def _by_kernel(
    call: KernelCall, inputs: Sequence[Value | None], saved: Value, dys: list[Any], wanted: list[bool]
) -> list[Array | None]:
    by_row = dys[0] if call.takes_scale and dys[0].dtype != OBJECT else None
    if isinstance(call.spec, specs.Fused):  # such a kernel scales each row by itself
        by_row = None
    if by_row is not None:  # a loss's kernel can scale all rows only alike
        dys[0] = _functions.host_object(1.0)
    outputs = {at: Value(x.shape, x.dtype, x.device) for at, x in enumerate(inputs) if x is not None and wanted[at]}
    for position, gradient in outputs.items():
        gradient.sparse = inputs[position].sparse_gradient  # type: ignore[union-attr]
    record(KernelGradient(call, inputs, wanted), [Array(saved), *dys[: len(call.shapes)]], list(outputs.values()))
    gradients = [Array(outputs[at]) if at in outputs else None for at in range(len(inputs))]
    if by_row is not None and (dx := gradients[0]) is not None:
        rows = _functions.reshape(dx, (by_row.size, dx.size // by_row.size))
        factors = _functions.reshape(by_row, (by_row.size, 1))
        scaled = _functions.elementwise("multiply", [rows, factors], rows.shape, call.dtype, call.device)
        gradients[0] = _functions.reshape(scaled, dx.shape)
    return gradients


def _in_shape_of(source: Array | Tensor, gradient: Array) -> Array:
    """A Tensor may see its storage, whose gradient this is, in another shape."""
    if isinstance(source, Tensor) and source.is_transpose():
        return _functions.permute(_functions.reshape(gradient, source.shape[::-1]), (1, 0))
    return with_lengths(_functions.reshape(gradient, source.shape), None)


def _sum(terms: list[Array]) -> Array:
    first = value_of(terms[0])
    if len(terms) == 1 or not all(value_of(term).sparse for term in terms):
        return _functions.total(terms)
    y = Value(first.shape, first.dtype, first.device)
    y.sparse = True
    record(SparseSum(first.shape[0], first.device), terms, [y])
    return Array(y)
