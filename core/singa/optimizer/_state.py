"""An optimizer's state as plain arrays and JSON, and back."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa.errors import FormatError, StateError
from singa.optimizer import _average
from singa.optimizer._slot import Owed, Slot, Slots

_VERSION = 1
_MOST_UPDATES = 2**63 - 1
_MATRICES = "squares", "mean", "velocity", "peak", "average", "lagging"
_BY_ROW = {"paid": np.int64, "averaged_at": np.float64}


class State(NamedTuple):
    """All that updates have changed."""

    slots: Slots
    iterations: int
    initial_step: int | None
    """The step at which the schedule starts, if it has one."""
    round: tuple[int, int] | None
    applied: set[Hashable]


def export(state: State, rule: str | None) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    arrays, slots = _export_slots(state.slots)
    return arrays, {
        "version": _VERSION,
        "rule": rule,
        "iterations": state.iterations,
        "initial_step": state.initial_step,
        "round": state.round and [int(number) for number in state.round],
        "applied": sorted(name for name in state.applied if isinstance(name, str)),
        "slots": slots,
    }


def restore(arrays: Mapping[str, Any], settings: Mapping[str, Any], rule: str | None) -> State:
    """The inverse of `export`. Malformed settings may raise any of Python's lookup, type or value errors."""
    if settings["version"] != _VERSION:
        raise FormatError(f"it has version {settings['version']!r}, and this release reads {_VERSION}.")
    if settings["rule"] != rule:
        raise FormatError(f"it belongs to the rule {settings['rule']!r}.")
    iterations, initial_step = settings["iterations"], settings["initial_step"]
    return State(
        _restore_slots(arrays, settings["slots"], _checks.integer("iterations", iterations, 0, _MOST_UPDATES)),
        iterations,
        None if initial_step is None else _checks.integer("initial_step", initial_step, 0, _MOST_UPDATES),
        tuple(settings["round"]) if settings["round"] and iterations else None,
        set(settings["applied"]),
    )


def _export_slots(slots: Slots) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Copies of the arrays under ``state/parameter``, and a description of each slot."""
    arrays, descriptions = {}, {}
    for name, slot in slots.items():
        matrices = slot.arrays | {"average": _average.current(slot)}
        own = {
            state: slot.device.to_host(array).reshape(slot.stored_shape)
            for state, array in matrices.items()
            if array is not None
        }
        own |= {state: rows for state in _BY_ROW if (rows := getattr(slot, state)) is not None}
        if not own:
            continue
        if not isinstance(name, str):
            raise StateError("state_dict: a parameter was updated without a name, so its state cannot be stored.")
        arrays.update({f"{state}/{name}": np.array(array, order="C") for state, array in own.items()})
        descriptions[name] = {"shape": list(slot.stored_shape), "arrays": sorted(own), "owed": list(slot.owed)}
        descriptions[name]["clock"] = slot.clock
    return arrays, descriptions


def _restore_slots(arrays: Mapping[str, Any], descriptions: Mapping[str, Any], iterations: int) -> Slots:
    slots = Slots()
    for name, description in descriptions.items():
        shape = tuple(_checks.integer(f"{name}: shape", size, 1, 2**63) for size in description["shape"])
        slot = slots[name] = Slot(shape)
        slot.owed = Owed(*(_checks.real(f"{name}: owed", number, 0) for number in description["owed"]))
        slot.clock = _checks.real(f"{name}: clock", description["clock"], high=0)
        for state in description["arrays"]:
            key = f"{state}/{name}"
            if state in _BY_ROW:
                setattr(slot, state, _copy(arrays, key, slot.shape[:1], (_BY_ROW[state],)))
            elif state in _MATRICES:
                slot.arrays[state] = _copy(arrays, key, shape, (np.float32, np.float64)).reshape(slot.shape)
            else:
                raise FormatError(f"{state!r} is no state that an optimizer keeps.")
        if slot.paid is not None and not 0 <= slot.paid.min() <= slot.paid.max() <= iterations:
            raise FormatError(f"paid/{name} names updates that were never made.")
    return slots


def _copy(arrays: Mapping[str, Any], key: str, shape: tuple[int, ...], dtypes: tuple[type, ...]) -> NDArray[Any]:
    if key not in arrays:
        raise FormatError(f"the array {key!r} is missing.")
    array = np.asarray(arrays[key])
    if array.shape != shape or array.dtype not in dtypes:
        raise FormatError(f"{key!r} must be {dtypes[0].__name__} {shape}, got {array.dtype} {array.shape}.")
    return np.array(array, order="C")
