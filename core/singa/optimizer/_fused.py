"""Updating all dense parameters in one kernel call, with the checks and preparations of an earlier update."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from singa import graph
from singa.engine import dispatch, specs
from singa.engine.device import Array
from singa.optimizer._slot import Slot
from singa.tensor import Tensor
from singa.tensor.internal import access_check, plain_storage, storage_of

_MOST_KEPT = 4096


class Member(NamedTuple):
    """One parameter of a `FusedUpdate`."""

    name: Hashable
    value: Tensor
    slot: Slot
    treatment: Hashable
    """Its hyperparameters. Members with equal ones share a `Step`."""


class FusedUpdate:
    """One call of the ``updates`` kernel, for parameters of one device and dtype. It holds while their arrays stay."""

    def __init__(self, members: Sequence[Member], settings: object) -> None:
        self.settings, self.names = settings, dict.fromkeys(member.name for member in members)
        leaders = {member.treatment: member for member in reversed(members)}
        self.leaders = [(member.name, member.slot.spec.momentum) for member in leaders.values()]
        """For each `Step` that `run` takes: the name of a parameter that uses it, and whether it has momentum."""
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
        """The members' gradients as arrays, or None if a parameter has changed or a gradient needs converting."""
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


class FusedUpdates(dict[Hashable, FusedUpdate]):
    """An optimizer's fused updates, by the parameter names of the call that each one repeats."""

    def renew(self, key: Hashable, members: Sequence[Member], settings: object) -> None:
        """Fuse those `members` that share the first one's device and dtype, if its engine has the kernel."""
        self.pop(key, None)
        if len(self) >= _MOST_KEPT:
            self.clear()
        if members and "updates" in dispatch.current_engine(members[0].slot.device).kernels:
            place = members[0].slot.device, members[0].slot.spec.dtype
            fused = FusedUpdate(
                [each for each in members if (each.slot.device, each.slot.spec.dtype) == place], settings
            )
            if fused.resolved:
                self[key] = fused

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since a fused update refers to the original's arrays."""
        return FusedUpdates, ()
