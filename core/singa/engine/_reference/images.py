"""Transposed convolution, group normalization and resizing."""

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import Arrays, Reference, Result, Wanted, double, per_channel, total
from singa.engine._reference.windows import Convolution
from singa.engine.device import Array, Device


class ConvTranspose(Reference[specs.ConvTranspose]):
    def __init__(self, spec: specs.ConvTranspose, device: Device) -> None:
        super().__init__(spec, device)
        self._adjoint = Convolution(spec.adjoint, device)

    def forward(self, x: Array, weight: Array, bias: Array) -> Result:
        y = self._adjoint.backward((None, self._adjoint.by_group(weight)), x, (True, False, False))[0]
        if bias is not None:
            y += per_channel(bias, 4)
        return y, (x, weight)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        x, weight = saved
        dx, adjoint_saved = self._adjoint.forward(dy, weight, None)
        dweight = self._weight_gradient(x, *adjoint_saved) if wanted[1] else None
        return dx, dweight, self.rounded(total(dy, (0, 2, 3))) if self.spec.bias else None

    def _weight_gradient(self, x: Array, dy: Array, filters: Array) -> Array:
        def correlate(inputs: Array, gradients: Array) -> Array:
            return self._adjoint.backward((gradients, filters), inputs, (False, True, False))[1]

        dweight, is_finite = correlate(x, dy), np.isfinite(x)
        if is_finite.all():
            return dweight
        # The adjoint also multiplies x by the zeros that pad dy, which turns a non-finite x into NaN. That padding is
        # not part of y, so a weight that meets non-finite values only there gets the gradient of the finite ones.
        is_reached = correlate(~is_finite, np.ones_like(dy)) > 0
        return np.where(is_reached, dweight, correlate(np.where(is_finite, x, 0), dy))


class GroupNorm(Reference[specs.GroupNorm]):
    def forward(self, x: Array, gamma: Array, beta: Array) -> Result:
        rows = self._rows(double(x))
        centred = rows - rows.mean(axis=1, keepdims=True)
        gain = 1 / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + self.spec.epsilon)
        normal, gamma = (centred * gain).reshape(x.shape), per_channel(double(gamma), 4)
        return self.rounded(gamma * normal + per_channel(beta, 4)), (normal, gain, gamma)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        normal, gain, gamma = saved
        g, rows = self._rows(dy * gamma), self._rows(normal)
        dx = gain * (g - g.mean(axis=1, keepdims=True) - rows * (g * rows).mean(axis=1, keepdims=True))
        return tuple(map(self.rounded, (dx.reshape(dy.shape), total(dy * normal, (0, 2, 3)), total(dy, (0, 2, 3)))))

    def _rows(self, x: Array) -> Array:
        return x.reshape(len(x) * self.spec.groups, -1)


class Resize(Reference[specs.Resize]):
    def forward(self, x: Array) -> Result:
        return self._resized(x, transposed=False), None

    def backward(self, saved: None, dy: Array, wanted: Wanted) -> Arrays:
        return (self._resized(dy, transposed=True),)

    def _resized(self, x: Array, *, transposed: bool) -> Array:
        for axis in 1, 0:  # each iteration resizes the last axis, and then swaps the last two
            starts, cells, weights = self.spec.taps(axis, transposed=transposed)
            y, filled = np.zeros((*x.shape[:3], len(starts) - 1)), np.flatnonzero(np.diff(starts))
            y[..., filled] = np.add.reduceat(x[..., cells] * weights, starts[filled], axis=3)
            x = y.swapaxes(2, 3)
        return self.rounded(x)
