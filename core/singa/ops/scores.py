"""What losses and metrics share: a net's output as a matrix with a row for each prediction, and its targets."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import graph
from singa.engine import dispatch, registry
from singa.engine.device import Device
from singa.engine.plugin import Engine
from singa.engine.specs import Shape, Spec
from singa.errors import ShapeError
from singa.graph import Array
from singa.tensor import compute, convert
from singa.tensor.internal import FLOAT32, INT32, host_values

__all__: list[str] = []


class Mean(NamedTuple):
    """A mean as its total and count, so that it can be combined with those of other batches and ranks."""

    total: float
    count: float  # type: ignore[assignment]

    @property
    def value(self) -> float:
        return self.total / self.count if self.count else 0.0

    def joined(self, other: Mean) -> Mean:
        return Mean(self.total + other.total, self.count + other.count)


class Scores:
    """A net's output `x`, seen as a matrix with a row for each prediction, and its target `y`.

    * ``(K,)`` is one row, ``(N, K)`` has N rows, and sequences ``(N, T, K)`` have N·T.
    * Images ``(N, K, H, W)`` have a row for each image, or with `per_pixel` for each pixel. If `per_pixel` is None,
      they have a row for each pixel if `y` has a label for each.
    * With `classes`, the columns are classes. Then ``(N, K, 1)`` is N rows of K, as global pooling leaves them,
      since rows of one class would make no sense.
    """

    def __init__(self, owner: str, x: Any, y: Any, *, classes: bool = False, per_pixel: bool | None = False) -> None:
        self.owner, x = owner, _with_an_axis(graph.as_array(f"{owner}: x", x, copy=False))
        self.x = _floats(x)
        self.y = None if y is None else _with_an_axis(graph.as_array(f"{owner}: y", y, copy=False))
        shape = self.given_shape = x.shape
        if not x.size:
            raise ShapeError(f"{owner}: x is empty; its shape is {shape}.")
        self.has_pixels = len(shape) == 4 and shape[2:] != (1, 1)
        if per_pixel is None:
            per_pixel = self.has_pixels and self.y is not None and self.y.shape == (shape[0], *shape[2:])
        self.per_pixel = per_pixel and len(shape) == 4
        if self.per_pixel:
            self.x = graph.permute(self.x, (0, 2, 3, 1))
            if self.y is not None and self.y.shape == shape:
                self.y = graph.permute(self.y, (0, 2, 3, 1))
        by_sample = not self.per_pixel and (len(shape) > 3 or (classes and shape[2:] == (1,)))
        self.leading: Shape = shape[:1] if by_sample else self.x.shape[:-1] or (1,)
        self.rows = math.prod(self.leading)
        self.columns = x.size // self.rows
        self.device, self.dtype = x.device, compute.NAMES[self.x.dtype]
        self.keep: Array | None = None
        """A mask of the rows: 1 for a row that counts, and 0 for a padded or ignored one. None if all count."""
        lengths = common_lengths(owner, [x, self.y]) if len(self.leading) == 2 else None
        if lengths is not None and lengths.shape[0] == shape[0]:
            self.keep = graph.host(_real_rows, [lengths], (self.rows,), INT32, steps=shape[1])

    @property
    def target(self) -> Array:
        return graph.as_array(f"{self.owner}: y", None) if self.y is None else self.y

    @property
    def has_labels(self) -> bool:
        """Whether the target has one class index for each row."""
        shape = self.target.shape
        return shape == self.leading or _without_ones(shape) in map(_without_ones, (self.leading, (self.rows,)))

    def labels(self, ignore_index: int | None) -> Array:
        """The checked class indices. Rows with `ignore_index` stop counting, and uncounted rows get class 0."""
        if ignore_index is not None:
            self.keep = graph.host(_not_ignored, [self.target, self.keep], (self.rows,), INT32, index=ignore_index)
        what = f"{self.owner}: labels"
        options = {"what": what, "leading": self.leading, "classes": self.columns}
        return graph.host(_checked_labels, [self.target, self.keep], (self.rows,), INT32, **options)

    def require_matrix_target(self, or_labels: bool = False) -> None:
        shapes = self.x.shape, (self.rows, self.columns)
        if not self.target.size or _without_ones(self.target.shape) not in map(_without_ones, shapes):
            labels = f"class indices of shape {self.leading}, or " if or_labels else ""
            found = self.target.shape if self.target.size else "an empty one"
            raise ShapeError(f"{self.owner}: y must be {labels}of x's shape {self.given_shape}, got {found}.")

    def matrix_target(self) -> Array:
        """The target as a matrix like the scores."""
        self.require_matrix_target()
        return graph.reshape(graph.move(self.target, self.device, self.x.dtype), (self.rows, self.columns))

    def count(self) -> Array:
        """An array that holds the number of rows that count, as a Python number."""
        return graph.host_object(self.rows) if self.keep is None else graph.host(convert.total, [self.keep])

    def by_row(self, spec: Spec, *arguments: Array | None, is_loss: bool = False) -> Array:
        """The result of a loss's or a metric's kernel: a number for each row."""
        x = self.x if is_loss else graph.stop_gradient(self.x)
        engine = dispatch.current_engine(self.device)
        return graph.kernel(_call(spec, engine, self.device, self.rows, self.columns, is_loss), x, *arguments)[0]


@functools.lru_cache(maxsize=1024)
def _call(spec: Spec, engine: Engine, device: Device, rows: int, columns: int, is_loss: bool) -> graph.KernelCall:
    return graph.KernelCall(spec, engine, device, (rows,), (rows, columns), has_backward=is_loss, takes_scale=is_loss)


registry.cache_clearers.append(_call.cache_clear)


@graph.traced
def _counted_rows(owner: str, x: Any, y: Any) -> tuple[Shape, Array | None]:
    scores = Scores(owner, x, y)
    return scores.leading, scores.keep


def counted_rows(owner: str, x: Any, y: Any) -> tuple[Shape, NDArray[np.bool_] | None]:
    """The leading axes of the scores, and which rows count if some do not. For users' losses and metrics."""
    leading, keep = _counted_rows(owner, x, y)
    return leading, None if keep is None else np.asarray(keep, bool)


