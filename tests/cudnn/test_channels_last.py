"""With tensor cores, images stay channels-last between cuDNN's layers, and other code never sees that layout."""

import numpy as np
import pytest

import singa
from singa import layer, loss, net, tensor, zoo
from singa.engine import specs
from singa.testing import conformance
from support import cuda

cuda.require_cudnn()

from singa_cudnn._algorithms import Pass  # noqa: E402
from singa_cudnn._layout import held_pixels  # noqa: E402


@pytest.fixture(scope="module")
def device():
    with cuda.gpu(cudnn=True) as device:
        yield device


def convolution(shape, filters, *geometry, **settings):
    return specs.Convolution(shape, filters, *geometry, precision="tf32", training=True, **settings)


@pytest.mark.parametrize("by_cudnn", [True, False])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    "spec",
    [
        convolution((3, 8, 7, 5), 12, (3, 2), (2, 1), (1, 0)),
        convolution((2, 36, 6, 6), 40, (1, 1), (2, 2), bias=False),
        convolution((2, 4, 3, 3), 8, (3, 3)),
        convolution((5, 4, 1, 1), 4, (3, 3), pad=(2, 2), dilation=(2, 1)),
    ],
)
def test_convolutions_match_the_reference(device, monkeypatch, spec, relu, by_cudnn):
    if not by_cudnn:
        monkeypatch.setattr(Pass, "run", lambda *_: False)
    if relu:
        spec = specs.Fused((spec, specs.Activation(spec.output_shape, "relu", training=True)), training=True)
    assert conformance.Case(spec).check(engine="cudnn").status == "passed"


def blocks():
    """Each kernel that takes either layout, between convolutions, and others that take only one."""
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    planes = model.add(layer.Conv2D("stem", 8, input_sample_shape=(3, 6, 5)))
    model.add(layer.Conv2D("a", 8, use_bias=False))
    plain = model.add(layer.BatchNormalization("a.norm"))
    model.add(layer.Conv2D("b", 8, 1, use_bias=False), planes)
    model.add(layer.Merge("b.sum"), [model.add(layer.BatchNormalization("b.norm")), plain])
    rectified = model.add(layer.Activation("b.relu"))
    mixed = model.add(layer.Merge("mixed"), [planes, rectified, model.add(layer.Conv2D("c", 8))])
    model.add(layer.Merge("twice"), [model.add(layer.Activation("d.relu")), mixed])
    model.add(layer.Dropout("drop", 0.2))
    model.add(layer.Conv2D("e", 4, use_bias=False))
    model.add(layer.BatchNormalization("e.norm"))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense("out", 3))
    return model


def test_a_net_gives_the_reference_gradients_and_statistics(device):
    x, found = np.random.default_rng(0).normal(size=(4, 3, 6, 5)), []
    for engine in "singa", "cudnn":
        singa.seed(1)
        with layer.using(engine), singa.precision("tf32"):
            model = blocks()
            gradients = [each for each in model.train(x, np.arange(4) % 3)[0] if not each.is_empty()]
            found.append([np.asarray(each) for each in (*gradients, *model.param_values(), model.predict(x))])
    scale = max(map(np.linalg.norm, found[0][: len(gradients)]))  # the gradient of a bias before batch norm is zero
    for expected, actual in zip(*found, strict=True):
        assert np.linalg.norm(actual - expected) <= 0.03 * max(np.linalg.norm(expected), scale / 100)


def test_a_write_to_the_output_is_seen_by_the_next_layer(device):
    with layer.using("cudnn"), singa.precision("tf32"):
        conv = layer.Conv2D("conv", 4, input_sample_shape=(4, 3, 3))
        y = conv.forward(False, np.ones((2, 4, 3, 3)))
        assert held_pixels(tensor.internal.data_of(y))
        y.copy_from_numpy(values := np.arange(72, dtype=np.float32).reshape(y.shape) - 30)
        relu = layer.Activation("relu", input_sample_shape=(4, 3, 3))
        np.testing.assert_array_equal(relu.forward(False, y), np.maximum(values, 0))


def test_a_residual_net_transposes_its_images_only_where_it_enters_and_leaves(device, monkeypatch):
    from singa_cudnn import _layout

    batches, transpose = [], _layout._transposed
    with layer.using("cudnn"), singa.precision("tf32"):
        model = zoo.resnet20(input_shape=(3, 8, 8), widths=(4, 8, 12))
        monkeypatch.setattr(
            _layout, "_transposed", lambda array, *sizes: batches.append(sizes[0]) or transpose(array, *sizes)
        )
        model.train(np.ones((3, 3, 8, 8)), np.arange(3))
    # The stem has three channels, and stays row-major. Its output has two readers, and pooling has one gradient.
    assert batches.count(3) == 5
