"""Recording a step as the commands that its kernels give a device: launches, uploads and library calls."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from singa import engine
from singa.engine import Array, DeviceArray, RowSparse
from singa_gpukit._playback import Command, Operand, Player, Register, Stretch
from singa_gpukit._recording import Recording


class _Number(float):
    """A number that differs between steps. It is tracked by identity, which a plain float may share with a constant."""


class _Tracked(DeviceArray):
    """An input or an allocation of the step being recorded. Any other array, such as a plan, is a constant."""

    __slots__ = ("register",)

    def __init__(self, array: DeviceArray, shape: tuple[int, ...], register: Register) -> None:
        super().__init__(array.device, array.buffer, shape, array.dtype)
        self.register = register

    def reshape(self, shape: tuple[int, ...]) -> DeviceArray:
        return _Tracked(self, shape, self.register)


class Recorder(engine.Recorder):
    """Records each `GpuDevice.call` of a step, and which of its arguments differ from step to step."""

    _player: type[Player] = Player

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._is_paused = False
        self._registers: dict[Register, int] = {}  # each register's number
        # The inputs that are not device arrays, by id. Holding each one keeps its id from being reused.
        self._from_host: dict[int, tuple[Any, Register]] = {}
        self._unused: dict[Register, Any] = {}  # those of `_from_host` that no command has taken yet
        self._stretches = [Stretch([], [], [])]
        self._command_count = 0

    def take(self, item: Any) -> Any:
        register = self._new_register(item if isinstance(item, DeviceArray) else None, is_input=True)
        self._stretches[-1].inputs.append(self._registers[register])
        if isinstance(item, DeviceArray):
            return _Tracked(item, item.shape, register) if self._is_plain(item) else item
        if isinstance(item, np.ndarray | float):
            item = item.copy() if isinstance(item, np.ndarray) else _Number(item)
        elif not isinstance(item, tuple):  # an int or None cannot be tracked by identity
            self.refusal = f"an input is {item!r}"
            return item
        self._from_host[id(item)], self._unused[register] = (item, register), item
        return item

    def allocated(self, array: Any) -> None:
        """Does nothing. The device calls `_track` instead, which can replace the array with a tracked one."""

    def _track(self, array: DeviceArray) -> Array:
        """Record a new array, and return the tracked array that the kernel gets in its place."""
        return _Tracked(array, array.shape, self._new_register(array, is_input=False))

    def _call(self, function: Callable[..., None], arguments: Sequence[Any]) -> None:
        """Run ``function(*arguments)``, and record it as one command, whatever it does inside."""
        # An array in another layout is made row-major first, since that takes a command of its own.
        arguments = [item.reshape(item.shape) if isinstance(item, DeviceArray) else item for item in arguments]
        operands = [(at, operand) for at, item in enumerate(arguments) if (operand := self._operand(item))]
        with self._paused():
            function(*arguments)
        constants = list(arguments)
        for at, _ in operands:
            constants[at] = None
        takes_host_values = any(not isinstance(arguments[at], DeviceArray) for at, _ in operands)
        self._stretches[-1].commands.append(Command(function, constants, operands, takes_host_values))
        self._command_count += 1

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """Nothing within the block is recorded."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def give(self, outputs: Sequence[Any]) -> None:
        self._stretches[-1].outputs.extend(map(self._output, outputs))
        self._stretches.append(Stretch([], [], []))

    def finish(self) -> Callable[[], Callable[[Sequence[Any]], Sequence[Any]] | None]:
        for item in self._unused.values():
            self.refusal = f"a kernel computes with a {type(item).__name__} in Python"
        recording = Recording(self.device, self._player, list(self._registers), self._stretches[:-1])
        if recording.is_too_large:
            self.refusal = "it would hold too much of the device's memory"
        return recording.start

    def _new_register(self, array: DeviceArray | None, *, is_input: bool) -> Register:
        register = Register(0 if array is None else array.nbytes, is_input, self._command_count, self._command_count)
        self._registers[register] = len(self._registers)
        return register

    def _operand(self, item: Any) -> Operand | None:
        """The operand by which a replay finds `item`, or None for a constant."""
        if isinstance(item, DeviceArray):
            register = item.register if isinstance(item, _Tracked) and item.register in self._registers else None
        elif isinstance(item, np.ndarray):
            whole, register = self._from_host.get(id(item if item.base is None else item.base), (None, None))
            if whole is None or item.size != whole.size or item.dtype != whole.dtype or not item.flags.c_contiguous:
                self.refusal = "a kernel makes an array on the host"
        else:
            _, register = self._from_host.get(id(item), (None, None))
        if register is None:
            return None
        register.last = self._command_count
        self._unused.pop(register, None)
        return Operand(self._registers[register], getattr(item, "shape", None), getattr(item, "dtype", None))

    def _output(self, output: Any) -> Any:
        if type(output) is RowSparse:
            return RowSparse(*map(self._output, output))
        if isinstance(output, DeviceArray) and not self._is_plain(output):
            return None
        if (operand := self._operand(output)) is None:
            self.refusal = "a kernel's result is not from Device.empty"
        elif isinstance(output, _Tracked):
            output.register.is_output = True
        return operand

    def _is_plain(self, array: DeviceArray) -> bool:
        """Whether `array` is row-major. If it is not, the recording is refused.

        A recording would convert the array, and kernels may round differently in another layout.
        """
        if not (is_plain := type(array) in (DeviceArray, _Tracked)):
            self.refusal = "an input or a result is stored in a layout of its own"
        return is_plain


def recorder_of(device: object) -> Recorder | None:
    """The recorder that is recording this thread's work on `device`, if any."""
    recorder = engine.current_recorder()
    if isinstance(recorder, Recorder) and recorder.device is device and not recorder._is_paused:
        return recorder
    return None
