"""Losses and metrics."""

from collections.abc import Iterable
from typing import Any

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, S, Wanted
from singa_gpukit._kernels.sweep import by_row

_ROW_FLOATS = 3  # the size of losses.cl's Row


class _ByRow(GpuKernel[S]):
    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._sweep = by_row(device, spec.rows, spec.columns)

    @classmethod
    def sizes(cls, op: Any) -> Iterable[int]:
        return [op.rows * op.columns]

    def score(self, name: str, *arguments: Any) -> Array:
        """Launch a function of losses.cl, and return the array of one number for each row that it writes."""
        y = self.device.empty((self._sweep.channels,))
        self._sweep(f"losses.{name}", *arguments, y)
        return y

    def gradient(self, name: str, saved: Arrays, scale: float) -> Arrays:
        dx = self.device.empty(saved[0].shape)
        self._sweep(f"losses.{name}", *saved, scale, dx)
        return (dx,)


class SoftmaxCrossEntropy(_ByRow[specs.SoftmaxCrossEntropy]):
    def forward(self, x: Array, target: Array, keep: Array | None, class_weights: Array | None) -> Result:
        op = self.op
        targets = (None, target) if op.distributions else (self.indices(target), None)
        smoothing = 1 - op.smoothing, op.smoothing / op.columns
        saved = x, *targets, self.indices(keep), class_weights, *smoothing, self.device.empty((op.rows, _ROW_FLOATS))
        return self.score("softmax_loss", *saved), saved

    def backward(self, saved: Arrays, scale: float, wanted: Wanted) -> Arrays:
        return self.gradient("softmax_loss_backward", saved, scale)


class PointwiseLoss(_ByRow[specs.SigmoidCrossEntropy | specs.SquaredError]):
    def forward(self, x: Array, target: Array, keep: Array | None) -> Result:
        saved = x, target, self.indices(keep), isinstance(self.op, specs.SigmoidCrossEntropy)
        return self.score("pointwise_loss", *saved), saved

    def backward(self, saved: Arrays, scale: float, wanted: Wanted) -> Arrays:
        return self.gradient("pointwise_loss_backward", saved, scale)


class Accuracy(_ByRow[specs.Accuracy]):
    def forward(self, x: Array, labels: Array) -> Result:
        return self.score("accuracy", x, self.indices(labels)), None


class TopK(_ByRow[specs.TopK]):
    def forward(self, x: Array, target: Array) -> Result:
        return self.score("top_k", x, target, min(self.op.k, self.op.columns)), None
