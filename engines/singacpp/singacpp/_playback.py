"""Repeating a recorded step: each stretch's list of C calls runs on fresh memory and new inputs.

The calls find their memory in numbered *slots*: the image of their arguments is slot 0, and after it come the temporary
blocks, the outputs and the inputs.
"""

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

# Allocation is a large part of a small step, so a small step caches its memory. It needs two sets of arrays, since a
# training loop still holds one step's gradients while it computes the next.
_MAX_CACHED_BYTES, _CACHED_SETS = 512 * 1024, 2


class Stretch(NamedTuple):
    """One recorded stretch."""

    strides: list[tuple[int, ...] | None]
    """The strides that each input was recorded with, or None for an input that is not an array."""
    pointers: list[Callable[[Any], Any]]
    """For each input, a function that returns a pointer to it."""
    run: Callable[[list[Any]], int]
    """Makes the calls, given the address of each slot."""
    outputs: list[Callable[[list[Any]], Any]]
    """For each output, a function that builds it from the slots' arrays."""


class Playbacks:
    """A finished recording, from which replays start. It holds none of the recorded step's arrays."""

    def __init__(self, allocations: list[Allocation], stretches: list[Stretch], plans: list[Any]) -> None:
        self._allocations, self._stretches, self._plans = allocations, stretches, plans
        self._cached: list[tuple[list[Any], list[Any], list[int]]] = []
        self._is_small = sum(math.prod(shape) * dtype.itemsize for shape, dtype in allocations) <= _MAX_CACHED_BYTES

    def start(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """Start a replay. The result takes the inputs of each stretch in turn, and returns its outputs."""
        playback = self._play()
        next(playback)
        return playback.send

    def _play(self) -> Generator[Sequence[Any], Sequence[Any], None]:
        arrays, bases = self._take_memory()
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

    def _take_memory(self) -> tuple[list[Any], list[Any]]:
        """Return the arrays for the blocks and the outputs, and the addresses of the slots up to the inputs."""
        for cached, bases, references in self._cached:
            arrays = cached.copy()  # raises the counts before the check, so two threads cannot both take the set
            if list(map(sys.getrefcount, arrays)) == references:  # nobody holds a result, or a view of one
                return arrays, bases.copy()
        arrays = [host_memory.empty(shape, dtype) for shape, dtype in self._allocations]
        bases = [ffi.NULL, *map(ffi.from_buffer, arrays)]
        if self._is_small:
            cached = arrays.copy()
            self._cached = [(cached, bases.copy(), list(map(sys.getrefcount, arrays))), *self._cached][:_CACHED_SETS]
        return arrays, bases


def with_strides(array: Any, strides: tuple[int, ...] | None) -> Any:
    """Return `array`, or a copy if it has other strides."""
    return array if strides is None or array.strides == strides else copy_with_strides(array, strides)


def copy_with_strides(array: NDArray[Any], strides: tuple[int, ...]) -> NDArray[Any]:
    size = array.itemsize + sum((count - 1) * stride for count, stride in zip(array.shape, strides, strict=True))
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, np.empty(max(size, 0), np.uint8), 0, strides)
    copy[...] = array
    return copy
