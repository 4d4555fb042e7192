"""Arrays inside tuples, lists and dicts."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from singa.errors import ArgumentTypeError
from singa.tensor import Tensor

_ARRAY = object()
_PLAIN = frozenset((type(None), str, FunctionType))  # whose values equal none of another type


def is_array(x: object) -> bool:
    """Whether `x` is an Array, a Tensor, a NumPy array or scalar, or another library's array.

    The empty ``Tensor()`` is none: like None, it stands for an absent one.
    """
    return hasattr(type(x), "__array__") and not (type(x) is Tensor and x.is_empty())


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each array in it, in order. Everything else stays as it is."""
    if is_array(tree):
        return function(tree)
    if isinstance(tree, tuple | list):
        items = [map_arrays(function, item) for item in tree]
        return items if isinstance(tree, list) else tree._make(items) if hasattr(tree, "_make") else tuple(items)
    if isinstance(tree, Mapping):
        return {key: map_arrays(function, item) for key, item in tree.items()}
    return tree


def arrays_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, tree)
    return found


def with_arrays(tree: Any, arrays: Iterator[Any]) -> Any:
    """`tree` with the next of `arrays` in the place of each of its own."""
    return map_arrays(lambda _: next(arrays), tree)


def builder(tree: Any, positions: Iterator[int]) -> Callable[[Sequence[Any]], Any]:
    """A quick `with_arrays`: a function from a list to `tree`, with the items at `positions` in its arrays' places."""
    if is_array(tree):
        return operator.itemgetter(next(positions))
    if isinstance(tree, Mapping):
        keys, values = tuple(tree), builder(list(tree.values()), positions)
        return lambda items: dict(zip(keys, values(items), strict=True))
    if not isinstance(tree, tuple | list):
        return lambda items: tree
    make: Any = list if isinstance(tree, list) else getattr(tree, "_make", tuple)
    if len(tree) > 1 and all(map(is_array, tree)):
        take = operator.itemgetter(*itertools.islice(positions, len(tree)))
        return lambda items: make(take(items))
    parts = [builder(item, positions) for item in tree]
    return lambda items: make([part(items) for part in parts])


def outline(tree: Any, arrays: list[Any]) -> Any:
    """All of `tree` but its arrays, as a key for a dict. The arrays are appended to `arrays`."""
    kind = type(tree)
    if kind is not tuple and kind is not dict and is_array(tree):
        arrays.append(tree)
        return _ARRAY
    if isinstance(tree, (tuple, list)):
        return kind, *[item if type(item) in _PLAIN else outline(item, arrays) for item in tree]
    if kind is dict or isinstance(tree, Mapping):
        return dict, *[(key, outline(item, arrays)) for key, item in tree.items()]
    if isinstance(tree, Tensor):
        return Tensor
    if type(tree).__hash__ is None:
        raise ArgumentTypeError(
            f"A compiled function takes arrays, tuples, lists, dicts and hashable values, got {type(tree).__name__}."
        )
    return type(tree), repr(tree) if isinstance(tree, float) else tree  # -0.0 equals 0.0, and NaN nothing
