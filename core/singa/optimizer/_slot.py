"""What an optimizer keeps for one parameter, and the call of the update kernel."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import graph
from singa.engine import dispatch, specs
from singa.engine.device import HOST, Array, Device
from singa.engine.specs import Shape, Step
from singa.errors import ShapeError
from singa.optimizer._gradient import Gradient, as_matrix, stored_shape
from singa.tensor import Tensor, compute
from singa.tensor.internal import storage_of, target, writable


class Owed(NamedTuple):
    """The decay that a sparse row owes for each step without a gradient. It is applied when the row next has one."""

    rate: float = 0.0
    weight_decay: float = 0.0
    shrink_l1: float = 0.0
    shrink_l2: float = 0.0
    forgetting: float = 0.0
    """RMSProp's ``1 - rho``."""


def state_names(spec: specs.Update) -> list[str]:
    """The names of the kernel's state arguments, in order."""
    names = {"sgd": [], "adagrad": ["squares"], "rmsprop": ["squares"]}.get(spec.rule, ["mean", "squares"])
    return names + ["mean"] * spec.centered + ["velocity"] * spec.momentum + ["peak"] * spec.amsgrad


class Slot:
    """The state of one parameter. It follows that parameter to any device and dtype."""

    def __init__(self, stored_shape: Shape) -> None:
        self.stored_shape, self.shape = stored_shape, as_matrix(stored_shape)
        self.device: Device = HOST
        self.arrays: dict[str, Array] = {}
        """Each has `shape`, and lives on `device`."""
        self.paid: NDArray[np.int64] | None = None
        """For each row, the number of the last update whose decay it has had. None while all gradients were dense."""
        self.owed = Owed()
        self.clock = 0.0
        """The logarithm of the product of all the moving average's decays so far."""
        self.averaged_at: NDArray[np.float64] | None = None
        """A sparse parameter's average is the array 'lagging'. This is the `clock` at each row's last refresh."""
        self.lags_behind: Tensor | None = None
        """The sparse parameter itself, from which `_average.current` brings 'lagging' up to date."""
        self.state: list[Array] = []
        """The kernel's three state arguments. `bind` sets them."""
        self._bound_to: tuple[Any, ...] = ()

    def follow(self, device: Device, dtype: Any) -> None:
        moved = {name: compute.moved(array, self.device, device, dtype) for name, array in self.arrays.items()}
        if any(moved[name] is not array for name, array in self.arrays.items()) or device is not self.device:
            self.arrays, self.device, self.state, self._bound_to = moved, device, [], ()

    def array(self, name: str, dtype: Any) -> Array:
        """The state called `name`, which starts at zero."""
        if name not in self.arrays:
            self.arrays[name] = compute.zeros(self.shape, dtype, self.device)
        return self.arrays[name]

    def bind(self, value: Tensor, variant: Mapping[str, Any], momentum: bool) -> None:
        """Allocate the state and find the kernel for `value`, so that `update` cannot fail."""
        device, dtype = storage_of(value).device, writable(value).dtype
        engine = dispatch.current_engine(device)
        if self._bound_to != (bound_to := (device, dtype, engine, variant, momentum)):
            self.follow(device, dtype)
            self.spec = specs.Update(*self.shape, **variant, momentum=momentum, dtype=compute.NAMES[dtype])
            self._resolved = dispatch.resolve(self.spec, engine, device)
            self.state = ([self.array(name, dtype) for name in state_names(self.spec)] + [None] * 3)[:3]
            self._bound_to = bound_to

    def update(self, value: Tensor, gradient: Gradient, step: Step, number: int) -> None:
        """Make the update with that `number`, counted from 1."""
        weights, rows = storage_of(value).array.reshape(self.shape), gradient.rows
        if rows is None and self.paid is None:
            graph.timed_update(self._resolved)(weights, gradient.array, *self.state, step, gradient.scale, None, None)
        else:
            if self.paid is None:
                self.paid = np.full(self.shape[0], number - 1)
            if rows is None:
                rows = np.arange(self.shape[0], dtype=np.int32)
            ages = np.maximum(_ages(number - self.paid[rows]), 1)
            spec = dataclasses.replace(self.spec, touched=len(rows))
            run = graph.timed_update(dispatch.resolve(spec, dispatch.current_engine(self.device), self.device))
            run(weights, gradient.array, *self.state, step, gradient.scale, rows, ages)
            self.paid[rows] = number
            weight_decay = 0.0 if spec.rule == "lamb" else step.weight_decay
            forgetting = 1 - step.beta_2 if spec.rule == "rmsprop" else 0.0
            self.owed = Owed(step.rate, weight_decay, step.shrink_l1, step.shrink_l2, forgetting)
        storage_of(value).written()

    @property
    def owes(self) -> bool:
        """Whether rows without a gradient have decay pending."""
        return self.paid is not None and bool(self.owed.weight_decay or self.owed.shrink_l1 or self.owed.shrink_l2)

    def catch_up(self, value: Tensor, number: int) -> None:
        """Bring every row's decay up to `number` updates."""
        if self.paid is None or not len(rows := np.flatnonzero(self.paid < number).astype(np.int32)):
            return
        weights, ages, owed = writable(value).reshape(self.shape), _ages(number - self.paid[rows]), self.owed
        self.follow(value.device, weights.dtype)
        spec = specs.Update(*self.shape, "decay", len(rows), dtype=compute.NAMES[weights.dtype])
        decay = Step(owed.rate, weight_decay=owed.weight_decay, shrink_l1=owed.shrink_l1, shrink_l2=owed.shrink_l2)
        debts = [(weights, decay)]
        if owed.forgetting:  # `paid` also dates RMSProp's sums, so they must be decayed now too
            ageing = Step(1.0, weight_decay=owed.forgetting)
            debts += [(self.arrays[name], ageing) for name in ("squares", "mean") if name in self.arrays]
        for array, step in debts:
            dispatch.run(spec, self.device, array, None, None, None, None, step, None, rows, ages)
        self.paid[rows] = number
        storage_of(value).written()

    def __getstate__(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        arrays = {name: self.device.to_host(array) for name, array in self.arrays.items()}
        return public | {"arrays": arrays, "device": HOST, "state": [], "_bound_to": ()}


class Slots(dict[Hashable, Slot]):
    """An optimizer's slots, by the parameters' names."""

    def of(self, key: Hashable, value: Tensor) -> Slot:
        """The slot of `value`, which is made if there is none."""
        return self.get(key) or self.setdefault(key, Slot(stored_shape(value)))

    def among(self, values: Mapping[str, Tensor]) -> list[tuple[Slot, Tensor]]:
        """Those of `values` that have a slot, each with it."""
        known = {name: target(name, value) for name, value in values.items() if name in self}
        for name, value in known.items():
            self.require_fit(name, value)
        return [(self[name], value) for name, value in known.items() if name in self]

    def require_fit(self, key: Hashable, value: Tensor) -> None:
        """Refuse a value of another shape than its state. A slot that has no state yet is dropped instead."""
        slot = self.get(key)
        if slot is not None and slot.stored_shape != stored_shape(value):
            if slot.arrays or slot.paid is not None:
                raise ShapeError(
                    f"{key}: the value has shape {value.shape}, but its state has {slot.stored_shape}. "
                    "Give each parameter a name of its own."
                )
            del self[key]


def _ages(steps: NDArray[np.int64]) -> NDArray[np.int32]:
    return np.minimum(steps, 2**31 - 1).astype(np.int32)