def mean_of_rows(owner: str, values: Any, leading: Shape, keep: NDArray[np.bool_] | None) -> Mean:
    """The mean of what a user's `forward` returned. With a value for each row, it is over the rows that count."""
    flat = host_values(f"{owner}: the result of forward", values).astype(np.float64).reshape(-1)
    if flat.size != math.prod(leading):
        return Mean(float(flat.mean()) * leading[0], leading[0])
    counted = flat if keep is None else flat[keep]
    return Mean(float(counted.sum()), counted.size)


def mean_of(values: NDArray[Any], count: float) -> Mean:
    return Mean(convert.total(values), count)


def common_lengths(owner: str, arrays: Sequence[Array | None]) -> Array | None:
    """The lengths that `arrays` have, or None if none has any. Lengths that differ are an error."""
    found = [x.lengths for x in arrays if x is not None and x.lengths is not None]
    for other in found[1:]:
        if other is not found[0]:
            graph.host(_require_same_lengths, [found[0], other], owner=owner)
    return found[0] if found else None


def _require_same_lengths(first: NDArray[Any], second: NDArray[Any], owner: str) -> None:
    if not np.array_equal(first, second):
        raise ShapeError(f"{owner}: its inputs are sequences of different lengths, {first} and {second}.")


def _with_an_axis(x: Array) -> Array:
    return x if x.shape else graph.reshape(x, (1,))


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" else graph.move(x, x.device, FLOAT32)


def _real_rows(lengths: NDArray[np.int32], steps: int) -> NDArray[np.int32]:
    return convert.real_steps(lengths, steps).reshape(-1).astype(np.int32)


def _not_ignored(labels: NDArray[Any], keep: NDArray[np.int32] | None, index: int) -> NDArray[np.int32]:
    wanted: NDArray[np.int32] = (labels.reshape(-1) != index).astype(np.int32)
    return wanted if keep is None else wanted & keep


def _checked_labels(
    labels: NDArray[Any], keep: NDArray[np.int32] | None, what: str, leading: Shape, classes: int
) -> NDArray[np.int32]:
    labels = labels.reshape(leading)
    return convert.indices(what, labels if keep is None else np.where(keep.reshape(leading), labels, 0), classes)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
