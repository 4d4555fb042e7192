"""``x[key]``, and the functions that pick elements by their positions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.engine.specs import Shape
from singa.errors import ArgumentError, IndexingError, ShapeError
from singa.graph import BOOL, Array
from singa.ops._axes import broadcast_shape, checked_axis, only_axis, with_size, without
from singa.ops._dtypes import int32, int64
from singa.ops._kernels import gather
from singa.ops._manipulation import flattened, moveaxis
from singa.ops._operands import operand, unconverted


def flat_positions(*indices: NDArray[Any], sizes: Shape) -> NDArray[np.int32]:
    """The flat row-major positions in an array of shape `sizes`, given an array of indices for each of its axes."""
    flat: Any = 0
    for index, size in zip(indices, sizes, strict=True):
        if index.size:
            low, high = int(index.min()), int(index.max())
            if low < -size or high >= size:
                raise IndexingError(f"The index {high if high >= size else low} is out of range for an axis of {size}.")
        flat = flat * size + index.astype(np.int32) % max(size, 1)
    return np.ravel(flat)


def _index_by_arrays(x: Array, indices: dict[int, Array], at: int) -> Array:
    """Index `x` by an array on each axis in `indices`. The arrays' broadcast axes start at axis `at` of the result."""
    axes, given = tuple(indices), list(indices.values())
    block = broadcast_shape("Indexing", [index.shape for index in given])
    sizes, rest = tuple([x.shape[axis] for axis in axes]), without(x.shape, axes)
    rows = _checks.integer("The number of positions that arrays index", math.prod(sizes), 0)
    ids = graph.host(flat_positions, given, (math.prod(block),), int32, sizes=sizes)
    table = graph.reshape(moveaxis(x, axes, range(len(axes))), (rows, math.prod(rest)))
    y = moveaxis(graph.reshape(gather(ids, table), block + rest), range(len(block)), range(at, at + len(block)))
    sequences = [x] if at > 1 else [] if at else [index for index in given if index.shape == block]
    return graph.with_lengths(y, next((item.lengths for item in sequences if item.lengths is not None), None))


def _indices(what: str, given: Any) -> Array:
    index = unconverted(what, given, numbers=False)
    if index.dtype.kind not in "iu" and (index.size or isinstance(index, Array)):
        raise IndexingError(f"{what}: indices must be integers, got {index.dtype}. Convert them with ops.astype.")
    return index if isinstance(index, Array) else graph.constant(np.array(index, None if index.size else int64))


