"""Recurrent layers. A kernel runs one stack; chaining the stacks is done here, once for all engines."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ShapeError
from singa.graph import Array
from singa.layer import _shapes, _step_lists
from singa.layer._built_in import BuiltIn
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.proto.model_pb2 import FillerConf


class RNN(BuiltIn):
    """Stacked recurrent cells, with `dropout` between the stacks.

    With the `rnn_mode` 'tanh' or 'relu', the next state is that function of ``W·x + bW + R·h + bR``. For 'lstm' and
    'gru', see `LSTM` and `GRU`. With ``input_mode='skip'``, the first stack takes x itself in place of ``W·x``. The
    input has one of two forms:

    * One tensor ``(N, T, features)``, which may have `Tensor.lengths`. The output is ``(N, T, D·hidden_size)``, where D
      is 2 if `bidirectional` and else 1. Without `return_sequences` it is each direction's last state,
      ``(N, D·hidden_size)``.
    * SINGA's list ``[x1, ..., xT, hx, cx]``, giving ``[y1, ..., yT, hy, cy]``; the c entries are for 'lstm' only. Each
      xt is ``(Bt, features)``, and Bt may shrink. States are ``(num_stacks·D, B1, hidden_size)``, or ``Tensor()`` for
      zeros.

    All weights are one vector, laid out as docs/layers.md says. They start uniform within ``±1 / √hidden_size``.
    """

    _kind = "rnn"
    _stepwise = True
    _keywords: ClassVar = {"inputs": "x", "grad": "dy"}
    _takes_empty_gradients = True

    def __init__(
        self,
        name: str,
        hidden_size: int,
        rnn_mode: str = "lstm",
        dropout: float = 0.0,
        num_stacks: int = 1,
        input_mode: str = "linear",
        bidirectional: bool = False,
        param_specs: SpecDict | None = None,
        input_sample_shape: Any = None,
        *,
        return_sequences: bool = True,
        param_attr: ParameterAttribute | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.rnn_conf
        self._hidden = conf.hidden_size = _checks.integer(f"{name}: hidden_size", hidden_size)
        self._mode = conf.rnn_mode = _checks.choice(f"{name}: rnn_mode", rnn_mode, ("lstm", "gru", "tanh", "relu"))
        self._dropout = conf.dropout = _checks.real(f"{name}: dropout", dropout, 0, below=1)
        self._stacks = conf.num_stacks = _checks.integer(f"{name}: num_stacks", num_stacks, 1, 1 << 16)
        conf.input_mode = _checks.choice(f"{name}: input_mode", input_mode, ("linear", "skip"))
        self._skip = conf.input_mode == "skip"
        self._directions = 2 if _checks.boolean(f"{name}: bidirectional", bidirectional) else 1
        conf.direction = "bidirectional" if bidirectional else "unidirectional"
        self._return_sequences = _checks.boolean(f"{name}: return_sequences", return_sequences)
        bound = 1 / math.sqrt(self._hidden)
        self._declare("weight", FillerConf(type="uniform", min=-bound, max=bound), param_specs, param_attr)
        self._set_up_if_given(input_sample_shape)

    # Shapes

    def _output_shape(self, *samples: SampleShape) -> Any:
        sample = samples[0]
        if len(sample) not in (1, 2) or sample[-1] is None:
            raise ShapeError(f"{self.name}: expected samples of shape (features,) or (steps, features), got {sample}.")
        if self._skip and sample[-1] != self._hidden:
            raise ShapeError(f"{self.name}: input_mode 'skip' needs {self._hidden} features, got {sample[-1]}.")
        return *(sample[:-1] if self._return_sequences else ()), self._directions * self._hidden

    def _create_parameters(self, sample: SampleShape) -> None:
        count = sum(spec.weight_count for spec in self._specs((1, 1, sample[-1])))
        self._allocate(0, (count,), (sample[-1], self._hidden))

    def _specs(self, shape: Shape) -> list[specs.Recurrent]:
        first = specs.Recurrent(
            shape[0], shape[1], shape[2], self._hidden, self._mode, self._directions == 2, self._skip
        )
        upper = dataclasses.replace(first, inputs=self._directions * self._hidden, skip=False)
        return [first, *[upper] * (self._stacks - 1)]

    def _sample_of(self, x: Array) -> SampleShape:
        return None, *x.shape[-1:]

    def _batch_shapes(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        sample = self._in_shapes[0]
        single = len(given[0]) == len(sample) == 2
        shape = (1, *given[0]) if single else given[0]
        if len(shape) != 3 or shape[2] != sample[-1]:
            raise _shapes.mismatch(self.name, given[0], (None, sample[-1]))
        return [shape], single

    def _typical_spec(self) -> specs.Recurrent:
        return self._specs((1, 1, self._in_shapes[0][-1]))[0]

    # One tensor in, one out

    def _formula(self, x: Array) -> Array:
        if x.ndim != 3 or x.shape[2] != self._in_shapes[0][-1]:
            raise _shapes.mismatch(self.name, x.shape, (None, self._in_shapes[0][-1]))
        y, states = self._through_stacks(x, [(None, None)] * self._stacks)
        if self._return_sequences:
            return y
        return graph.reshape(graph.permute(states[-1][0], (1, 0, 2)), (y.shape[0], y.shape[2]))

    def _through_stacks(self, x: Array, initial: Sequence[Sequence[Array | None]]) -> tuple[Array, list[list[Array]]]:
        """The last stack's output, and each stack's final h and, for an LSTM, c. `initial` has both for each stack."""
        (batch, steps, _), stack_specs, final = x.shape, self._specs(x.shape), []
        lengths = None if x.lengths is None else graph.host(lengths_if_ragged, [x.lengths], steps=steps)
        state_shape = self._directions, batch, self._hidden
        more_shapes = state_shape, state_shape if self._mode == "lstm" else None
        for index, (spec, weights) in enumerate(zip(stack_specs, self._weights_by_stack(stack_specs), strict=True)):
            if index and self._dropout and graph.current().training:
                x = self._apply_dropout(x, self._dropout)
            shape = batch, steps, self._directions * self._hidden
            call = self._kernel_calls.get(spec) or self._cache_kernel_call(spec, spec, shape, more_shapes=more_shapes)
            x, *states = graph.kernel(call, x, weights, *initial[index], lengths)
            final.append(states)
        return x, final

    def _weights_by_stack(self, stack_specs: list[specs.Recurrent]) -> list[Array]:
        """Our vector holds all matrices and then all biases. Each stack's kernel takes its own matrices and biases."""
        (weights,) = self._parameter_arrays()
        if self._stacks == 1:
            return [weights]
        matrices = [spec.matrix_count for spec in stack_specs]
        parts = graph.split(weights, 0, matrices + [spec.weight_count - spec.matrix_count for spec in stack_specs])
        return [graph.concat(parts[index :: self._stacks], 0) for index in range(self._stacks)]

    # A list of steps and states

    def _record_call(self, *inputs: Any, **options: Any) -> Any:
        if options or len(inputs) != 1 or not _is_step_list(inputs[0]):
            return super()._record_call(*inputs, **options)
        items = [self._as_input(item, True) for item in inputs[0]]
        self._set_up_from(items[:1])
        return self._record_forward(self._forward_inputs(items))

    def _forward_inputs(self, x: Any) -> Any:
        """In a list, an empty state becomes zeros, so that it has a gradient like any other."""
        if not _is_step_list(x):
            return super()._forward_inputs(x)
        self._require_setup()
        names = "hc" if self._mode == "lstm" else "h"
        if len(x) <= len(names):
            raise ShapeError(
                f"{self.name}: the input list needs one or more steps, and then the states {' and '.join(names)}; "
                f"got {len(x)} items. Tensor() stands for a state of zeros."
            )
        items = [self._as_input(item, False) for item in x]
        steps, states = items[: -len(names)], items[-len(names) :]
        _step_lists.check(f"{self.name}: the input", [step.shape for step in steps], self._in_shapes[0][-1])
        shape = self._stacks * self._directions, steps[0].shape[0], self._hidden
        for name, state in zip(names, states, strict=True):
            if state.size and state.shape != shape:
                raise ShapeError(f"{self.name}: state {name} of the input must be {shape} or empty, got {state.shape}.")
        zeros = graph.constant(np.zeros(shape, self._dtype), self._device)
        return steps + [state if state.size else zeros for state in states]

    def _record_forward(self, x: Any) -> Any:
        if not isinstance(x, list):
            return super()._record_forward(x)
        count = 2 if self._mode == "lstm" else 1
        by_stack = [graph.split(state, 0, [self._directions] * self._stacks) for state in x[-count:]]
        initial = [(*states, None)[:2] for states in zip(*by_stack, strict=True)]
        y, final = self._through_stacks(_step_lists.pad(x[:-count]), initial)
        steps = _step_lists.unpad(self._apply_layer_attr(y), [step.shape[0] for step in x[:-count]])
        return steps + [graph.concat(states, 0) for states in zip(*final, strict=True)]


