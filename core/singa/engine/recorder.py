"""Recording the kernel calls of a step, so that later steps repeat them with no Python in between."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

__all__: list[str] = []

Playback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
"""One replay of a recording. Each call runs the next stretch on new inputs, and returns outputs in fresh memory."""


class Recorder(ABC):
    """Records the calls that kernels make to a device, while the kernels run as usual.

    A kernel opts in by naming the class in `Kernel.recorder`. The core cuts a step into *stretches* of such kernels,
    and runs all other kernels in Python between the stretches. For each stretch, `run` calls `take` on each input, runs
    the kernels, and calls `give` on the outputs. After the last stretch, the core calls `finish`.

    A value that one stretch leaves for a later one, such as the `saved` of a forward pass, is not passed to `give` or
    `take`.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        self.refusal: str | None = None
        """Set this to the reason if the step cannot be replayed. The step then keeps running in Python."""

    @abstractmethod
    def take(self, item: Any) -> Any:
        """Record the next input of the current stretch, and return the object that the kernels get in its place.

        `item` is an array, or a value that differs between steps, such as a `Draw` or a loss's scale.
        """

    @abstractmethod
    def allocated(self, array: Any) -> None:
        """Record an array that `Device.empty` has allocated during a stretch, on any device."""

    @abstractmethod
    def give(self, outputs: Sequence[Any]) -> None:
        """Record the outputs of the current stretch, and end it. Each output is an array or a `RowSparse`."""

    @abstractmethod
    def finish(self) -> Callable[[], Playback | None]:
        """End the recording, and return a function that starts one replay of it. Threads may replay it concurrently.

        That function returns a callable, which the core calls once for each stretch, with new inputs, to get its
        outputs. If the function returns None instead, the core drops the recording, and records the step again some
        runs later.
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
