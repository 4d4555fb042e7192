"""Operations whose gradient is a Python function: the one way in for code that the graph cannot look into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from singa.graph import _trace
from singa.graph._array import Array, record, value_of
from singa.graph._primitives import StopGradient
from singa.graph._tape import rules
from singa.graph._value import Op, Primitive, Value

Backward = Callable[[list[Any], list[bool]], Sequence[Array | None]]
"""From the outputs' gradients, and which inputs want one, to the inputs' gradients."""


class Custom(Primitive):
    """It stands only on tapes. Its results were computed apart."""

    name = "custom"

    def __init__(self, backward: Backward) -> None:
        self.backward = backward


rules[Custom.name] = lambda visit: visit.primitive.backward(visit.dys, visit.wanted)


def with_gradient(results: Sequence[Array], inputs: Sequence[Array], backward: Backward) -> list[Array]:
    """The floating-point `results`, with gradients that reach `inputs` through `backward` and no other way."""
    trace = _trace.current()
    if not results or not trace.watches:
        return list(results)
    outputs = [Value(y.shape, y.dtype, y.device) for y in results]
    record(StopGradient(), results, outputs)
    trace.put_on_tapes(Op(Custom(backward), [value_of(x) for x in inputs], outputs, trace.site))
    return [Array(value, None, y.lengths) for value, y in zip(outputs, results, strict=True)]
