"""Running one node: recorded on the open trace, or folded at once on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from singa import graph, layer, ops
from singa.engine.registry import REFERENCE
from singa.errors import ShapeError, SingaError
from singa.graph import Array
from singa.onnx._reading.nodes import ImportedNode

Values = dict[str, Any]
"""The graph's values by name. Each is an Array, or a NumPy array if it is known on the host."""


def fold(node: ImportedNode, values: Values) -> Values:
    """Run a node on the host, outside any trace, and return its outputs."""
    with graph.using(None), layer.using(REFERENCE), np.errstate(all="ignore"):
        run(node, values, ops.float32)
        return {name: np.asarray(values[name]) for name in node.outputs if name}


def run(node: ImportedNode, values: Values, dtype: graph.DType) -> None:
    """Record the node, and add its outputs to `values`."""
    operator = node.operator
    options: Mapping[str, Any] = {"outputs": len(node.outputs)} if operator.counts_outputs else {}
    try:
        inputs = [
            _as_argument(values[name], operator.role(at), dtype) if name else None
            for at, name in enumerate(node.inputs)
        ]
        result = operator.function(*inputs, **node.attributes, **options)
    except SingaError as error:
        error.args = (f"The node {node.name} ({node.kind}): {error}",)
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        shapes = ", ".join(str(values[name].shape) for name in node.inputs if name)
        raise ShapeError(f"The node {node.name} ({node.kind}) cannot take inputs {shapes}: {error}") from error
    if result is not None:
        results = result if isinstance(result, list) else [result]
        if len(results) < len(node.outputs):
            raise ShapeError(f"The node {node.name} ({node.kind}) gives {len(results)} outputs, and names more.")
        values.update({name: y for name, y in zip(node.outputs, results, strict=False) if name})
        return
    # A fused node has declined these shapes, so the nodes that it replaced run instead.
    del inputs
    inner = dict(values)
    for part in node.unfused:
        run(part, inner, dtype)
    values[node.outputs[0]] = inner[node.outputs[0]]


def _as_argument(value: Any, role: str, dtype: graph.DType) -> Any:
    """`value` in the form that an operator's input of that role takes. See `signature`."""
    if role == "host":
        return value if isinstance(value, np.ndarray) else np.asarray(ops.stop_gradient(value))
    if role and isinstance(value, np.ndarray) and value.dtype.kind == "f" and not value.ndim:
        return float(value)
    return as_array(value, dtype)


def as_array(value: Any, dtype: graph.DType) -> Any:
    """`value` as an Array. Floats get the model's dtype, whatever a Cast asked for."""
    if isinstance(value, Array) and (value.dtype.kind != "f" or value.dtype == dtype):
        return value
    return ops.asarray(value, dtype=dtype if value.dtype.kind == "f" else None)
