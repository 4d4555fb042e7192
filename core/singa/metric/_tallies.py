"""What is kept of a batch for each kind of metric. Tallies of batches and of ranks join into that of the whole set."""

import math
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from singa.ops.scores import Mean

Floats = NDArray[np.float64]


class Tally(Protocol):
    @property
    def value(self) -> float: ...

    def joined(self, other: Self) -> Self: ...


class Squares(NamedTuple):
    """For the root of the mean squared error."""

    rows: float
    errors: Floats
    """The sum of the squared errors in each column."""

    @property
    def value(self) -> float:
        return float(np.sqrt(self.errors / self.rows).mean()) if self.rows else math.nan

    def joined(self, other: Self) -> Self:
        return self._replace(rows=self.rows + other.rows, errors=self.errors + other.errors)


class Fit(NamedTuple):
    """For R². It keeps the targets' squared distances from their mean, which lose no digits if that mean is large."""

    rows: float
    errors: Floats
    means: Floats
    spreads: Floats

    @property
    def value(self) -> float:
        if self.rows < 2:
            return math.nan
        for_constants = np.where(self.errors > 0, 1.0, self.errors)
        return float(1 - np.divide(self.errors, self.spreads, out=for_constants, where=self.spreads != 0).mean())

    def joined(self, other: Self) -> Self:
        """By the pairwise rule of Chan, Golub and LeVeque (1979)."""
        rows, shift = self.rows + other.rows, other.means - self.means
        share = other.rows / rows if rows else 0.0
        spreads = self.spreads + other.spreads + shift**2 * self.rows * share
        return type(self)(rows, self.errors + other.errors, self.means + shift * share, spreads)


class Overlap(NamedTuple):
    """For F1 and IoU, which are both ``hits / (hits + miss_weight · misses)``."""

    counts: Floats
    """Three rows: for each class, how often it was rightly predicted, predicted at all, and the target."""
    miss_weight: float
    average: str
    counts_absent_classes: bool

    @property
    def value(self) -> float:
        counts = {"binary": self.counts[:, -1:], "micro": self.counts.sum(axis=1, keepdims=True)}
        hits, predicted, actual = counts.get(self.average, self.counts)
        whole = hits + self.miss_weight * (predicted + actual - 2 * hits)
        by_class = np.divide(hits, whole, out=np.zeros_like(hits), where=whole != 0)
        weights = actual if self.average == "weighted" else (whole != 0) | self.counts_absent_classes
        return float(np.average(by_class, weights=weights)) if weights.any() else 0.0

    def joined(self, other: Self) -> Self:
        return self._replace(counts=self.counts + other.counts)


class Ranking(NamedTuple):
    """For the area under the ROC curve, which takes every score."""

    blocks: list[Floats]
    """Each is ``(samples, 2, classes)``: the scores, and 1 for a positive or else 0."""

    @property
    def value(self) -> float:
        columns = np.concatenate(self.blocks).T
        areas = [_area(scores, positive) for scores, positive in columns if 0 < positive.sum() < len(positive)]
        return float(np.mean(areas)) if areas else math.nan

    def joined(self, other: Self) -> Self:
        blocks = [*self.blocks, *other.blocks]
        while len(blocks) > 1 and len(blocks[-2]) <= 2 * len(blocks[-1]):  # few blocks, and few copies of each sample
            blocks[-2:] = [np.concatenate(blocks[-2:])]
        return type(self)(blocks)


def _area(scores: Floats, positive: Floats) -> float:
    """The share of the pairs of a positive and a negative that are in the right order. A tie counts half."""
    if np.isnan(scores).any():
        return math.nan
    level = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(level, positive), np.bincount(level, 1 - positive)
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / (positives.sum() * negatives.sum()))


TALLIES: dict[str, Any] = {kind.__name__: kind for kind in (Mean, Squares, Fit, Overlap, Ranking)}
"""By the names under which checkpoints store them."""
