"""Real architectures, imported: their outputs are ONNX Runtime's, and their gradients PyTorch's."""

import collections
import copy
import functools

import numpy as np
import pytest

import singa.onnx
from singa import layer, ops
from support import opencl
from support.onnx_runtime import assert_same, runtime, session_of

pytestmark = pytest.mark.slow
IMAGE_MODELS, TEXT_MODELS = ["resnet", "mobilenet", "vit", "decoder"], ["bert", "llama", "tagger"]


@pytest.fixture(params=["singacpp", "singacl"])
def engine(request, monkeypatch):
    monkeypatch.setenv("SINGA_STRICT", "1")
    if request.param == "singacl":
        opencl.require_device()
    with layer.using(request.param):
        yield request.param


@functools.cache
def case(name):
    """A PyTorch model, its export for a batch of 2, and a batch of 3."""
    from support import torch_exports as exports

    source, is_text = exports.built((exports.image_models() | exports.text_models())[name]), name in TEXT_MODELS
    return source, exports.exported(source, exports.batch(is_text, 2)), exports.batch(is_text, 3, steps=9)


def fused_nodes(model):
    return collections.Counter(node.kind for node in model._plan.nodes if node.unfused)


@pytest.mark.parametrize("name", IMAGE_MODELS + TEXT_MODELS)
def test_outputs_and_gradients(name, engine):
    if engine == "singacl" and name not in ("resnet", "mobilenet", "vit"):
        engine = layer.engine = "singa"  # compiling for OpenCL takes long, and these add no kernel to it
    source, file, batch = case(name)
    model, inputs = singa.onnx.load(file), [x.numpy() for x in batch]
    y = model(*inputs)
    assert_same(runtime(file), dict(zip(model.inputs, inputs, strict=True)), [y])

    weights = np.random.default_rng(0).standard_normal(y.shape, "f4")
    found = ops.grad(lambda: ops.sum(model(*inputs, training=False) * weights), model.named_parameters())()
    source.zero_grad()
    (theirs := source(*batch)).backward(theirs.new_tensor(weights))
    expected = {key: value.grad.numpy() for key, value in source.named_parameters() if value.grad is not None}
    scale = max(np.abs(gradient).max() for gradient in expected.values())
    for key, gradient in expected.items():
        np.testing.assert_allclose(np.asarray(found[key]), gradient, 1e-3, 1e-4 * scale, err_msg=key, strict=True)


@pytest.mark.parametrize("name", IMAGE_MODELS + TEXT_MODELS)
def test_export_again(name):
    _, file, batch = case(name)
    model, inputs = singa.onnx.load(file), [x.numpy() for x in batch]
    assert_same(session_of(model), dict(zip(model.inputs, inputs, strict=True)), [model(*inputs)])


def test_batch_norm_trains_as_pytorchs():
    source, file, (x,) = case("resnet")
    model, source = singa.onnx.load(file), copy.deepcopy(source).train()
    np.testing.assert_allclose(model(x, training=True), source(x).detach(), atol=1e-4)
    for key, value in model.named_parameters().items():
        np.testing.assert_allclose(np.asarray(value), source.state_dict()[key], atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_a_file_for_one_sample_takes_whole_batches(name):
    from support.torch_exports import exported

    source, _, (x,) = case(name)
    model = singa.onnx.load(exported(source, (x[:1],), free=False, do_constant_folding=True))
    np.testing.assert_allclose(model(x), source(x).detach(), atol=1e-4)
    assert model._takes_batches


def test_spelled_out_forms_are_fused():
    assert fused_nodes(singa.onnx.load(case("vit")[1])) == {"attention": 2, "layer norm": 5, "GELU": 2, "dense": 12}
    assert fused_nodes(singa.onnx.load(case("llama")[1])) == {"attention": 2, "RMS norm": 5, "SiLU": 2}


def test_minilm(engine):
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, ids = singa.onnx.load(file), np.random.default_rng(0).integers(1000, 20000, (3, 12))
    feeds = {"input_ids": ids, "attention_mask": np.int64(np.arange(12) < [[12], [5], [9]]), "token_type_ids": ids % 2}
    assert_same(runtime(file), feeds, [model(**feeds)])
    assert fused_nodes(model) == {"attention": 6, "layer norm": 13, "GELU": 6, "dense": 36}
