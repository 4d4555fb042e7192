"""What is decided once about a graph: which values are parameters, which nodes fuse, and which run on the host."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import ops
from singa.graph import Array, DType
from singa.onnx._pruning import leading_to
from singa.onnx._reading import running
from singa.onnx._reading.batches import is_for_one_sample
from singa.onnx._reading.fusion import fused
from singa.onnx._reading.nodes import ImportedGraph, ImportedNode
from singa.onnx._reading.running import Values

_READS_ONLY_SHAPES = "Shape", "Size"


class Plan:
    """The nodes of a graph, ready to run. Planning rewrites `graph` in place."""

    def __init__(self, graph: ImportedGraph) -> None:
        graph.nodes = leading_to(graph.nodes, graph.outputs)
        _untie_equal_vectors(graph)
        self.state = _batch_norm_statistics(graph)
        """The names of the weights that a training pass updates: the batch norms' statistics."""
        _drop_training_modes(graph)
        for name in {*_sources(graph.nodes, "host"), *_read_as(graph.nodes, "fixed")}.intersection(graph.weights):
            graph.constants[name] = graph.weights.pop(name)
        self.untrained = set(graph.constants)
        """The names of the initializers that are constants, and not parameters."""
        _fold_constants(graph)
        self._batch_shapes = _batch_shapes(graph) if is_for_one_sample(graph.inputs) else set()
        """The names of the constant shapes whose leading 1 is replaced by the batch size on each run."""
        static = _static_values(graph)
        self.nodes = fused(graph, static)
        on_host = _sources(self.nodes, "host")
        self._host_nodes = {
            node for node in self.nodes if node.outputs[0] in static and on_host.intersection(node.outputs)
        }
        """The nodes that compute shapes and the like. They run on the host, once for each set of input shapes."""
        self.reads_values = not on_host.isdisjoint(graph.inputs) or any(
            node.kind == "Dropout" and any(node.inputs[2:]) for node in self.nodes
        )
        """Whether Python needs an input's values. If so, calls can be neither cached nor replayed."""
        read = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        self.inputs, self.outputs, self.required = graph.inputs, graph.outputs, read.intersection(graph.inputs)
        self._constants = {name: values for name, values in graph.constants.items() if name in read}
        self.weights: dict[str, NDArray[Any]] = {name: graph.weights[name] for name in graph.weights if name in read}
        """The parameters' initial values. The model copies them, and then empties the dict to free them."""
        self.filters = _filters_as_matrices(self.nodes, self.weights, graph.outputs)
        self._last_read_by = _last_reads(self.nodes, graph.outputs)

    def run(self, values: Values, folded: Values, dtype: DType) -> list[Array]:
        """Compute the outputs from `values`, the inputs and the parameters. That dict is changed in place.

        `folded` caches the results of the host nodes across calls with the same input shapes.
        """
        values |= self._constants
        for name in self._batch_shapes if self.required else ():
            values[name] = np.array([len(values[min(self.required)]), *values[name][1:]])
        for node in self.nodes:
            if node not in self._host_nodes:
                running.run(node, values, dtype)
            else:
                if node.outputs[0] not in folded:
                    folded |= running.fold(node, values)
                values.update({name: folded[name] for name in node.outputs if name})
            for name in self._last_read_by[node]:  # a value that is still held cannot be fused away, or freed
                del values[name]
        return [ops.asarray(running.as_array(values[name], dtype)) for name in self.outputs]


