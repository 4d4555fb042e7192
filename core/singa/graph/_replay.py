"""Tracing a function once for each set of shapes, and running the same program from then on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from singa.engine import precision, selection
from singa.engine.device import HOST
from singa.graph import _changes, _program, _sources, _trace, _tree
from singa.graph._array import BOOL, Array, as_tensor, read, value_of
from singa.graph._sources import Argument
from singa.graph._value import Data, Value
from singa.tensor._convert import INT32

_MOST_PROGRAMS = 64


class NotReplayable(BaseException):
    """No error: it ends a trace for replay that has met a part whose Python must run at every call."""


def require_eager(reason: str) -> None:
    """Say that the running function cannot be replayed."""
    if _trace.current().recording:
        raise NotReplayable(reason)


class Replay:
    """One trace of a function, as a program."""

    def __init__(self, function: Callable[..., Any], tree: Any, arguments: list[Argument]) -> None:
        trace = _trace.Trace(recording := _trace.Recording())
        slots: list[Value | None] = []

        def stand_in(given: Argument) -> Array:
            lengths = None if given.lengths is None else _sources.placeholder(given.lengths.shape, INT32, HOST)
            slots.extend(
                (
                    x := Value(given.data.shape, given.data.dtype, given.device),
                    None if lengths is None else value_of(lengths),
                )
            )
            return Array(x, BOOL if given.is_bool else None, lengths)

        with _trace.using(trace):
            result = function(*_tree.with_arrays(tree, map(stand_in, arguments)))
            self._result = _tree.map_arrays(lambda x: _sources.as_array("A result", x), result)
        del result
        trace.settle(fuse=True)
        self._outputs: list[Array] = _tree.arrays_in(self._result)
        results = [value_of(x) for y in self._outputs for x in (y, y.lengths) if x is not None]
        self._written = list(trace.writes)
        self._program, inputs = _program.plan(trace.ops, [*results, *trace.writes.values()])

        # Each run starts from the constants, and fills in the arguments and what is read afresh.
        place = {x: register for register, x in enumerate(inputs)}
        self._slots = [(place[x], index) for index, x in enumerate(slots) if x is not None and x in place]
        self._sources = [(place.get(x), take) for x, take in recording.sources.items()]
        later = {None, *slots, *recording.sources}
        self._constants = [None if x is None or x in later else _trace.data_of(x) for x in inputs]
        self._assumptions, self.notes = recording.assumptions, recording.notes

    def is_current(self) -> bool:
        return all([setting() == value for setting, value in self._assumptions])  # noqa: C419 - a list is faster

    def run(self, arguments: list[Argument], deliver: Callable[[Data, Array, Data], Any]) -> Any:
        registers = self._constants.copy()
        for register, index in self._slots:
            given = arguments[index // 2]
            registers[register] = given.lengths if index % 2 else given.data
        for register, take in self._sources:  # type: ignore[assignment]
            data = take()  # even a draw that nothing reads is used up, as it is without replay
            if register is not None:
                registers[register] = data
        results = iter(self._program.run(registers))
        outputs = [deliver(next(results), y, None if y.lengths is None else next(results)) for y in self._outputs]
        for storage, data in zip(self._written, results, strict=True):
            _changes.store(storage, data)
        return _tree.with_arrays(self._result, iter(outputs))


def _as_array(data: Data, like: Array, lengths: Data) -> Array:
    model = value_of(like)
    value = Value(model.shape, model.dtype, model.device, data)
    value.sparse = model.sparse
    counts = None if lengths is None else Array(Value(lengths.shape, INT32, HOST, lengths))
    return Array(value, BOOL if like.dtype == BOOL else None, counts)


class Replays:
    """Calls functions of arrays, with the Python of each run only once for each set of shapes.

    With `plain`, results come back as Tensors and Python objects, and NumPy arguments are read where they are.
    """

    def __init__(self, *, plain: bool = False, on_refusal: Callable[[str], object] = str) -> None:
        self._plain, self._on_refusal = plain, on_refusal
        self._replays: dict[Any, Replay | None] = {}
        self._latest: Replay | None = None

    def __call__(self, function: Callable[..., Any], *args: Any, replay: bool = True) -> Any:
        """``function(*args)``. Functions are told apart by `args` alone. With no `replay`, this one is traced anew."""
        if not replay or _trace.active() is not None:
            return self._eager(function, args)
        arrays: list[Any] = []
        outline = _tree.outline(args, arrays)
        arguments = [_sources.argument("An input", x, copy=not self._plain) for x in arrays]
        key = outline, selection.current(), precision.current(), *[given.signature() for given in arguments]
        found = self._replays.get(key)
        if key not in self._replays or (found and not found.is_current()):
            found = self._traced(key, function, args, arguments)
        if found is None:
            return self._eager(function, args)
        if found is not self._latest:
            self._latest = found
            for action in found.notes:
                action()
        with _changes.Changes():
            return found.run(arguments, _as_plain if self._plain else _as_array)

    def _traced(self, key: Any, function: Callable[..., Any], args: Any, arguments: list[Argument]) -> Replay | None:
        try:
            found = Replay(function, args, arguments)
        except NotReplayable as refusal:
            found = None
            self._on_refusal(str(refusal))
        # A new dict, because other threads may be reading the old one. The oldest programs make way.
        self._replays = dict([*self._replays.items()][1 - _MOST_PROGRAMS :]) | {key: found}
        return found

    def _eager(self, function: Callable[..., Any], args: Any) -> Any:
        def arrays(tree: Any, copy: bool) -> Any:
            return _tree.map_arrays(lambda x: _sources.as_array("An input", x, copy=copy), tree)

        self._latest = None
        result = _trace.traced(lambda: arrays(function(*arrays(args, not self._plain)), True))()
        return _tree.map_arrays(to_plain, result) if self._plain else result

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no programs, since those refer to the original's parameters."""
        return _fresh, (self._plain, self._on_refusal)


def _fresh(plain: bool, on_refusal: Callable[[str], object]) -> Replays:
    return Replays(plain=plain, on_refusal=on_refusal)


def _as_plain(data: Data, like: Array, lengths: Data) -> Any:
    value = value_of(like)
    return data if value.dtype.kind == "O" else as_tensor(data, value, lengths)


def to_plain(x: Array) -> Any:
    """An array as a Tensor, or the Python object that it stands for."""
    return read(x) if x.dtype.kind == "O" else x.__singa_tensor__()
