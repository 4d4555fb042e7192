"""One stack of a recurrent layer."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from singa.engine import Array, derived, specs
from singa_cudnn._kernel import (
    LARGEST_GRID_AXIS,
    Arrays,
    CudnnKernel,
    Wanted,
    address,
    descriptor,
    handle,
    math_type,
    precision_of,
    tensor,
)
from singa_cudnn._library import ZERO, check, ffi, lib
from singa_cudnn._rnn_weights import WeightLayout
from singa_gpukit.parts import without_padding, zeros

_MODES = {"relu": "CUDNN_RNN_RELU", "tanh": "CUDNN_RNN_TANH", "lstm": "CUDNN_LSTM", "gru": "CUDNN_GRU"}


class _Batch(NamedTuple):
    """The descriptors and buffer sizes that depend on the sequences' lengths."""

    lengths: Array
    ragged: bool
    x: Any
    y: Any
    workspace_size: int
    reserve_size: int


class _Operands(NamedTuple):
    batch: _Batch
    x: Array
    weights: Array
    hx: Array
    cx: Array


class Recurrent(CudnnKernel[specs.Recurrent]):
    @classmethod
    def declines(cls, spec: specs.Recurrent) -> str | None:
        if spec.skip:
            return "it does not say what becomes of the input's bias when the input is skipped"
        if max(spec.steps, spec.batch) > LARGEST_GRID_AXIS:
            return f"it takes at most {LARGEST_GRID_AXIS} steps or sequences"
        return super().declines(spec)

    @classmethod
    def sizes(cls, op: specs.Recurrent) -> Iterable[int]:
        return op.batch * op.steps * max(op.inputs, op.directions * op.gates * op.hidden), op.weight_count

    def plan(self) -> None:
        spec, device, data_type = self.spec, self.device, lib.CUDNN_DATA_FLOAT
        self.precision = precision_of(spec, device)
        # The RNN descriptor only points to this one, so it has to be kept.
        self._no_dropout = descriptor("Dropout", lib.cudnnSetDropoutDescriptor, handle(device), 0, 0, 0, 0)
        self._rnn = descriptor(
            *("RNN", lib.cudnnSetRNNDescriptor_v8, lib.CUDNN_RNN_ALGO_STANDARD, getattr(lib, _MODES[spec.mode])),
            *(lib.CUDNN_RNN_DOUBLE_BIAS, lib.CUDNN_BIDIRECTIONAL if spec.bidirectional else lib.CUDNN_UNIDIRECTIONAL),
            *(lib.CUDNN_LINEAR_INPUT, data_type, data_type, math_type(self.precision)),
            *(spec.inputs, spec.hidden, spec.hidden, 1, self._no_dropout, lib.CUDNN_RNN_PADDED_IO_ENABLED),
        )
        self._mode = lib.CUDNN_FWD_MODE_TRAINING if spec.training else lib.CUDNN_FWD_MODE_INFERENCE
        self._layout = WeightLayout(spec, device, self._rnn)
        self._y_shape = spec.batch, spec.steps, spec.directions * spec.hidden
        self._zero_state = zeros(device, (spec.directions, spec.batch, spec.hidden))
        self._state = tensor(self._zero_state.shape, rank=3)
        self._full_batch = self._describe(np.full(spec.batch, spec.steps, np.int32))
        device.publish()

    def forward(self, x: Array, weights: Array, hx: Array, cx: Array, lengths: Array) -> tuple[Arrays, Any]:
        spec, layout, given = self.spec, self._layout, weights
        batch = self._full_batch if lengths is None else self._describe(lengths)
        if not layout.is_ours:
            key = WeightLayout, spec.mode, spec.inputs, spec.hidden, spec.bidirectional
            weights = derived([given], key, lambda: layout.pack(given))
        operands = _Operands(batch, self._without_padding(x, batch), weights, *self._states_or_zeros(hx, cx))
        outputs, reserve = self._run(operands)
        return outputs, (operands, outputs[0], [reserve])

    def backward(self, saved: tuple[_Operands, Array, list[Any]], gradients: Arrays, wanted: Wanted) -> Arrays:
        (operands, y, unused_reserve), (dy, *final), layout, state = saved, gradients, self._layout, self._state
        batch, x, weights, hx, cx = operands
        # A backward pass overwrites the reserve space. A second backward pass, which is rare, makes it again.
        reserve = unused_reserve.pop() if unused_reserve else self._run(operands)[1]
        dy = zeros(self.device, self._y_shape) if dy is None else self._without_padding(dy, batch)
        (dhy, dcy), dx, (dhx, dcx) = self._states_or_zeros(*final), self.device.empty(x.shape), self._new_states()
        workspace = self._scratch(batch.workspace_size)
        spaces = batch.workspace_size, address(workspace), batch.reserve_size, address(reserve)
        status = lib.cudnnRNNBackwardData_v8(
            *(handle(self.device), self._rnn, address(batch.lengths)),
            *(batch.y, address(y), address(dy), batch.x, address(dx)),
            *(state, *map(address, (hx, dhy, dhx)), state, *map(address, (cx, dcy, dcx))),
            *(layout.nbytes, address(weights), *spaces),
        )
        check(status)
        dweights = None
        if wanted[1]:
            dweights = layout.zeros()  # some releases of cuDNN can only add to the gradient
            status = lib.cudnnRNNBackwardWeights_v8(
                *(handle(self.device), self._rnn, lib.CUDNN_WGRAD_MODE_ADD, address(batch.lengths)),
                *(batch.x, address(x), state, address(hx), batch.y, address(y)),
                *(layout.nbytes, address(dweights), *spaces),
            )
            check(status)
            dweights = dweights if layout.is_ours else layout.unpack(dweights)
        return self._without_padding(dx, batch) if wanted[0] else None, dweights, dhx, dcx

    def _run(self, operands: _Operands) -> tuple[Arrays, Array]:
        batch, x, weights, hx, cx = operands
        y, (hy, cy) = self.device.empty(self._y_shape), self._new_states()
        workspace, reserve = self._scratch(batch.workspace_size), self._scratch(batch.reserve_size)
        status = lib.cudnnRNNForward(
            *(handle(self.device), self._rnn, self._mode, address(batch.lengths)),
            *(batch.x, address(x), batch.y, address(y)),
            *(self._state, address(hx), address(hy), self._state, address(cx), address(cy)),
            *(self._layout.nbytes, address(weights)),
            *(batch.workspace_size, address(workspace), batch.reserve_size, address(reserve)),
        )
        check(status)
        return (y, hy, cy), reserve

    def _describe(self, lengths: Array) -> _Batch:
        spec, sizes = self.spec, ffi.new("size_t[2]")
        form = lib.CUDNN_DATA_FLOAT, lib.CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, spec.steps, spec.batch
        x, y = (
            descriptor("RNNData", lib.cudnnSetRNNDataDescriptor, *form, width, lengths.tolist(), ZERO)
            for width in (spec.inputs, self._y_shape[2])
        )
        check(lib.cudnnGetRNNTempSpaceSizes(handle(self.device), self._rnn, self._mode, x, sizes, sizes + 1))
        return _Batch(self.device.from_host(lengths), lengths.min() < spec.steps, x, y, sizes[0], sizes[1])

    def _without_padding(self, array: Array, batch: _Batch) -> Array:
        """Zero the padding. cuDNN multiplies whole arrays, so a NaN there would spread, and it clears only `y`'s."""
        return without_padding(self.device, array, batch.lengths) if batch.ragged else array

    def _states_or_zeros(self, h: Array, c: Array) -> tuple[Array, Array]:
        h, c = (self._zero_state if state is None else state for state in (h, c))
        return h, c if self.spec.mode == "lstm" else None

    def _new_states(self) -> tuple[Array, Array]:
        shape = self._zero_state.shape
        return self.device.empty(shape), self.device.empty(shape) if self.spec.mode == "lstm" else None

    def _scratch(self, nbytes: int) -> Array:
        return self.device.empty((nbytes,), np.uint8) if nbytes else None
