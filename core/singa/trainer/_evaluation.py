"""Measuring a net over a reader."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from singa.callback.internal import metric_names
from singa.distributed._world import Topic, world
from singa.engine import random
from singa.errors import ArgumentError, ArgumentTypeError
from singa.event import TestResult
from singa.net import FeedForwardNet, internal
from singa.net.internal import wiring_of
from singa.ops.scores import Mean
from singa.reader import Pass, Reader
from singa.reader._source import batches, require_reader
from singa.trainer._feeding import Feeder, Feeding
from singa.trainer._generators import GlobalGenerators


class CutShort(BaseException):
    """A measurement was given up, on all ranks. Like KeyboardInterrupt, it is no error for a callback to catch."""


@dataclass
class Totals:
    """The cost and the metric, added up over batches."""

    cost: Mean = Mean(0, 0)  # noqa: RUF009 - it is immutable
    metric: Mean = Mean(0, 0)  # noqa: RUF009

    def add(self, cost: Mean | None, metric: Mean | None) -> None:
        if cost:
            self.cost = Mean(self.cost.total + cost.total, self.cost.count + cost.count)
        if metric:
            self.metric = Mean(self.metric.total + metric.total, self.metric.count + metric.count)


def named_metric(net: FeedForwardNet, metric: Mean | None) -> dict[str, float]:
    return dict.fromkeys(metric_names(net), metric.value) if metric else {}


def require_net_with_loss(what: str, net: Any) -> FeedForwardNet:
    if not isinstance(net, FeedForwardNet):
        raise ArgumentTypeError(f"{what} must be a FeedForwardNet with a loss, got {net!r}.")
    if net.loss is None:
        raise ArgumentError(f"{what} has no loss. Give the net one: FeedForwardNet(loss.SoftmaxCrossEntropy()).")
    return net


def evaluate(net: FeedForwardNet, reader: Reader, feeding: Feeding = None) -> TestResult:
    """The mean cost and metric of `net` over a reader of batches, in evaluation mode. Ranks share the work."""
    return measure(require_net_with_loss("evaluate: net", net), reader, feeding, random.fill_stream().seed)


def measure(
    net: FeedForwardNet, reader: Reader, feeding: Feeding, seed: int, give_up: Callable[[], object] = lambda: False
) -> TestResult:
    """It asks `give_up` before each batch."""
    require_reader("reader", reader)
    feeder, job = Feeder(net, [wiring_of(net).output()], feeding, labelled=True), world()
    if job.size > 1:  # the shares of a shuffled reader fit together only if all ranks shuffle alike
        seed, generators = job.broadcast(Topic.TESTING, (seed, GlobalGenerators.capture()))
        if job.rank:
            generators.reinstate()
    current, totals, count = Pass(seed, rank=job.rank, ranks=job.size), Totals(), 0
    given_up = False
    with contextlib.closing(batches(reader, current)) as items:
        for count, batch in enumerate(items, 1):
            if given_up := bool(give_up()):
                break
            where = f"Test batch {count - 1}"
            fed = feeder.feed(batch, where, current)
            if fed.weight:
                with feeder.explaining(fed.x, where):
                    totals.add(*internal.evaluate(net, fed.x, fed.y))
    if not count:
        raise ArgumentError("The test reader gave no batches. It must return a fresh iterable at each call.")
    quitters, *sums = job.sums(Topic.TESTING, given_up, *totals.cost, *totals.metric)
    if quitters:
        raise CutShort
    if not Mean(*sums[:2]).count:
        raise ArgumentError("The test set has nothing to measure: each of its labels is the loss's ignore_index.")
    return TestResult(named_metric(net, Mean(*sums[2:])), Mean(*sums[:2]).value)
