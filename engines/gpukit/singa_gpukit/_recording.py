"""A recorded step, and the limit on the memory that a device's recordings hold between replays."""

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from singa.errors import DeviceMemoryError
from singa_gpukit._playback import Player, Register, Stretch

# Together, recordings hold at most a quarter of the device. Within that they hold 256 MiB or four times the largest,
# which is room for a training step, its short last batch, and the same two in evaluation.
_DEVICE_SHARE, _SMALLEST_LIMIT, _TIMES_THE_LARGEST = 4, 256 << 20, 4
_MOST_IDLE_PLAYERS = 8  # for each recording; each thread or stream that replays it needs its own

_clock = itertools.count()


class Recording:
    """One step's commands, and the idle players that hold working memory for them."""

    def __init__(self, device: Any, player: type[Player], registers: list[Register], stretches: list[Stretch]) -> None:
        self._device, self._player, self._registers, self._stretches = device, player, registers, stretches
        self._recordings: Recordings = device._recordings
        self.nbytes = sum(player.plan(registers)[0])
        """The working memory of one player."""
        self.ceiling: int = device.memory()[1] // _DEVICE_SHARE
        self.is_too_large = self.nbytes > self.ceiling
        self.idle: list[Player] = []
        self.last_used = next(_clock)
        self.is_dropped = False

    def start(self) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
        """Begin a replay, and return a function that plays the next stretch. None if there is no memory for it."""
        if (player := self._claim()) is None:
            return None
        values, numbers = player.memory.copy(), itertools.count()

        def play(inputs: Sequence[Any]) -> Sequence[Any]:
            outputs = player.play(number := next(numbers), values, inputs)
            if number == len(self._stretches) - 1:  # the player of a step that fails is never used again
                with self._recordings.lock:
                    self.idle = [] if self.is_dropped else [player, *self.idle][:_MOST_IDLE_PLAYERS]
            return outputs

        return play

    def _claim(self) -> Player | None:
        queue = self._device.current_queue()
        with self._recordings.lock:
            if self.is_dropped:
                return None
            self.last_used = next(_clock)
            for at, player in enumerate(self.idle):
                if player.queue == queue:
                    return self.idle.pop(at)
            self._recordings.make_room_for(self)
        try:
            return self._player(self._device, self._registers, self._stretches)
        except DeviceMemoryError:
            return None


class Recordings:
    """The recordings that hold memory on one device. The step of a dropped one runs unrecorded for a while."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._all = weakref.WeakSet[Recording]()

    def make_room_for(self, new: Recording) -> None:
        """Drop the least recently used recordings until one more player of `new` fits. The caller holds the lock."""
        self._all.add(new)
        largest = max(each.nbytes for each in self._all)
        room = min(new.ceiling, max(_SMALLEST_LIMIT, _TIMES_THE_LARGEST * largest)) - new.nbytes
        for each in sorted(self._all, key=lambda each: -each.last_used):
            room -= each.nbytes * len(each.idle)
            if room < 0 and each is not new:
                self._drop(each)

    def drop_all(self) -> bool:
        """Drop every recording that has an idle player, and return whether there was one."""
        with self.lock:
            holders = [each for each in self._all if each.idle]
            for each in holders:
                self._drop(each)
        return bool(holders)

    def _drop(self, recording: Recording) -> None:
        recording.idle, recording.is_dropped = [], True
        self._all.remove(recording)
