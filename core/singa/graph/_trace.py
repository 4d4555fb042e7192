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
from singa.graph._familiar import FEWEST_OPS, Outline, Planned, without_data
from singa.graph._fusion import fuse_kernels
from singa.graph._kernels import KernelCall
from singa.graph._stretches import RepeatedProgram
from singa.graph._value import OBJECT, PENDING, Data, Op, Primitive, Site, Value
from singa.tensor.internal import access_check

P = ParamSpec("P")
R = TypeVar("R")


class Watch:
    """The part of a tape that a trace keeps up: the values that depend on its sources, and the operations on them."""

    def __init__(self, wants: Callable[[Storage], bool]) -> None:
        self.wants = wants
        self.values: set[Value | None] = set()
        self.ops: list[Op] = []
        self.leaves: dict[Storage, list[Value]] = {}
        """The values that were read from each tensor that it wants."""


class Recording:
    """What a trace needs besides its operations to be run again."""

    def __init__(self) -> None:
        self.sources: dict[Value, Callable[[], Data]] = {}
        """Inputs that are read afresh for each run: parameters, and random draws."""
        self.draws = False
        self.settings: list[Callable[[], object]] = []
        self.assumed: list[object] = []
        """What each of `settings` gave. If one now gives something else, the trace is out of date."""
        self.notes: list[Callable[[], object]] = []
        """To be called when this trace runs after another."""


class Trace:
    def __init__(self, recording: Recording | None = None) -> None:
        self.recording = recording
        """Set if the trace is kept for later. Then it runs nothing, and no value can be read."""
        self.ops: list[Op] = []
        self._settled = 0  # how many of `ops` have had their chance to be fused
        self.batch = object()
        """It is replaced whenever `ops` run."""
        self.watches: list[Watch] = []
        self.leaves: dict[Storage, tuple[Value, int]] = {}
        """The value of each tensor that was read, and the tensor's version then."""
        self.writes: dict[Storage, Value] = {}
        self.training: bool | None = None
        self.site: Site | None = None
        self.stream: Stream | None = None
        """That of the innermost Module."""

    def record(self, primitive: Primitive, inputs: Sequence[Value | None], outputs: list[Value]) -> None:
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
        op.tapes = len(watches)
        for watch in watches:
            watch.ops.append(op)
            watch.values.update(results)

    def is_watched(self, value: Value) -> bool:
        return any(value in watch.values for watch in self.watches)

    def settle(self, *, fuse: bool) -> None:
        """Fuse the newest kernel calls. Their backward passes can be recorded only afterwards."""
        if fuse and len(self.ops) > self._settled + 1:
            self.ops[self._settled :] = fuse_kernels(self.ops[self._settled :])
        self._settled = len(self.ops)

    def flush(self) -> None:
        """Run what is pending. Only the values that someone may still ask for are kept."""
        if self.may_be_familiar() and not any(op.tapes for op in self.ops):
            self.run_familiar(Outline(self.ops, self.leaves), lambda swap: [])
        else:
            self._run_once()

    def may_be_familiar(self) -> bool:
        return len(self.ops) >= FEWEST_OPS and not (self._settled or self.watches or self.recording)

    def run_familiar(
        self, outline: Outline, go_on: Callable[[dict[Any, Any]], list[Value | None]]
    ) -> list[Value | None]:
        """Run what is pending and what `go_on` records, and return that one's results.

        If the outline has come before, `go_on` may be left out. It gets the stand-in of each input that has one, and
        keeps handles on its results.
        """
        kept = [y for op in self.ops for y in op.outputs if y.hold()] + list(self.writes.values())
        outline.signature.append(outline.refer(kept))
        planned = outline.recall()
        if planned is False:
            results = go_on({})
            self._run_once()
            return results
        registers = [data_of(x) for x in outline.inputs]
        if planned is True:
            outline.remember(planned := self._plan(outline.stand_ins(), kept, go_on))
        for site, fusion in planned.fusions:
            site.fusion = fusion
        results = [x and without_data(x) for x in planned.gradients]
        writes = self._start_anew()
        _deliver([*kept, *filter(None, results)], planned.program.run(registers + planned.constants), writes)
        return results

    def _plan(self, swap: dict[Any, Any], kept: list[Value], go_on: Callable[..., list[Value | None]]) -> Planned:
        sites = {op.site for op in self.ops if op.site}
        for op in self.ops:
            op.inputs = [swap.get(x, x) for x in op.inputs]
        results = go_on(swap)
        self.settle(fuse=True)
        wanted = [swap.get(y, y) for y in (*kept, *filter(None, results))]
        program, inputs = _program.plan(self.ops, wanted, list(swap.values()))
        constants = [None if x is None else data_of(x) for x in inputs[len(swap) :]]
        fusions = [(site, site.fusion) for site in sites if site.fusion]
        return Planned(
            RepeatedProgram(program, len(swap)), constants, [x and without_data(x) for x in results], fusions
        )

    def _run_once(self) -> None:
        if not self.ops:
            return
        self.settle(fuse=len(self.watches) < 2)  # fused kernels have no second derivative
        ops, writes = self.ops, self._start_anew()
        kept = [y for op in ops for y in op.outputs if y.hold()]
        kept += [x for op in ops if op.tapes for x in (*op.inputs, *op.outputs) if x is not None and x.data is PENDING]
        kept += writes.values()
        program, inputs = _program.plan(ops, kept)
        registers = [None if x is None else data_of(x) for x in inputs]
        del ops, inputs  # so that the registers are all that holds the activations
        _deliver(kept, program.run(registers), writes)

    def _start_anew(self) -> dict[Storage, Value]:
        """Drop what is pending, which is about to run, and return its writes."""
        writes, self.ops, self.writes, self._settled, self.batch = self.writes, [], {}, 0, object()
        return writes

    def check_access(self, storage: Storage) -> None:
        """Refuse a use of a Tensor that this trace cannot see, and would therefore get wrong."""
        name = "a tensor" if storage.spec is None else storage.spec.name
        if any(watch.wants(storage) for watch in self.watches):
            raise StateError(
                f"The gradient of {name} is being taken, and would be lost in NumPy or in Tensor arithmetic. "
                "Compute with singa.ops, or pass it through ops.stop_gradient first."
            )
        if self.recording and storage.spec is not None:
            raise StateError(
                f"Under ops.compile, {name} can be used only through singa.ops and layers, since nothing else is "
                "repeated at later calls. Read or update it outside the compiled function."
            )


def _deliver(values: Sequence[Value], results: Sequence[Data], writes: dict[Storage, Value]) -> None:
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
    """Let `function` record operations. An outermost call runs them before it returns, or else changes nothing."""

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
