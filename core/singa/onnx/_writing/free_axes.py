"""Merging drafts of one model, each for other input sizes, into one graph with free axes.

The drafts must have the same nodes. A constant that differs among them is replaced by nodes that compute it from the
shapes of earlier values. If no such formula is found, the export is refused, since the graph would work for only one
size.
"""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.onnx._writing.draft import INT64, Draft, DraftNode, NodeInput

Size = tuple[int, ...]
"""The values that one number has in each of the drafts."""

_ADVICE = "If the model needs that, give the axis a fixed size in `inputs`."
_MOST_FACTORS = 3
_LONGEST_LIST = 64


def merged(drafts: Sequence[Draft], reserved: Sequence[str]) -> Draft:
    """One draft with free axes in place of the sizes that differ among `drafts`. `reserved` names the inputs."""
    names = {name for node in drafts[0].nodes for name in (*node.inputs, *node.outputs)}
    merger = _Merger(drafts, Draft([*names, *reserved]))
    for name in reserved:
        merger.note_axes(name)
    for nodes in itertools.zip_longest(*[draft.nodes for draft in drafts]):
        merger.add(nodes)
    return merger.result


class _Merger:
    def __init__(self, drafts: Sequence[Draft], result: Draft) -> None:
        self._drafts, self.result = drafts, result
        self._axes: dict[Size, tuple[str, int]] = {}
        """For each size that varies, the first value and axis that have it."""
        self._sizes: dict[Size, str] = {}
        """For each size that has been computed in the result, the name of its value."""
        self._constants: dict[str, str] = {}
        """For each of the drafts' constants, the name of the value that stands for it in the result."""

    def note_axes(self, name: str) -> None:
        """Remember the axes of that value whose sizes vary, so that later sizes can be computed from them."""
        if all(name in draft.shapes for draft in self._drafts):
            for axis, size in enumerate(zip(*[draft.shapes[name] for draft in self._drafts], strict=False)):
                if len(set(size)) > 1:
                    self._axes.setdefault(size, (name, axis))

    def add(self, nodes: Sequence[DraftNode]) -> None:
        """Add one node to the result. `nodes` has its version in each draft."""
        node = next(filter(None, nodes))
        self.result.scope = node.scope
        if any(other != node for other in nodes):
            raise self.result.refusal(f"its operations differ with the size of a free axis. {_ADVICE}")
        inputs = [self._input(name, node.operator == "Reshape" and at == 1) for at, name in enumerate(node.inputs)]
        self.result.nodes.append(node._replace(inputs=inputs))
        for name in node.outputs:
            self.note_axes(name)

    def _input(self, name: str, is_new_shape: bool) -> str:
        if name in self._drafts[0].constants and name not in self._constants:
            arrays = [draft.constants[name] for draft in self._drafts]
            if all(_is_same(array, arrays[0]) for array in arrays):
                self.result.constants[name], self._constants[name] = arrays[0], name
            else:
                self._constants[name] = self._new_shape(arrays) if is_new_shape else self._computed(arrays)
        return self._constants.get(name, name)

    # Sizes

    def _new_shape(self, arrays: Sequence[NDArray[Any]]) -> str:
        """The target shape of a Reshape. One varying size becomes -1, by preference one that has no formula."""
        sizes: list[Size] = list(zip(*[array.tolist() for array in arrays], strict=True))
        varying = [at for at, size in enumerate(sizes) if len(set(size)) > 1]
        sizes[next((at for at in varying if not self._formula(sizes[at])), varying[-1])] = (-1,)
        return self._vector(sizes)

    def _vector(self, sizes: Sequence[Size]) -> str:
        if all(len(set(size)) == 1 for size in sizes):
            return self.result.name_of([size[0] for size in sizes])
        return self.result.op("Concat", *map(self._size, sizes), axis=0)

    def _size(self, size: Size) -> NodeInput:
        """A vector with that size as its one element."""
        if len(set(size)) == 1:
            return size[:1]
        if size not in self._sizes:
            self._sizes[size] = self._size_from_axes(size)
        return self._sizes[size]

    def _size_from_axes(self, size: Size) -> str:
        op = self.result.op
        if size in self._axes:
            name, axis = self._axes[size]
            return op("Shape", name, start=axis, end=axis + 1)
        if not (formula := self._formula(size)):
            raise self._unexplained("a number")
        factors, slope, offset = formula
        y, divisor = self._size(factors[0]), (slope.denominator * offset.denominator)
        for factor in factors[1:]:
            y = op("Mul", y, self._size(factor))
        for operator, number, neutral in ("Mul", slope * divisor, 1), ("Add", offset * divisor, 0), ("Div", divisor, 1):
            y = y if number == neutral else op(operator, y, [int(number)])
        return self.result.name_of(y)

    def _formula(self, size: Size) -> tuple[Sequence[Size], Fraction, Fraction] | None:
        """Find ``(axes, slope, offset)`` such that ``size = slope · product(axes) + offset`` in every draft."""
        for count in range(1, _MOST_FACTORS + 1):
            for factors in itertools.combinations_with_replacement(self._axes, count):
                points = sorted(set(zip(np.prod(factors, 0).tolist(), size, strict=True)))
                (x0, y0), (x1, y1) = points[0], points[-1]
                if len(points) > 2 and x1 > x0 and all((y - y0) * (x1 - x0) == (x - x0) * (y1 - y0) for x, y in points):
                    slope = Fraction(y1 - y0, x1 - x0)
                    return factors, slope, y0 - slope * x0
        return None

    # Arrays

    def _computed(self, arrays: Sequence[NDArray[Any]]) -> str:
        """Nodes that compute a constant which differs among the drafts. `arrays` has its value in each."""
        first = arrays[0]
        if any(array.shape != first.shape for array in arrays) or first.size > _LONGEST_LIST:
            return self._pattern(arrays)
        if not all(np.isfinite(array).all() and (array == np.round(array)).all() for array in arrays):
            raise self._unexplained("a number")
        y = self._vector(list(zip(*[array.astype(INT64).ravel().tolist() for array in arrays], strict=True)))
        y = y if first.ndim == 1 else self.result.op("Reshape", y, first.shape)
        return y if first.dtype == INT64 else self.result.op("Cast", y, to=first.dtype)

    def _pattern(self, arrays: Sequence[NDArray[Any]]) -> str:
        """Nodes for an array of one number, for a ramp such as ``arange`` gives, or for a triangular mask."""
        if any(array.ndim != arrays[0].ndim or not array.size for array in arrays):
            raise self._unexplained("an array")
        op, shape = self.result.op, list(zip(*[array.shape for array in arrays], strict=True))

        def positions(axis: int) -> str:
            steps = op("Range", 0, op("Squeeze", self._size(shape[axis])), 1)
            return op("Reshape", steps, [-1, *[1] * (len(shape) - axis - 1)])

        def number(values: Sequence[Any]) -> NodeInput:
            scalars = [np.asarray(value, arrays[0].dtype) for value in values]
            return scalars[0] if all(_is_same(each, scalars[0]) for each in scalars) else self._computed(scalars)

        if all(ramps := [_ramp(array) for array in arrays]):
            starts, *slopes = zip(*ramps, strict=True)
            y = number(starts)
            for axis, slope in enumerate(slopes):
                if any(slope):
                    y = op("Add", y, op("Mul", self.result.cast(positions(axis), arrays[0].dtype), number(slope)))
        elif all(triangles := [_triangle(array) for array in arrays]):
            diagonal, below, above = zip(*triangles, strict=True)
            last = op("Add", positions(len(shape) - 2), self._size(diagonal))
            y = op("Where", op("LessOrEqual", positions(len(shape) - 1), last), number(below), number(above))
        else:
            raise self._unexplained("an array")
        return op("Expand", y, self._vector(shape))

    def _unexplained(self, what: str) -> Exception:
        return self.result.refusal(
            f"it uses {what} that Python or NumPy works out from the size of a free axis. Compute it with singa.ops, "
            f"from the size itself or from ops.arange. {_ADVICE}"
        )


