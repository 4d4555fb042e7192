"""Measuring a run's net on a part of its data."""

from collections.abc import Callable, Mapping
from typing import Any

from singa.datasets import Dataset, internal
from singa.event import TestResult
from singa.net import FeedForwardNet
from singa.net.internal import wiring_of


def feeding(net: FeedForwardNet, part: Dataset) -> list[str] | None:
    """The names of the columns in the part's batches, or None if they are just the inputs and the labels."""
    if not internal.is_weighted(part):
        return None
    return [*(node.layer.name for node in wiring_of(net).inputs), "label", "sample_weight"]


def measured(
    test: Callable[..., TestResult], net: FeedForwardNet, metrics: Mapping[str, Any], part: Dataset, batch_size: int
) -> TestResult:
    """Run `test` on the part's batches, with the net's metrics replaced by `metrics` meanwhile."""
    own, net.metric = net.metric, dict(metrics)
    try:
        return test(part.batches(batch_size), feeding=feeding(net, part))
    finally:
        net.metric = own
