"""Tallies: the sums that a metric keeps for a batch. Joining those of all batches and ranks gives the exact value."""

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
    """The tally of RMSE."""

    rows: float
    errors: Floats
    """The sum of the squared errors in each column."""

    @property
    def value(self) -> float:
        return float(np.sqrt(self.errors / self.rows).mean()) if self.rows else math.nan

    def joined(self, other: Self) -> Self:
        return self._replace(rows=self.rows + other.rows, errors=self.errors + other.errors)


class Fit(NamedTuple):
    """The tally of R². `spreads` sums the targets' squared deviations, which stay accurate if their mean is large."""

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
    """The tally of F1 and IoU, which are both ``hits / (hits + miss_weight · misses)``."""

    counts: Floats
    """A column for each class, and three rows: its correct predictions, all its predictions, and its targets."""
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
    """The tally of AUC, which needs every score."""

    blocks: list[Floats]
    """Each is ``(samples, 2, classes)``: the scores, and 1 for a positive or else 0."""

    @property
    def value(self) -> float:
        columns = np.concatenate(self.blocks).T
        areas = [_area(scores, positive) for scores, positive in columns if 0 < positive.sum() < len(positive)]
        return float(np.mean(areas)) if areas else math.nan

    def joined(self, other: Self) -> Self:
        blocks = [*self.blocks, *other.blocks]
        # Merging only blocks of similar size keeps their number, and the copies of each sample, logarithmic.
        while len(blocks) > 1 and len(blocks[-2]) <= 2 * len(blocks[-1]):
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
"""The tally classes, by the names under which checkpoints store them."""
