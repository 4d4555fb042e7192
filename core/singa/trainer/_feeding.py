"""From a reader's batches to a model's columns. Each error names the batch and the column at fault."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, tensor
from singa._blame import prefixed, warn
from singa.engine.device import HOST
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.reader import Pass, Share
from singa.tensor import Tensor
from singa.tensor.internal import wrap

Feeding: TypeAlias = Mapping[str, int] | Sequence[str] | None
Column: TypeAlias = NDArray[Any] | Tensor


class Fed(NamedTuple):
    """One rank's share of a batch, as the model takes it."""

    x: dict[str, Column]
    y: Column | None
    sample_weights: Column | None
    size: int
    """The number of samples in the whole batch, over all ranks."""
    first: int
    """The index of the share's first sample in the whole batch."""
    fraction: float
    """The share's part of the batch. At 0 it holds a dummy sample, so that this rank stays in step with the others."""
    where: str
    """The batch's name in errors."""


class Feeder:
    """Picks a batch's columns, and stacks each into an array.

    `places` maps names to the columns' indices. A sample with more than `width` columns gets a warning.
    """

    def __init__(self, places: dict[str, int], width: float) -> None:
        self._columns, self._expected_width = places, width
        self._fitting_shapes: list[tuple[int, ...]] | None = None
        """The shapes of the last tuple of arrays that passed unchanged. A batch with the same ones skips the checks."""

    def feed(self, batch: Any, where: str, current: Pass) -> Fed:
        """This rank's share. A whole batch is stacked before it is cut, so that all ranks pad sequences alike."""
        columns = self.columns(batch.batch if isinstance(batch, Share) else batch, where)
        found = sample_count(columns)
        size = _checks.integer(f"{where}: the share's size", batch.size) if isinstance(batch, Share) else found
        share = current.share(size)
        own = share.stop - share.start
        if found != own:
            if isinstance(batch, Share):
                raise ShapeError(f"{where}: this rank's share of {size} samples is {own}, but it has {found}.")
            columns = cut(columns, share)
        fraction = own / size if current.rank < size else 0.0
        return Fed(*self._roles(columns), size, share.start, fraction, where)

    def columns(self, batch: Any, where: str) -> dict[str, Column]:
        """A whole array for each name."""
        shapes = None
        if type(batch) is tuple and all([type(column) is np.ndarray for column in batch]):  # noqa: C419 - it is faster
            shapes = [column.shape for column in batch]
            if shapes == self._fitting_shapes:
                return {name: batch[place] for name, place in self._columns.items()}
        found = self._checked_columns(batch, where)
        if shapes and all(found[name] is batch[place] for name, place in self._columns.items()):
            self._fitting_shapes = shapes
        return found

    def _checked_columns(self, batch: Any, where: str) -> dict[str, Column]:
        if _is_whole_arrays(batch):
            self._check_width(batch, where, "it")
            found = {name: self._whole(batch[index], where, name) for name, index in self._columns.items()}
        else:
            found = self._stacked(batch, where)
        sizes = {name: column.shape[0] if column.shape else 0 for name, column in found.items()}
        first = next(iter(sizes))
        for name, column in found.items():
            with self._blaming(where, name):
                if not sizes[name]:
                    raise ShapeError(f"it has no samples; its shape is {column.shape}.")
                if sizes[name] != sizes[first]:
                    raise ShapeError(f"it has {sizes[name]} samples, but {self.title(first)} has {sizes[first]}.")
                found[name] = self._checked(name, column)
        return found

    @contextlib.contextmanager
    def explaining(self, x: Mapping[str, Column], where: str) -> Iterator[None]:
        """If the model refuses a batch, add the batch's name and the column at fault to the error."""
        try:
            yield
        except (ArgumentError, ArgumentTypeError) as error:
            with self._blaming(where, self._culprit(x)):
                raise error

    def title(self, name: str) -> str:
        return f"column {self._columns[name]}" + ("" if name.isdigit() else f" ({name})")

    # For each kind of model to decide

    def _roles(self, columns: dict[str, Column]) -> tuple[dict[str, Column], Column | None, Column | None]:
        """Sort the columns into inputs, labels and sample weights."""
        return columns, None, None

    def _checked(self, name: str, column: Column) -> Column:
        """Check or convert a column. To return it unchanged is to accept all later columns of its shape."""
        return column

    def _padded(self, name: str, arrays: list[NDArray[Any]], earlier: Mapping[str, Column]) -> Tensor | None:
        """Samples of unequal shapes as padded sequences, or None if they may not be sequences."""
        return tensor.from_sequences(arrays)

    def _culprit(self, x: Mapping[str, Column]) -> str | None:
        """The name of the column that made the model refuse `x`, if that can be told."""
        return None

    # Stacking

    def _blaming(self, where: str, name: str | None) -> contextlib.AbstractContextManager[None]:
        return prefixed(f"{where}, {self.title(name)}: " if name else f"{where}: ")

    def _whole(self, given: Any, where: str, name: str) -> Column:
        column: Column = _foreign.to_numpy(given)
        if column is not given and np.asarray(column).dtype.kind not in "fiub":
            with self._blaming(where, name):
                raise ArgumentTypeError(f"it must hold numbers only, got {_checks.kind_of(given)} of {column.dtype}.")
        return column

    def _check_width(self, sample: Sequence[Any], where: str, what: str) -> None:
        if len(sample) > self._expected_width:
            self._expected_width = math.inf  # warn only once
            read = ", ".join(map(self.title, self._columns))
            warn(
                f"{where}: {what} has {len(sample)} columns, but the net reads only {read}. "
                f"If that is meant, say so with feeding={self._columns}."
            )
        for name, index in self._columns.items():
            if index >= len(sample):
                raise ShapeError(f"{where}: {what} has {len(sample)} columns, so it lacks {self.title(name)}.")

    def _stacked(self, samples: Any, where: str) -> dict[str, Column]:
        if not isinstance(samples, list | tuple) or not samples:
            found = "an empty one" if isinstance(samples, list | tuple) else _checks.kind_of(samples)
            raise ArgumentTypeError(f"{where}: a batch is a list of samples or a tuple of arrays, got {found}.")
        width = max(self._columns.values(), default=math.inf) + 1
        for number, sample in enumerate(samples):
            if not isinstance(sample, list | tuple):
                raise ArgumentTypeError(
                    f"{where}: sample {number} must be a tuple of columns, got {_checks.kind_of(sample)}. "
                    "If the reader yields single samples, wrap it in reader.batch. Whole arrays go in a tuple."
                )
            if not width <= len(sample) <= self._expected_width:
                self._check_width(sample, where, f"sample {number}")
                width = max(self._columns.values()) + 1
        columns: dict[str, Column] = {}
        for name, index in self._columns.items():
            with self._blaming(where, name):
                items = [_foreign.to_numpy(sample[index]) for sample in samples]
                columns[name] = self._stack(name, items, columns)
        return columns

    def _stack(self, name: str, items: list[Any], earlier: Mapping[str, Column]) -> Column:
        with contextlib.suppress(ValueError):
            if (stacked := np.asarray(items)).dtype.kind in "fiub":
                return stacked
        arrays = [_numbers(item, number) for number, item in enumerate(items)]
        shapes = [array.shape for array in arrays]
        if all(shapes) and (padded := self._padded(name, arrays, earlier)) is not None:
            return padded
        usual = max(shapes, key=shapes.count)
        odd = next(number for number, shape in enumerate(shapes) if shape != usual)
        raise ShapeError(f"sample {odd} has shape {shapes[odd]}, but sample {shapes.index(usual)} has {usual}.")


