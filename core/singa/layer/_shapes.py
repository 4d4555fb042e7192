"""Sample shapes: a tensor's shape without its batch axis. A first axis of None stands for any number of steps."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from singa import _checks, graph
from singa._blame import warn
from singa.engine.specs import Shape
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.ops.scores import common_lengths

SampleShape: TypeAlias = tuple[Any, ...]

EITHER_END = 0, -1
"""Where an image's channels may be, for a layer that has no `data_format`."""


def parse_sample_shapes(owner: str, given: Any) -> list[SampleShape]:
    """One sample shape or a sequence of them, as a list."""
    if not isinstance(given, tuple | list):
        raise ArgumentTypeError(f"{owner}: a sample shape is a tuple such as (3, 32, 32) or (784,), got {given!r}.")
    if not given or not all(isinstance(item, tuple | list) for item in given):
        given = [given]
    what = f"{owner}: each axis of a sample shape"
    return [
        tuple(None if size is None and axis == 0 else _checks.integer(what, size) for axis, size in enumerate(shape))
        for shape in given
    ]


def fits(shape: SampleShape, sample: SampleShape) -> bool:
    return len(shape) == len(sample) and all(want in (None, got) for got, want in zip(shape, sample, strict=True))


def require_rank(owner: str, sample: SampleShape, ranks: tuple[int, ...], form: str) -> None:
    if len(sample) not in ranks:
        raise ShapeError(f"{owner}: expected samples of shape {form}, got {sample}.")


def the_one_shape(owner: str, shapes: Sequence[SampleShape]) -> SampleShape:
    if len(set(shapes)) > 1:
        raise ShapeError(f"{owner}: its inputs must have one shape, got {', '.join(map(str, shapes))}.")
    return shapes[0]


def mismatch(owner: str, shape: Shape, sample: SampleShape) -> ShapeError:
    """The error for an input of `shape` that does not fit `sample`, with a hint for the common mistakes."""
    batched = ", ".join(["N", *("T" if size is None else str(size) for size in sample)])
    hint = ""
    if len(sample) == 3 and len(shape) == 4 and (shape[-1], *shape[-3:-1]) == sample:
        hint = " Its channels come last; use x.transpose(0, 3, 1, 2)."
    elif len(sample) == 3 and sample == (1, *shape[1:]):
        hint = " It lacks the axis of channels; use x[:, None]."
    elif len(sample) == 2 and shape[2:] == sample[1:]:
        hint = " If axis 1 counts steps and may vary, give None for it in input_sample_shape."
    return ShapeError(f"{owner}: expected an input of shape ({batched}), got {shape}.{hint}")


def axis_of(owner: str, axis: int, sample: SampleShape) -> int:
    """`axis`, which counts the batch axis and may be negative, as a position in a batch of such samples."""
    rank = len(sample) + 1
    if not -rank <= axis < rank:
        raise ShapeError(f"{owner}: axis {axis} is out of range for a batch of samples of shape {sample}.")
    return axis % rank


def without_batch_axis(y: Array) -> Array:
    return graph.reshape(y, y.shape[1:]) if y.ndim > 1 and y.shape[0] == 1 else y


def keeps_steps(output: Any, source: Any) -> bool:
    """Whether `output` should get the lengths of `source`: it has none, and has the same batch size and steps."""
    return output.lengths is None and len(output.shape) >= 3 and output.shape[:2] == source.shape[:2]


def carrying_lengths(output: Any, source: Array) -> Any:
    if isinstance(output, Array) and keeps_steps(output, source):
        return graph.with_lengths(output, source.lengths)
    return output


def check_padding(owner: str, kind: str, padded: Sequence[Array], takes_steps: bool) -> None:
    """Require a stepwise layer's inputs to have equal lengths. For any other layer, warn if there is padding."""
    if takes_steps:
        common_lengths(owner, padded)
        return
    for x in padded:
        message = f"{owner}: {kind} ignores lengths, and takes the padding for data."
        graph.host(_warn_of_padding, [x.lengths], steps=x.shape[1], message=message)


def _warn_of_padding(lengths: Any, steps: int, message: str) -> None:
    if lengths.min() < steps:
        warn(message)
