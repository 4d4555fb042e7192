"""Recording a step as the commands that its kernels give a device: launches, uploads and library calls."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from singa import engine
from singa.engine import Array, DeviceArray, RowSparse
from singa_gpukit._playback import Command, Place, Player, Slot, Stretch
from singa_gpukit._recording import Recording


class _Number(float):
    """A number that differs between steps. It is known by its identity, which a plain float may share with others."""


class _Tracked(DeviceArray):
    """An array of the step that is being recorded. Any other is a constant of the recording, such as a plan."""

    __slots__ = ("slot",)

    def __init__(self, array: DeviceArray, shape: tuple[int, ...], slot: Slot) -> None:
        super().__init__(array.device, array.buffer, shape, array.dtype)
        self.slot = slot

    def reshape(self, shape: tuple[int, ...]) -> DeviceArray:
        return _Tracked(self, shape, self.slot)


class Recorder(engine.Recorder):
    """Notes each `GpuDevice.call`, with a `Place` for every argument that another step would have elsewhere."""

    _player: type[Player] = Player

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._is_paused = False
        self._slots: dict[Slot, int] = {}  # with their numbers
        self._from_host: dict[int, tuple[Any, Slot]] = {}  # by id. Holding the input keeps its id from being reused.
        self._unused: dict[Slot, Any] = {}
        self._stretches = [Stretch([], [], [])]
        self._now = 0  # the number of commands so far

    def take(self, item: Any) -> Any:
        slot = self._new_slot(item if isinstance(item, DeviceArray) else None, is_input=True)
        self._stretches[-1].inputs.append(self._slots[slot])
        if isinstance(item, DeviceArray):
            return _Tracked(item, item.shape, slot) if self._is_plain(item) else item
        if isinstance(item, np.ndarray | float):
            item = item.copy() if isinstance(item, np.ndarray) else _Number(item)
        elif not isinstance(item, tuple):  # an int or None is one object, wherever it comes from
            self.refusal = f"an input is {item!r}"
            return item
        self._from_host[id(item)], self._unused[slot] = (item, slot), item
        return item

    def allocated(self, array: Any) -> None:
        """The device calls `_track` instead, which can put another array in this one's place."""

    def _track(self, array: DeviceArray) -> Array:
        """Note a new array, and return what the kernel is to get in its place."""
        return _Tracked(array, array.shape, self._new_slot(array, is_input=False))

    def _call(self, function: Callable[..., None], arguments: Sequence[Any]) -> None:
        """Run ``function(*arguments)``, and note it as one command, whatever it does inside."""
        # An array in another layout is made row-major first, since that takes a command of its own.
        arguments = [item.reshape(item.shape) if isinstance(item, DeviceArray) else item for item in arguments]
        places = [(at, place) for at, item in enumerate(arguments) if (place := self._place(item))]
        with self._paused():
            function(*arguments)
        constants = list(arguments)
        for at, _ in places:
            constants[at] = None
        takes_host_values = any(not isinstance(arguments[at], DeviceArray) for at, _ in places)
        self._stretches[-1].commands.append(Command(function, constants, places, takes_host_values))
        self._now += 1

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """Nothing within the block is noted."""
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
        recording = Recording(self.device, self._player, list(self._slots), self._stretches[:-1])
        if recording.is_too_large:
            self.refusal = "it would hold too much of the device's memory"
        return recording.start

    def _new_slot(self, array: DeviceArray | None, *, is_input: bool) -> Slot:
        slot = Slot(0 if array is None else array.nbytes, is_input, self._now, self._now)
        self._slots[slot] = len(self._slots)
        return slot

    def _place(self, item: Any) -> Place | None:
        """Where a repetition finds `item`. None for a constant."""
        if isinstance(item, DeviceArray):
            slot = item.slot if isinstance(item, _Tracked) and item.slot in self._slots else None
        elif isinstance(item, np.ndarray):
            whole, slot = self._from_host.get(id(item if item.base is None else item.base), (None, None))
            if whole is None or item.size != whole.size or item.dtype != whole.dtype or not item.flags.c_contiguous:
                self.refusal = "a kernel makes an array on the host"
        else:
            _, slot = self._from_host.get(id(item), (None, None))
        if slot is None:
            return None
        slot.last = self._now
        self._unused.pop(slot, None)
        return Place(self._slots[slot], getattr(item, "shape", None), getattr(item, "dtype", None))

    def _output(self, output: Any) -> Any:
        if type(output) is RowSparse:
            return RowSparse(*map(self._output, output))
        if isinstance(output, DeviceArray) and not self._is_plain(output):
            return None
        if (place := self._place(output)) is None:
            self.refusal = "a kernel's result is not from Device.empty"
        elif isinstance(output, _Tracked):
            output.slot.is_output = True
        return place

    def _is_plain(self, array: DeviceArray) -> bool:
        """Kernels may round differently in another layout, so a recording must not change that of others' arrays."""
        if not (is_plain := type(array) in (DeviceArray, _Tracked)):
            self.refusal = "an input or a result is stored in a layout of its own"
        return is_plain


def recorder_of(device: object) -> Recorder | None:
    """The recorder that notes what this thread asks of `device`, if any."""
    recorder = engine.current_recorder()
    return (
        recorder if isinstance(recorder, Recorder) and recorder.device is device and not recorder._is_paused else None
    )
