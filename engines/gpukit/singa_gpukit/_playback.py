"""Repeating a recorded step: its commands again, on new inputs, fresh outputs, and memory of its own in between."""

import bisect
import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from singa.engine import DeviceArray, RowSparse


@dataclass(eq=False)
class Slot:
    """An input of the step, or an array that it allocates. It is in use from command `first` to command `last`."""

    nbytes: int
    is_input: bool
    first: int
    last: int
    is_output: bool = False


class Place(NamedTuple):
    """What a slot holds, seen in some shape. The shape and the dtype are None if it is no array."""

    slot: int
    shape: tuple[int, ...] | None
    dtype: Any

    def find(self, values: Sequence[Any]) -> Any:
        """`values` has the contents of each slot."""
        value = values[self.slot]
        if self.shape is None or (value.shape == self.shape and value.dtype == self.dtype):
            return value
        if isinstance(value, DeviceArray):
            return DeviceArray(value.device, value.buffer, self.shape, self.dtype)
        return value.reshape(self.shape)


class Command(NamedTuple):
    """One `GpuDevice.call`."""

    function: Callable[..., None]
    arguments: list[Any]
    places: list[tuple[int, Place]]
    """The positions that are still open among `arguments`, and what goes there."""
    takes_host_values: bool
    """Whether one of those is a number, a `Draw` or a NumPy array."""

    def bound(self, values: Sequence[Any]) -> "Command":
        """The same command, with those places filled in for which `values` has something."""
        arguments, places = self.arguments.copy(), []
        for at, place in self.places:
            if values[place.slot] is None:
                places.append((at, place))
            else:
                arguments[at] = place.find(values)
        return self._replace(arguments=arguments, places=places)

    def run(self, values: Sequence[Any]) -> None:
        function, arguments, places, _ = self
        if places:
            arguments = arguments.copy()
            for at, place in places:
                arguments[at] = place.find(values)
        function(*arguments)


class Stretch(NamedTuple):
    inputs: list[int]
    commands: list[Command]
    outputs: list[Any]
    """Each is a `Place`, or a `RowSparse` of two."""


class Player:
    """A recording's working memory, and its commands bound to that. It serves one repetition at a time.

    The next may start as soon as this one is queued, if it goes to the same queue.
    """

    def __init__(self, device: Any, slots: Sequence[Slot], stretches: Sequence[Stretch]) -> None:
        self.device, self.queue = device, device.current_queue()
        sizes, block_of = self.plan(slots)
        blocks = [device.empty((size,), "uint8") for size in sizes]
        self.memory: list[Any] = [blocks[block_of[slot]] if slot in block_of else None for slot in slots]
        """For each slot, the array that is its own, or None if each repetition has another."""
        self.stretches = [
            each._replace(commands=[command.bound(self.memory) for command in each.commands]) for each in stretches
        ]

    @classmethod
    def owns(cls, slot: Slot) -> bool:
        """Whether `slot` lies in the working memory."""
        return not (slot.is_input or slot.is_output)

    @classmethod
    def plan(cls, slots: Sequence[Slot]) -> tuple[list[int], dict[Slot, int]]:
        """The sizes of the working memory's blocks, and the block of each slot. Slots take turns in a block."""
        sizes, block_of = list[int](), {}
        free, busy = list[tuple[int, int]](), list[tuple[int, int]]()  # blocks by size, and by their last use
        for slot in filter(cls.owns, slots):
            while busy and busy[0][0] < slot.first:
                block = heapq.heappop(busy)[1]
                bisect.insort(free, (sizes[block], block))
            at = bisect.bisect_left(free, (slot.nbytes, 0))
            if at < len(free) and free[at][0] <= 2 * slot.nbytes:
                block = free.pop(at)[1]
            else:
                block = len(sizes)
                sizes.append(slot.nbytes)
            block_of[slot] = block
            heapq.heappush(busy, (slot.last, block))
        return sizes, block_of

    def play(self, number: int, values: list[Any], inputs: Sequence[Any]) -> list[Any]:
        """Queue stretch `number`, and return its outputs. `values` starts a repetition as a copy of `memory`."""
        stretch = self.stretches[number]
        for slot, item in zip(stretch.inputs, inputs, strict=True):
            values[slot] = item
        outputs = map_outputs(lambda place: self._fresh(place, values), stretch.outputs)
        for command in stretch.commands:
            command.run(values)
        return outputs

    def _fresh(self, place: Place, values: list[Any]) -> Any:
        if values[place.slot] is None:
            values[place.slot] = self.device.empty(place.shape, place.dtype)
        return place.find(values)


def map_outputs(function: Callable[[Place], Any], outputs: Sequence[Any]) -> list[Any]:
    return [RowSparse(*map(function, each)) if type(each) is RowSparse else function(each) for each in outputs]
