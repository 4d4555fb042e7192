"""The executor: operations as a list of calls on numbered registers, each freed after its last use."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from singa.engine.device import Device
from singa.graph._elementwise import fuse_elementwise
from singa.graph._primitives import Identity
from singa.graph._value import Data, Op, Run, Value
from singa.tensor import _arrays


class Program:
    """A list of calls. It holds no values, so it can be run again on other data, and by any thread."""

    def __init__(self) -> None:
        self.calls: list[tuple[Run, list[int], list[int]]] = []
        """What to call, the registers of its arguments, and those to free. Its results take the next registers."""
        self.results: list[int] = []

    def run(self, registers: list[Data]) -> list[Data]:
        """The results, from the data of the program's inputs. It takes over that list."""
        read = registers.__getitem__
        for run, arguments, releases in self.calls:
            registers += run(*map(read, arguments))
            for register in releases:
                registers[register] = None
        return list(map(read, self.results))


def plan(ops: Sequence[Op], results: Sequence[Value]) -> tuple[Program, list[Value | None]]:
    """The program that computes `results`, and the values that it takes as inputs."""
    ops, results = _without_identities(ops, results)
    ops = fuse_elementwise(*needed(ops, results))
    made = {y for op in ops for y in op.outputs}
    inputs = [x for x in dict.fromkeys([*(x for op in ops for x in op.inputs), *results]) if x not in made]
    registers = {x: register for register, x in enumerate(inputs)}
    in_parameters = {x for x in inputs if x is not None and x.loan is not None}
    program, last_use = Program(), dict[int, list[int]]()

    def add(run: Run, reads: Sequence[Value | None], outputs: Sequence[Value], first: int) -> None:
        arguments, releases = [registers[x] for x in reads], list[int]()
        for register, y in enumerate(outputs, first):
            registers[y], last_use[register] = register, releases
        for register in arguments:
            last_use[register] = releases
        program.calls.append((run, arguments, releases))

    count = len(inputs)
    for op in ops:
        add(op.primitive.bind(), op.inputs, op.outputs, count)
        count += len(op.outputs)
        if op.primitive.aliases and op.inputs[0] in in_parameters:
            in_parameters.update(op.outputs)
    for y in dict.fromkeys(results):
        if y in in_parameters:  # the next update would change it
            add(_copier(y.device), [y], [y], count)
            count += 1
    program.results = [registers[y] for y in results]
    for register in last_use.keys() - program.results:
        last_use[register].append(register)
    return program, inputs


def needed(ops: Sequence[Op], results: Sequence[Value]) -> tuple[list[Op], Counter[Value | None]]:
    """Those of `ops` that lead to `results` or have an effect, and how often each value is then read."""
    reads: list[Value | None] = list(results)
    wanted, kept = set(reads), []
    for op in reversed(ops):
        if op.primitive.has_effect or not wanted.isdisjoint(op.outputs):
            kept.append(op)
            wanted.update(op.inputs)
            reads += op.inputs
    return kept[::-1], Counter(reads)


def _without_identities(ops: Sequence[Op], results: Sequence[Value]) -> tuple[list[Op], list[Value]]:
    """Identities matter only to the backward walk. Here they would just cut element-wise runs short."""
    original: dict[Any, Any] = {}
    kept = []
    for op in ops:
        if not original.keys().isdisjoint(op.inputs):
            op = Op(op.primitive, [original.get(x, x) for x in op.inputs], op.outputs, op.site)
        if isinstance(op.primitive, Identity):
            original.update(zip(op.outputs, op.inputs, strict=True))
        else:
            kept.append(op)
    return kept, [original.get(y, y) for y in results]


def _copier(device: Device) -> Run:
    return lambda x: (_arrays.clone(x, device),)
