"""One forward and backward pass over a global batch, of which each rank has a share."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.distributed._world import MpiWorld, Topic
from singa.engine.device import HOST, Array
from singa.net import FeedForwardNet, internal
from singa.net._net import Trained
from singa.ops.scores import Mean
from singa.tensor import RowSparseTensor, Tensor, _arrays
from singa.tensor._sparse import add_gradients
from singa.tensor._tensor import empty_tensor, wrap
from singa.tensor.internal import storage_of

# Large enough to be worth a message, and small enough that most are under way before the backward pass ends.
BUCKET_BYTES = 1 << 20


class _Bucket:
    """Dense tensors that travel as one message. It ends with a flag for each, to tell an absent one from zeros."""

    def __init__(self, models: dict[int, Tensor]) -> None:
        self.models = models
        ends = np.cumsum([model.size() for model in models.values()]).tolist()
        dtype = np.result_type(np.float32, *{model._storage.array.dtype for model in models.values()})
        self._message: NDArray[Any] = HOST.empty((ends[-1] + len(models),), dtype)
        *parts, self._flags = np.split(self._message, ends)
        self._parts = {slot: part.reshape(models[slot].shape) for slot, part in zip(models, parts, strict=True)}
        self.missing = set(models)

    def put(self, slot: int, value: Tensor) -> None:
        part = self._parts[slot]
        part[...] = value.device.to_host(value._array()).reshape(part.shape)
        self.missing.remove(slot)

    def seal(self) -> NDArray[Any]:
        """The message. The bucket is then ready for the next step."""
        for slot in self.missing:
            self._parts[slot].fill(0)
        self._flags[:] = [slot not in self.missing for slot in self.models]
        self.missing = set(self.models)
        return self._message

    def sums(self) -> Iterator[tuple[int, Array]]:
        """Each on its model's device. On the host they are views, good until the next `put`."""
        for (slot, model), flag in zip(self.models.items(), self._flags.tolist(), strict=True):
            if flag:
                yield slot, _arrays.moved(self._parts[slot], HOST, model.device, model._storage.array.dtype)


class _Gradients:
    """Sums the gradients over the ranks while the backward pass is still finding more.

    Buckets leave in a fixed order, from the last parameter to the first, because the order in which gradients turn up
    may differ between ranks with what their engines fuse.
    """

    def __init__(self, world: MpiWorld, net: FeedForwardNet) -> None:
        self._world, self._values = world, net.param_values()
        trained = {slot: spec for slot, spec in enumerate(net.param_specs()) if not spec.is_static}
        dense = [slot for slot in reversed(trained) if not trained[slot].sparse_update]
        self._buckets = [_Bucket(models) for models in _grouped(dense, self._values)]
        self._bucket_of = {slot: bucket for bucket in self._buckets for slot in bucket.models}
        self._has_sparse = len(dense) < len(trained)
        self._sparse: dict[int, Any] = {}
        self._requests: list[Any] = []
        self._under_way = False

    def put(self, slot: int, gradient: Tensor) -> None:
        if bucket := self._bucket_of.get(slot):
            bucket.put(slot, gradient)
        elif isinstance(gradient, RowSparseTensor) and gradient.is_sparse:
            self._sparse[slot] = gradient.rows, np.asarray(gradient.values)
        else:  # a dense layer shares the table
            self._sparse[slot] = None, np.asarray(gradient)
        while len(self._requests) < len(self._buckets) and not self._buckets[len(self._requests)].missing:
            self._send_next()
        self._under_way = self._under_way and not self._world.progress(self._requests)

    def finish(self) -> list[Tensor]:
        while len(self._requests) < len(self._buckets):
            self._send_next()
        self._world.wait(self._requests)
        values = self._values
        totals = {slot: wrap(total, values[slot].device) for bucket in self._buckets for slot, total in bucket.sums()}
        by_rank = self._world.collect(self._sparse) if self._has_sparse else []
        for slot in {slot for found in by_rank for slot in found}:
            totals[slot] = add_gradients([_rebuilt(values[slot], *found[slot]) for found in by_rank if slot in found])
        self._sparse, self._requests, self._under_way = {}, [], False
        absent = empty_tensor()
        return [totals.get(slot, absent) for slot in range(len(values))]

    def _send_next(self) -> None:
        self._requests.append(self._world.start_sum(self._buckets[len(self._requests)].seal()))
        self._under_way = True


class SharedStep:
    """`net.train`, with every result covering all ranks. It keeps its buckets until the net changes."""

    def __init__(self, world: MpiWorld, net: FeedForwardNet) -> None:
        self._world, self._net = world, net
        self._laid_out_for: object = None

    def __call__(self, x: Any, y: Any, weight: float) -> Trained:
        """`weight` is this rank's fraction of the batch. At 0 its samples are stand-ins, which only keep it in step."""
        world, self._weight = self._world, weight
        with world.lockstep():
            self._lay_out()
            own = internal.train(self._net, x, y, self._global_count, self._put)
            totals = self._gradients.finish()
            if self._statistics:
                self._average(self._statistics, weight)
            numbers = (*own.cost, *(own.metric or (0, 0))) if weight else (0, 0, 0, 0)
            sums = world.sums(Topic.FINISHING_A_STEP, *numbers)
        return Trained(totals, Mean(*sums[:2]), own.metric and Mean(*sums[2:]), own.undo)

    def _global_count(self, count: float) -> float:
        (total,) = self._world.sums(Topic.STARTING_A_STEP, count if self._weight else 0)
        return total if self._weight else 0

    def _put(self, slot: int, gradient: Tensor) -> None:
        self._gradients.put(slot, gradient)

    def _lay_out(self) -> None:
        parameters = internal.wiring_of(self._net).parameters()
        state = [
            (storage_of(each.tensor), each.tensor.dtype, each.spec.is_static, each.spec.sparse_update)
            for each in parameters
        ]
        if self._laid_out_for != state:
            running = dict(enumerate(each.tensor for each in parameters if each.is_state))
            self._gradients = _Gradients(self._world, self._net)
            self._statistics = _Bucket(running) if running else None
            self._laid_out_for = state

    def _average(self, statistics: _Bucket, weight: float) -> None:
        """Keep the running statistics equal on all ranks, so that any of them can be tested or saved."""
        for slot, value in statistics.models.items() if weight else ():
            statistics.put(slot, value)
        message = statistics.seal()
        message *= weight
        self._world.wait([self._world.start_sum(message)])
        for slot, mean in statistics.sums():
            statistics.models[slot]._assign(mean)


def _grouped(slots: Sequence[int], values: Sequence[Tensor]) -> Iterator[dict[int, Tensor]]:
    group: dict[int, Tensor] = {}
    size = 0
    for slot in slots:
        group[slot] = values[slot]
        size += values[slot].memsize()
        if size >= BUCKET_BYTES or slot == slots[-1]:
            yield group
            group, size = {}, 0


def _rebuilt(model: Tensor, rows: NDArray[np.int32] | None, values: NDArray[Any]) -> Tensor:
    array = model.device.from_host(np.array(values))
    return wrap(array, model.device) if rows is None else RowSparseTensor(rows, array, model.shape, model.device)
