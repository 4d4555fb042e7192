"""Replay, for an engine's device: set its `recorder` to `Recorder`, or to a subclass with a `Player` of its own."""

from singa_gpukit._playback import Command, Place, Player, Slot, Stretch, map_outputs
from singa_gpukit._recorder import Recorder

__all__ = ["Command", "Place", "Player", "Recorder", "Slot", "Stretch", "map_outputs"]
