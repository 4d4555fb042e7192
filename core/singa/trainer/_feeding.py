"""From a reader's batches to a net's inputs and labels. Whatever is wrong with one is told by batch and column."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, tensor
from singa._blame import prefixed
from singa.engine.device import HOST
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.layer import Layer
from singa.layer.internal import kind_of, sample_shapes, takes_steps
from singa.net import FeedForwardNet, internal
from singa.net._wiring import Port
from singa.net.internal import wiring_of
from singa.reader import Pass, Share
from singa.tensor import Tensor
from singa.tensor._tensor import wrap

LABEL = "label"

Feeding: TypeAlias = Mapping[str, int] | Sequence[str] | None
Column: TypeAlias = NDArray[Any] | Tensor


class Fed(NamedTuple):
    """One rank's share of a batch."""

    x: dict[str, Column]
    y: Column | None
    size: int
    """Of the global batch."""
    first: int
    """The place of its first sample in the global batch."""
    weight: float
    """Its fraction of the global batch; 0 if it is only a stand-in."""


class Feeder:
    """Picks and stacks the columns that `results` depend on."""

    def __init__(self, net: FeedForwardNet, results: Sequence[Port], feeding: Feeding, *, labelled: bool) -> None:
        self._net, self._results = net, results
        self._inputs = {
            node.layer.name: node.layer for node in wiring_of(net).ancestors(tuple(results)) if node.is_input
        }
        known = [node.layer.name for node in wiring_of(net).inputs]
        if labelled and LABEL in known:
            raise ArgumentError(f"An input layer is called {LABEL!r}, which is the name of the loss's column.")
        needed = [*self._inputs, LABEL] if labelled else list(self._inputs)
        columns = _columns(feeding if feeding is not None else [*known, LABEL] if labelled else needed)
        for name in needed:
            if name not in columns:
                strays = [key for key in columns if key not in (*known, LABEL)]
                raise ArgumentError(
                    f"feeding has no column for {name!r}. The net needs {', '.join(map(repr, needed))}"
                    + (f", and has no input {strays[0]!r}." if strays else ".")
                )
        self._columns = {name: columns[name] for name in needed}
        # Whoever gives a feeding has chosen the columns. Samples for inference may keep their label.
        self._expected_width = len(known) + 1 if feeding is None else math.inf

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
        x = {name: columns[name] for name in self._inputs}
        return Fed(x, columns.get(LABEL), size, share.start, own / size if current.rank < size else 0.0)

    def columns(self, batch: Any, where: str) -> dict[str, Column]:
        """A whole array for each input and for the label."""
        if _is_whole_arrays(batch):
            self._check_width(batch, f"{where}: it")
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
                if name in self._inputs:
                    found[name] = _fitted(column, self._inputs[name])
        return found

    @contextlib.contextmanager
    def explaining(self, x: Mapping[str, Column], where: str) -> Iterator[None]:
        """If the net refuses a batch, add which one it was, and the column."""
        try:
            yield
        except (ArgumentError, ArgumentTypeError) as error:
            with self._blaming(where, self._culprit(x)):
                raise error

    def title(self, name: str) -> str:
        return f"column {self._columns[name]} ({name})"

    def _culprit(self, x: Mapping[str, Column]) -> str | None:
        """Try each input on its own layer, then the net without its label."""
        trials: list[tuple[str | None, Sequence[Port]]] = [
            (name, wiring_of(self._net).node(name, "x").ports) for name in self._inputs
        ]
        trials.append((next(iter(x)) if len(x) == 1 else None, self._results))
        for name, results in trials:
            try:
                internal.infer(self._net, results, x)
            except (ArgumentError, ArgumentTypeError):
                return name
        return LABEL if LABEL in self._columns else None

    def _blaming(self, where: str, name: str | None) -> contextlib.AbstractContextManager[None]:
        return prefixed(f"{where}, {self.title(name)}: " if name else f"{where}: ")

    def _whole(self, given: Any, where: str, name: str) -> Column:
        column: Column = _foreign.to_numpy(given)
        if column is not given and np.asarray(column).dtype.kind not in "fiub":
            with self._blaming(where, name):
                raise ArgumentTypeError(f"it must hold numbers only, got {_checks.kind_of(given)} of {column.dtype}.")
        return column

    def _check_width(self, sample: Sequence[Any], what: str) -> None:
        if len(sample) > self._expected_width:
            self._expected_width = math.inf  # once is enough
            read = ", ".join(map(self.title, self._columns))
            warnings.warn(
                f"{what} has {len(sample)} columns, but the net reads only {read}. If that is meant, say so with "
                f"feeding={self._columns}.",
                stacklevel=2,
            )
        for name, index in self._columns.items():
            if index >= len(sample):
                raise ShapeError(f"{what} has {len(sample)} columns, so it lacks {self.title(name)}.")

    def _stacked(self, samples: Any, where: str) -> dict[str, Column]:
        if not isinstance(samples, list | tuple) or not samples:
            found = "an empty one" if isinstance(samples, list | tuple) else _checks.kind_of(samples)
            raise ArgumentTypeError(f"{where}: a batch is a list of samples or a tuple of arrays, got {found}.")
        width = max(self._columns.values()) + 1
        for number, sample in enumerate(samples):
            if not isinstance(sample, list | tuple):
                raise ArgumentTypeError(
                    f"{where}: sample {number} must be a tuple of columns, got {_checks.kind_of(sample)}. "
                    "If the reader yields single samples, wrap it in reader.batch. Whole arrays go in a tuple."
                )
            if not width <= len(sample) <= self._expected_width:
                self._check_width(sample, f"{where}: sample {number}")
        columns: dict[str, Column] = {}
        for name, index in self._columns.items():
            with self._blaming(where, name):
                items = [_foreign.to_numpy(sample[index]) for sample in samples]
                columns[name] = _stack(items, self._inputs.get(name), columns)
        return columns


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


