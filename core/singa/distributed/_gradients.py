"""Summing gradients and running statistics over the ranks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.distributed._world import MpiWorld
from singa.engine.device import HOST, Download
from singa.graph import Parameter
from singa.tensor import RowSparseTensor, Tensor
from singa.tensor.internal import add_gradients, data_of, move_storage, storage_of, wrap

# Large enough to be worth a message, and small enough that most are under way before the backward pass ends.
BUCKET_BYTES = 1 << 20


class _Bucket:
    """Dense tensors that travel as one message. It ends with a flag for each, to tell an absent one from zeros."""

    def __init__(self, models: dict[int, Tensor]) -> None:
        self.models = models
        ends = np.cumsum([model.size() for model in models.values()]).tolist()
        dtype = np.result_type(np.float32, *{storage_of(model).array.dtype for model in models.values()})
        self._message: NDArray[Any] = HOST.empty((ends[-1] + len(models),), dtype)
        *parts, self._flags = np.split(self._message, ends)
        self._parts = {slot: part.reshape(models[slot].shape) for slot, part in zip(models, parts, strict=True)}
        self._downloads: list[Download] = []
        self.missing = set(models)

    def put(self, slot: int, value: Tensor) -> None:
        part, data = self._parts[slot], data_of(value)
        if value.device is not HOST and data.dtype == part.dtype and data.size:
            self._downloads.append(value.device.start_download(data.buffer, part))
        else:
            part[...] = value.device.to_host(data).reshape(part.shape)
        self.missing.remove(slot)

    def is_ready(self) -> bool:
        """Whether all tensors are in, and `seal` would not have to wait for their device."""
        return not self.missing and all(download.done() for download in reversed(self._downloads))

    def seal(self) -> NDArray[Any]:
        """The message. The bucket is then ready for the next step."""
        while self._downloads:
            self._downloads.pop().wait()  # the last first, so that there is one wait
        for slot in self.missing:
            self._parts[slot].fill(0)
        self._flags[:] = [slot not in self.missing for slot in self.models]
        self.missing = set(self.models)
        return self._message

    def sums(self) -> Iterator[tuple[int, Tensor]]:
        """Each on its model's device. On the host they are views, good until the next `put`."""
        for (slot, model), flag in zip(self.models.items(), self._flags.tolist(), strict=True):
            if flag:
                move_storage(total := wrap(self._parts[slot], HOST), model.device, storage_of(model).array.dtype)
                yield slot, total


class _Gradients:
    """Sums the gradients over the ranks while the backward pass is still finding more.

    Buckets leave in a fixed order, from the last parameter to the first, because the order in which gradients turn up
    may differ between ranks with what their engines fuse.
    """

    def __init__(self, world: MpiWorld, parameters: Sequence[Parameter]) -> None:
        self._world, self._values = world, [each.tensor for each in parameters]
        trained = {slot: each.spec for slot, each in enumerate(parameters) if not each.spec.is_static}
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
        while len(self._requests) < len(self._buckets) and self._buckets[len(self._requests)].is_ready():
            self._send_next()
        self._under_way = self._under_way and not self._world.progress(self._requests)

    def finish(self) -> dict[int, Tensor]:
        while len(self._requests) < len(self._buckets):
            self._send_next()
        self._world.wait(self._requests)
        values = self._values
        totals = {slot: total for bucket in self._buckets for slot, total in bucket.sums()}
        by_rank = self._world.collect(self._sparse) if self._has_sparse else []
        for slot in {slot for found in by_rank for slot in found}:
            totals[slot] = add_gradients([_rebuilt(values[slot], *found[slot]) for found in by_rank if slot in found])
        self._sparse, self._requests, self._under_way = {}, [], False
        return totals

    def _send_next(self) -> None:
        self._requests.append(self._world.start_sum(self._buckets[len(self._requests)].seal()))
        self._under_way = True


class Exchange:
    """What the ranks send each other in a step. It keeps its buckets until the parameters change."""

    def __init__(self, world: MpiWorld) -> None:
        self._world = world
        self._laid_out_for: object = None

    def lay_out(self, parameters: Sequence[Parameter]) -> None:
        """Begin a step. A slot is a place in `parameters`."""
        state = [
            (storage_of(each.tensor), each.tensor.dtype, each.spec.is_static, each.spec.sparse_update)
            for each in parameters
        ]
        if self._laid_out_for != state:
            running = dict(enumerate(each.tensor for each in parameters if each.is_state))
            self._gradients = _Gradients(self._world, parameters)
            self._statistics = _Bucket(running) if running else None
            self._laid_out_for = state

    def put(self, slot: int, gradient: Tensor) -> None:
        """Hand over this rank's gradient, once it is final."""
        self._gradients.put(slot, gradient)

    def finish(self) -> dict[int, Tensor]:
        """The sums of the gradients that any rank has put."""
        return self._gradients.finish()

    def average_statistics(self, weight: float) -> None:
        """Keep the running statistics equal on all ranks. `weight` is this rank's fraction of the batch."""
        if (statistics := self._statistics) is None:
            return
        for slot, value in statistics.models.items() if weight else ():
            statistics.put(slot, value)
        message = statistics.seal()
        message *= weight
        self._world.wait([self._world.start_sum(message)])
        for slot, mean in statistics.sums():
            statistics.models[slot].copy_data(mean)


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
