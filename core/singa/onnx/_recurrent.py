"""Recurrent layers as ONNX operators: one node for each stack."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import layer
from singa.engine import specs
from singa.onnx._builder import Builder, Value

# For each cell: the operator, and which of our gates stands at each of ONNX's places.
_CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "tanh": ("RNN", [0]), "relu": ("RNN", [0])}


def recurrent(graph: Builder, lyr: layer.RNN, x: Value) -> str:
    stacks = lyr._specs((1, 1, lyr._in_shapes[0][-1]))
    lengths = [] if x.lengths is None else [graph.cast(x.lengths, "int32")]
    y = graph.op("Transpose", x.name, perm=[1, 0, 2])  # ONNX Runtime wants the steps first
    for index, arrays in enumerate(_weights(stacks, np.asarray(lyr.param_values()[0]))):
        spec = stacks[index]
        inputs = [y, *(graph.floats(array, f"{lyr.name}/{role}") for role, array in zip("WRB", arrays, strict=True))]
        operator = _CELLS[spec.mode][0]
        steps, state = graph.fresh(f"{lyr.name}/{operator}"), graph.fresh(f"{lyr.name}/state")
        graph.node(operator, inputs + lengths, [steps, state], **_attributes(spec))
        if index == len(stacks) - 1 and not lyr._return_sequences:
            return graph.op("Flatten", graph.op("Transpose", state, perm=[1, 0, 2]))
        y = graph.op("Reshape", graph.op("Transpose", steps, perm=[0, 2, 1, 3]), graph.integers([0, 0, -1]))
    return graph.op("Transpose", y, perm=[1, 0, 2])


def _attributes(spec: specs.Recurrent) -> dict[str, Any]:
    attributes = {"hidden_size": spec.hidden, "direction": "bidirectional" if spec.bidirectional else "forward"}
    if spec.mode == "gru":
        return attributes | {"linear_before_reset": 1}
    return attributes if spec.mode == "lstm" else attributes | {"activations": [spec.mode.title()] * spec.directions}


def _weights(stacks: list[specs.Recurrent], flat: NDArray[Any]) -> Iterator[list[NDArray[Any]]]:
    """ONNX's W, R and B for each stack, from our vector of all matrices and then all biases."""
    *matrices, biases = np.split(flat, np.cumsum([spec.matrix_count for spec in stacks]))
    for spec, own_matrices, own_biases in zip(stacks, matrices, np.split(biases, len(stacks)), strict=True):
        order, gates = _CELLS[spec.mode][1], (spec.directions, spec.gates, spec.hidden)
        pair = np.hsplit(own_matrices.reshape(spec.directions, -1), [spec.gates * spec.hidden * spec.inputs])
        w, r = (matrix.reshape(*gates, -1)[:, order] for matrix in pair)
        if spec.skip:
            w = np.broadcast_to(np.eye(spec.hidden), w.shape)
        b = own_biases.reshape(spec.directions, 2, spec.gates, spec.hidden)[:, :, order]
        rows = spec.directions, spec.gates * spec.hidden, -1
        yield [w.reshape(rows), r.reshape(rows), b.reshape(spec.directions, -1)]
