"""Summing gradients and running statistics over the ranks."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.distributed._world import MpiWorld
from singa.engine.device import HOST, DeviceArray, Download
from singa.graph import Parameter
from singa.tensor import RowSparseTensor, Tensor
from singa.tensor.internal import add_gradients, data_of, move_storage, storage_of, wrap

# Large enough to be worth a message, and small enough that most are under way before the backward pass ends.
BUCKET_BYTES = 1 << 20


class _Bucket:
    """Dense tensors that travel as one message. It ends with a flag for each, to tell an absent one from zeros."""

    def __init__(self, parameters: dict[int, Tensor]) -> None:
        self.parameters = parameters
        """By index. Each tensor that is put has the shape of one of these."""
        ends = np.cumsum([each.size() for each in parameters.values()]).tolist()
        dtype = np.result_type(np.float32, *{storage_of(each).array.dtype for each in parameters.values()})
        self._message: NDArray[Any] = HOST.empty((ends[-1] + len(parameters),), dtype)
        self._starts = dict(zip(parameters, [0, *ends], strict=False))
        *parts, self._flags = np.split(self._message, ends)
        self._parts = {i: part.reshape(parameters[i].shape) for i, part in zip(parameters, parts, strict=True)}
        self._missing = set(parameters)
        self._on_devices: dict[int, DeviceArray] = {}
        self._downloads: list[Download] = []

    def put(self, index: int, value: Tensor) -> None:
        part, data = self._parts[index], data_of(value)
        if value.device is not HOST and data.dtype == part.dtype and data.size:
            self._on_devices[index] = data
        else:
            part[...] = value.device.to_host(data).reshape(part.shape)
        self._missing.remove(index)
        if not self._missing:
            self._start_downloads()

    def is_ready(self) -> bool:
        """Whether all tensors are in, and `seal` would not have to wait for their device."""
        return not self._missing and all(download.done() for download in self._downloads)

    def seal(self) -> NDArray[Any]:
        """Finish the message and return it. The bucket is then ready for the next step."""
        self._start_downloads()
        while self._downloads:
            self._downloads.pop().wait()
        for index in self._missing:
            self._parts[index].fill(0)
        self._flags[:] = [index not in self._missing for index in self.parameters]
        self._missing = set(self.parameters)
        return self._message

    def sums(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """The tensors that any rank has put, once the message is summed. They are views, valid until the next `put`."""
        return itertools.compress(self._parts.items(), self._flags.tolist())

    def _start_downloads(self) -> None:
        """Start one for each run of neighbouring tensors on one device. Usually that is the whole bucket."""
        if not (arrays := self._on_devices):
            return
        for device, run in itertools.groupby(self.parameters, lambda i: arrays[i].device if i in arrays else None):
            if device is not None:
                indices = list(run)
                start, size = self._starts[indices[0]], sum(arrays[i].size for i in indices)
                target = self._message[start : start + size]
                self._downloads.append(device.start_download([arrays[i] for i in indices], target))
        self._on_devices = {}


class _Gradients:
    """Sums the gradients over the ranks while the backward pass is still finding more.

    Buckets leave in a fixed order, from the last parameter to the first, because the order in which gradients turn up
    may differ between ranks with what their engines fuse.
    """

    def __init__(self, world: MpiWorld, parameters: Sequence[Parameter]) -> None:
        self._world, self._values = world, [each.tensor for each in parameters]
        trained = {index: each.spec for index, each in enumerate(parameters) if not each.spec.is_static}
        dense = [index for index in reversed(trained) if not trained[index].sparse_update]
        self._buckets = [_Bucket(group) for group in _grouped(dense, self._values)]
        self._bucket_of = {index: bucket for bucket in self._buckets for index in bucket.parameters}
        self._has_sparse = len(dense) < len(trained)
        self._sparse: dict[int, Any] = {}
        self._requests: list[Any] = []
        self._under_way = False

    def put(self, index: int, gradient: Tensor) -> None:
        if bucket := self._bucket_of.get(index):
            bucket.put(index, gradient)
        elif isinstance(gradient, RowSparseTensor) and gradient.is_sparse:
            self._sparse[index] = gradient.rows, np.asarray(gradient.values)
        else:  # a dense layer shares the table
            self._sparse[index] = None, np.asarray(gradient)
        while len(self._requests) < len(self._buckets) and self._buckets[len(self._requests)].is_ready():
            self._send_next()
        self._under_way = self._under_way and not self._world.progress(self._requests)

    def finish(self) -> dict[int, Tensor]:
        while len(self._requests) < len(self._buckets):
            self._send_next()
        self._world.wait(self._requests)
        values = self._values
        totals = {index: _like(values[index], total) for bucket in self._buckets for index, total in bucket.sums()}
        by_rank = self._world.collect(self._sparse) if self._has_sparse else []
        for index in {index for found in by_rank for index in found}:
            totals[index] = add_gradients(
                [_rebuilt(values[index], *found[index]) for found in by_rank if index in found]
            )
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
        """Begin a step. The other methods name a parameter by its index in `parameters`."""
        state = [
            (storage_of(each.tensor), each.tensor.dtype, each.spec.is_static, each.spec.sparse_update)
            for each in parameters
        ]
        if self._laid_out_for != state:
            running = dict(enumerate(each.tensor for each in parameters if each.is_state))
            self._gradients = _Gradients(self._world, parameters)
            self._statistics = _Bucket(running) if running else None
            self._laid_out_for = state

    def put(self, index: int, gradient: Tensor) -> None:
        """Hand over this rank's gradient, once it is final."""
        self._gradients.put(index, gradient)

    def finish(self) -> dict[int, Tensor]:
        """The sums of the gradients that any rank has put."""
        return self._gradients.finish()

    def average_statistics(self, weight: float) -> None:
        """Keep the running statistics equal on all ranks. `weight` is this rank's fraction of the batch."""
        if (statistics := self._statistics) is None:
            return
        for index, value in statistics.parameters.items() if weight else ():
            statistics.put(index, value)
        message = statistics.seal()
        message *= weight
        self._world.wait([self._world.start_sum(message)])
        for index, mean in statistics.sums():
            statistics.parameters[index].copy_from_numpy(mean)


def _grouped(indices: Sequence[int], values: Sequence[Tensor]) -> Iterator[dict[int, Tensor]]:
    group: dict[int, Tensor] = {}
    size = 0
    for index in indices:
        group[index] = values[index]
        size += values[index].memsize()
        if size >= BUCKET_BYTES or index == indices[-1]:
            yield group
            group, size = {}, 0


def _like(parameter: Tensor, values: NDArray[Any]) -> Tensor:
    """`values` with the parameter's device and dtype. They are copied only if one of those differs."""
    move_storage(result := wrap(values, HOST), parameter.device, storage_of(parameter).array.dtype)
    return result


def _rebuilt(table: Tensor, rows: NDArray[np.int32] | None, values: NDArray[Any]) -> Tensor:
    array = table.device.from_host(np.array(values))
    return wrap(array, table.device) if rows is None else RowSparseTensor(rows, array, table.shape, table.device)
