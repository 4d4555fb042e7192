"""A graph's nodes and constants as plain Python objects. All that is not supported is collected into one error."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa.errors import FormatError, UnsupportedError
from singa.onnx._input import Input
from singa.onnx._operators import OPERATORS
from singa.onnx._operators.signature import Operator
from singa.onnx._reading.source import ModelFile, onnx_package, operator_name, reraised_as

_INTEGER_TYPES = {f"{kind}{bits}".upper(): f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_TYPES = {"FLOAT": "float32", "DOUBLE": "float32", "BOOL": "bool", **_INTEGER_TYPES}
_CONSTANT_TYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
_MOST_LISTED = 3


@dataclasses.dataclass(eq=False)
class ImportedNode:
    """A node of the file, or several that have been fused into one."""

    kind: str
    """The operator's name."""
    name: str
    operator: Operator
    inputs: list[str]
    """An input that is left out is ''."""
    outputs: list[str]
    attributes: dict[str, Any]
    unfused: Sequence["ImportedNode"] = ()
    """For a fused node, the nodes that it replaces. They are the fallback if it declines its inputs' shapes."""


@dataclasses.dataclass
class ImportedGraph:
    inputs: dict[str, Input]
    outputs: list[str]
    nodes: list[ImportedNode]
    constants: dict[str, NDArray[Any]]
    weights: dict[str, NDArray[Any]]
    """The initializers that can be trained. See `_is_weight`."""


def graph_of(source: ModelFile) -> ImportedGraph:
    """Convert the file's graph, or raise one `UnsupportedError` that lists every obstacle."""
    reader, proto = _Reader(), source.model.graph
    stored = {tensor.name: reader.array(tensor, f"the value {tensor.name}") for tensor in proto.initializer}
    stored |= source.weights
    # `source.read` appended the initializers to the inputs last first, so this is their order in the file.
    order = {each.name: None for each in (*proto.input[::-1], *proto.initializer) if each.name in stored}
    weights = {name: stored[name] for name in order if _is_weight(stored[name])}
    constants = {name: values for name, values in stored.items() if name not in weights}
    for tensor in proto.sparse_initializer:
        reader.note_unsupported("a sparse initializer", f"the value {tensor.values.name}")
    inputs = {each.name: reader.input(each) for each in proto.input if each.name not in stored}
    nodes = [node for each in proto.node if (node := reader.node(each, constants))]
    reader.raise_if_unsupported()
    return ImportedGraph(inputs, [each.name for each in proto.output], nodes, constants, weights)


def _is_weight(values: NDArray[Any]) -> bool:
    """Whether an initializer can be trained: floats, but neither a scalar nor a mask with huge or infinite values."""
    if values.dtype.kind != "f" or not values.ndim or not values.size:
        return False
    return bool(-1e30 < values.min() <= values.max() < 1e30)


class _Reader:
    """Converts the parts of a GraphProto, and notes each that is not supported."""

    def __init__(self) -> None:
        self._onnx, self._unsupported = onnx_package(), dict[str, list[str]]()

    def note_unsupported(self, what: str, where: str) -> None:
        self._unsupported.setdefault(what, []).append(where)

    def raise_if_unsupported(self) -> None:
        lines = []
        for what, places in self._unsupported.items():
            more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
            lines.append(f"\n  {what}: {', '.join(places[:_MOST_LISTED])}{more}")
        if lines:
            raise UnsupportedError(f"it uses what is not supported.{''.join(lines)}")

    def _type_name(self, element_type: int) -> str:
        names = self._onnx.TensorProto.DataType
        return str(names.Name(element_type) if element_type in names.values() else element_type)

    def dtype(self, element_type: int, where: str) -> np.dtype[Any]:
        if (name := self._type_name(element_type)) not in _TYPES:
            self.note_unsupported(f"the type {name}", where)
        return np.dtype(_TYPES.get(name, "float32"))

    def array(self, tensor: Any, where: str) -> NDArray[Any]:
        dtype = self.dtype(tensor.data_type, where)
        if self._type_name(tensor.data_type) not in _TYPES:
            return np.zeros((), dtype)
        if self._onnx.external_data_helper.uses_external_data(tensor):
            raise FormatError(f"{where} is in another file.")
        with reraised_as(FormatError, f"{where} is damaged"), np.errstate(over="ignore"):
            values: NDArray[Any] = self._onnx.numpy_helper.to_array(tensor).astype(dtype)
        return values

    def input(self, described: Any) -> Input:
        """A free axis with no name is called ``batch`` if it comes first, and otherwise ``<input>/<axis>``."""
        name, tensor = described.name, described.type.tensor_type
        if not described.type.HasField("tensor_type"):
            self.note_unsupported("an input that is no tensor", f"the input {name}")
            return Input(())
        shape = [
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else axis.dim_param or (f"{name}/{at}" if at else "batch")
            for at, axis in enumerate(tensor.shape.dim)
        ]
        return Input(tuple(shape), self.dtype(tensor.elem_type, f"the input {name}"))

    def node(self, proto: Any, constants: dict[str, NDArray[Any]]) -> ImportedNode | None:
        """Convert a NodeProto. Returns None for an unknown operator, and for a Constant, which joins `constants`."""
        kind, name = operator_name(proto), proto.name or next(filter(None, proto.output), "")
        where, outputs = f"the node {name}", list(proto.output)
        if kind not in OPERATORS and kind != "Constant":
            self.note_unsupported(kind, where)
            return None
        attributes = {each.name: self._attribute(each, f"{where} ({kind})") for each in proto.attribute}
        if kind == "Constant":
            for key, value in attributes.items():
                if key == "value" or key in _CONSTANT_TYPES:
                    constants[outputs[0]] = np.asarray(value, _CONSTANT_TYPES.get(key))
                else:
                    self.note_unsupported(f"Constant with the attribute {key}", where)
            return None
        while outputs and not outputs[-1]:
            outputs.pop()
        for part in OPERATORS[kind].unsupported_parts(attributes, len(outputs)):
            self.note_unsupported(f"{kind} with {part}", where)
        return ImportedNode(kind, name, OPERATORS[kind], list(proto.input), outputs, attributes)

    def _attribute(self, attribute: Any, where: str) -> Any:
        with reraised_as(FormatError, f"{where} is damaged"):
            value = self._onnx.helper.get_attribute_value(attribute)
        if isinstance(value, self._onnx.TensorProto):
            return self.array(value, where)
        if attribute.name == "to":
            return self.dtype(value, where)
        return [_text(item) for item in value] if isinstance(value, list) else _text(value)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
