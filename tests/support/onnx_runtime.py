"""ONNX Runtime as the oracle of exports and imports."""

import numpy as np
import pytest

import singa.onnx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def runtime(model):
    """A session for a ModelProto or a file."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, settings)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def session_of(model, **options):
    exported = singa.onnx.to_model(model, **options)
    onnx.checker.check_model(exported, full_check=True)
    return runtime(exported)


def assert_same(session, feeds, expected):
    found = session.run(None, feeds)
    for described, theirs, ours in zip(session.get_outputs(), found, expected, strict=True):
        np.testing.assert_allclose(theirs, np.asarray(ours), atol=1e-4, rtol=0, strict=True)
        assert all(a == b for a, b in zip(described.shape, ours.shape, strict=True) if isinstance(a, int))
