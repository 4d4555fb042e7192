"""One stack of a recurrent layer. csrc/api/recurrent.h explains the packed rows that it works on."""

import functools
from typing import Any

import numpy as np

from singa.engine import Device, derived, specs
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, Indices, empty, pointer, row_major
from singacpp._native import check, ffi, floats, lib


class _Schedule:
    """Which sequence and time each packed row stands for."""

    def __init__(self, lengths: Indices, padded_steps: int, directions: int, hidden: int) -> None:
        self._sequence_shape, self._state_shape = (len(lengths), padded_steps), (directions, len(lengths), hidden)
        self._order = np.argsort(-lengths, kind="stable")
        lengths = lengths[self._order]
        steps, slots = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        times = np.array([steps, lengths[slots] - 1 - steps][:directions])
        starts = np.searchsorted(steps, np.arange(lengths[0] + 1))
        positions = self._order[slots] * padded_steps + times
        self._pointers = [pointer("int64_t[]", np.ascontiguousarray(array, np.int64)) for array in (starts, positions)]
        self.native = ffi.new("rnn_schedule *", (len(starts) - 1, *self._pointers))
        self.rows = len(steps)

    def sequences(self, width: int) -> Floats:
        """Return a ``(batch, steps, width)`` array that is 0 at the padded positions, and may be uninitialised
        elsewhere.
        """
        array = empty((*self._sequence_shape, width))
        if self.rows * width < array.size:
            array.fill(0)
        return array

    def to_slots(self, state: Floats | None) -> Floats:
        """Return a copy of a state, or zeros, in the order of the slots."""
        slots = empty(self._state_shape)
        slots[...] = 0 if state is None else state[:, self._order]
        return slots

    def from_slots(self, slots: Floats | None) -> Floats | None:
        if slots is None:
            return None
        state = empty(slots.shape)
        state[:, self._order] = slots
        return state


@functools.lru_cache(maxsize=4)
def _full_schedule(batch: int, steps: int, directions: int, hidden: int) -> _Schedule:
    """Return the schedule for sequences with no padding.

    It is cached here and not in the kernel: it is as large as a narrow input, and kernels outlive their layers.
    """
    return _Schedule(np.full(batch, steps, np.int32), steps, directions, hidden)


class Recurrent(NativeKernel[specs.Recurrent]):
    recorder = None  # its schedule depends on the lengths

    def __init__(self, spec: specs.Recurrent, device: Device) -> None:
        super().__init__(spec, device)
        sizes = spec.inputs, spec.hidden, spec.gates, spec.directions
        mode = getattr(lib, f"CELL_{spec.mode.upper()}")
        self._plan = ffi.new("rnn_plan *", (mode, *sizes, spec.skip, self.choose_precision(spec)))
        self._packing_key = "singacpp rnn", self.precision, *sizes

    def forward(
        self, x: Floats, weights: Floats, hx: Floats | None, cx: Floats | None, lengths: Indices | None
    ) -> tuple[tuple[Floats | None, ...], Any]:
        spec = self.spec
        sizes = spec.steps, spec.directions, spec.hidden
        schedule = _full_schedule(spec.batch, *sizes) if lengths is None else _Schedule(lengths, *sizes)
        flat = row_major(weights)
        packed = derived([weights], self._packing_key, lambda: self._pack(flat))
        h, c = schedule.to_slots(hx), schedule.to_slots(cx) if spec.mode == "lstm" else None
        y = schedule.sequences(spec.directions * spec.hidden)
        tape = empty((lib.rnn_tape_floats(self._plan, schedule.rows),))
        check(lib.rnn_forward(self._plan, schedule.native, *map(floats, (row_major(x), flat, packed, h, c, y, tape))))
        return (y, schedule.from_slots(h), schedule.from_slots(c)), (schedule, flat, tape)

    def backward(self, saved: Any, gradients: tuple[Floats | None, ...], wanted: Wanted) -> Gradients:
        spec, (schedule, weights, tape), (dy, dhy, dcy) = self.spec, saved, gradients
        dy = None if dy is None else row_major(dy)
        dh, dc = schedule.to_slots(dhy), schedule.to_slots(dcy) if spec.mode == "lstm" else None
        dx = schedule.sequences(spec.inputs) if wanted[0] else None
        dweights = empty(weights.shape) if wanted[1] else None
        spare = empty((lib.rnn_spare_floats(self._plan, schedule.rows),))
        states_wanted = wanted[2] or wanted[3]
        arguments = *map(floats, (weights, tape, dy, dh, dc)), states_wanted, *map(floats, (dx, dweights, spare))
        check(lib.rnn_backward(self._plan, schedule.native, *arguments))
        return (dx, dweights, schedule.from_slots(dh), schedule.from_slots(dc)) if states_wanted else (dx, dweights)

    def _pack(self, weights: Floats) -> Floats:
        packed = empty((lib.rnn_packed_floats(self._plan),))
        check(lib.rnn_pack(self._plan, floats(weights), floats(packed)))
        return packed
