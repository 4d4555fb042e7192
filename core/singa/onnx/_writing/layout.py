"""Writing the primitives that rearrange data. Weights are joined, split and reshaped here, and not in the graph."""

from typing import Any

import numpy as np

from singa.graph import Op
from singa.onnx._writing.draft import INT64, Draft, Term, file_dtype


def _slice(draft: Draft, op: Any, x: Term) -> str:
    cut = {axis: part for axis, part in enumerate(op.primitive.ranges) if part != range(x.shape[axis])}
    starts, steps = [part.start for part in cut.values()], [part.step for part in cut.values()]
    stops = [np.iinfo(INT64).min if part.stop < 0 else part.stop for part in cut.values()]
    return draft.op("Slice", x, starts, stops, list(cut), steps)


def _place(draft: Draft, op: Any, x: Term) -> str | Term:
    y, shape = draft.name_of(x), list(x.shape)
    for axis, (part, size) in enumerate(zip(op.primitive.ranges, op.primitive.shape, strict=True)):
        if part != range(size):
            positions = draft.op("Range", part.start, part.stop, part.step)
            grid = draft.op("Expand", draft.op("Reshape", positions, [-1, *[1] * (len(shape) - axis - 1)]), shape)
            shape[axis] = size
            y = draft.op("ScatterElements", draft.full(tuple(shape)), grid, y, axis=axis)
    return y


def _concat(draft: Draft, op: Any, *parts: Term) -> str | Term:
    known = [x.values for x in parts if x.values is not None]
    if len(known) == len(parts) and parts[0].dtype.kind == "f":
        return draft.constant(np.concatenate(known, op.primitive.axis))
    return draft.op("Concat", *parts, axis=op.primitive.axis)


def _split(draft: Draft, op: Any, x: Term) -> list[str] | list[Term]:
    sizes, axis = op.primitive.sizes, op.primitive.axis
    if x.values is not None and x.dtype.kind == "f":
        return list(map(draft.constant, np.split(x.values, np.cumsum(sizes[:-1]), axis)))
    return draft.op_with_outputs(len(sizes), "Split", x, sizes, axis=axis)


def _reshape(draft: Draft, op: Op, x: Term) -> Term:
    return draft.reshape(x, op.outputs[0].shape)


WRITERS: dict[str, Any] = {
    "concat": _concat,
    "identity": lambda draft, op, *inputs: list(inputs),
    "move": lambda draft, op, x: draft.cast(x, file_dtype(op.outputs[0].dtype)),
    "permute": lambda draft, op, x: draft.op("Transpose", x, perm=op.primitive.axes),
    "place": _place,
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
}
