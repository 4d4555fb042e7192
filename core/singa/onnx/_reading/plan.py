"""What is decided once about a graph: its parameters, its fused steps, and the arithmetic on shapes."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import ops
from singa.graph import Array, DType
from singa.onnx._reading import running
from singa.onnx._reading.batches import is_for_one_sample
from singa.onnx._reading.fusion import fused
from singa.onnx._reading.running import Values
from singa.onnx._reading.steps import Graph, Instruction, leading_to

_READS_ONLY_SHAPES = "Shape", "Size"


class Plan:
    def __init__(self, graph: Graph) -> None:
        graph.steps = leading_to(graph.steps, graph.outputs)
        _separate_twins(graph)
        self.state = _own_statistics(graph)
        """The weights that a training pass writes."""
        _drop_fixed_phases(graph)
        for name in {*_sources(graph.steps, "known"), *_read_as(graph.steps, "setting")}.intersection(graph.weights):
            graph.constants[name] = graph.weights.pop(name)
        self.untrained = set(graph.constants)
        """The initializers that are no parameters."""
        _fold_constants(graph)
        self._batch_shapes = _batch_shapes(graph) if is_for_one_sample(graph.inputs) else set()
        """In a graph for one sample, the constant shapes whose first size is probably the batch's."""
        static = _static(graph)
        self.steps = fused(graph, static)
        known = _sources(self.steps, "known")
        self._folded = {step for step in self.steps if step.outputs[0] in static and known.intersection(step.outputs)}
        """The steps that work out shapes and the like. They run on the host, once for each set of input shapes."""
        self.reads_values = not known.isdisjoint(graph.inputs) or any(
            step.kind == "Dropout" and any(step.inputs[2:]) for step in self.steps
        )
        """Whether Python needs an input's values, so that nothing can be kept from one call for the next."""
        read = {*graph.outputs, *(name for step in graph.steps for name in step.inputs)}
        self.inputs, self.outputs, self.required = graph.inputs, graph.outputs, read.intersection(graph.inputs)
        self._constants = {name: values for name, values in graph.constants.items() if name in read}
        self.weights: dict[str, NDArray[Any]] = {name: graph.weights[name] for name in graph.weights if name in read}
        """The model takes these, and leaves the dict empty."""
        self.filters = _filters_as_matrices(self.steps, self.weights, graph.outputs)
        self._last_read_by = _last_reads(self.steps, graph.outputs)

    def run(self, values: Values, folded: Values, dtype: DType) -> list[Array]:
        """The outputs, from the inputs and the parameters in `values`, which it takes over.

        `folded` has what earlier calls with these shapes worked out on the host, and gets what this one does.
        """
        values |= self._constants
        for name in self._batch_shapes if self.required else ():
            values[name] = np.array([len(values[min(self.required)]), *values[name][1:]])
        for step in self.steps:
            if step not in self._folded:
                running.run(step, values, dtype)
            else:
                if step.outputs[0] not in folded:
                    folded |= running.fold(step, values)
                values.update({name: folded[name] for name in step.outputs if name})
            for name in self._last_read_by[step]:  # a value that is still held cannot be fused away, or freed
                del values[name]
        return [ops.asarray(running.as_array(values[name], dtype)) for name in self.outputs]


def _fold_constants(graph: Graph) -> None:
    steps, graph.steps = graph.steps, []
    for step in steps:
        if step.kind != "Dropout" and all(name in graph.constants for name in step.inputs if name):
            graph.constants |= running.fold(step, graph.constants)
        else:
            graph.steps.append(step)


def _last_reads(steps: list[Instruction], outputs: list[str]) -> dict[Instruction, set[str]]:
    """For each step, the values that nothing needs after it."""
    needed, last = {"", *outputs}, {}
    for step in reversed(steps):
        last[step] = set(step.inputs) - needed
        needed.update(step.inputs, *[part.inputs for part in step.spelled_out])
    return last


def _read_as(steps: list[Instruction], role: str) -> Iterator[str]:
    return (name for step in steps for at, name in enumerate(step.inputs) if name and step.operator.role(at) == role)


def _sources(steps: list[Instruction], role: str) -> set[str]:
    """The values that steps read in that role, and all whose values those come from."""
    names = set(_read_as(steps, role))
    for step in reversed(steps):
        if step.kind not in _READS_ONLY_SHAPES and names.intersection(step.outputs):
            names.update(filter(None, step.inputs[: 1 if step.kind == "CastLike" else None]))
    return names


def _static(graph: Graph) -> set[str]:
    """The values that follow from constants and shapes."""
    names = set(graph.constants)
    for step in graph.steps:
        sources = filter(None, step.inputs[: 1 if step.kind == "CastLike" else None])
        if step.kind in _READS_ONLY_SHAPES or (step.kind != "Dropout" and names.issuperset(sources)):
            names.update(step.outputs)
    return names


def _separate_twins(graph: Graph) -> None:
    """PyTorch stores equal vectors, such as biases that are still 0, once. Identity nodes keep their other names."""
    for step in list(graph.steps):
        if step.kind == "Identity" and (values := graph.weights.get(step.inputs[0])) is not None and values.ndim == 1:
            graph.weights[step.outputs[0]] = values
            graph.steps.remove(step)


def _own_statistics(graph: Graph) -> set[str]:
    """The statistics of the batch norms. One that another step reads too gets a copy of its own."""
    readers, state = Counter(name for step in graph.steps for name in step.inputs), set()
    for step in graph.steps:
        for at, role in [(3, "mean"), (4, "var")] if step.kind == "BatchNormalization" else ():
            if (name := step.inputs[at]) in graph.weights:
                if readers[name] > 1:
                    readers[name] -= 1
                    step.inputs[at] = f"{step.outputs[0]}/{role}"
                    graph.weights[step.inputs[at]] = graph.weights[name]
                state.add(step.inputs[at])
    return state


def _drop_fixed_phases(graph: Graph) -> None:
    """Dropout and batch norm follow the phase of the call, and not the one that the file was exported in."""
    read = {*graph.outputs, *(name for step in graph.steps for name in step.inputs)}
    for step in graph.steps:
        if step.kind == "Dropout" and set(step.inputs[2:]) <= graph.constants.keys():
            del step.inputs[2:]
        if step.kind in ("Dropout", "BatchNormalization") and read.isdisjoint(step.outputs[1:]):
            del step.outputs[1:]


def _batch_shapes(graph: Graph) -> set[str]:
    static, names = _static(graph) | graph.weights.keys(), set()
    for step in graph.steps:
        if step.kind == "Expand" or (step.kind == "Reshape" and step.inputs[0] not in static):
            shape = graph.constants.get(step.inputs[1])
            if shape is not None and shape.ndim == 1 and shape[:1].tolist() == [1]:
                step.inputs[1] = name = f"{step.outputs[0]}/shape"  # its own, since others may read the constant
                graph.constants[name] = shape
                names.add(name)
    return names


def _filters_as_matrices(steps: list[Instruction], weights: dict[str, NDArray[Any]], outputs: list[str]) -> set[str]:
    """The weights that only convolutions read. Kept as the kernels' matrices, they are packed only once."""
    reads = [(step, at, name) for step in steps for at, name in enumerate(step.inputs) if name in weights]
    others = {name for step, at, name in reads if (step.kind, at) != ("Conv", 1) or weights[name].ndim < 3}
    filters = {name for _, _, name in reads} - others - {*outputs}
    for step, _, name in reads:
        if name in filters:
            step.attributes["kernel_shape"] = weights[name].shape[2:]
    return filters
