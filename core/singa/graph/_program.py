"""The executor: operations as a list of calls on numbered registers, each freed after its last use."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from singa.engine.device import Device
from singa.engine.dispatch import Resolved
from singa.graph._elementwise import fuse_elementwise
from singa.graph._kernels import Update
from singa.graph._primitives import Clone, Host, Identity
from singa.graph._value import Data, DType, Op, Primitive, Run, Site, Value


class Origin(NamedTuple):
    """The operation that a call came from, without its values. `device` and `dtype` are those of its first output."""

    primitive: Primitive
    site: Site | None
    device: Device
    dtype: DType


timer: ContextVar[Callable[[Run, Origin], Run] | None] = ContextVar("timer", default=None)
"""Set by a running profile. It wraps the function of each call in one that times it."""


class Call(NamedTuple):
    run: Run
    arguments: list[int]
    results: range
    releases: list[int]
    """The registers that nothing reads after this call."""
    origin: Origin


class Program:
    """A list of calls. It holds no values, so it can be run again on other data, and by any thread."""

    def __init__(self, calls: list[Call], results: list[int]) -> None:
        self.calls, self.results = calls, results
        self.blanks = [None] * sum([len(call.results) for call in calls])

    def run(self, registers: list[Data]) -> list[Data]:
        """Compute the results from the data of the program's inputs. The list `registers` is changed in place."""
        registers += self.blanks
        execute(self.calls, registers)
        return [registers[register] for register in self.results]


def execute(calls: Sequence[Call], registers: list[Data]) -> None:
    read, timed = registers.__getitem__, timer.get()
    for run, arguments, results, releases, origin in calls:
        registers[results.start : results.stop] = (timed(run, origin) if timed else run)(*map(read, arguments))
        for register in releases:
            registers[register] = None


def timed_update(resolved: Resolved) -> Run:
    """The `forward` of an optimizer's kernel, which a running profile times."""
    kernel, timed = resolved.kernel, timer.get()
    if timed is None:
        return kernel.forward
    origin = Origin(Update(resolved), Site("", "update"), kernel.device, np.dtype(kernel.spec.dtype))
    return timed(kernel.forward, origin)


def plan(
    ops: Sequence[Op], results: Sequence[Value], varying: Sequence[Value] | None = None
) -> tuple[Program, list[Value | None]]:
    """The program that computes `results`, and the values that it takes as inputs.

    For a program that will be run again, `varying` lists the inputs that change between runs, and they come first. Such
    a program is worth more planning: its host work is not repeated, and is moved away from the kernels.
    """
    is_reused = varying is not None
    ops, results = _without_repeats(ops, results, is_reused)
    ops = fuse_elementwise(*_without_dead_code(ops, results))
    ops = _with_host_work_apart(ops) if is_reused else ops
    made = {y for op in ops for y in op.outputs}
    inputs = [
        x for x in dict.fromkeys([*(varying or ()), *(x for op in ops for x in op.inputs), *results]) if x not in made
    ]
    ops += _copies_of_parameter_views(ops, inputs, results)
    return _assign_registers(ops, inputs, results), inputs


def _copies_of_parameter_views(ops: Sequence[Op], inputs: Sequence[Value | None], results: Sequence[Value]) -> list[Op]:
    """A copy of each result that may share a parameter's memory, since an update would change that result."""
    views = {x for x in inputs if x is not None and x.loan is not None}
    for op in ops:
        if op.primitive.aliases and op.inputs[0] in views:
            views.update(op.outputs)
    return [Op(Clone(y.device), [y], [y]) for y in dict.fromkeys(results) if y in views]


def _assign_registers(ops: Sequence[Op], inputs: Sequence[Value | None], results: Sequence[Value]) -> Program:
    registers, count = {x: register for register, x in enumerate(inputs)}, len(inputs)
    calls: list[Call] = []
    last_use: dict[int, list[int]] = {}  # for each register, the `releases` of the last call that uses it
    for op in ops:
        arguments, releases, first = [registers[x] for x in op.inputs], list[int](), count
        for y in op.outputs:
            registers[y], last_use[count] = count, releases
            count += 1
        for register in arguments:
            last_use[register] = releases
        origin = Origin(op.primitive, op.site, op.outputs[0].device, op.outputs[0].dtype)
        calls.append(Call(op.primitive.bind(), arguments, range(first, count), releases, origin))
    program = Program(calls, [registers[y] for y in results])
    for register in last_use.keys() - program.results:
        last_use[register].append(register)
    return program


def _without_dead_code(ops: Sequence[Op], results: Sequence[Value]) -> tuple[list[Op], Counter[Value | None]]:
    """The operations that lead to `results` or have an effect, and the number of reads of each value."""
    reads: list[Value | None] = list(results)
    wanted, kept = set(reads), []
    for op in reversed(ops):
        if op.primitive.has_effect or not wanted.isdisjoint(op.outputs):
            kept.append(op)
            wanted.update(op.inputs)
            reads += op.inputs
    return kept[::-1], Counter(reads)


def _without_repeats(
    ops: Sequence[Op], results: Sequence[Value], merge_host_work: bool
) -> tuple[list[Op], list[Value]]:
    """Drop identities, which only the backward walk needs, and with `merge_host_work` repeated host work too."""
    original: dict[Any, Any] = {}
    earlier: dict[tuple[Any, ...], list[Op]] = {}
    kept = []
    for op in ops:
        if not original.keys().isdisjoint(op.inputs):
            op = Op(op.primitive, [original.get(x, x) for x in op.inputs], op.outputs, op.site)
        same = op.inputs if isinstance(op.primitive, Identity) else None
        if merge_host_work and isinstance(op.primitive, Host):
            alike = earlier.setdefault((op.primitive.function, *op.inputs), [])
            same = next((other.outputs for other in alike if op.primitive.repeats(other.primitive)), None)
            alike.append(op)
        if same is None:
            kept.append(op)
        else:
            original.update(zip(op.outputs, same, strict=True))
    return kept, [original.get(y, y) for y in results]


def _with_host_work_apart(ops: Sequence[Op]) -> list[Op]:
    """Move host work to the start if it needs no kernel's result, and to the end if no kernel needs its result.

    Then labels are checked before any kernel runs, the kernels form one stretch, and a GPU is waited for only once.
    """
    before, middle, after = list[Op](), list[Op](), list[Op]()
    from_kernels: set[Value | None] = set()
    for op in ops:
        if _is_host_work(op) and from_kernels.isdisjoint(op.inputs):
            before.append(op)
        else:
            middle.append(op)
            from_kernels.update(op.outputs)
    kernels, for_kernels = [], set[Value | None]()
    for op in reversed(middle):
        if _is_host_work(op) and for_kernels.isdisjoint(op.outputs):
            after.append(op)
        else:
            kernels.append(op)
            for_kernels.update(op.inputs)
    return before + kernels[::-1] + after[::-1]


def _is_host_work(op: Op) -> bool:
    return op.primitive.on_host or (op.primitive.rearranges and op.outputs[0].dtype.kind != "f")
