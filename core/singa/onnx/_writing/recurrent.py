"""The writer of one stack of a recurrent layer, as ONNX's LSTM, GRU or RNN. See `kernels`."""

from typing import Any

import numpy as np

from singa.engine import specs
from singa.onnx._cells import GATE_ORDER, OPERATOR_OF
from singa.onnx._writing.draft import Draft, NodeInput, Term


def rnn(
    draft: Draft, spec: specs.Recurrent, x: Term, weights: Term, hx: Term | None, cx: Term | None, lengths: Term | None
) -> list[str]:
    steps_first = draft.op("Transpose", x, perm=[1, 0, 2])  # ONNX Runtime supports only this layout
    counts = lengths and draft.cast(lengths, np.dtype("int32"))
    inputs = steps_first, *_weights(draft, spec, weights), counts, hx, cx
    outputs = 3 if spec.mode == "lstm" else 2
    y, *states = draft.op_with_outputs(outputs, OPERATOR_OF[spec.mode], *inputs, **_attributes(spec))
    by_sample = draft.op("Transpose", y, perm=[2, 0, 1, 3])
    return [draft.op("Reshape", by_sample, [0, 0, spec.directions * spec.hidden]), *states]


def _attributes(spec: specs.Recurrent) -> dict[str, Any]:
    attributes = {"hidden_size": spec.hidden, "direction": "bidirectional" if spec.bidirectional else "forward"}
    if spec.mode == "gru":
        return attributes | {"linear_before_reset": 1}
    return attributes if spec.mode == "lstm" else attributes | {"activations": [spec.mode.title()] * spec.directions}


def _weights(draft: Draft, spec: specs.Recurrent, weights: Term) -> list[NodeInput]:
    """ONNX's W, R and B, from our vector of all matrices and then all biases."""
    flat = np.arange(spec.weight_count) if weights.values is None else weights.values
    order, gates = GATE_ORDER[spec.mode], (spec.directions, spec.gates, spec.hidden)
    matrices, biases = np.split(flat, [spec.matrix_count])
    pair = np.hsplit(matrices.reshape(spec.directions, -1), [spec.gates * spec.hidden * spec.inputs])
    w, r = (each.reshape(*gates, -1)[:, order].reshape(spec.directions, spec.gates * spec.hidden, -1) for each in pair)
    b = biases.reshape(spec.directions, 2, *gates[1:])[:, :, order].reshape(spec.directions, -1)
    roles = {"W": w, "R": r, "B": b}
    found: list[NodeInput] = [draft.constant(each, f"{draft.scope}/{role}") for role, each in roles.items()]
    if weights.values is None:  # the graph computes the weights, so these constants are indices into them
        found = [draft.op("Gather", weights, positions) for positions in found]
    if spec.skip:
        found[0] = np.tile(np.eye(spec.hidden), (spec.directions, spec.gates, 1))
    return found
