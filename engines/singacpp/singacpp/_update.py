"""The optimizer update."""

from collections.abc import Sequence
from typing import Any

from singa.engine import Device, specs
from singacpp._kernel import NativeKernel
from singacpp._layout import Floats, Indices, indices, row_major
from singacpp._native import check, ffi, floats, lib

# `Updates` inlines `floats` with these, which saves a Python call for each parameter.
_from_buffer, _FLOATS = ffi.from_buffer, ffi.typeof("float[]")


def _plan(spec: specs.Update) -> tuple[Any, ...]:
    """Return the fields of an ``update_plan``."""
    sizes = spec.rows if spec.touched is None else spec.touched, spec.width
    variant = spec.momentum, spec.nesterov, spec.centered, spec.epsilon_inside, spec.amsgrad, spec.trust_ratio
    return getattr(lib, f"RULE_{spec.rule.upper()}"), *sizes, *variant


class Update(NativeKernel[specs.Update]):
    recorder = None  # updates are not part of a traced step

    def __init__(self, spec: specs.Update, device: Device) -> None:
        super().__init__(spec, device)
        self._plan = ffi.new("update_plan *", _plan(spec))

    def forward(
        self,
        w: Floats,
        g: Floats | None,
        s0: Floats | None,
        s1: Floats | None,
        s2: Floats | None,
        step: specs.Step,
        scale: Floats | None,
        rows: Indices | None,
        ages: Indices | None,
    ) -> tuple[None, None]:
        arrays = floats(w), floats(None if g is None else row_major(g)), floats(s0), floats(s1), floats(s2)
        check(lib.update(self._plan, step, *arrays, floats(scale), indices(rows), indices(ages)))
        return None, None


class Updates(NativeKernel[specs.Updates]):
    recorder = None

    def forward(self, table: Any, steps: Sequence[specs.Step], scale: Floats | None, *arrays: Any) -> tuple[None, Any]:
        """`table` is the ``update_member`` array that an earlier call returned for the same parameters, or None."""
        count = len(self.spec.members)
        if table is None:
            stored = list(map(floats, arrays[count:]))
            members = enumerate(zip(self.spec.members, self.spec.choices, strict=True))
            fields = [(_plan(member), choice, *stored[4 * i : 4 * i + 4]) for i, (member, choice) in members]
            table = ffi.new("update_member[]", fields)
        row_major_gradients: list[Any] = [g if g.flags.c_contiguous else row_major(g) for g in arrays[:count]]
        gradients = [_from_buffer(_FLOATS, g) for g in row_major_gradients]
        check(lib.update_all(count, table, steps, gradients, floats(scale)))
        return None, table