def _fold_constants(graph: ImportedGraph) -> None:
    """Replace each node whose inputs are all constants by its results."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if node.kind != "Dropout" and all(name in graph.constants for name in node.inputs if name):
            graph.constants |= running.fold(node, graph.constants)
        else:
            graph.nodes.append(node)


def _last_reads(nodes: list[ImportedNode], outputs: list[str]) -> dict[ImportedNode, set[str]]:
    """For each node, the inputs that nothing needs after it."""
    needed, last = {"", *outputs}, {}
    for node in reversed(nodes):
        last[node] = set(node.inputs) - needed
        needed.update(node.inputs, *[part.inputs for part in node.unfused])
    return last


def _read_as(nodes: list[ImportedNode], role: str) -> Iterator[str]:
    """The values that nodes take as inputs of that role."""
    return (name for node in nodes for at, name in enumerate(node.inputs) if name and node.operator.role(at) == role)


def _data_inputs(node: ImportedNode) -> Iterator[str]:
    """The node's inputs, except for CastLike's second, of which only the dtype is read."""
    return filter(None, node.inputs[:1] if node.kind == "CastLike" else node.inputs)


def _sources(nodes: list[ImportedNode], role: str) -> set[str]:
    """The values that nodes take as inputs of that role, and all the values that those are computed from."""
    names = set(_read_as(nodes, role))
    for node in reversed(nodes):
        if node.kind not in _READS_ONLY_SHAPES and names.intersection(node.outputs):
            names.update(_data_inputs(node))
    return names


def _static_values(graph: ImportedGraph) -> set[str]:
    """The values that depend only on constants and shapes."""
    names = set(graph.constants)
    for node in graph.nodes:
        if node.kind in _READS_ONLY_SHAPES or (node.kind != "Dropout" and names.issuperset(_data_inputs(node))):
            names.update(node.outputs)
    return names


def _untie_equal_vectors(graph: ImportedGraph) -> None:
    """Make a separate weight of each Identity of a weight vector.

    PyTorch's exporter stores equal vectors, such as biases that are still 0, only once. They must train separately.
    """
    for node in list(graph.nodes):
        if node.kind == "Identity" and (values := graph.weights.get(node.inputs[0])) is not None and values.ndim == 1:
            graph.weights[node.outputs[0]] = values
            graph.nodes.remove(node)


def _batch_norm_statistics(graph: ImportedGraph) -> set[str]:
    """The names of the batch norms' means and variances. One that another node also reads is copied first."""
    readers, state = Counter(name for node in graph.nodes for name in node.inputs), set()
    for node in graph.nodes:
        for at, role in [(3, "mean"), (4, "var")] if node.kind == "BatchNormalization" else ():
            if (name := node.inputs[at]) in graph.weights:
                if readers[name] > 1:
                    readers[name] -= 1
                    node.inputs[at] = f"{node.outputs[0]}/{role}"
                    graph.weights[node.inputs[at]] = graph.weights[name]
                state.add(node.inputs[at])
    return state


def _drop_training_modes(graph: ImportedGraph) -> None:
    """Remove what fixes a dropout or a batch norm to the phase of the export, so that it follows that of the call."""
    read = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    for node in graph.nodes:
        if node.kind == "Dropout" and set(node.inputs[2:]) <= graph.constants.keys():
            del node.inputs[2:]
        if node.kind in ("Dropout", "BatchNormalization") and read.isdisjoint(node.outputs[1:]):
            del node.outputs[1:]


def _batch_shapes(graph: ImportedGraph) -> set[str]:
    """In a graph for one sample, find the shapes of Expand and Reshape whose leading 1 is probably the batch size."""
    static, names = _static_values(graph) | graph.weights.keys(), set()
    for node in graph.nodes:
        if node.kind == "Expand" or (node.kind == "Reshape" and node.inputs[0] not in static):
            shape = graph.constants.get(node.inputs[1])
            if shape is not None and shape.ndim == 1 and shape[:1].tolist() == [1]:
                node.inputs[1] = name = f"{node.outputs[0]}/shape"  # a copy, since other nodes may read the constant
                graph.constants[name] = shape
                names.add(name)
    return names


def _filters_as_matrices(nodes: list[ImportedNode], weights: dict[str, NDArray[Any]], outputs: list[str]) -> set[str]:
    """The weights that only convolutions read. They are stored as matrices, so that a kernel packs them only once.

    A matrix does not show the window's size, so this also sets each convolution's ``kernel_shape``.
    """
    reads = [(node, at, name) for node in nodes for at, name in enumerate(node.inputs) if name in weights]
    others = {name for node, at, name in reads if (node.kind, at) != ("Conv", 1) or weights[name].ndim < 3}
    filters = {name for _, _, name in reads} - others - {*outputs}
    for node, _, name in reads:
        if name in filters:
            node.attributes["kernel_shape"] = weights[name].shape[2:]
    return filters
