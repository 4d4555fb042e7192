"""The forward and backward pass of a step that is split over accumulated batches, over ranks, or both."""

import contextlib
import itertools
from collections.abc import Sequence

from singa import graph
from singa.checkpoint.internal import streams_of
from singa.distributed.internal import Exchange, MpiWorld, Topic, World
from singa.engine import random
from singa.net.internal import Trained
from singa.tensor import RowSparseTensor, Tensor
from singa.tensor.internal import add_gradients, empty_tensor
from singa.trainer._feeding import Fed, Feeder
from singa.trainer._objective import Objective
from singa.trainer._totals import Totals


class SplitStep:
    """Computes the gradients and figures that one pass over all the samples would, with the same random masks."""

    def __init__(self, world: World, objective: Objective) -> None:
        self._world, self._objective = world, objective
        self._exchange = Exchange(world) if isinstance(world, MpiWorld) else None

    def __call__(self, feeder: Feeder, parts: Sequence[Fed]) -> Trained:
        """`parts` are this rank's shares of the step's batches."""
        world, exchange, totals = self._world, self._exchange, Totals()
        self._size, self._divisor = sum(fed.size for fed in parts), 0.0
        self._sums: dict[int, Tensor] = {}
        with world.lockstep() if isinstance(world, MpiWorld) else contextlib.nullcontext(), graph.Changes() as changes:
            if exchange:
                exchange.lay_out(self._objective.parameters)
            self._run_parts(feeder, parts, totals)
            if exchange:
                for index, gradient in self._sums.items():  # only earlier parts had a gradient for these
                    exchange.put(index, gradient)
                self._sums = exchange.finish()
                exchange.average_statistics(sum(fed.fraction * fed.size for fed in parts) / self._size)
                totals = totals.of_all_ranks(world, Topic.FINISHING_A_STEP)
        if totals.cost.count not in (0, self._divisor):
            factor = self._divisor / totals.cost.count
            self._sums = {index: _scaled(gradient, factor) for index, gradient in self._sums.items()}
        absent = empty_tensor()
        gradients = [self._sums.pop(index, absent) for index in range(len(self._objective.parameters))]
        return Trained(gradients, totals.cost, totals.figures, changes.undo)

    def _run_parts(self, feeder: Feeder, parts: Sequence[Fed], totals: Totals) -> None:
        # Like the ranks, each part makes the same draws, and takes its own samples' slice of them.
        streams = streams_of(self._objective.model).values() if len(parts) > 1 else ()
        starts = [(stream, stream.calls) for stream in streams]
        for fed, offset in zip(parts, sample_offsets(parts), strict=True):
            self._fed, sends = fed, self._exchange and fed is parts[-1]
            for stream, calls in starts:
                stream.calls = calls
            with feeder.explaining(fed.x, fed.where), random.batch_offset(offset):
                own = self._objective.train(fed, self._divisor_for, self._send if sends else None)
            for index, gradient in () if sends else enumerate(own.gradients):
                if not gradient.is_empty():
                    self._sums[index] = self._with_earlier_parts(index, gradient)
            if fed.fraction:
                totals.add(own.cost, own.figures)

    def _divisor_for(self, count: float) -> float:
        """The number of losses in the whole step, estimated from the first part. `__call__` corrects any error."""
        fed = self._fed
        if not self._divisor:
            (first,) = self._world.sums(Topic.STARTING_A_STEP, count if fed.fraction else 0)
            self._divisor = (first or fed.size) * (self._size / fed.size)
        return self._divisor if fed.fraction else 0.0

    def _send(self, index: int, gradient: Tensor) -> None:
        assert self._exchange
        self._exchange.put(index, self._with_earlier_parts(index, gradient))

    def _with_earlier_parts(self, index: int, gradient: Tensor) -> Tensor:
        return add_gradients([self._sums.pop(index), gradient]) if index in self._sums else gradient


def sample_offsets(parts: Sequence[Fed]) -> list[int]:
    """Where each share starts among all the samples of the step. Random masks depend on it."""
    starts = itertools.accumulate((fed.size for fed in parts), initial=0)
    return [start + fed.first for start, fed in zip(starts, parts, strict=False)]


def _scaled(gradient: Tensor, factor: float) -> Tensor:
    if isinstance(gradient, RowSparseTensor) and gradient.is_sparse:
        return RowSparseTensor(gradient.rows, gradient.values * factor, gradient.shape, gradient.device)
    return gradient * factor
