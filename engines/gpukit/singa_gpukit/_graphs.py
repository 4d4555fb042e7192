"""Repeating a recorded step as graphs, which a device queues in one call each, but only on fixed addresses."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from singa.engine import DeviceArray
from singa_gpukit._launching import LaunchingDevice, ceil_div
from singa_gpukit._playback import Command, Place, Player, Slot, Stretch, map_outputs
from singa_gpukit._program import tuned_program
from singa_gpukit._recorder import Recorder

_Part = Callable[[Sequence[Any]], None]


class _GraphPlayer(Player):
    """Outputs are computed in the working memory and copied out. An input is read where it is, as parameters can be,
    until it has once come at another address. From then on it is copied in.

    A graph would freeze the values that come from the host, so a command that takes one runs between two graphs.
    """

    def __init__(self, device: Any, slots: Sequence[Slot], stretches: Sequence[Stretch]) -> None:
        super().__init__(device, slots, stretches)
        self._addresses: dict[int, int] = {}  # by slot, as are the copies
        self._copies: dict[int, DeviceArray] = {}
        self._parts: dict[int, list[_Part]] = {}  # by stretch

    @classmethod
    def owns(cls, slot: Slot) -> bool:
        return not slot.is_input

    def play(self, number: int, values: list[Any], inputs: Sequence[Any]) -> list[Any]:
        stretch, device, arriving = self.stretches[number], self.device, []
        for slot, item in zip(stretch.inputs, inputs, strict=True):
            copy = self._copy_for(slot, item) if isinstance(item, DeviceArray) else None
            values[slot] = item if copy is None else copy
            if copy is not None:
                arriving.append((item, copy))
        _move_all(device, arriving)
        if number not in self._parts:
            self._parts[number] = list(self._captured(stretch.commands, values))
        for part in self._parts[number]:
            part(values)
        leaving = []

        def fresh(place: Place) -> Any:
            if not isinstance(found := place.find(values), DeviceArray):
                return found
            leaving.append((found, copy := device.empty(found.shape, found.dtype)))
            return copy

        outputs = map_outputs(fresh, stretch.outputs)
        _move_all(device, leaving)
        return outputs

    def _copy_for(self, slot: int, array: DeviceArray) -> DeviceArray | None:
        """Where the graphs read this input, if not in place."""
        if slot not in self._copies:
            address = self.device.address(array)
            if self._addresses.setdefault(slot, address) == address:
                return None
            self._copies[slot] = self.device.empty(array.shape, array.dtype)
            self._parts.clear()
        return self._copies[slot]

    def _captured(self, commands: Sequence[Command], values: Sequence[Any]) -> Iterator[_Part]:
        for takes_host_values, group in itertools.groupby(commands, lambda command: command.takes_host_values):
            run = list(group)
            if takes_host_values or len(run) == 1:
                yield from (command.run for command in run)
            else:
                yield functools.partial(_launch, self.device.capture(functools.partial(_run_all, run, values)))


class GraphRecorder(Recorder):
    """For a device that `has_addresses`, and implements `capture`."""

    _player = _GraphPlayer


def _run_all(commands: Sequence[Command], values: Sequence[Any]) -> None:
    for command in commands:
        command.run(values)


def _launch(graph: Callable[[], None], values: Sequence[Any]) -> None:
    graph()


def _move_all(device: LaunchingDevice, pairs: Sequence[tuple[DeviceArray, DeviceArray]]) -> None:
    """Copy each pair's first array to its second. Their elements are whole words."""
    moves, groups = list[int](), 0
    for source, target in pairs:
        if words := source.nbytes // 4:
            moves += device.address(source), device.address(target), words, groups
            groups += ceil_div(words, device.tuning.span)
    if groups:
        launch = device._function(tuned_program("moves", device.tuning), "move_all")
        launch(groups, device.from_host(np.array(moves, np.uint64)), len(moves) // 4)
