"""Whole nets and tensor programs on OpenCL, against the host engines."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import singa
from singa import device, errors, layer, loss, metric, net, optimizer, parameters, tensor, trainer
from support import opencl

opencl.require_device()
pytest.importorskip("singacpp")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 2, 8, 8)).astype(np.float32), RNG.integers(0, 3, 12)


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    monkeypatch.setenv("SINGA_STRICT", "1")


def build(engine, head_engine=None):
    singa.seed(5)
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    with layer.using(engine):
        model.add(layer.Conv2D("conv1", 6, input_sample_shape=X.shape[1:]))
        skip = model.add(layer.Activation("relu1"))
        model.add(layer.Conv2D("conv2", 6, use_bias=False))
        branch = model.add(layer.BatchNormalization("norm"))
        model.add(layer.Merge("sum"), [branch, skip])
        model.add(layer.Activation("relu2"))
    with layer.using(head_engine or engine):
        model.add(layer.MaxPooling2D("pool", 2, 2))
        model.add(layer.Flatten("flat"))
        model.add(layer.Dropout("drop", 0.3))
        model.add(layer.Dense("out", 3))
    return model


def train(model, x=X, y=Y, rule=None):
    rule = rule or optimizer.SGD(lr=0.02, momentum=0.9)
    values = dict(zip(model.param_names(), model.param_values(), strict=True))
    losses = []
    for _ in range(20):
        gradients, (cost, _) = model.train(x, y)
        rule.update(values, dict(zip(values, gradients, strict=True)))
        losses.append(cost)
    return losses


def predict(model):
    return tensor.to_numpy(model.predict(X))


def test_twenty_steps_give_the_same_losses_on_three_engines():
    models = {engine: build(engine) for engine in ("singa", "singacpp", "singacl")}
    losses = {engine: train(model) for engine, model in models.items()}
    assert losses["singacl"][-1] < losses["singacl"][0] / 2
    assert {value.device.kind for value in models["singacl"].param_values()} == {"opencl"}
    assert "singacl_batchnorm (fused" in models["singacl"].summary()
    for engine in "singa", "singacpp":
        np.testing.assert_allclose(losses["singacl"], losses[engine], rtol=1e-4)
        np.testing.assert_allclose(predict(models["singacl"]), predict(models[engine]), atol=1e-4)


@pytest.mark.parametrize("engines", [("singacl", "singacpp"), ("singacpp", "singacl")], ids="-".join)
def test_a_net_may_mix_host_and_opencl_layers(engines):
    model = build(*engines)
    assert [model.layers[i].identifier.split("_")[0] for i in (0, -1)] == list(engines)
    np.testing.assert_allclose(train(model), train(build("singa")), rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "target"), [("singacl", "singa"), ("singacl", "singacpp"), ("singa", "singacl"), ("singacpp", "singacl")]
)
def test_saved_weights_cross_engines(source, target, tmp_path):
    trained, fresh = build(source), build(target)
    train(trained)
    trained.save(tmp_path / "weights")
    assert abs(predict(fresh) - predict(trained)).max() > 0.1
    fresh.load(tmp_path / "weights")
    np.testing.assert_allclose(predict(fresh), predict(trained), atol=1e-5)


@pytest.mark.parametrize(("first", "second"), [("singacl", "singacpp"), ("singacpp", "singacl"), ("singacl", "singa")])
def test_a_run_resumes_on_another_engine(first, second, tmp_path):
    def run(engine, passes, checkpoint=None):
        model = build(engine)
        sgd = trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.02, momentum=0.9))
        if checkpoint:
            sgd.restore(checkpoint)
        sgd.train(lambda: iter([(X, Y)] * 3), passes)
        return sgd

    run(first, 2).save_checkpoint(tmp_path / "half.safetensors")
    resumed = run(second, 4, tmp_path / "half.safetensors")
    np.testing.assert_allclose(predict(resumed.net), predict(run(first, 4).net), atol=1e-4)


def test_ragged_sequences_with_a_sparse_embedding():
    ids = tensor.from_numpy(RNG.integers(30, size=(6, 5)), lengths=[5, 1, 3, 5, 2, 4])
    losses = {}
    for layer.engine in "singa", "singacl":
        singa.seed(1)
        model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
        model.add(layer.Embedding("words", 30, 4, input_sample_shape=(5,)))
        model.add(layer.GRU("gru", 7, num_stacks=2, dropout=0.2, bidirectional=True, return_sequences=False))
        model.add(layer.Dense("out", 3))
        losses[layer.engine] = train(model, ids, Y[:6], optimizer.AdamW(lr=0.02))
    np.testing.assert_allclose(losses["singacl"], losses["singa"], rtol=1e-3)


def test_threads_get_the_serial_bits():
    expected = train(build("singacl"))
    models = [build("singacl") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, models)) == [expected] * 4
        shared = predict(models[0])
        assert all(np.array_equal(result, shared) for result in pool.map(predict, [models[0]] * 40))


def on_device(values):
    result = tensor.from_numpy(values)
    result.to_device(device.create_opencl_device())
    return result


def test_tensor_operations_stay_on_the_device():
    a, b = RNG.normal(size=(2, 5, 7)).astype(np.float32)
    s, t = on_device(a), on_device(b)
    for result, expected in [
        (s * 2 - t / 3, a * 2 - b / 3),
        (tensor.exp(s) + tensor.relu(t), np.exp(a) + np.maximum(b, 0)),
        (s > t, a > b),
        (tensor.mult(s, t.T()), a @ b.T),
        (tensor.sum(s, 0), a.sum(0)),
        (tensor.softmax(s), np.exp(a) / np.exp(a).sum(1, keepdims=True)),
        (s * 1e300, a * np.float32(np.inf)),  # a number is rounded to float32 first
    ]:
        assert result.device.kind == "opencl"
        np.testing.assert_allclose(tensor.to_numpy(result), expected, rtol=1e-5, atol=1e-6)
    assert s.l1() == pytest.approx(abs(a).mean())


def test_float64_leaves_the_device_and_says_so(monkeypatch):
    model = build("singacl")
    expected = predict(model)
    model.as_type(np.float64)
    with pytest.raises(errors.FallbackError, match="float32, not float64"):
        predict(model)
    monkeypatch.delenv("SINGA_STRICT")
    with pytest.warns(errors.FallbackWarning):
        np.testing.assert_allclose(predict(model), expected, atol=1e-5)
