"""Repeating a recorded step: new memory and new inputs for each stretch's list of C calls."""

import math
import operator
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa.engine import host_memory
from singacpp._native import check, ffi

Allocation: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]

# Allocating is a large share of a small step, so that one keeps its memory. It needs two sets, since a training loop
# still holds one step's gradients while the next are computed.
_MOST_KEPT_BYTES, _KEPT_SETS = 512 * 1024, 2


class Stretch(NamedTuple):
    strides: list[tuple[int, ...] | None]
    """Of each input, or None if it is no array."""
    pointers: list[Callable[[Any], Any]]
    """What gives the address of each input."""
    run: Callable[[list[Any]], int]
    """Makes the calls, from the address of each slot."""
    outputs: list[Callable[[list[Any]], Any]]
    """What makes each output, from the array in each slot."""


class Playbacks:
    """All that repetitions need. It holds none of the recorded step's arrays."""

    def __init__(self, allocations: list[Allocation], stretches: list[Stretch], plans: list[Any]) -> None:
        self._allocations, self._stretches, self._plans = allocations, stretches, plans
        self._kept: list[tuple[list[Any], list[Any], list[int]]] = []
        self._is_small = sum(math.prod(shape) * dtype.itemsize for shape, dtype in allocations) <= _MOST_KEPT_BYTES

    def start(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        playback = self._play()
        next(playback)
        return playback.send

    def _play(self) -> Generator[Sequence[Any], Sequence[Any], None]:
        arrays, bases = self._memory()
        outputs: Sequence[Any] = ()
        for strides, pointers, run, makers in self._stretches:
            inputs = yield outputs
            if [getattr(item, "strides", None) for item in inputs] != strides:
                inputs = list(map(with_strides, inputs, strides))
            arrays += inputs
            bases += map(operator.call, pointers, inputs)
            check(run(bases))
            outputs = [make(arrays) for make in makers]
        yield outputs

    def _memory(self) -> tuple[list[Any], list[Any]]:
        """The arrays of the slots before the inputs, and their addresses."""
        for kept, bases, references in self._kept:
            arrays = kept.copy()  # claimed before it is looked at, so that two threads cannot both take it
            if list(map(sys.getrefcount, arrays)) == references:  # no result, and no view of one, is left
                return arrays, bases.copy()
        arrays = [host_memory.empty(shape, dtype) for shape, dtype in self._allocations]
        bases = [ffi.NULL, *map(ffi.from_buffer, arrays)]
        if self._is_small:
            kept = arrays.copy()
            self._kept = [(kept, bases.copy(), list(map(sys.getrefcount, arrays))), *self._kept][:_KEPT_SETS]
        return arrays, bases


def with_strides(array: Any, strides: tuple[int, ...] | None) -> Any:
    """Return `array`, or a copy if it has other strides."""
    return array if strides is None or array.strides == strides else copy_with_strides(array, strides)


def copy_with_strides(array: NDArray[Any], strides: tuple[int, ...]) -> NDArray[Any]:
    size = array.itemsize + sum((count - 1) * stride for count, stride in zip(array.shape, strides, strict=True))
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, np.empty(max(size, 0), np.uint8), 0, strides)
    copy[...] = array
    return copy
