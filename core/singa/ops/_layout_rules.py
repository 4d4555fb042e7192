"""The gradients of the primitives that only move data about."""

from typing import Any

import numpy as np

from singa import graph
from singa.graph import Array, Visit


def _move(visit: Visit) -> list[Array]:
    (x,) = visit.inputs
    return [graph.move(visit.dys[0], x.device, x.dtype)]


def _permute(visit: Visit) -> list[Array]:
    return [graph.permute(visit.dys[0], tuple(np.argsort(visit.primitive.axes).tolist()))]


def _concat(visit: Visit) -> list[Array]:
    axis = visit.primitive.axis
    return graph.split(visit.dys[0], axis, [x.shape[axis] for x in visit.inputs])


def _split(visit: Visit) -> list[Array]:
    parts = [graph.zeros_like(y) if dy is None else dy for y, dy in zip(visit.outputs, visit.dys, strict=True)]
    return [graph.concat(parts, visit.primitive.axis)]


_RULES: dict[str, Any] = {
    "identity": lambda visit: visit.dys,
    "move": _move,
    "reshape": lambda visit: [graph.reshape(visit.dys[0], visit.inputs[0].shape)],
    "permute": _permute,
    "slice": lambda visit: [graph.place(visit.dys[0], visit.primitive.ranges, visit.inputs[0].shape)],
    "place": lambda visit: [graph.take_ranges(visit.dys[0], visit.primitive.ranges)],
    "concat": _concat,
    "split": _split,
}
graph.rules.update(_RULES)
