"""The trace: what has been recorded and has not run yet.

The outermost call of a layer, a gradient or an `ops` function opens a trace, and runs it before it returns. Calls
inside it only record. So nothing is pending between a script's statements, and each thread has a trace of its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from singa.engine.device import HOST
from singa.engine.random import Stream
from singa.engine.storage import Storage
from singa.errors import StateError
from singa.graph import _changes, _program
from singa.graph._fusion import fuse_kernels
from singa.graph._kernels import KernelCall
from singa.graph._plan_cache import FEWEST_CACHED_OPS, CachedPlan, Signature, without_data
from singa.graph._stretches import RepeatedProgram
from singa.graph._value import OBJECT, PENDING, Data, Op, Primitive, Site, Value
from singa.tensor.internal import access_check

P = ParamSpec("P")
R = TypeVar("R")


class Watch:
    """The part of a `Tape` that the trace updates: the values that depend on its sources, and their operations."""

    def __init__(self, wants: Callable[[Storage], bool]) -> None:
        self.wants = wants
        """Tells whether a tensor's storage is a source of gradients."""
        self.values: set[Value | None] = set()
        self.ops: list[Op] = []
        self.leaves: dict[Storage, list[Value]] = {}
        """The values that were read from each such storage."""


class ReplayInfo:
    """What a replay needs besides the trace's operations."""

    def __init__(self) -> None:
        self.sources: dict[Value, Callable[[], Data]] = {}
        """Inputs that are read afresh for each run: parameters, and random draws."""
        self.draws = False
        """Whether any source is a random draw."""
        self.settings: list[Callable[[], object]] = []
        """Functions that read the settings on which the trace depends."""
        self.assumed: list[object] = []
        """What each of `settings` returned. If one now returns something else, the trace is out of date."""
        self.notes: list[Callable[[], object]] = []
        """Callbacks that restore what `summary()` reports, when this trace is replayed after a different one."""


