"""The optimizer update: one launch for a parameter or for many, and a few for each under LAMB."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa.engine import Array, specs
from singa.errors import EngineError
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result
from singa_gpukit._kernels.sweep import as_one
from singa_gpukit._program import members_per_launch, update_program, updates_by_argument_program, updates_program

Steps: TypeAlias = Sequence[specs.Step]

# A shared launch costs an upload too, and perhaps over a hundred arguments. Fewer parameters than this do not repay it.
_FEWEST_BY_ADDRESS, _FEWEST_BY_ARGUMENT = 3, 8


class Update(GpuKernel[specs.Update]):
    recordable = False  # updates are not part of a recorded step

    def __init__(self, spec: specs.Update, device: GpuDevice) -> None:
        super().__init__(spec, device)
        program = update_program(device.tuning, spec.rule, spec.touched is not None)
        self._update, self._lamb = device._function(program, "update"), device._function(program, "lamb_direction")
        self._size = (spec.rows if spec.touched is None else spec.touched) * spec.width
        self._groups = device.groups(self._size)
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
        numbers, operands = _numbers(op.rule, step), (self.indices(rows), self._size, op.width, scale)
        if op.rule == "lamb":
            g, squares = self._lamb_direction(w, g, s0, s1, step, (*operands, *numbers[:6]))
        if ages is not None:
            records = np.stack(_aged(op.rule, step, ages.astype(np.float64)), 1)
            aged = self.device.from_host(records.astype(np.float32))
        self._update(self._groups, w, g, s0, s1, s2, *operands, self._options, squares, aged, *numbers)
        return None, None

    def _lamb_direction(
        self, w: Array, g: Array, s0: Array, s1: Array, step: specs.Step, shared: tuple[Any, ...]
    ) -> tuple[Array, Array | None]:
        """LAMB's direction u, and ``[‖w‖², ‖u‖²]`` if the spec has a trust ratio."""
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
    """Parameters share launches if they share a rule, unless it is LAMB, which needs each one's norms first."""

    recordable = False

    def __init__(self, spec: specs.Updates, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._method = _choose_method(spec, device)

    @classmethod
    def sizes(cls, op: specs.Updates) -> Iterable[int]:
        return [member.rows * member.width for member in op.members]

    def forward(self, kept: Array | None, steps: Steps, scale: Array | None, *arrays: Array) -> Result:
        count = len(self.op.members)
        return None, self._method(kept, steps, scale, arrays[:count], arrays[count:])


def _choose_method(op: specs.Updates, device: GpuDevice) -> Callable[..., Array | None]:
    rule, *other_rules = {member.rule for member in op.members}
    fewest = _FEWEST_BY_ADDRESS if device.has_addresses else _FEWEST_BY_ARGUMENT
    if other_rules or rule == "lamb" or len(op.members) < fewest:
        return _OneByOne(op, device)
    if device.has_addresses:
        return _ByAddress(op, device, rule)
    try:
        return _ByArgument(op, device, rule)
    except EngineError:  # a driver may limit a kernel's buffers, and OpenCL 1.2 cannot report that limit
        return _OneByOne(op, device)


class _OneByOne:
    """One `Update` for each parameter."""

    def __init__(self, op: specs.Updates, device: GpuDevice) -> None:
        self._kernels, self._choices = [Update(member, device) for member in op.members], op.choices

    def __call__(self, kept: None, steps: Steps, scale: Array | None, gradients: Arrays, stored: Arrays) -> None:
        for i, (kernel, choice) in enumerate(zip(self._kernels, self._choices, strict=True)):
            w, s0, s1, s2 = stored[4 * i : 4 * i + 4]
            kernel.forward(w, gradients[i], s0, s1, s2, steps[choice], scale, None, None)


class _ByAddress:
    """One launch for all parameters, which finds their arrays in tables of addresses."""

    def __init__(self, op: specs.Updates, device: GpuDevice, rule: str) -> None:
        self._device, self._rule = device, rule
        self._launch = device._function(updates_program(device.tuning, rule), "updates")
        self._members, self._owners = _upload_members(device, op.members, op.choices)

    def __call__(self, kept: Array, steps: Steps, scale: Array | None, gradients: Arrays, stored: Arrays) -> Array:
        """Returns the addresses of `stored`, which come back as `kept`."""
        device = self._device
        if kept is None:
            kept = device.from_host(self._addresses(stored))
        changing = device.from_host(np.concatenate([self._addresses(gradients), _step_words(self._rule, steps)]))
        self._launch(self._owners.size, self._members, self._owners, scale, kept, changing, len(gradients))
        return kept

    def _addresses(self, arrays: Arrays) -> NDArray[np.uint32]:
        addresses = [0 if array is None else self._device.address(array) for array in arrays]
        return np.array(addresses, np.uint64).view(np.uint32)


class _ByArgument:
    """Each launch takes the arrays of many parameters as its arguments, up to the device's limit."""

    def __init__(self, op: specs.Updates, device: GpuDevice, rule: str) -> None:
        self._device, self._rule = device, rule
        self._capacity = n = members_per_launch(device._argument_bytes)
        self._launch = device._function(updates_by_argument_program(device.tuning, rule, n), "updates")
        starts = range(0, len(op.members), n)
        self._tables = [_upload_members(device, op.members[i : i + n], op.choices[i : i + n]) for i in starts]

    def __call__(self, kept: None, steps: Steps, scale: Array | None, gradients: Arrays, stored: Arrays) -> None:
        uploaded, width = self._device.from_host(_step_words(self._rule, steps)), 5 * self._capacity
        arrays = [array for i, gradient in enumerate(gradients) for array in (gradient, *stored[4 * i : 4 * i + 4])]
        arrays += [None] * (-len(arrays) % width)
        for i, (members, owners) in enumerate(self._tables):
            self._launch(owners.size, members, owners, scale, uploaded, *arrays[i * width : (i + 1) * width])


def _upload_members(device: GpuDevice, members: Sequence[specs.Update], choices: Sequence[int]) -> tuple[Array, Array]:
    """The ``Member`` structs of one launch, and the number of each work-group's member. See member.h."""
    sizes = [member.rows * member.width for member in members]
    groups = [device.groups(size) for size in sizes]
    fields = sizes, list(map(_options, members)), choices, np.cumsum([0, *groups[:-1]])
    owners = np.repeat(np.arange(len(members), dtype=np.int32), groups)
    tables = device.from_host(np.stack(fields, axis=1).astype(np.int32)), device.from_host(owners)
    device.publish()
    return tables


def _step_words(rule: str, steps: Steps) -> NDArray[np.uint32]:
    """An array of the ``Step`` structs of update.h."""
    with np.errstate(over="ignore"):
        return np.array([_numbers(rule, step) for step in steps], np.float32).view(np.uint32).ravel()


def _options(op: specs.Update) -> int:
    """The bits of update.h's ``Option``."""
    options = op.momentum, op.nesterov, op.centered, op.epsilon_inside, op.amsgrad
    return sum(option << bit for bit, option in enumerate(options))


def _numbers(rule: str, step: specs.Step) -> tuple[float, ...]:
    """The fields of a ``Step`` in update.h."""
    rate = step.rate * (math.sqrt(step.correction_2) / step.correction_1 if rule == "adam" else 1)
    moments = step.beta_1, 1 - step.beta_1, 1 - step.beta_2, step.epsilon
    return step.clip, step.l2, *moments, rate, step.momentum, *_aged(rule, step, 1)


def _aged(rule: str, step: specs.Step, k: Any) -> tuple[Any, ...]:
    """The fields of an ``Aged`` in update.h, for a row last updated `k` steps ago. `k` may be an array."""
    decay = 1.0 if rule == "lamb" else 1 - step.rate * step.weight_decay
    return decay**k, step.beta_2**k, step.rate * step.shrink_l1 * k, step.rate * step.shrink_l2 * k
