"""Reading arrays in place, with any strides. A *walk* is nested loops over an array, as in csrc/api/arrays.h."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from singa.engine.specs import Shape

Strides: TypeAlias = tuple[int, ...]
"""In bytes, as NumPy gives them."""

P = TypeVar("P")

FLOAT_BYTES = 4
_MAX_PLANS = 16


class Loop(NamedTuple):
    size: int
    stride: int  # in floats


def loops(shape: Shape, strides: Strides, axes: Iterable[int]) -> list[Loop]:
    """Return the fewest loops that cover `axes`. `axes` has the outermost first, and the result the innermost."""
    nest: list[Loop] = []
    for axis in reversed([axis for axis in axes if shape[axis] > 1]):
        size, stride = shape[axis], strides[axis] // FLOAT_BYTES
        if nest and stride == nest[-1].size * nest[-1].stride:
            nest[-1] = Loop(size * nest[-1].size, nest[-1].stride)
        else:
            nest.append(Loop(size, stride))
    return nest or [Loop(1, 0)]


def walk(nest: list[Loop]) -> tuple[Any, ...]:
    """Return the fields of a ``walk``."""
    return len(nest), nest


class AxisOrder:
    """The order in memory of an array's axes, outermost first."""

    def __init__(self, shape: Shape, strides: Strides) -> None:
        # An axis of one element, or one that is broadcast, says nothing about the order, and keeps its place.
        significant = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
        moved = dict(zip(significant, sorted(significant, key=lambda axis: -abs(strides[axis])), strict=True))
        self.axes = tuple(moved.get(axis, axis) for axis in range(len(shape)))
        self.inverse = None if list(moved.values()) == significant else tuple(map(self.axes.index, range(len(shape))))
        """The transposition from this order back to the logical one, or None if they are the same."""

    def arrange(self, values: Sequence[int]) -> Shape:
        """Return a shape or strides in this order."""
        return tuple(values[axis] for axis in self.axes)


class PlanCache(dict[tuple[Strides, ...], P]):
    """A kernel's plans, by the strides of its arguments. Each is made at its first use."""

    def __init__(self, make: Callable[..., P]) -> None:
        self._make = make

    def __missing__(self, strides: tuple[Strides, ...]) -> P:
        if len(self) >= _MAX_PLANS:
            self.clear()
        plan = self[strides] = self._make(*strides)
        return plan
