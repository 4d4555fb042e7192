"""Feeding a net, whose input layers say what shapes the columns must have."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import tensor
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.layer import Layer
from singa.layer.internal import kind_of, sample_shapes, takes_steps
from singa.net import FeedForwardNet, internal
from singa.net.internal import Port, wiring_of
from singa.tensor import Tensor
from singa.trainer._feeding import Column, Feeder, Feeding, places_of

LABEL, SAMPLE_WEIGHT = "label", "sample_weight"


class NetFeeder(Feeder):
    """Feeds a net. It picks the columns that `results` depend on, and with `labelled` those of the loss."""

    def __init__(self, net: FeedForwardNet, results: Sequence[Port], feeding: Feeding, *, labelled: bool) -> None:
        self._net, self._results = net, results
        self._inputs = {
            node.layer.name: node.layer for node in wiring_of(net).ancestors(tuple(results)) if node.is_input
        }
        known = [node.layer.name for node in wiring_of(net).inputs]
        if labelled and LABEL in known:
            raise ArgumentError(f"An input layer is called {LABEL!r}, which is the name of the loss's column.")
        needed = [*self._inputs, LABEL] if labelled else list(self._inputs)
        columns = places_of(feeding if feeding is not None else [*known, LABEL] if labelled else needed)
        for name in needed:
            if name not in columns:
                strays = [key for key in columns if key not in (*known, LABEL, SAMPLE_WEIGHT)]
                raise ArgumentError(
                    f"feeding has no column for {name!r}. The net needs {', '.join(map(repr, needed))}"
                    + (f", and has no input {strays[0]!r}." if strays else ".")
                )
        self._is_weighted = labelled and SAMPLE_WEIGHT in columns and SAMPLE_WEIGHT not in known
        needed += [SAMPLE_WEIGHT] * self._is_weighted
        # Spare columns get a warning only without a feeding. One is allowed, as samples for inference may have a label.
        super().__init__({name: columns[name] for name in needed}, len(known) + 1 if feeding is None else math.inf)

    def _roles(self, columns: dict[str, Column]) -> tuple[dict[str, Column], Column | None, Column | None]:
        x = {name: columns[name] for name in self._inputs}
        return x, columns.get(LABEL), columns[SAMPLE_WEIGHT] if self._is_weighted else None

    def _checked(self, name: str, column: Column) -> Column:
        if name in self._inputs:
            return _fitted(column, self._inputs[name])
        return _as_weights(column) if name == SAMPLE_WEIGHT else column

    def _padded(self, name: str, arrays: list[NDArray[Any]], earlier: Mapping[str, Column]) -> Tensor | None:
        if name in self._inputs:
            return tensor.from_sequences(arrays) if _takes_sequences(self._inputs[name], arrays[0].ndim) else None
        steps = [x.lengths for x in earlier.values() if isinstance(x, Tensor) and x.lengths is not None]
        if not steps:
            return None
        counts = np.array([len(array) for array in arrays])
        if not any(np.array_equal(lengths, counts) for lengths in steps):
            odd = int(np.argmax(steps[0] != counts))
            raise ShapeError(f"sample {odd} has {counts[odd]} labels for {steps[0][odd]} steps.")
        return tensor.from_sequences(arrays)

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


def _as_weights(column: Column) -> NDArray[Any]:
    weights = np.asarray(column)
    if weights.size != len(weights):
        raise ShapeError(f"each sample must have one weight, got shape {weights.shape[1:]}.")
    weights = weights.reshape(-1)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        raise ArgumentError(
            f"sample {valid.argmin()} has {weights[valid.argmin()]}; a weight is finite and at least 0."
        )
    return weights


def _takes_sequences(layer: Layer, axes: int) -> bool:
    """Whether the first of a sample's `axes` counts steps, and not features."""
    if not sample_shapes(layer):
        return True
    sample = sample_shapes(layer)[0]
    if axes == len(sample):
        return sample[0] is None or kind_of(layer) == "embedding" or (kind_of(layer) == "rnn" and axes == 2)
    return axes == 2 and len(sample) == 1 and takes_steps(layer, sample)


def _fitted(column: Column, layer: Layer) -> Column:
    """Reshape flat samples for `layer`, refuse samples with too few axes, and give sequences their lengths."""
    if not sample_shapes(layer) or getattr(column, "lengths", None) is not None:
        return column
    sample, found = sample_shapes(layer)[0], column.shape[1:]
    if found != sample and len(found) <= 1 and None not in sample and math.prod(found) == math.prod(sample):
        return np.asarray(column).reshape(-1, *sample)
    if len(found) < len(sample):
        cure = "" if found else " Each sample is a tuple of columns, so its values need a list or array of their own."
        raise ShapeError(f"expected samples of shape {sample}, got {found}.{cure}")
    if len(found) == len(sample) > 0 and sample[0] not in (None, found[0]) and _takes_sequences(layer, len(found)):
        return tensor.from_numpy(np.asarray(column), lengths=[found[0]] * column.shape[0])  # sequences of one length
    return column
