"""ONNX's own node tests, for our operators and types. A case may be refused by name, but never gives a wrong value."""

import warnings

import numpy as np
import pytest

import singa.onnx
from singa.errors import UnsupportedError
from singa.onnx._operators import OPERATORS

onnx = pytest.importorskip("onnx")

TYPES = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


def is_ours(graph):
    values = *graph.input, *graph.output
    known = all(node.op_type in (*OPERATORS, "Constant") and not node.domain for node in graph.node)
    return known and all(value.type.tensor_type.elem_type in TYPES for value in values)


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if is_ours(case.model.graph)]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case):
    model = singa.onnx.load(case.model)
    for inputs, outputs in case.data_sets:
        found = model(*map(as_array, inputs))
        for ours, theirs in zip(found if isinstance(found, tuple) else [found], outputs, strict=True):
            np.testing.assert_allclose(np.asarray(ours), as_array(theirs), case.rtol, case.atol, strict=True)


@pytest.mark.slow
def test_node_cases(cases):
    refused, wrong = {}, {}
    for case in cases:
        try:
            check(case)
        except UnsupportedError as error:
            refused[case.name] = str(error)
            assert any(node.op_type in str(error) for node in case.model.graph.node), error
        except Exception as error:
            wrong[case.name] = repr(error)
    print(f"{len(cases) - len(refused) - len(wrong)} of {len(cases)} pass. Refused:", *refused.items(), sep="\n")
    assert not wrong, "\n".join(f"{name}: {error:.400}" for name, error in wrong.items())
    assert len(cases) > 1000 and len(refused) < 0.03 * len(cases)
