"""Tracing a function once for each set of shapes, and running the same program from then on."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from singa.engine import precision, selection
from singa.engine.device import HOST
from singa.graph import _changes, _program, _sources, _trace, _tree
from singa.graph._array import BOOL, Array, as_tensor, read, value_of, with_lengths
from singa.graph._sources import Argument
from singa.graph._stretches import RepeatedProgram
from singa.graph._value import Data, Value
from singa.tensor.internal import INT32, copy_on_write, data_of

_MOST_PROGRAMS = 64


class NotReplayable(BaseException):
    """Ends the tracing of a function that cannot be replayed. It is not an error, so ``except Exception`` misses it."""


def require_eager(reason: str) -> None:
    """Declare that the running function cannot be replayed, because its Python must run at every call."""
    if _trace.current().replay_info:
        raise NotReplayable(reason)


class Replay:
    """One trace of a function, as a program."""

    def __init__(self, function: Callable[..., Any], tree: Any, arguments: list[Argument], as_tensors: bool) -> None:
        trace = _trace.Trace(replay_info := _trace.ReplayInfo())
        given = list(map(_stand_in, arguments))
        varying = [*map(value_of, given), *(value_of(x.lengths) for x in given if x.lengths is not None)]
        with _trace.using(trace):
            result = function(*_tree.with_arrays(tree, iter(given)))
            result = _tree.map_arrays(lambda x: _sources.as_array("A result", x), result)
        del given
        trace.finish_fusion(fuse=True)
        outputs = _tree.arrays_in(result)
        lengths = [y.lengths for y in outputs if y.lengths is not None]
        results = [*map(value_of, outputs + lengths), *trace.writes.values()]
        varying += replay_info.sources  # even a draw that nothing reads is used up, as it is without replay
        program, inputs = _program.plan(trace.ops, results, varying)
        self._program = RepeatedProgram(program, len(varying))
        self._constants = [None if x is None else _trace.data_of(x) for x in inputs[len(varying) :]]
        self._sources = list(replay_info.sources.values())
        self._settings, self._assumed = replay_info.settings, replay_info.assumed
        self._result_makers = [_result_maker(y, as_tensors) for y in outputs]
        self._positions_with_lengths = [position for position, y in enumerate(outputs) if y.lengths is not None]
        self._build, self._written = _tree.builder(result, itertools.count()), list(trace.writes)
        self.notes, self.changes_state = replay_info.notes, replay_info.draws or bool(trace.writes)

    def is_current(self) -> bool:
        return list(map(operator.call, self._settings)) == self._assumed

    def run(self, arguments: list[Argument]) -> Any:
        registers = [given.data for given in arguments]
        registers += [given.lengths for given in arguments if given.lengths is not None]
        registers += map(operator.call, self._sources)
        registers += self._constants
        results = iter(self._program.run(registers))
        outputs = list(map(operator.call, self._result_makers, results))
        for position in self._positions_with_lengths:
            outputs[position] = _attach_lengths(outputs[position], next(results))
        for storage in self._written:
            _changes.store(storage, next(results))
        return self._build(outputs)


def _stand_in(given: Argument) -> Array:
    lengths = None if given.lengths is None else _sources.placeholder(given.lengths.shape, INT32, HOST)
    return Array(Value(given.data.shape, given.data.dtype, given.device), BOOL if given.is_bool else None, lengths)


def _result_maker(like: Array, as_tensors: bool) -> Callable[[Data], Any]:
    """A function that wraps a result's data as an Array or a Tensor. It keeps none of the trace's values alive."""
    model, is_bool = value_of(like), like.dtype == BOOL
    shape, dtype, device, sparse = model.shape, model.dtype, model.device, model.sparse
    if as_tensors and dtype.kind == "O":
        return lambda data: data
    if as_tensors and dtype.kind == "f" and not sparse:
        return functools.partial(copy_on_write, device=device)
    if as_tensors:
        return lambda data: as_tensor(data, Value(shape, dtype, device), None)

    def as_array(data: Data) -> Array:
        value = Value(shape, dtype, device, data)
        value.sparse = sparse
        return Array(value, BOOL if is_bool else None)

    return as_array


def _attach_lengths(result: Any, lengths: Data) -> Any:
    if isinstance(result, Array):
        return with_lengths(result, Array(Value(lengths.shape, INT32, HOST, lengths)))
    return copy_on_write(data_of(result), result.device, lengths)


class Replays:
    """A cache of replays. It calls functions of arrays, and runs their Python only once for each set of shapes.

    With `as_tensors`, results come back as Tensors and Python objects, and NumPy arguments are not copied.
    `on_refusal` is called with the reason when a function cannot be replayed.
    """

    def __init__(self, *, as_tensors: bool = False, on_refusal: Callable[[str], object] = str) -> None:
        self._as_tensors, self._on_refusal = as_tensors, on_refusal
        self._argument = functools.partial(_sources.argument, "An input", copy=not as_tensors)
        self._replays: dict[Any, Replay | None] = {}  # None if the function cannot be replayed for that key
        self._latest: Replay | None = None

    def __call__(self, function: Callable[..., Any], *args: Any, replay: bool = True) -> Any:
        """``function(*args)``. The cache's key comes from `args`, not `function`. ``replay=False`` skips the cache."""
        if not replay or _trace.active() is not None:
            return self._eager(function, args)
        arrays: list[Any] = []
        structure = _tree.structure(args, arrays)
        arguments = list(map(self._argument, arrays))
        key = structure, selection.current(), precision.current(), *map(Argument.signature, arguments)
        found = self._replays.get(key)
        is_stale = not found.is_current() if found else key not in self._replays
        if is_stale:
            found = self._trace_anew(key, function, args, arguments)
        if found is None:
            return self._eager(function, args)
        if found is not self._latest:
            self._latest = found
            for action in found.notes:
                action()
        if not found.changes_state:
            return found.run(arguments)
        with _changes.Changes():
            return found.run(arguments)

    def _trace_anew(
        self, key: Any, function: Callable[..., Any], args: Any, arguments: list[Argument]
    ) -> Replay | None:
        try:
            found = Replay(function, args, arguments, self._as_tensors)
        except NotReplayable as refusal:
            found = None
            self._on_refusal(str(refusal))
        # Build a new dict, because other threads may be reading the old one. The oldest programs are dropped.
        self._replays = dict([*self._replays.items()][1 - _MOST_PROGRAMS :]) | {key: found}
        return found

    def _eager(self, function: Callable[..., Any], args: Any) -> Any:
        def arrays(tree: Any, copy: bool) -> Any:
            return _tree.map_arrays(lambda x: _sources.as_array("An input", x, copy=copy), tree)

        self._latest = None
        result = _trace.traced(lambda: arrays(function(*arrays(args, not self._as_tensors)), True))()
        return _tree.map_arrays(to_plain, result) if self._as_tensors else result

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no programs, since those refer to the original's parameters."""
        return _empty_replays, (self._as_tensors, self._on_refusal)


def _empty_replays(as_tensors: bool, on_refusal: Callable[[str], object]) -> Replays:
    return Replays(as_tensors=as_tensors, on_refusal=on_refusal)


def to_plain(x: Array) -> Any:
    """An array as a Tensor, or the Python object that it stands for."""
    return read(x) if x.dtype.kind == "O" else x.__singa_tensor__()
