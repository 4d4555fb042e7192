"""Tracing a model for inputs of several sizes, to find out what depends on each free axis."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine.device import HOST
from singa.engine.storage import Storage
from singa.errors import ArgumentError, UnsupportedError
from singa.graph import Array
from singa.layer import internal
from singa.onnx._input import Input
from singa.onnx._writing.adapters import Adapter
from singa.onnx._writing.draft import BOOL, FLOAT, INT64, Draft, DraftNode, Term
from singa.onnx._writing.tracing import ExportTrace, TraceWriter
from singa.tensor import Tensor
from singa.tensor.internal import storage_of

# The sizes to try for a free axis. Some are small, for models with a short table of positions; some are multiples of
# 32, for nets that halve images; and every remainder of 4 occurs. Few are likely to equal a fixed size of the model.
_SIZES = 3, 5, 7, 11, 14, 26, 47, 101, 160, 288, 352, 416, 480, 523
_FEWEST_TRIALS = 3
_SHRINKING_OPERATORS = "Conv", "MaxPool", "AveragePool", "Slice"
_VALUE_KEEPING_PRIMITIVES = "identity", "move", "reshape", "slice"


class Trial(NamedTuple):
    """The model's graph for one choice of sizes."""

    draft: Draft
    sizes: dict[str, int]
    """The size of each free axis."""
    outputs: dict[str, Term]


def lengths_names(inputs: Mapping[str, Input]) -> dict[str, str]:
    """For each input that may be padded sequences, the name of the input for its lengths."""
    return {name: f"{name}/lengths" if len(inputs) > 1 else "lengths" for name, x in inputs.items() if len(x.shape) > 1}


