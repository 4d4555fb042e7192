"""Recording the kernel calls of a step, so that later steps repeat them with no Python in between."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

__all__: list[str] = []

Playback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
"""One repetition. Each call runs the next stretch, from new inputs to outputs that nothing will overwrite."""


class Recorder(ABC):
    """Notes what kernels ask of a device while they run as usual. A kernel opts in by naming the class.

    The core cuts a step into *stretches* of such kernels, and runs the others in Python between two stretches. What a
    stretch leaves for a later one, such as the `saved` of a forward pass, is neither an output nor an input.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        self.refusal: str | None = None
        """Set it if the step cannot be repeated, and say why. The step then stays in Python."""

    @abstractmethod
    def take(self, item: Any) -> Any:
        """Note the next input of the open stretch, and return what the kernels are to get in its place.

        It is an array, or a value that differs between steps, such as a `Draw` or a loss's scale.
        """

    @abstractmethod
    def allocated(self, array: Any) -> None:
        """Note an array that `Device.empty` has made within a stretch, on any device."""

    @abstractmethod
    def give(self, outputs: Sequence[Any]) -> None:
        """End the open stretch. An output is an array or a `RowSparse`."""

    @abstractmethod
    def finish(self) -> Callable[[], Playback | None]:
        """Return a function that starts a repetition. Several threads may each have one under way.

        If that function returns None, the recording is dropped, and the step is recorded again some runs later.
        """

    def run(self, stretch: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        """Record ``stretch(*inputs)`` as the next stretch, and return its outputs."""
        token = active.set(self)
        try:
            outputs = stretch(*map(self.take, inputs))
        finally:
            active.reset(token)
        self.give(outputs)
        return outputs


active: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def current_recorder() -> Recorder | None:
    """The recorder whose stretch this thread is running, if any."""
    return active.get()


def is_enabled() -> bool:
    return os.environ.get("SINGA_REPLAY", "1") != "0"
