"""Pooling, alone and after a relu."""

from typing import Any

import numpy as np

from singa.engine import Device, host_memory, specs
from singacpp._activation import Activation
from singacpp._kernel import FusedKernel, Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, empty_nhwc, pointer, to_nchw, to_nhwc
from singacpp._native import check, ffi, floats, lib


class Pooling(NativeKernel[specs.Pooling]):
    def __init__(self, spec: specs.Pooling, device: Device) -> None:
        super().__init__(spec, device)
        self._output_shape = spec.output_shape
        axes = zip(spec.shape[2:], self._output_shape[2:], spec.kernel, spec.stride, spec.pad, strict=True)
        self._plan = ffi.new("pooling_plan *", (*spec.shape[:2], *axes, spec.mode == "average", spec.count_include_pad))
        self._choices_bytes = lib.pooling_choices_bytes(self._plan) if spec.mode == "max" else 0

    def forward(self, x: Floats) -> tuple[Floats, Any]:
        y, choices = self.pool(to_nhwc(x), self.spec.training)
        return to_nchw(y), choices

    def backward(self, choices: Any, dy: Floats, wanted: Wanted) -> Gradients:
        return (to_nchw(self.unpool(choices, to_nhwc(dy))),)

    def pool(self, x: Floats, training: bool, signs: Floats | None = None) -> tuple[Floats, Any]:
        """Return the pooled NHWC images, and the choices for `unpool`. csrc/api/pooling.h explains `signs`."""
        y, choices = empty_nhwc(self._output_shape), ffi.NULL
        if training and self._choices_bytes:
            choices = pointer("uint8_t[]", host_memory.empty((self._choices_bytes,), np.uint8))
        check(lib.pooling_forward(self._plan, floats(x), floats(signs), floats(y), choices))
        return y, choices

    def unpool(self, choices: Any, dy: Floats, table: Floats | None = None, x: Floats | None = None) -> Floats:
        """Return the NHWC gradient of the input. csrc/api/pooling.h explains `table` and `x`."""
        dx = empty_nhwc(self.spec.shape)
        check(lib.pooling_backward(self._plan, choices, floats(dy), floats(table), floats(x), floats(dx)))
        return dx


class EndsInMaxPooling(FusedKernel):
    """A fused run of monotonic layers and a max pooling. The pooling runs first, which leaves the others less to do."""

    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._pooling = Pooling(self.member(specs.Pooling), device)

    @classmethod
    def declines(cls, spec: specs.Fused) -> str | None:
        if any(isinstance(member, specs.Pooling) and member.mode != "max" for member in spec.members):
            return "only max pooling gains from fusion"
        return super().declines(spec)


class ReLUPooling(EndsInMaxPooling):
    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._relu = Activation(self.member(specs.Activation), device)

    def forward(self, x: Floats) -> tuple[Floats, Any]:
        pooled, choices = self._pooling.pool(to_nhwc(x), self.spec.training)
        y, rectified = self._relu.forward(to_nchw(pooled))
        return y, (choices, rectified)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        choices, rectified = saved
        return self._pooling.backward(choices, self._relu.backward(rectified, dy, wanted)[0], wanted)
