"""Batch norm, LRN, softmax and L2 norm. They work in double precision throughout."""

import numpy as np

from singa.engine import specs
from singa.engine._reference.common import (
    Arrays,
    Reference,
    Result,
    Wanted,
    all_but_channels,
    double,
    log_softmax,
    per_channel,
    total,
)
from singa.engine.device import Array


class BatchNorm(Reference[specs.BatchNorm]):
    def forward(self, x: Array, gamma: Array, beta: Array, mean: Array, var: Array) -> Result:
        spec, axes, count = self.spec, all_but_channels(x.ndim), x.size // len(gamma)
        center = total(x, axes) / count if spec.batch_statistics else double(mean)
        normal = x - per_channel(center, x.ndim)
        variance = total(normal * normal, axes) / count if spec.batch_statistics else double(var)
        if spec.batch_statistics:
            mean[...] = spec.momentum * double(mean) + (1 - spec.momentum) * center
            var[...] = spec.momentum * double(var) + (1 - spec.momentum) * variance * count / max(count - 1, 1)
        scale = per_channel(1 / np.sqrt(variance + spec.epsilon), x.ndim)
        normal *= scale
        gamma, beta = per_channel(gamma, x.ndim), per_channel(beta, x.ndim)
        return self.rounded(gamma * normal + beta), (normal, gamma * scale)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        normal, gain = saved
        axes, count = all_but_channels(dy.ndim), dy.size // len(gain)
        dgamma, dbeta = total(dy * normal, axes), total(dy, axes)
        if self.spec.batch_statistics:
            dy = dy - per_channel(dbeta / count, dy.ndim) - normal * per_channel(dgamma / count, dy.ndim)
        return self.rounded(gain * dy), self.rounded(dgamma), self.rounded(dbeta)


class LRN(Reference[specs.LRN]):
    def forward(self, x: Array) -> Result:
        spec, x = self.spec, double(x)
        base = spec.k + spec.alpha / spec.size * self._window_sums(x * x)
        return self.rounded(x * base**-spec.beta), (x, base)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        (x, base), spec = saved, self.spec
        direct = dy * base**-spec.beta
        through_base = 2 * spec.alpha / spec.size * spec.beta * x * self._window_sums(direct * x / base)
        return (self.rounded(direct - through_base),)

    def _window_sums(self, values: Array) -> Array:
        sums = values.copy()
        for shift in range(1, min(self.spec.size // 2 + 1, values.shape[1])):
            sums[:, shift:] += values[:, :-shift]
            sums[:, :-shift] += values[:, shift:]
        return sums


class Softmax(Reference[specs.Softmax]):
    def forward(self, x: Array) -> Result:
        y = np.exp(log_softmax(x))
        return self.rounded(y), y

    def backward(self, y: Array, dy: Array, wanted: Wanted) -> Arrays:
        return (self.rounded(y * (dy - total(dy * y, 1, keepdims=True))),)


class L2Norm(Reference[specs.L2Norm]):
    def forward(self, x: Array) -> Result:
        norm = np.sqrt(total(double(x) ** 2, 1, keepdims=True) + self.spec.epsilon)
        y = x / norm
        return self.rounded(y), (y, norm)

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        y, norm = saved
        return (self.rounded((dy - y * total(dy * y, 1, keepdims=True)) / norm),)
