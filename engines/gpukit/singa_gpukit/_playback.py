"""Replaying a recorded step.

Each replay runs the same commands on new inputs and newly allocated outputs. Intermediate arrays lie in working memory
that is allocated once.
"""

import bisect
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from singa.engine import DeviceArray, RowSparse


@dataclass(eq=False)
class Register:
    """An input of the step, or an array that it allocates. It is in use from command `first` to command `last`."""

    nbytes: int
    is_input: bool
    first: int
    last: int
    is_output: bool = False


class Operand(NamedTuple):
    """A reference to a register's contents, in some shape. `shape` and `dtype` are None for a number or a `Draw`."""

    register: int
    shape: tuple[int, ...] | None
    dtype: Any

    def find(self, values: Sequence[Any]) -> Any:
        """The operand's value, where `values` has the contents of each register."""
        value = values[self.register]
        if self.shape is None or (value.shape == self.shape and value.dtype == self.dtype):
            return value
        if isinstance(value, DeviceArray):
            return DeviceArray(value.device, value.buffer, self.shape, self.dtype)
        return value.reshape(self.shape)


class Command(NamedTuple):
    """One `GpuDevice.call`."""

    function: Callable[..., None]
    arguments: list[Any]
    operands: list[tuple[int, Operand]]
    """The arguments that each replay must fill in, by position."""
    takes_host_values: bool
    """Whether one of the operands is a number, a `Draw` or a NumPy array."""

    def bound(self, values: Sequence[Any]) -> "Command":
        """The same command, with every operand filled in whose register is not None in `values`."""
        arguments, operands = self.arguments.copy(), []
        for at, operand in self.operands:
            if values[operand.register] is None:
                operands.append((at, operand))
            else:
                arguments[at] = operand.find(values)
        return self._replace(arguments=arguments, operands=operands)

    def run(self, values: Sequence[Any]) -> None:
        function, arguments, operands, _ = self
        if operands:
            arguments = arguments.copy()
            for at, operand in operands:
                arguments[at] = operand.find(values)
        function(*arguments)


class Stretch(NamedTuple):
    """Consecutive commands that replace one run of kernel calls. `inputs` are numbers of registers."""

    inputs: list[int]
    commands: list[Command]
    outputs: list[Any]
    """Each is an `Operand`, or a `RowSparse` of two."""


class Player:
    """A recording's working memory, and the commands bound to that memory. It serves one replay at a time.

    The next replay may start as soon as this one is queued, provided that it goes to the same queue.
    """

    def __init__(self, device: Any, registers: Sequence[Register], stretches: Sequence[Stretch]) -> None:
        self.device, self.queue = device, device.current_queue()
        sizes, block_of = self.plan(registers)
        blocks = [device.empty((size,), "uint8") for size in sizes]
        self.memory: list[Any] = [blocks[block_of[each]] if each in block_of else None for each in registers]
        """For each register, its block of the working memory, or None if each replay supplies its contents."""
        self.stretches = [
            each._replace(commands=[command.bound(self.memory) for command in each.commands]) for each in stretches
        ]

    @classmethod
    def owns(cls, register: Register) -> bool:
        """Whether `register` lies in the working memory."""
        return not (register.is_input or register.is_output)

    @classmethod
    def plan(cls, registers: Sequence[Register]) -> tuple[list[int], dict[Register, int]]:
        """The sizes of the working memory's blocks, and the block of each register.

        Registers whose lifetimes do not overlap share a block, unless the block is over twice as large as needed.
        """
        sizes, block_of = list[int](), {}
        free, busy = list[tuple[int, int]](), list[tuple[int, int]]()  # blocks by size, and by their last use
        for register in filter(cls.owns, registers):
            while busy and busy[0][0] < register.first:
                block = heapq.heappop(busy)[1]
                bisect.insort(free, (sizes[block], block))
            at = bisect.bisect_left(free, (register.nbytes, 0))
            if at < len(free) and free[at][0] <= 2 * register.nbytes:
                block = free.pop(at)[1]
            else:
                block = len(sizes)
                sizes.append(register.nbytes)
            block_of[register] = block
            heapq.heappush(busy, (register.last, block))
        return sizes, block_of

    def play(self, number: int, values: list[Any], inputs: Sequence[Any]) -> list[Any]:
        """Queue stretch `number`, and return its outputs. At the start of a replay, `values` is a copy of `memory`."""
        stretch = self.stretches[number]
        for register, item in zip(stretch.inputs, inputs, strict=True):
            values[register] = item
        outputs = map_outputs(lambda operand: self._allocate_output(operand, values), stretch.outputs)
        for command in stretch.commands:
            command.run(values)
        return outputs

    def _allocate_output(self, operand: Operand, values: list[Any]) -> Any:
        if values[operand.register] is None:
            values[operand.register] = self.device.empty(operand.shape, operand.dtype)
        return operand.find(values)


def map_outputs(function: Callable[[Operand], Any], outputs: Sequence[Any]) -> list[Any]:
    return [RowSparse(*map(function, each)) if type(each) is RowSparse else function(each) for each in outputs]
