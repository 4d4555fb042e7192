"""Code that is not compiled runs its Python at every call, but mostly records the same operations as last time.

So a trace is first reduced to its *signature*. One that has come before gets the program that was planned for it, and
with that is spared fusion, its backward walk, planning, and soon the Python around its kernels too.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from singa.engine import dispatch, precision, registry, selection
from singa.engine.storage import Loan, Storage
from singa.graph._stretches import RepeatedProgram
from singa.graph._value import Data, Fusion, Op, Site, Value

FEWEST_OPS = 6  # a shorter trace is planned about as fast as it is recognised
_MOST_KEPT = 64


class Planned(NamedTuple):
    program: RepeatedProgram
    constants: list[Data]
    """Its inputs after those of the trace."""
    gradients: list[Value | None]
    """The type of each result that follows the trace's own."""
    fusions: list[tuple[Site, Fusion]]


class Outline:
    """The signature of some operations, and the values that they take from outside."""

    def __init__(self, ops: Iterable[Op], leaves: Mapping[Storage, tuple[Value, int]]) -> None:
        self.inputs: list[Value] = []
        self.signature: list[Any] = [selection.current(), precision.current(), dispatch.is_strict()]
        self._numbers: dict[Value | None, int] = {None: -1}
        # A recording keeps what kernels derive from a parameter, so it serves no other one.
        self._storages = {value: storage for storage, (value, _) in leaves.items() if storage.is_parameter}
        numbers, add = self._numbers, self.signature.append
        for op in ops:
            y = op.outputs[0]
            add((op.primitive.key, self.refer(op.inputs), op.site, op.tapes, y.shape, y.dtype, y.device))
            for y in op.outputs:
                add((numbers.setdefault(y, len(numbers)), y.hold() is None))

    def refer(self, values: Iterable[Value | None]) -> list[int]:
        """The numbers by which the signature knows `values`."""
        numbers = self._numbers
        return [numbers[x] if x in numbers else self._admit(x) for x in values]

    def _admit(self, x: Any) -> int:
        storage = self._storages.get(x)
        layout = type(x.data), getattr(x.data, "strides", None), x.loan is None, x.sparse, x.sparse_gradient
        self.signature.append((x.shape, x.dtype, x.device, layout, storage and weakref.ref(storage)))
        self.inputs.append(x)
        self._numbers[x] = number = len(self._numbers)
        return number

    def stand_ins(self) -> dict[Any, Any]:
        """A value without data for each input, so that nothing is planned from this call's numbers."""
        return {x: without_data(x) for x in self.inputs}

    def recall(self) -> Planned | bool:
        """The plan for this signature; or else whether it has come before, and so deserves one."""
        signature, planned, _ = _known.get(self._key(), (None, None, None))
        if signature == self.signature:
            return planned or True
        self.remember(None)
        return False

    def remember(self, planned: Planned | None) -> None:
        key = self._key()
        _known.pop(key, None)
        watchers = [weakref.ref(storage, lambda _: _known.pop(key, None)) for storage in self._storages.values()]
        _known[key] = self.signature, planned, watchers
        for oldest in list(_known)[:-_MOST_KEPT]:
            _known.pop(oldest, None)

    def _key(self) -> tuple[Any, ...]:
        """What tells most signatures apart, and is quick to hash."""
        return len(self.signature), *map(id, self._storages.values()), *[x.shape for x in self.inputs]


_known: dict[tuple[Any, ...], tuple[list[Any], Planned | None, Sequence[object]]] = {}
registry.forget_on_change.append(_known.clear)


def without_data(x: Value) -> Value:
    twin = Value(x.shape, x.dtype, x.device)
    twin.sparse, twin.sparse_gradient, twin.loan = x.sparse, x.sparse_gradient, x.loan and Loan()
    return twin
