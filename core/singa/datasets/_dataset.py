"""Labelled samples, and the batches that are cut from them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, reader
from singa.engine import random
from singa.errors import ArgumentError
from singa.reader.internal import Prefetchable

Indices: TypeAlias = NDArray[np.intp]
Batch: TypeAlias = tuple[Any, NDArray[Any]]
"""The inputs are a NumPy array, or a Tensor if they have lengths."""


class Dataset(ABC):
    """Samples that can be read in any order. For data that no loader reads, write a `reader.Source`."""

    _draws_per_sample = 0  # how many random numbers the augmentation of one sample needs
    _threads = 0  # how many batches are prepared at once in the background
    _weights: NDArray[np.float32] | None = None  # each sample's weight in the loss

    def __init__(self, count: int, input_shape: Sequence[int | None], classes: Sequence[str] | None) -> None:
        self.input_shape = tuple(input_shape)
        """The shape of one input."""
        self.classes = None if classes is None else list(classes)
        """The name of each label, or None if the targets are not classes."""
        self._members: Indices = np.arange(count)
        """This part's samples, as indices into the whole set. The parts of a `split` share all other storage."""

    def __len__(self) -> int:
        return len(self._members)

    def batches(self, batch_size: int, *, training: bool = False) -> "Batches":
        """A reader of ``(inputs, labels)`` batches, the last of which may be short. Sample weights are a third column.

        With `training`, the samples are shuffled and augmented. Both depend only on the seed and the number of the
        pass, so a resumed run, or one on more ranks, sees the same batches.
        """
        return Batches(self, _checks.integer("batch_size", batch_size), _checks.boolean("training", training))

    def split(self, fraction: float) -> tuple[Self, Self]:
        """Two datasets: the remaining samples, and a held-out `fraction`. The choice does not depend on the seed."""
        held_out = self._held_out(_checks.real("The validation split", fraction, above=0, below=1))
        if held_out.all() or not held_out.any():
            raise ArgumentError(f"A validation split of {fraction} leaves one part of {len(self)} samples empty.")
        rest, part = copy.copy(self), copy.copy(self)
        rest._members, part._members = self._members[~held_out], self._members[held_out]
        return rest, part

    def _held_out(self, fraction: float) -> NDArray[np.bool_]:
        """A mask of the samples that `split` holds out."""
        return np.isin(np.arange(len(self)), fixed_order(len(self))[: round(fraction * len(self))])

    def _extremes(self) -> Indices:
        """A few samples to try a net on: if possible, those with the lowest and the highest label."""
        return self._members[[0, -1]]

    def _not_finite(self) -> Indices:
        """The samples that hold a NaN or an infinity."""
        return self._members[:0]

    def _batch(self, samples: Indices, draws: NDArray[np.float64] | None) -> tuple[Any, ...]:
        batch = self._load(samples, draws)
        return batch if self._weights is None else (*batch, self._weights[samples])

    @abstractmethod
    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        """The batch of `samples`, which index the whole set. `draws` has a row of random numbers to augment each."""


def fixed_order(count: int) -> Indices:
    """A permutation of ``range(count)`` that does not depend on the seed."""
    return np.argsort(random.words(random.Draw(0, 0, 0), count), kind="stable")


class Batches(reader.Source, Prefetchable):
    """The reader that `Dataset.batches` returns. Each rank loads only its own share of a batch."""

    def __init__(self, data: Dataset, size: int, training: bool) -> None:
        self._data, self._size, self._training = data, size, training

    def __len__(self) -> int:
        return -(-len(self._data) // self._size)

    def read(self, current: reader.Pass) -> Iterator[reader.Share]:
        data, size = self._data, self._size
        order = current.permutation(len(data)) if self._training else np.arange(len(data))
        is_augmented = self._training and data._draws_per_sample > 0
        draws = current.uniform((len(data), data._draws_per_sample)) if is_augmented else None

        def load(start: int) -> reader.Share:
            whole = order[start : start + size]
            own = whole[current.share(len(whole))]
            return reader.Share(data._batch(data._members[own], None if draws is None else draws[own]), len(whole))

        starts, threads = range(current.skip * size, len(data), size), data._threads
        yield from reader.xmap_readers(load, lambda: starts, threads, 1, order=True)() if threads else map(load, starts)
