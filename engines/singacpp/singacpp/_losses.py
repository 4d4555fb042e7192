"""Losses and metrics."""

import functools
from typing import Any

import numpy as np

from singa.engine import Device, specs
from singacpp._dense import Dense, Matmul
from singacpp._kernel import FusedKernel, Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, Indices, empty, full, indices, pointer, row_major
from singacpp._native import check, ffi, floats, lib

_CROSS_ENTROPY = ffi.typeof("cross_entropy *")
_SUMMARIES = ffi.typeof("softmax_summary[]")
_SUMMARY_FLOATS = ffi.sizeof("softmax_summary") // ffi.sizeof("float")


def _cross_entropy(
    spec: specs.SoftmaxCrossEntropy, x: Floats, target: Any, keep: Indices | None, class_weights: Floats | None
) -> tuple[Any, Any]:
    """Return a ``cross_entropy *`` and the pointers in it, which the struct alone does not keep alive."""
    pointers = (
        floats(row_major(x)),
        *((ffi.NULL, floats(row_major(target))) if spec.distributions else (indices(target), ffi.NULL)),
        indices(keep),
        ffi.NULL if class_weights is None else floats(row_major(class_weights)),
        pointer(_SUMMARIES, empty((spec.rows, _SUMMARY_FLOATS))),
    )
    return ffi.new(_CROSS_ENTROPY, (spec.rows, spec.columns, spec.smoothing, *pointers)), pointers


class SoftmaxCrossEntropy(NativeKernel[specs.SoftmaxCrossEntropy]):
    def forward(self, x: Floats, target: Any, keep: Indices | None, class_weights: Floats | None) -> tuple[Floats, Any]:
        problem, losses = _cross_entropy(self.spec, x, target, keep, class_weights), empty((self.spec.rows,))
        check(lib.cross_entropy_forward(problem[0], floats(losses)))
        return losses, problem

    def backward(self, saved: Any, scale: float, wanted: Wanted) -> Gradients:
        dx = empty((self.spec.rows, self.spec.columns))
        check(lib.cross_entropy_backward(saved[0], scale, floats(dx)))
        return (dx,)


class DenseCrossEntropy(FusedKernel):
    """``dense+softmaxcrossentropy``. In training, the forward pass overwrites the scores with their gradient.

    The loss's scale is known only in the backward pass, which applies it to x and dx since they are smaller.
    """

    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        dense, self._loss = self.member(specs.Dense), self.member(specs.SoftmaxCrossEntropy)
        rows, inputs, outputs = dense.rows, dense.inputs, dense.outputs
        self._dense = Dense(dense, device)
        self.precision, self._transposed = self._dense.precision, dense.transposed
        product = functools.partial(specs.Matmul, precision=self.precision)
        self._dx_product = Matmul(product(rows, inputs, outputs, transpose_b=not dense.transposed), device)
        height, width = dense.weight_shape
        self._dweight_product = Matmul(product(height, width, rows, transpose_a=True), device)
        self._dbias_product = Matmul(specs.Matmul(1, outputs, rows, transpose_a=True), device)

    def forward(self, x: Floats, weight: Floats, bias: Floats | None, *loss_arguments: Any) -> tuple[Floats, Any]:
        x, losses = row_major(x), empty((len(x),))
        scores = self._dense.forward(x, weight, bias)[0]
        problem = _cross_entropy(self._loss, scores, *loss_arguments)
        if not self.spec.training:
            check(lib.cross_entropy_forward(problem[0], floats(losses)))
            return losses, None
        check(lib.cross_entropy_with_gradient(problem[0], floats(losses), floats(scores)))
        return losses, (x, weight, bias is not None, scores)

    def backward(self, saved: Any, scale: float | Floats, wanted: Wanted) -> Gradients:
        x, weight, has_bias, dscores = saved
        dx = dweight = dbias = None
        if wanted[0]:
            dx = _scaled_rows(self._dx_product.forward(dscores, weight)[0], scale)
        if wanted[1]:
            operands = _scaled_rows(x, scale), dscores
            dweight = self._dweight_product.forward(*operands[:: -1 if self._transposed else 1])[0]
        if has_bias and wanted[2]:
            dbias = self._dbias_product.forward(_scaled_rows(full((len(x), 1), 1), scale), dscores)[0][0]
        return dx, dweight, dbias


def _scaled_rows(x: Floats, scale: float | Floats) -> Floats:
    factors, number = (row_major(scale), 0.0) if isinstance(scale, np.ndarray) else (None, scale)
    y = empty(x.shape)
    check(
        lib.elementwise(lib.OP_MUL, *x.shape, floats(x), floats(factors), factors is not None, 0, 0, number, floats(y))
    )
    return y


class PointwiseLoss(NativeKernel[specs.SigmoidCrossEntropy | specs.SquaredError]):
    def forward(self, x: Floats, target: Floats, keep: Indices | None) -> tuple[Floats, Any]:
        loss = lib.LOSS_SQUARED_ERROR if isinstance(self.spec, specs.SquaredError) else lib.LOSS_SIGMOID_CROSS_ENTROPY
        problem = loss, *x.shape, floats(row_major(x)), floats(row_major(target)), indices(keep)
        losses = empty((len(x),))
        check(lib.pointwise_loss_forward(*problem, floats(losses)))
        return losses, problem

    def backward(self, problem: Any, scale: float, wanted: Wanted) -> Gradients:
        dx = empty((self.spec.rows, self.spec.columns))
        check(lib.pointwise_loss_backward(*problem, scale, floats(dx)))
        return (dx,)


class Accuracy(NativeKernel[specs.Accuracy]):
    def forward(self, x: Floats, labels: Indices) -> tuple[Floats, None]:
        hits = empty((len(x),))
        check(lib.accuracy(*x.shape, floats(row_major(x)), indices(labels), floats(hits)))
        return hits, None


class TopK(NativeKernel[specs.TopK]):
    def forward(self, x: Floats, target: Floats) -> tuple[Floats, None]:
        hits, k = empty((len(x),)), min(self.spec.k, self.spec.columns)
        check(lib.top_k(*x.shape, k, floats(row_major(x)), floats(row_major(target)), floats(hits)))
        return hits, None
