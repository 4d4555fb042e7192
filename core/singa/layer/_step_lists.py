"""Converting between SINGA's list of steps, whose batch may shrink, and one padded array ``(N, T, features)``."""

from collections.abc import Sequence

import numpy as np

from singa import graph
from singa.engine.specs import Shape
from singa.errors import ShapeError
from singa.graph import Array


def check(what: str, shapes: Sequence[Shape], width: int) -> None:
    for step, shape in enumerate(shapes):
        if len(shape) != 2 or shape[1] != width or not shape[0]:
            raise ShapeError(f"{what} at step {step} must have shape (batch, {width}), got {shape}.")
        if step and shape[0] > shapes[step - 1][0]:
            raise ShapeError(
                f"{what} grows from {shapes[step - 1][0]} rows to {shape[0]} at step {step}. "
                "Sort the sequences, longest first."
            )


def pad(steps: Sequence[Array]) -> Array:
    first, batches = steps[0], [step.shape[0] for step in steps]
    (batch, width), parts = first.shape, list[Array]()
    for step, rows in zip(steps, batches, strict=True):
        parts += [step, graph.full((batch - rows, width), 0.0, first.dtype, first.device)]
    padded = graph.permute(graph.reshape(graph.concat(parts, 0), (len(steps), batch, width)), (1, 0, 2))
    return graph.with_lengths(padded, graph.constant((np.arange(batch)[:, None] < batches).sum(1, dtype=np.int32)))


def unpad(padded: Array, batches: Sequence[int]) -> list[Array]:
    batch, steps, width = padded.shape
    by_step = graph.reshape(graph.permute(padded, (1, 0, 2)), (steps * batch, width))
    sizes = [(size, is_real) for rows in batches for size, is_real in ((rows, True), (batch - rows, False)) if size]
    pieces = graph.split(by_step, 0, [size for size, _ in sizes])
    return [piece for piece, (_, is_real) in zip(pieces, sizes, strict=True) if is_real]
