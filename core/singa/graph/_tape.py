"""The backward walk. It records ordinary operations, so gradients too are fused, replayed and differentiated."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from singa.engine import specs
from singa.engine.storage import Storage
from singa.errors import UnsupportedError
from singa.graph import _functions, _trace
from singa.graph._array import Array, record, value_of, with_lengths
from singa.graph._kernels import KernelCall, KernelGradient
from singa.graph._plan_cache import Signature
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
    """The gradient of each output, or None for an output without one. At least one is not None."""
    wanted: list[bool]
    """Which inputs need a gradient."""


Rule = Callable[[Visit], Sequence[Array | None]]
"""Returns a gradient for each input, with that input's shape, dtype and device. It may be None if it is not wanted."""

rules: dict[str, Rule] = {}
"""The gradient rule for each primitive's name. `singa.ops` fills it."""


class One(Array):
    """The gradient of a result with respect to itself. A rule can recognise this class, and skip multiplying by it."""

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
    """Within its block, collects the operations that depend on the arrays passed to `watch`, or on wanted tensors.

    `wants` picks the tensors by their storage. By default they are the parameters that are not static.
    """

    def __init__(self, wants: Callable[[Storage], bool] = is_trained) -> None:
        super().__init__(wants)

    def __enter__(self) -> Self:
        trace = _trace.current()
        trace.watches.append(self)
        self._generation = trace.generation  # while the two are equal, none of the tape's operations has run
        return self

    def __exit__(self, *error: object) -> None:
        _trace.current().watches.remove(self)

    def watch(self, x: Array) -> Array:
        """Make `x` a source of gradients. Use the returned array in its place."""
        watched = _functions.identity(x)
        self.values.add(value_of(watched))
        return watched

    def copy(self) -> Self:
        """A copy of the tape, so that a walk does not use up this one."""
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

        The walk uses up the tape. `on_final` is called with each source's position and gradient as soon as that
        gradient is complete.
        """
        trace = _trace.current()
        starts = [(value_of(y), dy) for y, dy in seeds if value_of(y) in self.values]
        leaves = [[value_of(x)] if isinstance(x, Array) else self.leaves.get(storage_of(x), []) for x in sources]
        if on_final or not trace.may_use_plan_cache() or self._generation is not trace.generation:
            return self._walk(starts, sources, leaves, on_final)
        return self._walk_with_plan_cache(starts, sources, leaves)

    def _walk_with_plan_cache(
        self,
        starts: Sequence[tuple[Value, Array]],
        sources: Sequence[Array | Tensor],
        leaves: Sequence[Sequence[Value]],
    ) -> list[Array | None]:
        """Run the forward and the backward pass as one program. The walk is skipped if that program is cached."""
        trace = _trace.current()
        customs = [op for op in self.ops if op.primitive.name == "custom"]
        signature = Signature([*trace.ops, *customs], trace.leaves)
        signature.parts += [(signature.numbers_of([y, value_of(dy)]), type(dy)) for y, dy in starts]
        signature.parts += map(signature.numbers_of, leaves)
        signature.parts += [(x.shape, isinstance(x, Tensor) and x.is_transpose()) for x in sources]
        signature.parts.append([x in self.values for x in signature.inputs])
        found: list[Array | None] = []  # these Arrays keep the gradients from being dropped as unused

        def walk(stand_ins: dict[Any, Any]) -> list[Value | None]:
            def swapped(x: Any) -> Any:
                return stand_ins.get(x, x)

            for op in customs:
                op.inputs = list(map(swapped, op.inputs))
            self.values = set(map(swapped, self.values))
            new_starts = [(swapped(y), type(dy)(swapped(value_of(dy)))) for y, dy in starts]
            found.extend(self._walk(new_starts, sources, [list(map(swapped, each)) for each in leaves], None))
            return [None if x is None else value_of(x) for x in found]

        results = trace.run_with_plan_cache(signature, walk)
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
        trace.finish_fusion(fuse=not trace.watches)
        parts: dict[Value | None, list[Array]] = {}  # the terms of each value's gradient so far
        for y, dy in starts:
            parts.setdefault(y, []).append(dy)
        found: list[Array | None] = [None] * len(sources)
        site = trace.site

        def finish(position: int) -> None:
            if terms := [term for leaf in leaves[position] for term in parts.get(leaf, ())]:
                gradient = found[position] = _reshaped_like(sources[position], _sum(terms))
                if on_final:
                    on_final(position, gradient)

        final_after = self._first_readers(leaves)
        while self.ops:
            op = self.ops.pop()
            trace.site = backward_of(op.site)
            self._backpropagate(op, parts)
            op.tape_count -= 1
            for position in final_after.pop(op, ()):
                finish(position)
        trace.site = site
        for position in final_after.get(None, ()):
            finish(position)
        return found

    def _first_readers(self, leaves: Sequence[Sequence[Value]]) -> dict[Op | None, list[int]]:
        """For each operation, the positions of the sources that it is the first to read. Unread ones are under None.

        The walk goes backwards, so a source's gradient is complete once the walk has passed its first reader.
        """
        first = {x: index for index in range(len(self.ops) - 1, -1, -1) for x in self.ops[index].inputs}
        sources: dict[Op | None, list[int]] = {}
        for position in reversed(range(len(leaves))):
            indices = [first[leaf] for leaf in leaves[position] if leaf in first]
            sources.setdefault(self.ops[min(indices)] if indices else None, []).append(position)
        return sources

    def _backpropagate(self, op: Op, parts: dict[Value | None, list[Array]]) -> None:
        """Pass the gradients of the outputs of `op` on to its inputs."""
        wanted = [x in self.values for x in op.inputs]
        self.values.difference_update(op.outputs)
        if parts.keys().isdisjoint(op.outputs):
            return
        dys = [_sum(parts.pop(y)) if y in parts else None for y in op.outputs]
        gradients: Sequence[Array | None]
        if op.saved is not None and isinstance(op.primitive, KernelCall):
            gradients = _kernel_gradients(op.primitive, op.inputs, op.saved, dys, wanted)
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


def _kernel_gradients(
    call: KernelCall, inputs: Sequence[Value | None], saved: Value, dys: list[Any], wanted: list[bool]
) -> list[Array | None]:
    row_scales = dys[0] if call.takes_scale and dys[0].dtype != OBJECT else None
    if isinstance(call.spec, specs.Fused):  # a fused kernel takes a scale for each row itself
        row_scales = None
    if row_scales is not None:  # a plain loss kernel takes only one scale, so its rows are scaled below
        dys[0] = _functions.host_object(1.0)
    outputs = {at: Value(x.shape, x.dtype, x.device) for at, x in enumerate(inputs) if x is not None and wanted[at]}
    for position, gradient in outputs.items():
        gradient.sparse = inputs[position].sparse_gradient  # type: ignore[union-attr]
    record(KernelGradient(call, inputs, wanted), [Array(saved), *dys[: len(call.shapes)]], list(outputs.values()))
    gradients = [Array(outputs[at]) if at in outputs else None for at in range(len(inputs))]
    if row_scales is not None and (dx := gradients[0]) is not None:
        rows = _functions.reshape(dx, (row_scales.size, dx.size // row_scales.size))
        factors = _functions.reshape(row_scales, (row_scales.size, 1))
        scaled = _functions.elementwise("multiply", [rows, factors], rows.shape, call.dtype, call.device)
        gradients[0] = _functions.reshape(scaled, dx.shape)
    return gradients


def _reshaped_like(source: Array | Tensor, gradient: Array) -> Array:
    """`gradient` in the shape of `source`. For a Tensor it arrives in the layout of the storage, which may differ."""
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
