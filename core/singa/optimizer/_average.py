"""The exponential moving average of the weights."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.engine import dispatch, specs
from singa.engine.device import Array
from singa.optimizer._gradient import take_rows
from singa.optimizer._slot import Slot, Slots
from singa.tensor import Tensor, compute
from singa.tensor.internal import data_on, storage_of, wrap, writable

# Stands for log(0) in `Slot.clock`: its exponential vanishes beside 1, even in double.
_FORGET_ALL = -40.0
_MOST_OF_ZERO = 0.01  # how much of its initial zero an average may keep without a warning


@dataclass(frozen=True)
class MovingAverage:
    """An optimizer's `ema`: after each update, ``average = d · average + (1 - d) · w``, starting from zero.

    With k the number of updates less `start_step`, d is 0 while k is negative, and then `average_decay`. With
    `dynamic_decay` it is at most ``(1 + k) / (10 + k)``. Without `trainable_weights_only`, values that get no gradient,
    such as batch norm's statistics, are averaged too.
    """

    average_decay: float = 0.99
    start_step: int = 0
    dynamic_decay: bool = True
    trainable_weights_only: bool = True

    def __post_init__(self) -> None:
        _checks.real("MovingAverage: average_decay", self.average_decay, 0, 1)
        _checks.integer("MovingAverage: start_step", self.start_step, 0, 2**63 - 1)
        _checks.boolean("MovingAverage: dynamic_decay", self.dynamic_decay)
        _checks.boolean("MovingAverage: trainable_weights_only", self.trainable_weights_only)
        if self._decay(1) > _MOST_OF_ZERO and not self.dynamic_decay:
            steps = math.log(_MOST_OF_ZERO) / math.log(self.average_decay) if self.average_decay < 1 else math.inf
            warn(
                f"MovingAverage: without dynamic_decay, an average that starts from zero is more than 1% short of the "
                f"weights for {steps:.0f} steps. To start it from the weights, set start_step to 2 or more."
            )

    def _decay(self, updates: int) -> float:
        k = updates - self.start_step
        if k < 0:
            return 0.0
        return min(self.average_decay, (1 + k) / (10 + k)) if self.dynamic_decay else self.average_decay


def begin(slot: Slot, value: Tensor, done: int) -> None:
    """Make the slot's average if it has none. After `done` > 0 updates it starts at the weights, not at zero."""
    if slot.averaged_at is None and "average" not in slot.arrays:
        weights = writable(value).reshape(slot.shape)
        if done:
            slot.arrays["average"] = compute.clone(weights, slot.device)
        slot.array("average", weights.dtype)


def idle(
    ema: MovingAverage, slots: Slots, values: Mapping[str, Tensor], updated: Container[str], done: int
) -> list[tuple[Slot, Tensor]]:
    """The values that have no gradient in this update, but whose average must `advance` all the same."""
    found = []
    for name, value in values.items():
        wanted = name in slots or not ema.trainable_weights_only
        if wanted and name not in updated and compute.has_kernels(storage_of(value).array):
            slots.require_fit(name, value)
            found.append((slot := slots.of(name, value), value))
            slot.follow(value.device, storage_of(value).array.dtype)
            begin(slot, value, done)
    return found


def forget(slot: Slot) -> None:
    """Drop the slot's average, for an optimizer that keeps none."""
    slot.arrays = {name: array for name, array in slot.arrays.items() if name not in ("average", "lagging")}
    slot.averaged_at, slot.clock = None, 0.0


def advance(slot: Slot, value: Tensor, decay: float) -> None:
    """Add the updated weights to the average. A sparse parameter only notes the decay; see `settle`."""
    if slot.averaged_at is not None:
        slot.lags_behind = value
        slot.arrays.pop("average", None)
        slot.clock += max(math.log(decay), _FORGET_ALL) if decay else _FORGET_ALL
        return
    weights = writable(value).reshape(slot.shape)
    # Plain descent with these two numbers is `average = decay · average + (1 - decay) · w`, in place.
    _descend(slot, slot.array("average", weights.dtype), weights, specs.Step(decay - 1, weight_decay=-1.0))


def settle(slot: Slot, value: Tensor, rows: NDArray[np.int32] | None) -> None:
    """Bring the average of `rows`, or of all, up to date before their weights change.

    A row's weights are constant while it has no gradient, so all those steps can be averaged in at once.
    """
    weights = writable(value).reshape(slot.shape)
    if slot.averaged_at is None:
        if rows is None:
            return
        slot.arrays["lagging"] = compute.clone(slot.array("average", weights.dtype), slot.device)
        slot.averaged_at = np.full(slot.shape[0], slot.clock)
    if rows is None:
        rows = np.arange(slot.shape[0], dtype=np.int32)
    average = slot.array("lagging", weights.dtype)
    old, new = (take_rows(table, rows, slot.device) for table in (average, weights))
    _descend(slot, average, _lag(slot, old, new, slot.averaged_at[rows]), specs.Step(1.0), rows)
    slot.averaged_at[rows] = slot.clock


def current(slot: Slot) -> Array | None:
    """The up-to-date average on the slot's device, if there is one. The slot stays unchanged."""
    if slot.lags_behind is None or slot.averaged_at is None:
        return slot.arrays.get("average")
    lagging = slot.arrays["lagging"]
    lag = _lag(slot, lagging, data_on(slot.lags_behind, slot.device, lagging.dtype), slot.averaged_at)
    return compute.elementwise("sub", lagging, slot.device, lag, "full")


@contextmanager
def swapped_in(known: Sequence[tuple[Slot, Tensor]]) -> Iterator[bool]:
    """Within the block, the values hold their averages. It yields whether any value has one."""
    swaps = [(value, wrap(average, slot.device)) for slot, value in known if (average := current(slot)) is not None]
    originals = [(value, value.clone()) for value, _ in swaps]
    try:
        for value, swapped in swaps:
            value.copy_data(swapped.T() if value.is_transpose() else swapped)
        yield bool(swaps)
    finally:
        for value, original in originals:
            value.copy_data(original)


def _lag(slot: Slot, average: Array, weights: Array, since: NDArray[np.float64]) -> Array:
    """How far the rows of `average` are behind, if they were up to date when `Slot.clock` was `since`."""
    share = slot.device.from_host((-np.expm1(slot.clock - since)).astype(average.dtype))
    difference = compute.elementwise("sub", average, slot.device, weights, "full")
    return compute.elementwise("mul", difference, slot.device, share, "column")


def _descend(slot: Slot, array: Array, by: Array, step: specs.Step, rows: NDArray[np.int32] | None = None) -> None:
    touched, ages = (None, None) if rows is None else (len(rows), np.ones_like(rows))
    spec = specs.Update(*slot.shape, "sgd", touched, dtype=compute.NAMES[array.dtype])
    dispatch.run(spec, slot.device, array, by, None, None, None, step, None, rows, ages)
