"""Programs of element-wise functions, planned here for the interpreter in csrc/arrays/map.c."""

import math
import operator
from typing import Any, NamedTuple

from singa.engine import Device, specs
from singacpp._kernel import NativeKernel
from singacpp._layout import Floats, address, empty, row_major
from singacpp._native import check, ffi, floats, lib
from singacpp._walks import FLOAT_BYTES, AxisOrder, Loop, PlanCache, Strides, loops, walk

# A larger input whose memory order differs from the outputs' is transposed first. Gathering it would miss the cache.
_MAX_GATHERED = 4096
_L1_FLOATS = 5120  # for the blocks of all inputs and results together

_strides = operator.attrgetter("strides")


class _Plan(NamedTuple):
    native: Any
    order: AxisOrder
    stored_shape: specs.Shape
    transposed_inputs: list[int]


class Map(NativeKernel[specs.Map]):
    """The outputs have the memory order of the first input that is not broadcast, or else are row-major."""

    def __init__(self, spec: specs.Map, device: Device) -> None:
        super().__init__(spec, device)
        self._instructions, self._buffer_count = _assemble(spec)
        self._plans = PlanCache(self._plan)

    def forward(self, *arguments: Any) -> tuple[tuple[Floats, ...], None]:
        *inputs, numbers = arguments
        native, order, shape, transposed_inputs = self._plans[tuple(map(_strides, inputs))]
        for index in transposed_inputs:
            inputs[index] = row_major(inputs[index].transpose(order.axes))
        outputs = [empty(shape) for _ in self.spec.outputs]
        check(lib.map_arrays(native, [*map(address, inputs), *map(floats, outputs)], numbers or ffi.NULL))
        return tuple([y.transpose(order.inverse) for y in outputs] if order.inverse else outputs), None

    def _plan(self, *strides: Strides) -> _Plan:
        spec, shape = self.spec, self.spec.shape
        broadcast = [
            tuple(stride * (size > 1) for size, stride in zip(*pair, strict=True))
            for pair in zip(spec.input_shapes, strides, strict=True)
        ]
        main_strides = next((each for each in broadcast if not _is_broadcast(shape, each)), (0,) * len(shape))
        order = AxisOrder(shape, main_strides)
        nests, transposed_inputs = [loops(shape, each, order.axes) for each in broadcast], []
        for index, own_shape in enumerate(spec.input_shapes):
            if _needs_transposing(nests[index]) and not _is_broadcast(own_shape, strides[index]):
                transposed_inputs.append(index)
                copy_strides = _row_major_strides(order.arrange(own_shape))
                nests[index] = loops(order.arrange(shape), copy_strides, range(len(shape)))
        counts = len(nests), spec.number_count, len(self._instructions), self._buffer_count
        fields = (
            math.prod(shape),
            _block_size(nests, self._buffer_count),
            *counts,
            self._instructions,
            list(map(walk, nests)),
        )
        return _Plan(ffi.new("map_plan *", fields), order, order.arrange(shape), transposed_inputs)


def _assemble(spec: specs.Map) -> tuple[list[tuple[Any, ...]], int]:
    """Return the instructions for C, and how many buffers they need. A buffer is reused after its last reader."""
    last_reader = {operand: index for index, (_, operands) in enumerate(spec.instructions) for operand in operands}
    first_result = len(spec.input_shapes) + spec.number_count
    busy_until: list[int] = []
    assembled = []
    for index, (function, operands) in enumerate(spec.instructions):
        buffer = next((buffer for buffer, last in enumerate(busy_until) if last < index), len(busy_until))
        register = first_result + index
        busy_until[buffer : buffer + 1] = [last_reader.get(register, index)]
        output = spec.outputs.index(register) if register in spec.outputs else -1
        assembled.append((getattr(lib, f"MAP_{function.upper()}"), (operands * 3)[:3], buffer, output))
    return assembled, len(busy_until)


def _is_broadcast(shape: specs.Shape, strides: Strides) -> bool:
    return any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True))


def _needs_transposing(nest: list[Loop]) -> bool:
    is_large = math.prod(size for size, stride in nest if stride) > _MAX_GATHERED
    return is_large and abs(nest[0].stride) > 1 and any(stride == 1 for _, stride in nest)


def _row_major_strides(shape: specs.Shape) -> Strides:
    """Return the strides of a row-major array, with 0 for axes of size 1 so that they broadcast."""
    return tuple(FLOAT_BYTES * math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


def _block_size(nests: list[list[Loop]], buffers: int) -> int:
    """Return how many elements go through the program together.

    If possible, a block holds a whole number of each broadcast row. That input is then gathered once for all blocks.
    """
    unit: int = lib.MAP_GRAIN
    longest = max(_L1_FLOATS // (len(nests) + buffers), 4 * unit)
    for *inner, outer in nests:
        both = math.lcm(unit, math.prod(size for size, _ in inner))
        if outer.stride == 0 and both <= longest:
            unit = both
    return longest // unit * unit