def _is_step_list(x: Any) -> bool:
    return isinstance(x, list | tuple) and not (len(x) == 1 and len(getattr(x[0], "shape", ())) == 3)


def lengths_if_ragged(lengths: NDArray[np.int32], steps: int) -> NDArray[np.int32] | None:
    """The lengths, or None if no sequence is padded, which lets kernels take a faster path."""
    return None if lengths.min() == steps else np.array(lengths)


class _FixedCell(RNN):
    _cell: str

    def __init__(
        self,
        name: str,
        hidden_size: int,
        dropout: float = 0.0,
        num_stacks: int = 1,
        input_mode: str = "linear",
        bidirectional: bool = False,
        param_specs: SpecDict | None = None,
        input_sample_shape: Any = None,
        *,
        return_sequences: bool = True,
        param_attr: ParameterAttribute | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        rest = hidden_size, self._cell, dropout, num_stacks, input_mode, bidirectional, param_specs, input_sample_shape
        super().__init__(name, *rest, return_sequences=return_sequences, param_attr=param_attr, layer_attr=layer_attr)


class LSTM(_FixedCell):
    """An `RNN` of long short-term memory cells. Each gate has its own W, R, bW and bR::

        i, f, o = σ(W·x + bW + R·h + bR)
        g = tanh(W·x + bW + R·h + bR)
        c' = f·c + i·g
        h' = o·tanh(c')

    >>> import numpy as np
    >>> LSTM("lstm", 16, bidirectional=True)(np.zeros((4, 9, 3))).shape
    (4, 9, 32)
    """

    _cell = "lstm"


class GRU(_FixedCell):
    """An `RNN` of gated recurrent units. Each gate has its own W, R, bW and bR::

    r, z = σ(W·x + bW + R·h + bR)
    n = tanh(W·x + bW + r·(R·h + bR))
    h' = (1 - z)·n + z·h
    """

    _cell = "gru"
