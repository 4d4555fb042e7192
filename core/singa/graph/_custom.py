"""Python code that the graph cannot look into: custom gradients, and calls of arbitrary functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from singa.engine.device import HOST
from singa.graph import _trace
from singa.graph._array import Array, as_tensor, record, value_of
from singa.graph._primitives import StopGradient
from singa.graph._tape import Rule, rules
from singa.graph._value import OBJECT, Data, Op, Primitive, Value
from singa.tensor import compute
from singa.tensor.internal import data_of

Backward = Callable[[list[Any], list[bool]], Sequence[Array | None]]
"""Takes the outputs' gradients and which inputs want a gradient, and returns the inputs' gradients."""


class Custom(Primitive):
    """A custom gradient. It appears only on tapes and never runs: other operations compute its results."""

    name = "custom"

    def __init__(self, rule: Rule, is_pure: bool) -> None:
        self.rule, self.is_pure = rule, is_pure

    @property
    def key(self) -> object:
        return self.rule if self.is_pure else object()


rules[Custom.name] = lambda visit: visit.primitive.rule(visit)


class Python(Primitive):
    """Calls a function with Tensors when the program reaches this operation, in every replay too."""

    name, differentiable, has_effect, takes_sparse = "python", False, True, True

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Array], like: Value | None) -> None:
        self.function, self.like = function, like and Value(like.shape, like.dtype, like.device)
        self.types = [(Value(x.shape, value_of(x).dtype, x.device), x.lengths is not None) for x in inputs]

    @property
    def key(self) -> object:
        return object()

    def run(self, *inputs: Any) -> Sequence[Data]:
        data, arguments = iter(inputs), []
        for value, has_lengths in self.types:
            item, lengths = next(data), next(data) if has_lengths else None
            arguments.append(item if value.dtype == OBJECT else as_tensor(item, value, lengths))
        with _trace.using(None):
            result = self.function(*arguments)
            if self.like is None:
                return (result,)
            moved = compute.moved(data_of(result), result.device, self.like.device, self.like.dtype)
        return (compute.reshape(moved, self.like.shape, self.like.device),)


def python(function: Callable[..., Any], inputs: Sequence[Array], like: Array | None = None) -> Array:
    """Record a call of `function` on the inputs as Tensors.

    The function may return any object. With `like`, it returns a Tensor, which gets the shape, dtype and device of
    `like`.
    """
    model = None if like is None else value_of(like)
    y = Value((), OBJECT, HOST) if model is None else Value(model.shape, model.dtype, model.device)
    record(Python(function, inputs, model), [item for x in inputs for item in (x, x.lengths) if item is not None], [y])
    return Array(y)


def with_gradient(results: Sequence[Array], inputs: Sequence[Array], backward: Backward) -> list[Array]:
    """The floating-point `results`, with gradients that reach `inputs` through `backward` and no other way."""
    return _with_custom(results, inputs, Custom(lambda visit: backward(visit.dys, visit.wanted), False))


def with_rule(results: Sequence[Array], inputs: Sequence[Array], rule: Rule) -> list[Array]:
    """As `with_gradient`, for a long-lived `rule` that reads only its `Visit`, so that the plan can be cached."""
    return _with_custom(results, inputs, Custom(rule, True))


def _with_custom(results: Sequence[Array], inputs: Sequence[Array], custom: Custom) -> list[Array]:
    trace = _trace.current()
    if not results or not trace.watches:
        return list(results)
    outputs = [Value(y.shape, y.dtype, y.device) for y in results]
    record(StopGradient(), results, outputs)
    trace.put_on_tapes(Op(custom, [value_of(x) for x in inputs], outputs, trace.site))
    return [Array(value, None, y.lengths) for value, y in zip(outputs, results, strict=True)]
