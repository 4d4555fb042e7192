"""Whole nets on both CUDA engines, against the reference engine."""

import numpy as np
import pytest

import singa
from singa import layer, loss, net, ops, optimizer, tensor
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


class Block(layer.Module):
    def __init__(self):
        super().__init__("block")
        self.words, self.norm = layer.Embedding("words", 7, 8), layer.LayerNorm("norm")
        self.attention = layer.MultiHeadAttention("attention", 2, causal=True)
        self.up, self.out = layer.Dense("up", 12), layer.Dense("out", 7)

    def call(self, ids):
        x = self.words(ids)
        return self.out(ops.gelu(self.up(x + self.attention(self.norm(x)))))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("tf32", 1e-2), ("bfloat16", 5e-2)])
def test_a_compiled_transformer_gives_the_reference_losses(device, monkeypatch, precision, tolerance):
    def train(engine):
        singa.seed(5)
        with layer.using(engine), singa.precision(precision):
            model, ids = Block(), np.random.default_rng(0).integers(0, 7, (3, 6))
            model(ids)
            values, adam = model.named_parameters(), optimizer.Adam(lr=0.01)
            step = ops.compile(ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), values))
            for _ in range(10):
                cost, gradients = step(ids[:, :-1], ids[:, 1:])
                adam.update(values, gradients)
                yield float(cost)

    expected = list(train("singa"))
    monkeypatch.setenv("SINGA_STRICT", "1")
    np.testing.assert_allclose(list(train("cudnn")), expected, tolerance)
