"""The optimizer update: one launch for a parameter or for many, and a few for each under LAMB."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import GpuKernel, Result
from singa_gpukit._kernels.sweep import as_one
from singa_gpukit._launching import ceil_div
from singa_gpukit._program import update_program, updates_program

_FEWEST_TOGETHER = 3  # one launch for several parameters costs an upload too


class Update(GpuKernel[specs.Update]):
    recordable = False  # updates are no part of a traced step

    def __init__(self, spec: specs.Update, device: GpuDevice) -> None:
        super().__init__(spec, device)
        program = update_program(device.tuning, spec.rule, spec.touched is not None)
        self._update, self._lamb = device._function(program, "update"), device._function(program, "lamb_direction")
        self._size = (spec.rows if spec.touched is None else spec.touched) * spec.width
        self._groups = ceil_div(self._size, device.tuning.span)
        self._options = _options(spec)

    @classmethod
    def sizes(cls, op: specs.Update) -> Iterable[int]:
        return [op.rows * op.width]

    def forward(
        self,
        w: Array,
        g: Array | None,
        s0: Array | None,
        s1: Array | None,
        s2: Array | None,
        step: specs.Step,
        scale: Array | None,
        rows: Array | None,
        ages: Array | None,
    ) -> Result:
        op, squares, aged = self.op, None, None
        numbers, place = _numbers(op.rule, step), (self.indices(rows), self._size, op.width, scale)
        if op.rule == "lamb":
            g, squares = self._lamb_direction(w, g, s0, s1, step, (*place, *numbers[:6]))
        if ages is not None:
            records = np.stack(_aged(op.rule, step, ages.astype(np.float64)), 1)
            aged = self.device.from_host(records.astype(np.float32))
        self._update(self._groups, w, g, s0, s1, s2, *place, self._options, squares, aged, *numbers)
        return None, None

    def _lamb_direction(
        self, w: Array, g: Array, s0: Array, s1: Array, step: specs.Step, shared: tuple[Any, ...]
    ) -> tuple[Array, Array | None]:
        """The direction, and the two squared norms of the trust ratio if there is one."""
        op, device = self.op, self.device
        direction = device.empty((self._size,))
        touched = device.empty((self._size,)) if op.trust_ratio and op.touched is not None else None
        own = step.beta_2, step.correction_1, step.correction_2, step.weight_decay
        self._lamb(self._groups, w, g, s0, s1, *shared, *own, direction, touched)
        if not op.trust_ratio:
            return direction, None
        squares, sweep = device.empty((2,)), as_one(device, self._size)
        sweep.sum(w if touched is None else touched, "square_sum", into=squares)
        sweep.sum(direction, "square_sum", into=squares, start=1)
        return direction, squares


class Updates(GpuKernel[specs.Updates]):
    """One launch for all, if they share a rule and the device has addresses. LAMB needs each one's norms first."""

    recordable = False

    def __init__(self, spec: specs.Updates, device: GpuDevice) -> None:
        super().__init__(spec, device)
        (self._rule, *others), count = {member.rule for member in spec.members}, len(spec.members)
        if others or self._rule == "lamb" or count < _FEWEST_TOGETHER or not device.has_addresses:
            self._singles = [Update(member, device) for member in spec.members]
            return
        self._singles = []
        self._launch = device._function(updates_program(device.tuning, self._rule), "updates")
        groups = [ceil_div(member.rows * member.width, device.tuning.span) for member in spec.members]
        self._first_groups = np.cumsum([0, *groups[:-1]])
        self._owners = device.from_host(np.repeat(np.arange(count, dtype=np.int32), groups))
        device.publish()

    @classmethod
    def sizes(cls, op: specs.Updates) -> Iterable[int]:
        return [member.rows * member.width for member in op.members]

    def forward(self, kept: Array | None, steps: Sequence[specs.Step], scale: Array | None, *arrays: Array) -> Result:
        op, device = self.op, self.device
        gradients, stored = arrays[: len(op.members)], arrays[len(op.members) :]
        if self._singles:
            for i, (single, choice) in enumerate(zip(self._singles, op.choices, strict=True)):
                w, s0, s1, s2 = stored[4 * i : 4 * i + 4]
                single.forward(w, gradients[i], s0, s1, s2, steps[choice], scale, None, None)
            return None, None
        members = self._members(stored) if kept is None else kept
        addresses = np.array([device.address(gradient) for gradient in gradients], np.uint64)
        with np.errstate(over="ignore"):
            numbers = np.array([_numbers(self._rule, step) for step in steps], np.float32)
        news = device.from_host(np.concatenate([addresses.view(np.uint32), numbers.view(np.uint32).ravel()]))
        self._launch(self._owners.size, members, len(gradients), self._owners, news, scale)
        return None, members

    def _members(self, stored: Sequence[Array | None]) -> Array:
        """The ``Member`` structs of updates.cl, on the device."""
        addresses = np.array([0 if array is None else self.device.address(array) for array in stored], np.uint64)
        fields = self.sizes(self.op), list(map(_options, self.op.members)), self.op.choices, self._first_groups
        table = np.hstack([addresses.view(np.int32).reshape(-1, 8), np.array(fields, np.int32).T])
        return self.device.from_host(table)


def _options(op: specs.Update) -> int:
    options = op.momentum, op.nesterov, op.centered, op.epsilon_inside, op.amsgrad
    return sum(option << bit for bit, option in enumerate(options))


def _numbers(rule: str, step: specs.Step) -> tuple[float, ...]:
    """The fields of a ``Step`` in update.h."""
    rate = step.rate * (math.sqrt(step.correction_2) / step.correction_1 if rule == "adam" else 1)
    moments = step.beta_1, 1 - step.beta_1, 1 - step.beta_2, step.epsilon
    return step.clip, step.l2, *moments, rate, step.momentum, *_aged(rule, step, 1)


def _aged(rule: str, step: specs.Step, k: Any) -> tuple[Any, ...]:
    """The fields of an ``Aged``, after `k` steps: a number, or an array of them."""
    decay = 1.0 if rule == "lamb" else 1 - step.rate * step.weight_decay
    return decay**k, step.beta_2**k, step.rate * step.shrink_l1 * k, step.rate * step.shrink_l2 * k