def _is_same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether the arrays are equal. A weight is the same memory in each draft, so its values need not be compared."""
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a, b, equal_nan=True)


def _ramp(array: NDArray[Any]) -> tuple[Any, ...]:
    """``(first element, *step along each axis)`` if the array is linear in its indices, and otherwise ()."""
    start = array.flat[0]
    if (array == start).all():
        return start, *[0] * array.ndim
    if array.dtype.kind == "b" or not np.isfinite(array).all():
        return ()
    slopes = [array.take(min(1, size - 1), axis).flat[0] - start for axis, size in enumerate(array.shape)]
    grid = np.indices(array.shape, array.dtype, sparse=True)
    return (start, *slopes) if (array == start + sum(map(np.multiply, grid, slopes))).all() else ()


def _triangle(array: NDArray[Any]) -> tuple[Any, ...]:
    """``(diagonal, below, above)`` if each matrix is one number up to a diagonal and another above it, else ()."""
    if array.ndim < 2:
        return ()
    rows, columns = array.shape[-2:]
    matrix = array.reshape(-1, rows, columns)[0]
    below, above = matrix[-1, 0], matrix[0, -1]
    diagonal = int((matrix[:, 0] == below).sum() + (matrix[0, 1:] == below).sum()) - rows
    return (diagonal, below, above) if (array == np.where(np.tri(rows, columns, diagonal), below, above)).all() else ()
