"""Whole nets on both CUDA engines, against the reference engine."""

import numpy as np
import pytest

import singa
from singa import layer, loss, net, tensor
from support import cuda


@pytest.fixture(scope="module")
def device():
    with cuda.gpu(cudnn=True) as device:
        yield device


def residual():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    model.add(layer.Conv2D("conv1", 4, input_sample_shape=(2, 8, 8)))
    skip = model.add(layer.Activation("relu1"))
    model.add(layer.Conv2D("conv2", 4, use_bias=False))
    branch = model.add(layer.BatchNormalization("norm"))
    model.add(layer.Merge("sum"), [branch, skip])
    model.add(layer.Activation("relu2"))
    model.add(layer.MaxPooling2D("max", 2, 2))
    model.add(layer.LRN("lrn", 3))
    model.add(layer.AvgPooling2D("average", 2, 2))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dropout("drop", 0.3))
    model.add(layer.Dense("out", 3))
    return model, (2, 8, 8)


def recurrent():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    model.add(layer.LSTM("lstm", 5, dropout=0.2, num_stacks=2, bidirectional=True, input_sample_shape=(4, 3)))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense("out", 3))
    return model, (4, 3)


def train(build, engine):
    singa.seed(5)
    with layer.using(engine):
        model, shape = build()
        rng, losses = np.random.default_rng(0), []
        x, y = rng.normal(size=(6, *shape)), rng.integers(0, 3, 6)
        for _ in range(20):
            gradients, (cost, _) = model.train(x, y)
            losses.append(cost)
            for value, gradient in zip(model.param_values(), gradients, strict=True):
                if not gradient.is_empty():
                    tensor.axpy(-0.1, gradient, value)
        return model, losses, tensor.to_numpy(model.predict(x))


@pytest.mark.parametrize("engine", ["singacuda", "cudnn"])
@pytest.mark.parametrize("build", [residual, recurrent])
def test_twenty_steps_give_the_reference_losses(device, monkeypatch, build, engine):
    _, expected_losses, expected = train(build, "singa")
    monkeypatch.setenv("SINGA_STRICT", "1")
    model, losses, predicted = train(build, engine)
    assert {value.device for value in model.param_values()} == {device}
    runs = ["convolution (fused", "batchnorm (fused"] if build is residual else ["rnn"]
    assert all(f"{engine}_{run}" in model.summary() for run in runs)
    assert "singacuda does" not in model.summary()
    np.testing.assert_allclose(losses, expected_losses, 1e-3)
    np.testing.assert_allclose(predicted, expected, atol=1e-3)
    assert losses[-1] < losses[0]