def _columns(feeding: Any) -> dict[str, int]:
    if isinstance(feeding, list | tuple):
        feeding = {_checks.text("Each name in feeding", name): index for index, name in enumerate(feeding)}
    if not isinstance(feeding, Mapping):
        raise ArgumentTypeError(f"feeding must be a dict from names to columns, or a list of names, got {feeding!r}.")
    return {name: _checks.integer(f"feeding: the column of {name!r}", index, 0) for name, index in feeding.items()}


def _stack(items: list[Any], layer: Layer | None, inputs: Mapping[str, Column]) -> Column:
    """One array from the samples' values for `layer`, or from their labels. Unequal sequences are padded."""
    with contextlib.suppress(ValueError):
        if (stacked := np.asarray(items)).dtype.kind in "fiub":
            return stacked
    arrays = [_numbers(item, number) for number, item in enumerate(items)]
    shapes = [array.shape for array in arrays]
    steps = [x.lengths for x in inputs.values() if isinstance(x, Tensor) and x.lengths is not None]
    if all(shapes) and (_takes_sequences(layer, len(shapes[0])) if layer else steps):
        padded = tensor.from_sequences(arrays)
        if not layer and not any(np.array_equal(lengths, padded.lengths) for lengths in steps):  # type: ignore[arg-type]
            odd = int(np.argmax(steps[0] != padded.lengths))
            raise ShapeError(f"sample {odd} has {shapes[odd][0]} labels for {steps[0][odd]} steps.")
        return padded
    usual = max(shapes, key=shapes.count)
    odd = next(number for number, shape in enumerate(shapes) if shape != usual)
    raise ShapeError(f"sample {odd} has shape {shapes[odd]}, but sample {shapes.index(usual)} has {usual}.")


def _numbers(item: Any, number: int) -> NDArray[Any]:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(item)).dtype.kind in "fiub":
            return array
    raise ArgumentTypeError(f"sample {number} must be a number or a regular array of numbers, got {item!r:.80}.")


def _takes_sequences(layer: Layer, axes: int) -> bool:
    """Whether the first of a sample's `axes` counts steps, and not features."""
    if not sample_shapes(layer):
        return True
    sample = sample_shapes(layer)[0]
    if axes == len(sample):
        return sample[0] is None or kind_of(layer) == "embedding" or (kind_of(layer) == "rnn" and axes == 2)
    return axes == 2 and len(sample) == 1 and takes_steps(layer, sample)


def _fitted(column: Column, layer: Layer) -> Column:
    """Give flat samples their layer's shape, keep a batch from passing for one sample, and mark sequences."""
    if not sample_shapes(layer) or getattr(column, "lengths", None) is not None:
        return column
    sample, found = sample_shapes(layer)[0], column.shape[1:]
    if found != sample and len(found) <= 1 and None not in sample and math.prod(found) == math.prod(sample):
        return np.asarray(column).reshape(-1, *sample)
    if len(found) < len(sample):
        cure = "" if found else " Each sample is a tuple of columns, so its values need a list or array of their own."
        raise ShapeError(f"expected samples of shape {sample}, got {found}.{cure}")
    if len(found) == len(sample) > 0 and sample[0] not in (None, found[0]) and _takes_sequences(layer, len(found)):
        return tensor.from_numpy(np.asarray(column), lengths=[found[0]] * column.shape[0])  # equal only by chance
    return column
