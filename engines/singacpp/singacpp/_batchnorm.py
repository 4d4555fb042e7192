"""Batch normalisation, alone and with the layers that follow it. csrc/api/batchnorm.h explains the passes."""

import math
from typing import Any

from singa.engine import Device, specs
from singacpp._activation import add_up
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, copied, copy_into, dense, empty, logical, pixels, restored, row_major
from singacpp._native import check, ffi, floats, lib
from singacpp._pooling import EndsInMaxPooling


class _Passes:
    """The C functions for one batch normalisation and the relu after it, if any. All arrays are channels-last."""

    def __init__(self, members: tuple[specs.Spec, ...]) -> None:
        spec = next(member for member in members if isinstance(member, specs.BatchNorm))
        slopes = [member.negative_slope for member in members if isinstance(member, specs.Activation)]
        self.channels = spec.shape[1]
        self.batch_statistics = spec.batch_statistics
        self.rectified = bool(slopes)
        sizes = math.prod(spec.shape) // self.channels, self.channels
        settings = spec.momentum, spec.epsilon, spec.batch_statistics, self.rectified, sum(slopes)
        self._plan = ffi.new("batchnorm_plan *", (*sizes, *settings))

    def prepare(self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats) -> Floats:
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
        """Return the full table; the gradient before the relu if `y` is given, and else `dy`; dgamma; and dbeta."""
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
    """'batchnorm', which a 'merge', a 'relu' or both may follow."""

    def __init__(self, spec: specs.BatchNorm | specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._passes = _Passes(spec.members if isinstance(spec, specs.Fused) else (spec,))
        self._addends = spec.arity - specs.BatchNorm.arity

    def forward(
        self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats, *others: Floats
    ) -> tuple[Floats, Any]:
        is_image = x.ndim == 4
        x, addend = dense(x, is_image), None
        if others:
            addend = dense(others[0] if len(others) == 1 else restored(*add_up(others)), is_image)
        table = self._passes.prepare(x, gamma, beta, mean, var)
        y = self._passes.apply(table, x, addend)
        # After a sum, x alone no longer tells which way the relu went.
        return restored(y, is_image), (table, x, y if others and self._passes.rectified else None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        table, x, y = saved
        is_image, dx = dy.ndim == 4, None
        table, g, dgamma, dbeta = self._passes.sum_gradients(table, x, y, dense(dy, is_image))
        if wanted[0]:
            dx = restored(self._passes.input_gradient(table, x, g, self._passes.rectified and y is None), is_image)
        return dx, dgamma, dbeta, None, None, *[restored(g, is_image)] * self._addends


class BatchNormReLUPooling(EndsInMaxPooling):
    """Only the statistics, the choice of cells and dx are worked at the input's size."""

    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._passes = _Passes(spec.members)

    def forward(self, x: Floats, gamma: Floats, beta: Floats, mean: Floats, var: Floats) -> tuple[Floats, Any]:
        x = pixels(x)
        table = self._passes.prepare(x, gamma, beta, mean, var)
        chosen, choices = self._pooling.pool(x, self.spec.training, table[lib.BN_SIGN])
        y = self._passes.apply(table, chosen)
        return logical(y), (table, x, choices, chosen, y)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        table, x, choices, chosen, y = saved
        if self._passes.batch_statistics:
            table, g, dgamma, dbeta = self._passes.sum_gradients(table, chosen, y, pixels(dy))
            dx = self._pooling.unpool(choices, g, table, x)
        else:
            table, g, dgamma, dbeta = self._passes.sum_gradients(
                table, x, None, self._pooling.unpool(choices, pixels(dy))
            )
            dx = self._passes.input_gradient(table, x, g, redo_relu=True)
        return logical(dx), dgamma, dbeta
