"""Repeating the last update's dense parameters in one kernel call, without preparing each again."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from singa import graph
from singa.engine import dispatch, specs
from singa.engine.device import Array
from singa.optimizer._slot import Slot
from singa.tensor import Tensor
from singa.tensor.internal import access_check, plain_storage, storage_of

_MOST_BATCHES = 4096


class Member(NamedTuple):
    name: Hashable
    value: Tensor
    slot: Slot
    treatment: Hashable
    """Parameters for which this is equal get equal `Step` numbers, whatever the rate."""


class Batch:
    """Parameters of one device and dtype, with the arrays that an update has just found them to have."""

    def __init__(self, members: Sequence[Member], settings: object) -> None:
        self.settings, self.names = settings, dict.fromkeys(member.name for member in members)
        leaders = {member.treatment: member for member in reversed(members)}
        self.leaders = [(member.name, member.slot.spec.momentum) for member in leaders.values()]
        """One name for each `Step` that `run` takes, and whether its kernel has momentum."""
        self._storages = [storage_of(member.value) for member in members]
        self._expected = [
            (name, storage, storage.array, value.shape, slot, slot.state)
            for (name, value, slot, _), storage in zip(members, self._storages, strict=True)
        ]
        self.device, self._dtype = self._storages[0].device, self._storages[0].array.dtype
        self._stored = [
            array
            for _, value, slot, _ in members
            for array in (storage_of(value).array.reshape(slot.shape), *slot.state)
        ]
        updates = tuple(member.slot.spec for member in members)
        choices = tuple(map(list(leaders).index, (member.treatment for member in members)))
        spec = specs.Updates(updates, choices, dtype=updates[0].dtype)
        self.resolved = dispatch.fuse(spec, dispatch.current_engine(self.device), self.device)
        """None if the engine updates only one parameter at a time."""
        self._kept: Any = None

    def gradients(self, values: Mapping[Any, Any], grads: Mapping[Any, Any]) -> list[Array] | None:
        """The gradients' arrays. None unless all is as it was, and each gradient can be read where it lies."""
        if access_check.get():
            return None
        found, device, dtype = [], self.device, self._dtype
        for name, storage, array, shape, slot, state in self._expected:
            if plain_storage(values[name], shape) is not storage:
                return None
            if storage.array is not array or storage.is_shared or slot.state is not state or slot.paid is not None:
                return None
            if held := plain_storage(grad := grads.get(name), shape):
                data, place = held.array, held.device
            elif type(grad) is graph.Array and (grad.shape or (1,)) == shape and not graph.value_of(grad).sparse:
                data, place = graph.read(grad), grad.device
            else:
                return None
            if place is not device or data.dtype != dtype:
                return None
            found.append(data)
        return found

    def run(self, gradients: Sequence[Array], steps: Sequence[specs.Step], scale: Array) -> None:
        assert self.resolved is not None
        self._kept = graph.timed_update(self.resolved)(self._kept, steps, scale, *gradients, *self._stored)[1]
        for storage in self._storages:
            storage.written()


class Batches(dict[Hashable, Batch]):
    """An optimizer's batches, by the names that it was called with."""

    def renew(self, key: Hashable, members: Sequence[Member], settings: object) -> None:
        """Keep a batch of those `members` that are on the first one's device, if its engine can run one."""
        self.pop(key, None)
        if len(self) >= _MOST_BATCHES:
            self.clear()
        if members and "updates" in dispatch.current_engine(members[0].slot.device).kernels:
            place = members[0].slot.device, members[0].slot.spec.dtype
            batch = Batch([each for each in members if (each.slot.device, each.slot.spec.dtype) == place], settings)
            if batch.resolved:
                self[key] = batch

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since a batch refers to the original's arrays."""
        return Batches, ()
