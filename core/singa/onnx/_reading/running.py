"""Running one step: on the open trace, or at once on the host."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from singa import graph, layer, ops
from singa.engine.registry import REFERENCE
from singa.errors import ShapeError, SingaError
from singa.graph import Array
from singa.onnx._reading.steps import Instruction

Values = dict[str, Any]
"""By name: Arrays, and NumPy arrays for what is known on the host."""


def fold(step: Instruction, values: Values) -> Values:
    """Run a step on the host, outside any trace, and return its outputs."""
    with graph.using(None), layer.using(REFERENCE), np.errstate(all="ignore"):
        run(step, values, ops.float32)
        return {name: np.asarray(values[name]) for name in step.outputs if name}


def run(step: Instruction, values: Values, dtype: graph.DType) -> None:
    """Record the step, and add its outputs to `values`."""
    operator = step.operator
    options: Mapping[str, Any] = {"outputs": len(step.outputs)} if operator.counts_outputs else {}
    try:
        inputs = [
            _taken(values[name], operator.role(at), dtype) if name else None for at, name in enumerate(step.inputs)
        ]
        result = operator.function(*inputs, **step.attributes, **options)
    except SingaError as error:
        error.args = (f"The node {step.name} ({step.kind}): {error}",)
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        shapes = ", ".join(str(values[name].shape) for name in step.inputs if name)
        raise ShapeError(f"The node {step.name} ({step.kind}) cannot take inputs {shapes}: {error}") from error
    if result is not None:
        results = result if isinstance(result, list) else [result]
        if len(results) < len(step.outputs):
            raise ShapeError(f"The node {step.name} ({step.kind}) gives {len(results)} outputs, and names more.")
        values.update({name: y for name, y in zip(step.outputs, results, strict=False) if name})
        return
    del inputs
    inner = dict(values)
    for part in step.spelled_out:
        run(part, inner, dtype)
    values[step.outputs[0]] = inner[step.outputs[0]]


def _taken(value: Any, role: str, dtype: graph.DType) -> Any:
    if role == "known":
        return value if isinstance(value, np.ndarray) else np.asarray(ops.stop_gradient(value))
    if role and isinstance(value, np.ndarray) and value.dtype.kind == "f" and not value.ndim:
        return float(value)
    return as_array(value, dtype)


def as_array(value: Any, dtype: graph.DType) -> Any:
    """Floats are in the model's dtype, whatever a Cast asked for."""
    if isinstance(value, Array) and (value.dtype.kind != "f" or value.dtype == dtype):
        return value
    return ops.asarray(value, dtype=dtype if value.dtype.kind == "f" else None)
