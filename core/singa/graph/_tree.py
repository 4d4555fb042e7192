"""Arrays inside tuples, lists and dicts."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from singa.errors import ArgumentTypeError
from singa.tensor import Tensor

_ARRAY = object()
_SIMPLE_TYPES = frozenset((type(None), str, FunctionType))  # their values never equal a value of another type


def is_array(x: object) -> bool:
    """Whether `x` is an Array, a Tensor, a NumPy array or scalar, or another library's array.

    The empty ``Tensor()`` does not count. Like None, it stands for an absent array.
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
    """`tree` with each of its arrays replaced by the next item of `arrays`."""
    return map_arrays(lambda _: next(arrays), tree)


def builder(tree: Any, positions: Iterator[int]) -> Callable[[Sequence[Any]], Any]:
    """A faster `with_arrays` for repeated use: a function that builds `tree` from a list's items at `positions`."""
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


def structure(tree: Any, arrays: list[Any]) -> Any:
    """A hashable key for everything in `tree` except its arrays. The arrays are appended to `arrays`."""
    kind = type(tree)
    if kind is not tuple and kind is not dict and is_array(tree):
        arrays.append(tree)
        return _ARRAY
    if isinstance(tree, (tuple, list)):
        return kind, *[item if type(item) in _SIMPLE_TYPES else structure(item, arrays) for item in tree]
    if kind is dict or isinstance(tree, Mapping):
        return dict, *[(key, structure(item, arrays)) for key, item in tree.items()]
    if isinstance(tree, Tensor):
        return Tensor
    if type(tree).__hash__ is None:
        raise ArgumentTypeError(
            f"A compiled function takes arrays, tuples, lists, dicts and hashable values, got {type(tree).__name__}."
        )
    # By its repr, -0.0 differs from 0.0, and NaN equals itself.
    return type(tree), repr(tree) if isinstance(tree, float) else tree