def _key_item(item: Any) -> Any:
    """One part of a key as an int, a slice, None, an Ellipsis, an integer Array or a boolean NumPy array."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, np.integer):
        return int(item)
    if not (graph.is_array(item) or isinstance(item, list | tuple | range)):
        raise IndexingError(f"An index is an integer, a slice, None, ... or an array, got {item!r:.80}.")
    item = unconverted("Indexing", item, numbers=False)
    return np.asarray(item) if item.dtype == BOOL else _indices("Indexing", item)


def _expanded_key(key: Any, shape: Shape) -> list[Any]:
    """The key with an item for each axis, besides Nones and one Ellipsis. Masks are replaced by index arrays."""
    items = [_key_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum([item.ndim if type(item) is np.ndarray else item is not None and item is not ... for item in items])
    ellipses = sum([item is ... for item in items])
    if used > len(shape) or ellipses > 1:
        raise IndexingError(f"An array of shape {shape} takes at most {len(shape)} indices and one '...'.")
    expanded: list[Any] = []
    axis = 0
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            expanded += [..., *[slice(None)] * (len(shape) - used)]
            axis += len(shape) - used
        elif type(item) is np.ndarray:
            if not item.ndim or item.shape != shape[axis : axis + item.ndim]:
                raise IndexingError(f"A mask of shape {item.shape} does not fit axis {axis} of shape {shape}.")
            expanded += map(graph.constant, item.nonzero())
            axis += item.ndim
        else:
            expanded.append(item)
            axis += item is not None
    return expanded


def _range(item: int | slice, axis: int, shape: Shape) -> range:
    try:
        found = range(shape[axis])[item]
    except IndexError:
        raise IndexingError(f"The index {item} is out of range for axis {axis} of shape {shape}.") from None
    except (TypeError, ValueError) as error:
        raise IndexingError(f"Cannot index with {item}: {error}") from None
    return found if isinstance(found, range) else range(found, found + 1)


def _steps_trimmed(items: list[Any], ranges: list[range], shape: Shape) -> int:
    """``a + b`` if the key starts with ``[:, a:-b]``, which shortens every sequence alike. Otherwise 0."""
    batch, steps = [item for item in items if item is not ...][:2]
    if type(batch) is not slice or type(steps) is not slice or ranges[0] != range(shape[0]):
        return 0
    is_trim = (steps.start or 0) >= 0 and (steps.stop is None or steps.stop < 0) and ranges[1].step == 1
    return shape[1] - len(ranges[1]) if is_trim else 0


def trimmed_lengths(lengths: NDArray[np.int32], count: int) -> NDArray[np.int32]:
    if lengths.min() <= count:
        raise ShapeError(
            f"This slice takes {count} off each sequence's steps, and sequence {lengths.argmin()} has {lengths.min()}. "
            "Leave such sequences out, or pick steps with ops.take, whose result has no lengths."
        )
    return lengths - np.int32(count)


@graph.traced
def subscript(x: Array, key: Any) -> Array:
    """``x[key]``, by NumPy's rules."""
    x = operand("Indexing", x)
    items, ranges, shape, indices = _expanded_key(key, x.shape), list[range](), list[int](), dict[int, Array]()
    for item in items:
        if item is None:
            shape.append(1)
        elif item is not ...:
            if isinstance(item, Array):
                indices[len(shape)], item = item, slice(None)
            ranges.append(_range(item, len(ranges), x.shape))
            if type(item) is slice:
                shape.append(len(ranges[-1]))
    y = graph.reshape(graph.take_ranges(x, ranges), tuple(shape))
    if x.lengths is not None and y.size and (count := _steps_trimmed(items, ranges, x.shape)):
        lengths = graph.host(trimmed_lengths, [x.lengths], x.lengths.shape, int32, count=count)
        y = graph.with_lengths(y, lengths)
    if not indices:
        return y
    # As in NumPy, adjacent arrays and integers keep their place in the result. Otherwise their axes come first.
    places = [place for place, item in enumerate(items) if isinstance(item, Array | int)]
    return _index_by_arrays(y, indices, min(indices) if places[-1] - places[0] < len(places) else 0)


graph.methods["__getitem__"] = subscript


@graph.traced
def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Array:
    """The slices of `x` at `indices` along `axis`, which may be left out for a vector.

    >>> take([[1, 2], [3, 4]], [1, 1, 0], axis=0).tolist()
    [[3, 4], [3, 4], [1, 2]]
    """
    x = operand("take", x)
    axis = only_axis("take", axis, x.shape)
    return _index_by_arrays(x, {axis: _indices("take", indices)}, axis)


@graph.traced
def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Array:
    """The elements of `x` at `indices` along `axis`, as from `argsort`. The other axes are matched up, or broadcast."""
    x, indices = operand("take_along_axis", x), _indices("take_along_axis", indices)
    axis, ones = checked_axis("take_along_axis", axis, x.shape), (1,) * x.ndim
    pairs = zip(without(x.shape, [axis]), without(indices.shape, [axis]), strict=False)
    if indices.ndim != x.ndim or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ShapeError(f"take_along_axis: the shapes {x.shape} and {indices.shape} must agree off axis {axis}.")
    grid = {at: graph.constant(np.arange(size).reshape(with_size(ones, at, size))) for at, size in enumerate(x.shape)}
    return graph.with_lengths(_index_by_arrays(x, grid | {axis: indices}, 0), x.lengths if axis > 1 else None)


@graph.traced
def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Array:
    """Repeat each slice along `axis`, or each element. `repeats` is one count, or a count for each slice."""
    x, counts = operand("repeat", x), np.asarray(_indices("repeat", repeats))
    x, axis = (flattened(x), 0) if axis is None else (x, checked_axis("repeat", axis, x.shape))
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ShapeError(f"repeat: repeats of shape {counts.shape} do not fit axis {axis} of shape {x.shape}.")
    if (counts < 0).any():
        raise ArgumentError(f"repeat: repeats must not be negative, got {counts.min()}.")
    return take(x, np.arange(x.shape[axis]).repeat(counts.astype(int64)), axis=axis)
