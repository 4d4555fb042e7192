"""Mistakes that newcomers make, and what they are told."""

import warnings

import numpy as np
import pytest

from singa import errors, formats, layer, loss, net, zoo
from support.oracle import normal


def test_an_activation_that_is_only_named_after_a_mode_warns():
    with pytest.warns(UserWarning, match="tanh: this is a relu"):
        layer.Activation("tanh")
    with warnings.catch_warnings(action="error"):
        layer.Activation("relu"), layer.Activation("tanh", "tanh"), layer.Activation("tanh", mode="relu")


@pytest.mark.parametrize(("mode", "way"), [("leaky_relu", "negative_slope"), ("Softmax", "layer.Softmax")])
def test_a_mode_that_lives_elsewhere_is_pointed_to(mode, way):
    with pytest.raises(errors.ArgumentError, match=way):
        layer.Activation("a", mode)


@pytest.mark.parametrize(
    ("link", "cost"), [("softmax", loss.SoftmaxCrossEntropy), ("sigmoid", loss.SigmoidCrossEntropy)]
)
def test_training_through_a_link_twice_warns(link, cost):
    model, x, y = net.FeedForwardNet(cost()), normal(3, 4), np.eye(3, dtype=np.float32)
    model.add(layer.Dense("scores", 3, input_sample_shape=(4,)))
    with warnings.catch_warnings(action="error"):
        model.train(x, y)
        model.add(layer.Softmax("last") if link == "softmax" else layer.Activation("last", link))
        model.predict(x)
    with pytest.warns(UserWarning, match=f"ends in a {link}"):
        model.train(x, y)


def test_a_layer_that_skipped_the_base_constructor_is_refused():
    class Forgetful(layer.Layer):
        def __init__(self, name):
            self.name = name

    with pytest.raises(errors.StateError, match=r"Forgetful must call super\(\).__init__"):
        net.FeedForwardNet().add(Forgetful("mine"))


def test_images_without_channels_get_a_hint():
    with pytest.raises(errors.ShapeError, match="C = 1 for grey"):
        layer.Conv2D("conv", 2, input_sample_shape=(8, 8))
    with pytest.raises(errors.ShapeError, match="lacks the axis of channels"):
        layer.Conv2D("conv", 2, input_sample_shape=(1, 8, 8)).forward(False, normal(5, 8, 8))


def test_another_nets_checkpoint_shows_its_weights_first(tmp_path):
    path, names = tmp_path / "other.safetensors", [*(f"__optimizer__/mean/{index}" for index in range(9)), "z/weight"]
    formats.write_safetensors(path, {name: normal(2) for name in names})
    with pytest.raises(errors.ArgumentError, match="It holds z/weight, "):
        zoo.mlp().load(path)


def test_warnings_point_at_the_users_line():
    x, cost, model = np.ones((2, 4)), loss.SquaredError(), net.FeedForwardNet()
    dense = model.add(layer.Dense("fc", 4, input_sample_shape=(4,)))
    for training in True, False:
        cost.forward(training, x, x)
        model.forward(training, x)
    with pytest.warns(UserWarning) as caught:
        cost.backward()
        model.backward(x)
        dense.backward(True, x)
        dense.param_values()[0].set_value(1)
        dense.backward(True, x)
        layer.Conv1D("conv", 2, W_specs={"lr_mutl": 2}, b_specs={"init": "zero"})
        loss.SoftmaxCrossEntropy().link(np.ones((1, 2, 3, 3)))
    assert [warning.filename for warning in caught] == [__file__] * 6


def test_repr_gives_a_nets_size():
    model = net.FeedForwardNet()
    model.add(layer.Dense("a", 100, input_sample_shape=(10,))), model.add(layer.Activation("relu"))
    assert repr(model) == "<FeedForwardNet: 2 layers, 1,100 parameters>"
