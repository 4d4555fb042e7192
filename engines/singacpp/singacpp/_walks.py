"""Reading arrays where they lie. A *walk* is nested loops over an array's memory, as in csrc/api/arrays.h."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from singa.engine.specs import Shape

Strides: TypeAlias = tuple[int, ...]
"""In bytes, as NumPy gives them."""

P = TypeVar("P")

FLOAT_BYTES = 4
_MOST_PLANS = 16


class Loop(NamedTuple):
    size: int
    stride: int  # in floats


def loops(shape: Shape, strides: Strides, axes: Iterable[int]) -> list[Loop]:
    """Return the fewest loops that go along `axes`, of which the last is the innermost. That one comes first."""
    nest: list[Loop] = []
    for axis in reversed([axis for axis in axes if shape[axis] > 1]):
        size, stride = shape[axis], strides[axis] // FLOAT_BYTES
        if nest and stride == nest[-1].size * nest[-1].stride:
            nest[-1] = Loop(size * nest[-1].size, nest[-1].stride)
        else:
            nest.append(Loop(size, stride))
    return nest or [Loop(1, 0)]


def walk(nest: list[Loop]) -> tuple[Any, ...]:
    """Return what initialises a ``walk`` in C."""
    return len(nest), nest


class Order:
    """An order of the axes in memory, outermost first: that of an array with these strides."""

    def __init__(self, shape: Shape, strides: Strides) -> None:
        # An axis of one element, or one that is broadcast, says nothing about the order, and keeps its place.
        telling = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
        moved = dict(zip(telling, sorted(telling, key=lambda axis: -abs(strides[axis])), strict=True))
        self.axes = tuple(moved.get(axis, axis) for axis in range(len(shape)))
        self.inverse = None if list(moved.values()) == telling else tuple(map(self.axes.index, range(len(shape))))
        """The transposition that takes an array in this order back to the logical one, if it needs any."""

    def arrange(self, values: Sequence[int]) -> Shape:
        """Return a shape or strides in this order."""
        return tuple(values[axis] for axis in self.axes)


class Plans(dict[tuple[Strides, ...], P]):
    """A kernel's plans, by the strides of its arguments. Each is made at its first use."""

    def __init__(self, make: Callable[..., P]) -> None:
        self._make = make

    def __missing__(self, strides: tuple[Strides, ...]) -> P:
        if len(self) >= _MOST_PLANS:
            self.clear()
        plan = self[strides] = self._make(*strides)
        return plan
