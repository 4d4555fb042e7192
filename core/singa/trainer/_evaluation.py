"""Measuring a model over a reader."""

import contextlib
from collections.abc import Callable
from typing import Any

from singa import graph
from singa.checkpoint.internal import GlobalGenerators
from singa.distributed.internal import Topic, world
from singa.engine import random
from singa.errors import ArgumentError
from singa.event import TestResult
from singa.layer import Module
from singa.net import FeedForwardNet
from singa.reader import Pass, Reader
from singa.reader.internal import require_reader
from singa.trainer._feeding import Feeding
from singa.trainer._objective import Objective, objective_of
from singa.trainer._pipeline import pending_batches
from singa.trainer._totals import Totals, values_of


class CutShort(BaseException):
    """A signal has ended a measurement, on all ranks. Like KeyboardInterrupt, it passes ``except Exception``."""


def evaluate(net: FeedForwardNet | Module, reader: Reader, feeding: Feeding = None) -> TestResult:
    """The mean cost and the metrics of `net` over a reader of batches, in evaluation mode. Ranks share the work."""
    return measure(objective_of("evaluate: net", net), reader, feeding, random.fill_stream().seed)


def measure(
    objective: Objective,
    reader: Reader,
    feeding: Feeding,
    seed: int,
    give_up: Callable[[], object] = lambda: False,
    set_up: Callable[[Any], None] | None = None,
) -> TestResult:
    """`evaluate`, which raises `CutShort` once ``give_up()`` is true. `set_up` gets each batch's inputs first."""
    require_reader("reader", reader)
    feeder, job = objective.feeder(feeding), world()
    if job.size > 1:  # the shares of a shuffled reader fit together only if all ranks shuffle alike
        seed, generators = job.broadcast(Topic.TESTING, (seed, GlobalGenerators.capture()))
        if job.rank:
            generators.restore()
    current, totals = Pass(seed, rank=job.rank, ranks=job.size), Totals()
    is_empty, given_up = True, False
    items = pending_batches(reader, current, feeder, objective.device, "Test batch")
    with contextlib.closing(items), graph.Changes() as changes:
        for pending in filter(None, items):
            is_empty = False
            if given_up := bool(give_up()):
                break
            fed = pending()
            with feeder.explaining(fed.x, fed.where), random.batch_offset(fed.first):
                if set_up:
                    set_up(fed.x)
                if fed.fraction:
                    totals.add(*objective.evaluate(fed))
    changes.undo()  # a Module may draw random numbers here too, and a test must not change the training's
    if is_empty:
        raise ArgumentError("The test reader gave no batches. It must return a fresh iterable at each call.")
    if job.sums(Topic.TESTING, given_up)[0]:
        raise CutShort
    totals = totals.of_all_ranks(job, Topic.TESTING)
    if not totals.cost.count:
        raise ArgumentError(
            "The test set has nothing to measure: each of its labels is the loss's ignore_index, or has the weight 0."
        )
    return TestResult(values_of(totals.figures), totals.cost.value)
