"""Batch and group normalisation, alone and fused with what follows. csrc/api/batchnorm.h explains the passes."""

import math
from typing import Any

from singa.engine import Device, specs
from singacpp._activation import sum_terms
from singacpp._kernel import Gradients, NativeKernel, Wanted, members
from singacpp._layout import (
    Floats,
    contiguous,
    copied,
    copy_into,
    empty,
    from_contiguous,
    row_major,
    row_major_floats,
    to_nchw,
    to_nhwc,
)
from singacpp._native import check, ffi, floats, lib
from singacpp._pooling import EndsInMaxPooling


class _Passes:
    """The C functions for one batch normalisation and the relu after it, if any. All arrays are channels-last."""

    def __init__(self, run: specs.Spec) -> None:
        spec, *rest = members(run)
        slopes = [member.negative_slope for member in rest if isinstance(member, specs.Activation)]
        self.channels = spec.shape[1]
        self.batch_statistics = spec.batch_statistics
        self.rectified = bool(slopes)
        sizes = math.prod(spec.shape) // self.channels, self.channels
        settings = spec.momentum, spec.epsilon, spec.batch_statistics, self.rectified, sum(slopes)
        self._plan = ffi.new("batchnorm_plan *", (*sizes, *settings))

    def prepare(self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats) -> Floats:
        """Return the table of coefficients. With batch statistics, also update `mean` and `var` in place."""
        table, running = empty((lib.BN_ROWS, self.channels)), (row_major(mean), row_major(var))
        check(lib.batchnorm_prepare(self._plan, *map(floats, (x, row_major(gamma), row_major(beta), *running, table))))
        if self.batch_statistics and (running[0] is not mean or running[1] is not var):
            copy_into(mean, running[0])
            copy_into(var, running[1])
        return table

    def apply(self, table: Floats, x: Floats, addend: Floats | None = None) -> Floats:
        y = empty(x.shape)
        check(lib.batchnorm_apply(self._plan, x.size, floats(table), floats(x), floats(addend), floats(y)))
        return y

    def sum_gradients(self, table: Floats, x: Floats, y: Floats | None, dy: Floats) -> tuple[Floats, ...]:
        """Return ``(table, g, dgamma, dbeta)``, where the table is a completed copy.

        `g` is `dy` masked by the relu if `y` is given, and otherwise `dy` itself.
        """
        table, dgamma, dbeta = copied(table), empty((self.channels,)), empty((self.channels,))
        g = None if y is None else empty(x.shape)
        check(lib.batchnorm_sum_gradients(self._plan, x.size, *map(floats, (table, x, y, dy, g, dgamma, dbeta))))
        return table, dy if g is None else g, dgamma, dbeta

    def input_gradient(self, table: Floats, x: Floats, gradient: Floats, redo_relu: bool) -> Floats:
        dx = empty(x.shape)
        check(
            lib.batchnorm_input_gradient(self._plan, floats(table), floats(x), floats(gradient), redo_relu, floats(dx))
        )
        return dx


class BatchNorm(NativeKernel[specs.BatchNorm | specs.Fused]):
    """``batchnorm[+merge][+relu]``."""

    def __init__(self, spec: specs.BatchNorm | specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._passes = _Passes(spec)
        self._addends = spec.arity - specs.BatchNorm.arity

    def forward(
        self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats, *others: Floats
    ) -> tuple[Floats, Any]:
        is_image = x.ndim == 4
        x, addend = contiguous(x, is_image), None
        if others:
            addend = contiguous(others[0] if len(others) == 1 else from_contiguous(*sum_terms(others)), is_image)
        table = self._passes.prepare(x, gamma, beta, mean, var)
        y = self._passes.apply(table, x, addend)
        # After a merge, the relu's mask cannot be recomputed from x, so y is saved too.
        return from_contiguous(y, is_image), (table, x, y if others and self._passes.rectified else None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        table, x, y = saved
        is_image, dx = dy.ndim == 4, None
        table, g, dgamma, dbeta = self._passes.sum_gradients(table, x, y, contiguous(dy, is_image))
        if wanted[0]:
            redo_relu = self._passes.rectified and y is None
            dx = from_contiguous(self._passes.input_gradient(table, x, g, redo_relu), is_image)
        return dx, dgamma, dbeta, None, None, *[from_contiguous(g, is_image)] * self._addends


class BatchNormReLUPooling(EndsInMaxPooling):
    """``batchnorm+relu+pooling``. Only the statistics, the pooling and dx are computed at the input's size."""

    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._passes = _Passes(spec)

    def forward(self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats) -> tuple[Floats, Any]:
        x = to_nhwc(x)
        table = self._passes.prepare(x, gamma, beta, mean, var)
        chosen, choices = self._pooling.pool(x, self.spec.training, table[lib.BN_SIGN])
        y = self._passes.apply(table, chosen)
        return to_nchw(y), (table, x, choices, chosen, y)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        table, x, choices, chosen, y = saved
        if self._passes.batch_statistics:
            table, g, dgamma, dbeta = self._passes.sum_gradients(table, chosen, y, to_nhwc(dy))
            dx = self._pooling.unpool(choices, g, table, x)
        else:
            unpooled = self._pooling.unpool(choices, to_nhwc(dy))
            table, g, dgamma, dbeta = self._passes.sum_gradients(table, x, None, unpooled)
            dx = self._passes.input_gradient(table, x, g, redo_relu=True)
        return to_nchw(dx), dgamma, dbeta


class GroupNorm(NativeKernel[specs.GroupNorm | specs.Fused]):
    """``groupnorm[+relu]``."""

    def __init__(self, spec: specs.GroupNorm | specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        norm, *relu = members(spec)
        self._batch, self._channels, *plane = norm.shape
        sizes = {"pixels": math.prod(plane), "channels": self._channels, "group": self._channels // norm.groups}
        relu_fields = {"rectified": bool(relu), "negative_slope": sum(member.negative_slope for member in relu)}
        statistics = {"epsilon": norm.epsilon, "batch_statistics": True}
        self._plan = ffi.new("batchnorm_plan *", {**sizes, **relu_fields, **statistics})

    def forward(self, x: Floats, gamma: Floats, beta: Floats) -> tuple[Floats, Any]:
        x = to_nhwc(x)
        tables, y = empty((self._batch, lib.BN_ROWS, self._channels)), empty(x.shape)
        inputs = floats(x), row_major_floats(gamma), row_major_floats(beta)
        check(lib.groupnorm_forward(self._plan, self._batch, *inputs, floats(tables), floats(y)))
        return to_nchw(y), (tables, x)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        tables, x = saved
        dx, dgamma, dbeta = empty(x.shape) if wanted[0] else None, empty((self._channels,)), empty((self._channels,))
        arrays = copied(tables), x, to_nhwc(dy), dx, dgamma, dbeta
        check(lib.groupnorm_backward(self._plan, self._batch, *map(floats, arrays)))
        return None if dx is None else to_nchw(dx), dgamma, dbeta
