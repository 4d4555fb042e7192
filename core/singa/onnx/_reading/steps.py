"""A graph's nodes and constants as plain Python objects, with one error for all that is not supported."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.errors import FormatError, UnsupportedError
from singa.onnx._input import Input
from singa.onnx._operators import OPERATORS
from singa.onnx._operators.signature import Operator
from singa.onnx._reading.source import ModelFile, operator_name, package, refusing

_TYPES = {
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float32"),
    **{
        name: name.lower()
        for name in ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
    },
}
_CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
_MOST_LISTED = 3


@dataclasses.dataclass(eq=False)
class Instruction:
    kind: str
    """The operator's name."""
    name: str
    operator: Operator
    inputs: list[str]
    """An input that is left out is ''."""
    outputs: list[str]
    attributes: dict[str, Any]
    spelled_out: Sequence["Instruction"] = ()
    """The steps that a fused one stands for. They run if it declines its inputs' shapes."""


@dataclasses.dataclass
class Graph:
    inputs: dict[str, Input]
    outputs: list[str]
    steps: list[Instruction]
    constants: dict[str, NDArray[Any]]
    weights: dict[str, NDArray[Any]]
    """The floating-point initializers, unless they have the shape () or no finite values to train."""


def leading_to(steps: Sequence[Instruction], outputs: Iterable[str]) -> list[Instruction]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if wanted.intersection(step.outputs):
            kept.append(step)
            wanted.update(filter(None, step.inputs))
    return kept[::-1]


def graph_of(source: ModelFile) -> Graph:
    reader, proto = _Reader(), source.model.graph
    stored = {tensor.name: reader.array(tensor, f"the value {tensor.name}") for tensor in proto.initializer}
    stored |= source.weights
    order = {each.name: None for each in (*proto.input[::-1], *proto.initializer) if each.name in stored}
    weights = {name: stored[name] for name in order if _is_weight(stored[name])}
    constants = {name: values for name, values in stored.items() if name not in weights}
    for tensor in proto.sparse_initializer:
        reader.object_to("a sparse initializer", f"the value {tensor.values.name}")
    inputs = {each.name: reader.input(each) for each in proto.input if each.name not in stored}
    steps = [step for node in proto.node if (step := reader.step(node, constants))]
    reader.raise_objections()
    return Graph(inputs, [each.name for each in proto.output], steps, constants, weights)


def _is_weight(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool(
        values.ndim and values.size and -1e30 < values.min() <= values.max() < 1e30
    )


class _Reader:
    def __init__(self) -> None:
        self._onnx, self._objections = package(), dict[str, list[str]]()

    def object_to(self, what: str, where: str) -> None:
        self._objections.setdefault(what, []).append(where)

    def raise_objections(self) -> None:
        lines = []
        for what, places in self._objections.items():
            more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
            lines.append(f"\n  {what}: {', '.join(places[:_MOST_LISTED])}{more}")
        if lines:
            raise UnsupportedError(f"it uses what is not supported.{''.join(lines)}")

    def dtype(self, element_type: int, where: str) -> np.dtype[Any]:
        names = self._onnx.TensorProto.DataType
        name = names.Name(element_type) if element_type in names.values() else str(element_type)
        if name not in _TYPES:
            self.object_to(f"the type {name}", where)
        return np.dtype(_TYPES.get(name, "float32"))

    def array(self, tensor: Any, where: str) -> NDArray[Any]:
        count, dtype = sum(map(len, self._objections.values())), self.dtype(tensor.data_type, where)
        if sum(map(len, self._objections.values())) > count:
            return np.zeros((), dtype)
        if self._onnx.external_data_helper.uses_external_data(tensor):
            raise FormatError(f"{where} is in another file.")
        with refusing(FormatError, f"{where} is damaged"), np.errstate(over="ignore"):
            values: NDArray[Any] = self._onnx.numpy_helper.to_array(tensor).astype(dtype)
        return values

    def input(self, described: Any) -> Input:
        """An axis that is free and has no name is the batch if it comes first."""
        name, tensor = described.name, described.type.tensor_type
        if not described.type.HasField("tensor_type"):
            self.object_to("an input that is no tensor", f"the input {name}")
            return Input(())
        shape = [
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else axis.dim_param or (f"{name}/{at}" if at else "batch")
            for at, axis in enumerate(tensor.shape.dim)
        ]
        return Input(tuple(shape), self.dtype(tensor.elem_type, f"the input {name}"))

    def step(self, node: Any, constants: dict[str, NDArray[Any]]) -> Instruction | None:
        """A Constant goes into `constants`, and is no step."""
        kind, name = operator_name(node), node.name or next(filter(None, node.output), "")
        where, outputs = f"the node {name}", list(node.output)
        if kind not in OPERATORS and kind != "Constant":
            self.object_to(kind, where)
            return None
        attributes = {each.name: self._attribute(each, f"{where} ({kind})") for each in node.attribute}
        if kind == "Constant":
            for key, value in attributes.items():
                if key == "value" or key in _CONSTANT_TYPES:
                    constants[outputs[0]] = np.asarray(value, _CONSTANT_TYPES.get(key))
                else:
                    self.object_to(f"Constant with the attribute {key}", where)
            return None
        while outputs and not outputs[-1]:
            outputs.pop()
        for objection in OPERATORS[kind].objections(attributes, len(outputs)):
            self.object_to(f"{kind} with {objection}", where)
        return Instruction(kind, name, OPERATORS[kind], list(node.input), outputs, attributes)

    def _attribute(self, attribute: Any, where: str) -> Any:
        with refusing(FormatError, f"{where} is damaged"):
            value = self._onnx.helper.get_attribute_value(attribute)
        if isinstance(value, self._onnx.TensorProto):
            return self.array(value, where)
        if attribute.name == "to":
            return self.dtype(value, where)
        return [_text(item) for item in value] if isinstance(value, list) else _text(value)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