class ModuleFeeder(Feeder):
    """Feeds a Module. With no feeding it takes as many columns as the first sample has, named by their indices."""

    def __init__(self, feeding: Feeding) -> None:
        super().__init__({} if feeding is None else places_of(feeding), math.inf)

    def _check_width(self, sample: Sequence[Any], where: str, what: str) -> None:
        if not self._columns:
            self._columns = {str(place): place for place in range(max(len(sample), 1))}
            self._expected_width = len(self._columns)
        super()._check_width(sample, where, what)


def sample_count(columns: Mapping[str, Column]) -> int:
    return int(next(iter(columns.values())).shape[0])


def cut(columns: Mapping[str, Column], part: slice) -> dict[str, Column]:
    pieces: dict[str, Column] = {}
    for name, column in columns.items():
        values, lengths = np.asarray(column)[part], getattr(column, "lengths", None)
        pieces[name] = values if lengths is None else wrap(values, HOST, lengths[part])
    return pieces


def _is_whole_arrays(batch: Any) -> bool:
    """A list usually holds samples. That of PyTorch's DataLoader holds a tensor for each column."""
    if isinstance(batch, list):
        return bool(batch) and all(_foreign.is_instance(item, "torch", "Tensor") for item in batch)
    return isinstance(batch, tuple) and bool(batch) and all(map(_foreign.is_array, batch))


def places_of(feeding: Any) -> dict[str, int]:
    if isinstance(feeding, list | tuple):
        feeding = {_checks.text("Each name in feeding", name): index for index, name in enumerate(feeding)}
    if not isinstance(feeding, Mapping):
        raise ArgumentTypeError(f"feeding must be a dict from names to columns, or a list of names, got {feeding!r}.")
    return {name: _checks.integer(f"feeding: the column of {name!r}", index, 0) for name, index in feeding.items()}


def _numbers(item: Any, number: int) -> NDArray[Any]:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(item)).dtype.kind in "fiub":
            return array
    raise ArgumentTypeError(f"sample {number} must be a number or a regular array of numbers, got {item!r:.80}.")
