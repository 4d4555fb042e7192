"""The plan cache, for code that is not compiled.

Such code runs its Python at every call, but usually records the same operations as last time. So a trace is first
reduced to its *signature*, and a signature that has been seen before gets the program that was plan for it. That
skips fusion, the backward walk and planning. Once the program has been recorded, it also skips the Python around the
kernels.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from singa.engine import dispatch, precision, registry, selection
from singa.engine.storage import Loan, Storage
from singa.graph._stretches import RepeatedProgram
from singa.graph._value import Data, Fusion, Op, Site, Value

FEWEST_CACHED_OPS = 6  # a shorter trace is plan about as fast as it is recognised
_MOST_PLANS = 64


class CachedPlan(NamedTuple):
    program: RepeatedProgram
    constants: list[Data]
    """The program's remaining inputs, which follow the signature's."""
    gradients: list[Value | None]
    """A value without data for each gradient. The program returns the gradients after the trace's own results."""
    fusions: list[tuple[Site, Fusion]]


class Signature:
    """All that the plan for some operations depends on, as `parts`, and the values that they read, as `inputs`."""

    def __init__(self, ops: Iterable[Op], leaves: Mapping[Storage, tuple[Value, int]]) -> None:
        self.inputs: list[Value] = []
        self.parts: list[Any] = [selection.current(), precision.current(), dispatch.is_strict()]
        self._numbers: dict[Value | None, int] = {None: -1}
        # A recording caches what kernels derive from a parameter, so a plan is valid only for the same parameters.
        self._storages = {value: storage for storage, (value, _) in leaves.items() if storage.is_parameter}
        numbers, add = self._numbers, self.parts.append
        for op in ops:
            y = op.outputs[0]
            add((op.primitive.key, self.numbers_of(op.inputs), op.site, op.tape_count, y.shape, y.dtype, y.device))
            for y in op.outputs:
                add((numbers.setdefault(y, len(numbers)), y.hold() is None))

    def numbers_of(self, values: Iterable[Value | None]) -> list[int]:
        """The numbers that stand for `values` in the signature. A value that it has not seen becomes an input."""
        numbers = self._numbers
        return [numbers[x] if x in numbers else self._add_input(x) for x in values]

    def _add_input(self, x: Any) -> int:
        storage = self._storages.get(x)
        layout = type(x.data), getattr(x.data, "strides", None), x.loan is None, x.sparse, x.sparse_gradient
        self.parts.append((x.shape, x.dtype, x.device, layout, storage and weakref.ref(storage)))
        self.inputs.append(x)
        self._numbers[x] = number = len(self._numbers)
        return number

    def stand_ins(self) -> dict[Any, Any]:
        """A value without data for each input, so that the plan cannot depend on this call's data."""
        return {x: without_data(x) for x in self.inputs}

    def look_up(self) -> tuple[bool, CachedPlan | None]:
        """Whether this signature has been seen before, and its plan if it has one."""
        parts, plan, _ = _cache.get(self._key(), (None, None, None))
        return (True, plan) if parts == self.parts else (False, None)

    def store(self, plan: CachedPlan | None) -> None:
        """Cache `plan`, or with None only note the signature. The entry is dropped when one of its parameters is."""
        key = self._key()
        _cache.pop(key, None)
        finalizers = [weakref.ref(storage, lambda _: _cache.pop(key, None)) for storage in self._storages.values()]
        _cache[key] = self.parts, plan, finalizers
        for oldest in list(_cache)[:-_MOST_PLANS]:
            _cache.pop(oldest, None)

    def _key(self) -> tuple[Any, ...]:
        """A key that is quick to hash, and tells most signatures apart."""
        return len(self.parts), *map(id, self._storages.values()), *[x.shape for x in self.inputs]


_cache: dict[tuple[Any, ...], tuple[list[Any], CachedPlan | None, Sequence[object]]] = {}
registry.cache_clearers.append(_cache.clear)


def without_data(x: Value) -> Value:
    stand_in = Value(x.shape, x.dtype, x.device)
    stand_in.sparse, stand_in.sparse_gradient, stand_in.loan = x.sparse, x.sparse_gradient, x.loan and Loan()
    return stand_in
