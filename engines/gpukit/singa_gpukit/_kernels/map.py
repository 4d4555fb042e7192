"""Runs of element-wise functions, as generated source."""

import itertools
import math
from collections.abc import Iterator

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import GpuKernel, Result
from singa_gpukit._launching import ceil_div, divisors, upload_plan
from singa_gpukit._program import Program, generated_program, pack_for
from singa_gpukit._tuning import Tuning

_EXPRESSIONS = {
    "positive": "{0}",
    "negative": "-{0}",
    "abs": "fabs({0})",
    "sign": "sign_of({0})",
    "signbit": "signbit({0}) ? 1.0f : 0.0f",
    "round": "rint({0})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "remainder": "floor_remainder({0}, {1})",
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
    "less": "{0} < {1} ? 1.0f : 0.0f",
    "less_equal": "{0} <= {1} ? 1.0f : 0.0f",
    "equal": "{0} == {1} ? 1.0f : 0.0f",
    "not_equal": "{0} != {1} ? 1.0f : 0.0f",
    "where": "{0} != 0.0f ? {1} : {2}",
}
"""Every other function is called by its own name."""

Pattern = tuple[bool, ...]
"""For one axis: which inputs extend along it. The others are broadcast."""


class Map(GpuKernel[specs.Map]):
    def __init__(self, spec: specs.Map, device: GpuDevice) -> None:
        super().__init__(spec, device)
        sizes, _ = _merged_axes(spec)
        self._launch = device._function(map_program(spec, device.tuning), "map")
        self._axes = None
        if len(sizes) > 1:
            self._axes = upload_plan(device, *divisors(sizes[0] // pack_for(device.tuning, sizes[0]), *sizes[1:]))
        self._count = math.prod(sizes)

    def forward(self, *arguments: Array) -> Result:
        *inputs, numbers = arguments
        outputs = tuple(self.device.empty(self.op.shape) for _ in self.op.outputs)
        groups = ceil_div(self._count, self.device.tuning.span)
        self._launch(groups, self._axes, self._count, *inputs, *numbers, *outputs)
        return outputs, None


def map_program(op: specs.Map, tuning: Tuning) -> Program:
    """The program depends on the instructions, on which inputs are broadcast, and on the pack, but not on sizes."""
    sizes, _ = _merged_axes(op)
    pack = pack_for(tuning, sizes[0] if sizes else 1)
    return generated_program("map", tuning, pack, "\n".join(_kernel_lines(op, pack)))


def _merged_axes(op: specs.Map) -> tuple[list[int], list[Pattern]]:
    """The sizes and patterns of the axes, last first. Neighbours with the same pattern become one."""
    sizes, patterns = [], []
    axes = [axis for axis in reversed(range(len(op.shape))) if op.shape[axis] > 1]
    for pattern, run in itertools.groupby(axes, lambda axis: tuple(shape[axis] > 1 for shape in op.input_shapes)):
        sizes.append(math.prod(op.shape[axis] for axis in run))
        patterns.append(pattern)
    return sizes, patterns


def _kernel_lines(op: specs.Map, pack: int) -> Iterator[str]:
    """Register n is ``rn``, and the coordinate on merged axis n is ``cn``. Axis 0 is counted in packs."""
    _, patterns = _merged_axes(op)
    inputs = range(len(op.input_shapes))
    # An input is a plain float array if it is broadcast, or if a pack is one float: PoCL is slow at indexing structs.
    packed = [pack > 1 and patterns[0][n] for n in inputs]
    first_result = len(inputs) + op.number_count
    parameters = [
        "GLOBAL const Divisor *RESTRICT axes, int count",
        *(f"GLOBAL const {'Pack' if packed[n] else 'float'} *RESTRICT x{n}" for n in inputs),
        *(f"float r{n}" for n in range(len(inputs), first_result)),
        *(f"GLOBAL Pack *RESTRICT y{n}" for n in op.outputs),
    ]
    outermost = max(len(patterns) - 1, 0)
    yield f"KERNEL void map({', '.join(parameters)}) {{"
    yield from (f"    const Divisor axis{n} = axes[{n}];" for n in range(outermost))
    yield "    FOR_PACKS (i, count) {"
    if outermost:
        yield f"        int c{outermost} = i;"
        yield from (f"        const int c{n} = take_digit(&c{outermost}, axis{n});" for n in range(outermost))
    for n in inputs:
        name = f"Pack in{n}" if packed[n] else f"float r{n}"
        yield f"        const {name} = x{n}[{_index([pattern[n] for pattern in patterns])}];"
    yield from (f"        Pack out{n};" for n in op.outputs)
    yield "        FOR_PACK (j) {"
    yield from (f"            const float r{n} = in{n}.at[j];" for n in inputs if packed[n])
    for n, (function, operands) in enumerate(op.instructions, first_result):
        names = [f"r{operand}" for operand in operands]
        expression = _EXPRESSIONS.get(function, f"{function}({', '.join(names)})")
        yield f"            const float r{n} = {expression.format(*names)};"
    yield from (f"            out{n}.at[j] = r{n};" for n in op.outputs)
    yield "        }"
    yield from (f"        y{n}[i] = out{n};" for n in op.outputs)
    yield "    }\n}\n"


def _index(extends: list[bool]) -> str:
    """The C expression for the index of element i in an input that `extends` along these merged axes."""
    if all(extends):
        return "i"
    index = ""
    for axis in reversed(range(len(extends))):
        if extends[axis]:
            index = f"({index}) * axis{axis}.size + c{axis}" if index else f"c{axis}"
    return index or "0"