class Trials:
    def __init__(self, adapter: Adapter, parameters: Callable[[], Mapping[str, Tensor]], lengths: bool) -> None:
        self._adapter, self._lengths = adapter, lengths
        self._parameters, self._values = parameters, dict[Storage, NDArray[Any]]()

    def run(self, inputs: Mapping[str, Input]) -> list[Trial]:
        """One trial for each choice of sizes that the model accepts. With too few, its first error is raised."""
        free = list(dict.fromkeys(axis for x in inputs.values() for axis in x.shape if isinstance(axis, str)))
        trials, errors = list[Trial](), []
        for sizes in _sizes_of(free):
            try:
                with _warnings_once(is_repeat=bool(trials)):
                    trials.append(self._trial(inputs, sizes))
            except ArgumentError as error:
                errors.append(error)
        if errors and len(trials) < _FEWEST_TRIALS:
            errors[0].add_note(f"The export tried several sizes for the free axes: {', '.join(free) or 'none'}.")
            raise errors[0]
        unshrunk = _without_shrunk_axes(trials)
        return unshrunk if len(unshrunk) >= _FEWEST_TRIALS else trials

    def id_inputs(self, inputs: Mapping[str, Input]) -> set[str]:
        """The names of the inputs that reach an Embedding unchanged, and so are integer ids."""
        for sizes in _sizes_of([axis for x in inputs.values() for axis in x.shape if isinstance(axis, str)]):
            try:
                with _warnings_once(is_repeat=True):
                    trace, arrays, _ = self._traced(inputs, sizes)
            except ArgumentError:
                continue
            ids: set[graph.Value | None] = set()
            for op in reversed(trace.ops):
                passes_ids_on = op.primitive.name in _VALUE_KEEPING_PRIMITIVES and not ids.isdisjoint(op.outputs)
                if passes_ids_on or op.primitive.name in ("checked_ids", "whole_numbers"):
                    ids.add(op.inputs[0])
            return {name for name, x in arrays.items() if graph.value_of(x) in ids}
        return set()

    def _traced(
        self, inputs: Mapping[str, Input], sizes: Mapping[str, int]
    ) -> tuple[ExportTrace, dict[str, Array], dict[str, Array]]:
        """The trace, and its inputs and outputs by name."""
        arrays = {name: _placeholder(x, sizes) for name, x in inputs.items()}
        given = dict(arrays)
        for name, counts in lengths_names(inputs).items() if self._lengths else ():
            arrays[counts] = graph.placeholder(arrays[name].shape[:1], np.dtype("int32"), HOST)
            given[name] = graph.with_lengths(arrays[name], arrays[counts])
        try:
            with graph.using(trace := ExportTrace()):
                return trace, arrays, self._adapter.record(list(given.values()))
        except graph.NotReplayable as refusal:
            raise self._refusal_of_own_code(str(refusal)) from None
        except graph.ValueRead as error:
            raise UnsupportedError(
                f"Cannot export {self._adapter.name}: it reads an array's values in Python, which a graph cannot hold. "
                "Use ops.where in place of a branch."
            ) from error

    def _trial(self, inputs: Mapping[str, Input], sizes: dict[str, int]) -> Trial:
        trace, arrays, outputs = self._traced(inputs, sizes)
        draft, terms = Draft(list(arrays)), {}
        draft.scope, names = self._adapter.name, [draft.unique_name(name) for name in outputs]
        for name, x in arrays.items():
            terms[graph.value_of(x)] = term = Term(name, x.shape, x.dtype if name in inputs else INT64)
            draft.shapes[name] = x.shape
            if term.dtype != (stored := graph.stored_dtype(x)):
                terms[graph.value_of(x)] = Term(draft.name_of(draft.cast(term, stored)), x.shape, stored)
        named = {storage_of(tensor): name for name, tensor in self._parameters().items()}
        constants: dict[Storage, Term] = {}

        def parameter(storage: Storage) -> Term:
            if storage not in self._values:
                self._values[storage] = storage.device.to_host(storage.array)
            if storage not in constants:
                constants[storage] = draft.constant(self._values[storage], named.get(storage, ""))
            return constants[storage]

        results = TraceWriter(draft, terms, parameter).write(trace, list(map(graph.value_of, outputs.values())))
        described = {}
        for name, y, result in zip(names, outputs.values(), results, strict=True):
            source = draft.to_bool(result) if y.dtype == BOOL else draft.name_of(result)
            draft.nodes.append(DraftNode("Identity", [source], [name], {}, draft.scope))
            described[name] = Term(name, y.shape, BOOL if y.dtype == BOOL else result.dtype)
        return Trial(draft, sizes, described)

    def _refusal_of_own_code(self, reason: str) -> UnsupportedError:
        within = [inner for layer in self._adapter.layers for inner in internal.layers_within(layer)]
        for layer in within:
            if reason.startswith(f"{layer.name} has "):
                return UnsupportedError(
                    f"Cannot export {layer.name}: {_checks.kind_of(layer)} layer has its own `forward` or `backward`, "
                    "which has no ONNX form. Write it as a layer.Module."
                )
        return UnsupportedError(f"Cannot export {self._adapter.name}: {reason}.")


def _without_shrunk_axes(trials: list[Trial]) -> list[Trial]:
    """Leave out trials in which a window or a slice cut a free axis down to 1, since their traces skip operations."""
    results = [
        node.outputs[0] for trial in trials for node in trial.draft.nodes if node.operator in _SHRINKING_OPERATORS
    ]
    shrunk = set()
    for name in set(results).intersection(*[trial.draft.shapes for trial in trials]):
        for sizes in zip(*[trial.draft.shapes[name] for trial in trials], strict=False):
            shrunk |= {at for at, size in enumerate(sizes) if size == 1 < max(sizes)}
    return [trial for at, trial in enumerate(trials) if at not in shrunk]


def _warnings_once(*, is_repeat: bool) -> contextlib.AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore") if is_repeat else contextlib.nullcontext()


def _sizes_of(free: list[str]) -> Iterator[dict[str, int]]:
    """Yield the free axes' sizes for each trial. The first axis goes downwards, so not all are large at once."""
    for trial in range(len(_SIZES) if free else 1):
        yield {axis: _SIZES[(trial + at - 1) % len(_SIZES) if at else ~trial] for at, axis in enumerate(free)}


def _placeholder(x: Input, sizes: Mapping[str, int]) -> Array:
    shape = tuple([sizes[axis] if isinstance(axis, str) else axis for axis in x.shape])
    if x.dtype == BOOL:
        return graph.with_dtype(graph.placeholder(shape, FLOAT, HOST), BOOL)
    return graph.placeholder(shape, np.dtype(x.dtype), HOST)
