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
        dx, of_adjoint = self._adjoint.forward(dy, weight, None)
        dweight, is_finite = self._weight_gradient(of_adjoint, x) if wanted[1] else None, np.isfinite(x)
        if wanted[1] and not is_finite.all():  # the adjoint multiplies these by its padding too, which is no part of y
            is_reached = self._weight_gradient((np.ones_like(dy), of_adjoint[1]), ~is_finite) > 0
            dweight = np.where(is_reached, dweight, self._weight_gradient(of_adjoint, np.where(is_finite, x, 0)))
        return dx, dweight, self.rounded(total(dy, (0, 2, 3))) if self.spec.bias else None

    def _weight_gradient(self, of_adjoint: Arrays, x: Array) -> Array:
        return self._adjoint.backward(of_adjoint, x, (False, True, False))[1]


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
        return self._mapped(x, transposed=False), None

    def backward(self, saved: None, dy: Array, wanted: Wanted) -> Arrays:
        return (self._mapped(dy, transposed=True),)

    def _mapped(self, x: Array, *, transposed: bool) -> Array:
        for axis in 1, 0:  # each turn maps the last axis, and then swaps the two
            starts, cells, weights = self.spec.taps(axis, transposed=transposed)
            y, filled = np.zeros((*x.shape[:3], len(starts) - 1)), np.flatnonzero(np.diff(starts))
            y[..., filled] = np.add.reduceat(x[..., cells] * weights, starts[filled], axis=3)
            x = y.swapaxes(2, 3)
        return self.rounded(x)
