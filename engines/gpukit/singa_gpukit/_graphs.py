"""Replaying a recorded step as captured graphs. A graph is queued in one call, but its addresses are fixed."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from singa.engine import DeviceArray
from singa_gpukit._playback import Command, Operand, Player, Register, Stretch, map_outputs
from singa_gpukit._recorder import Recorder

_Part = Callable[[Sequence[Any]], None]


class _GraphPlayer(Player):
    """A player whose commands always see the same addresses.

    Outputs are computed in the working memory, and copied out. An input is read in place for as long as its address
    stays the same, as a parameter's does. Once it has moved, it is copied in at every replay.

    A graph would freeze values from the host, so a command that takes such a value runs between two graphs.
    """

    def __init__(self, device: Any, registers: Sequence[Register], stretches: Sequence[Stretch]) -> None:
        super().__init__(device, registers, stretches)
        self._addresses: dict[int, int] = {}  # by register
        self._copies: dict[int, DeviceArray] = {}  # by register
        self._parts: dict[int, list[_Part]] = {}  # by stretch

    @classmethod
    def owns(cls, register: Register) -> bool:
        return not register.is_input

    def play(self, number: int, values: list[Any], inputs: Sequence[Any]) -> list[Any]:
        stretch, device, copies_in = self.stretches[number], self.device, []
        for register, item in zip(stretch.inputs, inputs, strict=True):
            copy = self._copy_for(register, item) if isinstance(item, DeviceArray) else None
            values[register] = item if copy is None else copy
            if copy is not None:
                copies_in.append((item, copy))
        device._copy_all(copies_in)
        if number not in self._parts:
            self._parts[number] = list(self._captured(stretch.commands, values))
        for part in self._parts[number]:
            part(values)
        copies_out = []

        def copied_out(operand: Operand) -> Any:
            if not isinstance(found := operand.find(values), DeviceArray):
                return found
            copies_out.append((found, copy := device.empty(found.shape, found.dtype)))
            return copy

        outputs = map_outputs(copied_out, stretch.outputs)
        device._copy_all(copies_out)
        return outputs

    def _copy_for(self, register: int, array: DeviceArray) -> DeviceArray | None:
        """The array into which this input must be copied, or None if the graphs read it in place."""
        if register not in self._copies:
            address = self.device.address(array)
            if self._addresses.setdefault(register, address) == address:
                return None
            self._copies[register] = self.device.empty(array.shape, array.dtype)
            self._parts.clear()
        return self._copies[register]

    def _captured(self, commands: Sequence[Command], values: Sequence[Any]) -> Iterator[_Part]:
        for takes_host_values, group in itertools.groupby(commands, lambda command: command.takes_host_values):
            run = list(group)
            if takes_host_values or len(run) == 1:
                yield from (command.run for command in run)
            else:
                yield functools.partial(_launch, self.device.capture(functools.partial(_run_all, run, values)))


class GraphRecorder(Recorder):
    """A `Recorder` that replays steps as graphs. The device must set `has_addresses`, and implement `capture`."""

    _player = _GraphPlayer


def _run_all(commands: Sequence[Command], values: Sequence[Any]) -> None:
    for command in commands:
        command.run(values)


def _launch(graph: Callable[[], None], values: Sequence[Any]) -> None:
    graph()
