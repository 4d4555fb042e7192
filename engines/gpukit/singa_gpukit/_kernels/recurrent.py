"""Recurrent layers. Only R·h is done step by step; every other product covers all steps at once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, ProductKernel, Result, Wanted, copy, each, function, zeros
from singa_gpukit._kernels.sweep import by_channel
from singa_gpukit._launching import THIN_SPAN, ceil_div, divisors, upload_plan
from singa_gpukit._product import Matrix

_CELLS = ("tanh", "relu", "lstm", "gru")


class _Saved(NamedTuple):
    """What one direction saves for the backward pass. See step_forward in recurrent.cl."""

    gates: Array
    past_h: Array | None
    memory: Array | None


class _Offsets(NamedTuple):
    """Where one direction's W, R and biases start in the weights. The bias of R follows that of W."""

    w: int
    r: int
    bias: int


def without_padding(device: GpuDevice, sequences: Array, lengths: Array) -> Array:
    """A copy of `sequences`, ``(batch, steps, width)``, with zeros past their `lengths`, an int32 device array."""
    cleared, size = device.empty(sequences.shape), sequences.size
    each(device, "recurrent.clear_padding", size, sequences, lengths, cleared, size, *sequences.shape[1:])
    return cleared


class Recurrent(ProductKernel[specs.Recurrent]):
    def __init__(self, spec: specs.Recurrent, device: GpuDevice) -> None:
        super().__init__(spec, device)
        cell = _CELLS.index(spec.mode), spec.gates, spec.skip
        self._plan = upload_plan(device, *cell, spec.batch, spec.steps, spec.directions, *divisors(spec.hidden))
        self._groups = ceil_div(spec.batch * spec.hidden, THIN_SPAN)
        self._rows, self._width = spec.batch * spec.steps, spec.gates * spec.hidden  # the shape of the gates

    @classmethod
    def sizes(cls, op: specs.Recurrent) -> Iterable[int]:
        return op.weight_count, op.batch * op.steps * max(op.inputs, max(op.gates, op.directions) * op.hidden)

    def forward(self, x: Array, weights: Array, hx: Array | None, cx: Array | None, lengths: Array | None) -> Result:
        op, lengths = self.op, self.indices(lengths)
        if lengths is not None and op.training:
            x = without_padding(self.device, x, lengths)
        y = self.device.empty((op.batch, op.steps, op.directions * op.hidden))
        h, c = self._states(hx, cx)
        by_direction = [self._forward_direction(n, x, weights, lengths, h, c, y) for n in range(op.directions)]
        return (y, h, c), (x, weights, lengths, by_direction)

    def backward(self, saved: Any, gradients: Arrays, wanted: Wanted) -> Arrays:
        op, (x, weights, lengths, by_direction), (dy, dhy, dcy) = self.op, saved, gradients
        dh, dc = self._states(dhy, dcy)
        dx = self.device.empty(x.shape) if wanted[0] else None
        dweights = None
        if wanted[1]:
            dweights = zeros(self.device, weights.shape) if op.skip else self.device.empty(weights.shape)
        for direction, kept in enumerate(by_direction):
            da, db = self._backward_direction(direction, kept, weights, lengths, dy, dh, dc)
            if dx is not None:
                self._input_gradient(direction, da, weights, dx)
            if dweights is not None:
                self._weight_gradient(direction, da, db, x, kept.past_h, dweights)
        return dx, dweights, dh, dc

    def _states(self, h: Array | None, c: Array | None) -> tuple[Array, Array | None]:
        """Copies of the states, which the steps change in place. None stands for zeros."""
        return self._state(h), self._state(c) if self.op.mode == "lstm" else None

    def _state(self, initial: Array | None) -> Array:
        shape = self.op.directions, self.op.batch, self.op.hidden
        if initial is None:
            return zeros(self.device, shape)
        state = self.device.empty(shape)
        copy(self.device, state, initial, state.size)
        return state

    def _offsets(self, direction: int) -> _Offsets:
        op = self.op
        w = direction * self._width * (op.inputs + op.hidden)
        return _Offsets(w, w + self._width * op.inputs, op.matrix_count + direction * 2 * self._width)

    def _steps(self, direction: int) -> range:
        return range(self.op.steps)[:: -1 if direction else 1]

    def _forward_direction(
        self, direction: int, x: Array, weights: Array, lengths: Array, h: Array, c: Array, y: Array
    ) -> _Saved:
        op, device, width, at = self.op, self.device, self._width, self._offsets(direction)
        gates, feedback = device.empty((self._rows, width)), device.empty((op.batch, width))
        past_h = device.empty((self._rows, op.hidden)) if op.training else None
        memory = device.empty((self._rows, op.hidden)) if op.training and op.gates > 1 else None
        if not op.skip:
            w = Matrix(weights, op.inputs, at.w, transposed=True)
            self.products.matmul(self._rows, width, op.inputs, Matrix(x, op.inputs), w, Matrix(gates, width))

        state = Matrix(h, op.hidden, direction * op.batch * op.hidden)
        operands = state, Matrix(weights, op.hidden, at.r, transposed=True), Matrix(feedback, width)
        arrays = lengths, x, weights, at.bias, feedback, gates, h, c, y, past_h, memory
        step_forward = function(device, "recurrent.step_forward")
        for step in self._steps(direction):
            self.products.matmul(op.batch, width, op.hidden, *operands)
            step_forward(self._groups, self._plan, direction, step, *arrays)
        return _Saved(gates, past_h, memory)

    def _backward_direction(
        self, direction: int, kept: _Saved, weights: Array, lengths: Array, dy: Array, dh: Array, dc: Array
    ) -> tuple[Array, Array]:
        """The gradients of ``a = W·x + bW`` and ``b = R·h + bR`` at all steps. Only in a GRU do the two differ."""
        op, device, width = self.op, self.device, self._width
        da = device.empty((self._rows, width))
        db = device.empty((self._rows, width)) if op.mode == "gru" else da
        r = Matrix(weights, op.hidden, self._offsets(direction).r)
        state = Matrix(dh, op.hidden, direction * op.batch * op.hidden)
        arrays = lengths, *kept, dy, dh, dc, da, None if db is da else db
        step_backward = function(device, "recurrent.step_backward")
        for step in reversed(self._steps(direction)):
            step_backward(self._groups, self._plan, direction, step, *arrays)
            at_step = Matrix(db, op.steps * width, step * width)
            self.products.matmul(op.batch, op.hidden, width, at_step, r, state, accumulate=True)
        return da, db

    def _input_gradient(self, direction: int, da: Array, weights: Array, dx: Array) -> None:
        op, width = self.op, self._width
        if op.skip:
            self.each("recurrent.add_gates", dx.size, da, dx, dx.size, op.gates, op.hidden, direction)
        else:
            operands = Matrix(da, width), Matrix(weights, op.inputs, self._offsets(direction).w), Matrix(dx, op.inputs)
            self.products.matmul(self._rows, op.inputs, width, *operands, accumulate=direction > 0)

    def _weight_gradient(self, direction: int, da: Array, db: Array, x: Array, past_h: Array, dweights: Array) -> None:
        op, width, at = self.op, self._width, self._offsets(direction)
        products = [(db, past_h, op.hidden, at.r)] + ([] if op.skip else [(da, x, op.inputs, at.w)])
        for gradient, source, size, start in products:
            operands = Matrix(gradient, width, transposed=True), Matrix(source, size), Matrix(dweights, size, start)
            self.products.matmul(width, size, self._rows, *operands)
        by_gate = by_channel(self.device, da.shape)
        by_gate.sum(da, into=dweights, start=at.bias)
        by_gate.sum(db, into=dweights, start=at.bias + width)
