"""Writing the functions that a trace runs on the host: integer arithmetic, indices, and the lengths of sequences.

A writer takes the draft, the operation, its inputs, and the host function's options as keywords.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from singa.engine.specs import Shape
from singa.graph import Op
from singa.onnx._writing import elementwise
from singa.onnx._writing.draft import INT64, Draft, NodeInput, Term

_OPERATORS = elementwise.OPERATORS | {"add": "Add", "remainder": "Mod", "matmul": "MatMul"}
_OPERATORS |= dict.fromkeys(("positive", "floor", "ceil", "round", "trunc"), "Identity")


def real_steps(draft: Draft, lengths: Term, steps: int) -> str:
    """Booleans ``(N, T)`` that are false on the padding."""
    return draft.op("Less", draft.arange(steps), draft.op("Unsqueeze", draft.cast(lengths, INT64), [-1]))


def _checked_ids(draft: Draft, op: Op, ids: Term, lengths: Term | None, **_: Any) -> NodeInput:
    y = draft.cast(ids, INT64)
    if lengths is not None:
        y = draft.op("Where", real_steps(draft, lengths, ids.shape[1]), y, 0)
    return Term(draft.name_of(y), ids.shape, INT64)


def _step_mask(draft: Draft, op: Op, lengths: Term, steps: int) -> str:
    return draft.op("Unsqueeze", draft.to_float(real_steps(draft, lengths, steps)), [-1])


def _flat_positions(draft: Draft, op: Op, *indices: Term, sizes: Shape) -> Term:
    flat = draft.name_of(draft.cast(indices[0], INT64))  # Gather itself counts a negative position from the end
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = draft.op("Add", draft.op("Mul", flat, size), draft.op("Mod", draft.cast(index, INT64), size))
    return Term(flat, np.broadcast_shapes(*[index.shape for index in indices]), INT64)


def _floor_divide(draft: Draft, op: Op, a: Term, b: Term) -> str:
    return draft.op("Div", draft.op("Sub", a, draft.op("Mod", a, b)), b)


def _power_of_two(draft: Draft, exponent: Term) -> Term:
    power = draft.op("Round", draft.op("Pow", 2.0, draft.cast(exponent, np.dtype("float32"))))
    return exponent._replace(name=draft.op("Cast", power, to=exponent.dtype), values=None)


def _bitwise(combine: str, draft: Draft, op: Op, a: Term, b: Term) -> str:
    """Opset 17 has no bitwise operators, so this works bit by bit. A signed integer's top bit has a negative weight."""
    bits = np.arange(8 * a.dtype.itemsize)
    weights = np.left_shift(1, bits).astype(a.dtype).astype(INT64)

    def bits_of(x: Term) -> str:
        wide = draft.op("Unsqueeze", draft.cast(x, INT64), [-1])
        lower = draft.op("GreaterOrEqual", draft.op("Mod", wide, 2 << bits[:62]), 1 << bits[:62])
        if len(bits) <= 62:
            return lower
        is_negative = draft.op("Less", wide, 0)
        offset = draft.op("Where", is_negative, -(1 << 62), 1 << 62)
        return draft.op("Concat", lower, draft.op("GreaterOrEqual", wide, offset), is_negative, axis=-1)

    chosen = draft.cast(draft.op(combine, bits_of(a), bits_of(b)), INT64)
    return draft.op("Cast", draft.op("MatMul", chosen, weights), to=a.dtype)


def _sum(draft: Draft, op: Op, x: Term, axis: tuple[int, ...], keepdims: bool) -> str:
    return draft.op("Cast", draft.op("ReduceSum", draft.cast(x, INT64), axis), to=x.dtype)


def _order(draft: Draft, op: Op, x: Term, axis: int, descending: bool) -> str:
    return draft.op_with_outputs(2, "TopK", x, [x.shape[axis]], axis=axis, largest=int(descending))[1]


def _searchsorted(draft: Draft, op: Op, ordered: Term, x: Term, side: str) -> str:
    before = draft.op("Less" if side == "left" else "LessOrEqual", ordered, draft.op("Unsqueeze", x, [-1]))
    return draft.op("ReduceSum", draft.cast(before, INT64), [-1], keepdims=0)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"bitwise_{name}": functools.partial(_bitwise, name.title()) for name in ("and", "or", "xor")},
    "argmax": lambda draft, op, x, axis, keepdims: draft.op("ArgMax", x, axis=axis),
    "argmin": lambda draft, op, x, axis, keepdims: draft.op("ArgMin", x, axis=axis),
    "checked_ids": _checked_ids,
    "checked_lengths": lambda draft, op, lengths, what, steps: draft.cast(lengths, op.outputs[0].dtype),
    "cumsum": lambda draft, op, x, axis: draft.op("Cast", draft.op("CumSum", draft.cast(x, INT64), axis), to=x.dtype),
    "flat_positions": _flat_positions,
    "floor_divide": _floor_divide,
    "invert": lambda draft, op, x: draft.op("Sub", np.array(-1).astype(x.dtype), x),
    "left_shift": lambda draft, op, a, b: draft.op("Mul", a, _power_of_two(draft, b)),
    "lengths_if_ragged": lambda draft, op, lengths, steps: lengths,
    "max": lambda draft, op, x, axis, keepdims: draft.op("ReduceMax", x, axes=axis),
    "min": lambda draft, op, x, axis, keepdims: draft.op("ReduceMin", x, axes=axis),
    "right_shift": lambda draft, op, a, b: _floor_divide(draft, op, a, _power_of_two(draft, b)),
    "searchsorted": _searchsorted,
    "trimmed_lengths": lambda draft, op, lengths, count: draft.op("Sub", lengths, np.array(count, lengths.dtype)),
    "stable_order": _order,
    "step_mask": _step_mask,
    "sum": _sum,
    "take": lambda draft, op, table, ids, axis: draft.op("Gather", table, ids, axis=axis),
    "whole_numbers": lambda draft, op, x, what, to: draft.cast(x, to),
    "where": lambda draft, op, condition, a, b: elementwise.FORMULAS["where"](draft, condition, a, b),
}
_NUMPY_NAMES = {"absolute": "abs", "power": "pow"}


def writer_of(name: str) -> Callable[..., Any] | None:
    """The writer for the host function of that name, if it has one."""
    name = _NUMPY_NAMES.get(name, name)
    if name in _FUNCTIONS:
        return lambda draft, op, *inputs: _FUNCTIONS[name](draft, op, *inputs, **op.primitive.options)
    if name in elementwise.COMPARISONS:
        return lambda draft, op, *inputs: elementwise.COMPARISONS[name](draft, *[draft.cast(x, INT64) for x in inputs])
    if name in _OPERATORS:
        return lambda draft, op, *inputs: draft.op(_OPERATORS[name], *inputs)
    return None
