"""A finished draft as an ``onnx.ModelProto``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import singa
from singa.errors import UnsupportedError
from singa.onnx._pruning import leading_to
from singa.onnx._writing.draft import Draft, DraftNode

# Old enough for the runtimes on devices, and new enough for every operator that we need.
_OPSET, _IR_VERSION = 17, 8
_LARGEST_MODEL = 2**31 - 2**24  # in bytes of weights, since a protobuf message ends at 2 GiB

ValueTypes = Mapping[str, tuple[Any, Any]]
"""The shape and the dtype of values, by name. A free axis has a name, or is None."""


def names_read(draft: Draft, outputs: ValueTypes) -> set[str]:
    """The names of the values on which `outputs` depend."""
    return {name for node in leading_to(draft.nodes, outputs) for name in node.inputs}


def model_of(onnx: Any, draft: Draft, inputs: ValueTypes, outputs: ValueTypes, metadata: Mapping[str, str]) -> Any:
    helper, nodes, read = onnx.helper, leading_to(draft.nodes, outputs), names_read(draft, outputs)
    constants = {name: array for name, array in draft.constants.items() if name in read}
    if (size := sum(array.nbytes for array in constants.values())) > _LARGEST_MODEL:
        raise UnsupportedError(f"The weights take {size / 2**30:.2f} GiB, and one ONNX file holds less than 2 GiB.")

    def element_type(dtype: Any) -> Any:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def described(values: ValueTypes) -> list[Any]:
        return [helper.make_tensor_value_info(name, element_type(x[1]), x[0]) for name, x in values.items()]

    def written(node: DraftNode) -> Any:
        attributes = {key: element_type(value) if key == "to" else value for key, value in node.attributes.items()}
        return helper.make_node(node.operator, node.inputs, node.outputs, node.outputs[0], **attributes)

    graph = helper.make_graph(list(map(written, nodes)), "net", described(inputs), described(outputs))
    producer = {"producer_name": "singa", "producer_version": singa.__version__}
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, **producer
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    helper.set_model_props(model, dict(metadata))
    return model