class Trace:
    """The pending operations of one outermost call, and the context in which layers record them."""

    def __init__(self, replay_info: ReplayInfo | None = None) -> None:
        self.replay_info = replay_info
        """Set if the trace is made for a replay or an export. Then it runs nothing, and no value can be read."""
        self.ops: list[Op] = []
        self._settled = 0  # how many of `ops` have been through fusion
        self.generation = object()
        """A token that is replaced whenever the pending operations run."""
        self.watches: list[Watch] = []
        self.leaves: dict[Storage, tuple[Value, int]] = {}
        """The value of each tensor that was read, and the tensor's version then."""
        self.writes: dict[Storage, Value] = {}
        """The values that tensors, such as running statistics, get once the operations have run."""
        self.training: bool | None = None
        self.site: Site | None = None
        self.stream: Stream | None = None
        """The random stream of the innermost layer."""

    def record(self, primitive: Primitive, inputs: Sequence[Value | None], outputs: list[Value]) -> None:
        """Append an operation. Host work and views of integers run at once instead, if their inputs are known."""
        if primitive.runs_at_once or (primitive.aliases and outputs[0].dtype.kind != "f"):
            data = [None if x is None else x.data for x in inputs]
            if not any(item is PENDING for item in data):
                for y, result in zip(outputs, primitive.run(*data), strict=False):
                    y.data = result
                return
        op = Op(primitive, inputs, outputs, self.site)
        self.ops.append(op)
        if self.watches and primitive.differentiable:
            self.put_on_tapes(op)

    def put_on_tapes(self, op: Op) -> None:
        """Add `op` to the tapes that watch one of its inputs."""
        watches = []
        for watch in self.watches:
            if not watch.values.isdisjoint(op.inputs):
                watches.append(watch)
        if not watches or op.outputs[0].dtype.kind in "iu":
            return
        primitive, results = op.primitive, op.outputs
        if isinstance(primitive, KernelCall) and primitive.has_backward:
            op.primitive, op.saved = primitive.for_training, Value((), OBJECT, HOST)
            results, op.outputs = [*results[: len(primitive.shapes)], op.saved], [*results, op.saved]
        op.tape_count = len(watches)
        for watch in watches:
            watch.ops.append(op)
            watch.values.update(results)

    def is_watched(self, value: Value) -> bool:
        return any(value in watch.values for watch in self.watches)

    def finish_fusion(self, *, fuse: bool) -> None:
        """With `fuse`, fuse the kernel calls recorded since the last call of this. Either way they are not fused later.

        A backward walk has to come after this, since it must see the fused kernels.
        """
        if fuse and len(self.ops) > self._settled + 1:
            self.ops[self._settled :] = fuse_kernels(self.ops[self._settled :])
        self._settled = len(self.ops)

    def flush(self) -> None:
        """Run the pending operations. Only the values that an Array or a tape still refers to are kept."""
        if self.may_use_plan_cache() and not any(op.tape_count for op in self.ops):
            self.run_with_plan_cache(Signature(self.ops, self.leaves), lambda stand_ins: [])
        else:
            self._run_uncached()

    def may_use_plan_cache(self) -> bool:
        return len(self.ops) >= FEWEST_CACHED_OPS and not (self._settled or self.watches or self.replay_info)

    def run_with_plan_cache(
        self, signature: Signature, record_more: Callable[[dict[Any, Any]], list[Value | None]]
    ) -> list[Value | None]:
        """Run the pending operations and those that `record_more` adds, and return the results of `record_more`.

        `record_more` is the backward walk, and is not called if the signature has a cached plan. It gets a dict from
        the trace's inputs to their stand-ins, which may be empty. It must keep Arrays on its results, so that they are
        computed.
        """
        kept = [y for op in self.ops for y in op.outputs if y.hold()] + list(self.writes.values())
        signature.parts.append(signature.numbers_of(kept))
        seen_before, plan = signature.look_up()
        if not seen_before:  # a plan for the cache costs more, so it waits for the second time
            signature.store(None)
            results = record_more({})
            self._run_uncached()
            return results
        registers = [data_of(x) for x in signature.inputs]
        if plan is None:
            signature.store(plan := self._plan(signature.stand_ins(), kept, record_more))
        for site, fusion in plan.fusions:
            site.fusion = fusion
        results = [x and without_data(x) for x in plan.gradients]
        writes = self._clear_pending()
        _store_results([*kept, *filter(None, results)], plan.program.run(registers + plan.constants), writes)
        return results

    def _plan(
        self, stand_ins: dict[Any, Any], kept: list[Value], record_more: Callable[..., list[Value | None]]
    ) -> CachedPlan:
        sites = {op.site for op in self.ops if op.site}
        for op in self.ops:
            op.inputs = [stand_ins.get(x, x) for x in op.inputs]
        results = record_more(stand_ins)
        self.finish_fusion(fuse=True)
        wanted = [stand_ins.get(y, y) for y in (*kept, *filter(None, results))]
        program, inputs = _program.plan(self.ops, wanted, list(stand_ins.values()))
        constants = [None if x is None else data_of(x) for x in inputs[len(stand_ins) :]]
        fusions = [(site, site.fusion) for site in sites if site.fusion]
        gradients = [x and without_data(x) for x in results]
        return CachedPlan(RepeatedProgram(program, len(stand_ins)), constants, gradients, fusions)

    def _run_uncached(self) -> None:
        if not self.ops:
            return
        self.finish_fusion(fuse=len(self.watches) < 2)  # fused kernels have no second derivative
        ops, writes = self.ops, self._clear_pending()
        kept = [y for op in ops for y in op.outputs if y.hold()]
        taped = [x for op in ops if op.tape_count for x in (*op.inputs, *op.outputs)]
        kept += [x for x in taped if x is not None and x.data is PENDING]
        kept += writes.values()
        program, inputs = _program.plan(ops, kept)
        registers = [None if x is None else data_of(x) for x in inputs]
        del ops, taped, inputs  # so that only the registers keep the activations alive
        _store_results(kept, program.run(registers), writes)

    def _clear_pending(self) -> dict[Storage, Value]:
        """Forget the pending operations, which are about to run, and return their writes."""
        writes, self.ops, self.writes, self._settled, self.generation = self.writes, [], {}, 0, object()
        return writes

    def check_access(self, storage: Storage) -> None:
        """Refuse a use of a Tensor that this trace cannot see, and would therefore get wrong."""
        name = "a tensor" if storage.spec is None else storage.spec.name
        if any(watch.wants(storage) for watch in self.watches):
            raise StateError(
                f"The gradient of {name} is being taken, and would be lost in NumPy or in Tensor arithmetic. "
                "Compute with singa.ops, or pass it through ops.stop_gradient first."
            )
        if self.replay_info and storage.spec is not None:
            raise StateError(
                f"Under ops.compile, {name} can be used only through singa.ops and layers, since nothing else is "
                "repeated at later calls. Read or update it outside the compiled function."
            )


def _store_results(values: Sequence[Value], results: Sequence[Data], writes: dict[Storage, Value]) -> None:
    for value, data in zip(values, results, strict=True):
        value.data = data
    for storage, value in writes.items():
        _changes.store(storage, value.data)


def data_of(value: Value) -> Data:
    if value.data is PENDING:
        raise StateError(
            "This array has no values. It comes from a call that failed, from another thread's call that is still "
            "running, or from inside a compiled function that did not return it."
        )
    return value.data


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
active = _current.get
"""The open trace, or None."""


def current() -> Trace:
    trace = _current.get()
    assert trace is not None, "operations are recorded only inside a function that is `traced`"
    return trace


@contextlib.contextmanager
def using(trace: Trace | None) -> Iterator[None]:
    """Record on `trace` within the block. With None, calls in the block are outermost ones again."""
    token, check = _current.set(trace), access_check.set(trace.check_access if trace else None)
    try:
        yield
    finally:
        access_check.reset(check)
        _current.reset(token)


def traced(function: Callable[P, R]) -> Callable[P, R]:
    """Let `function` record operations. The outermost call runs them before it returns, and is undone if it raises."""

    @functools.wraps(function)
    def with_trace(*args: Any, **kwargs: Any) -> Any:
        if _current.get() is not None:
            return function(*args, **kwargs)
        trace = Trace()
        with _changes.Changes():
            with using(trace):
                result = function(*args, **kwargs)
            trace.flush()
        return result

    return with_trace
