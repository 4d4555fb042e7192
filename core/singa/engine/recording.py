"""Recording a step with a `Recorder`, and repeating its calls of `derived` at each replay."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from singa.engine import recorder, storage
from singa.engine.device import Array
from singa.engine.recorder import Playback, Recorder

__all__: list[str] = []


class Recording:
    """A recording of one step. Call `add` for each stretch, then `finish`, and then `start` for each replay.

    A value that a kernel gets from `derived` becomes a further input of its stretch, and is looked up again at each
    replay. So weights are packed again only after a write, just as they are without replay.
    """

    def __init__(self, step_recorder: Recorder) -> None:
        self._recorder: Any = step_recorder  # None once finished, which frees what it holds
        self._lookups: list[list[Callable[[], Any]]] = []
        self._parameters: list[Array] = []

    def add(self, stretch: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        """Record ``stretch(*inputs)``, and return its outputs."""
        self._lookups.append([])
        token = storage.on_derived.set(self._look_up)
        try:
            return self._recorder.run(stretch, inputs)  # type: ignore[no-any-return]
        finally:
            storage.on_derived.reset(token)

    def _look_up(self, arrays: Sequence[Array | None], key: Hashable, build: Callable[[], Any]) -> Any:
        """Stands in for `derived` during a stretch. `build` runs unrecorded, since a replay calls it only on a miss."""
        self._parameters += [array for array in arrays if array is not None]
        self._lookups[-1].append(look_up := functools.partial(storage.derived, arrays, key, build))
        tokens = recorder.active.set(None), storage.on_derived.set(None)
        try:
            found = look_up()
        finally:
            recorder.active.reset(tokens[0])
            storage.on_derived.reset(tokens[1])
        return tuple(map(self._recorder.take, found)) if type(found) is tuple else self._recorder.take(found)

    def finish(self) -> str | None:
        """End the recording. Return the reason why it cannot be replayed, or None if it can."""
        finished, self._recorder = self._recorder, None
        if finished.refusal is None:
            self._start = finished.finish()
        return finished.refusal  # type: ignore[no-any-return]

    def start(self) -> Playback | None:
        """Begin a replay. None if the recorder declines, or if a parameter given to `derived` has changed its array."""
        if not self._parameters:
            return self._start()  # type: ignore[no-any-return]
        if not all(map(storage.parameter_of, self._parameters)) or (play := self._start()) is None:
            return None
        lookups = iter(self._lookups)

        def play_with_lookups(inputs: Sequence[Any]) -> Sequence[Any]:
            inputs = list(inputs)
            for look_up in next(lookups):
                found = look_up()
                inputs += found if type(found) is tuple else (found,)
            return play(inputs)  # type: ignore[no-any-return]

        return play_with_lookups
