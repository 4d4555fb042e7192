"""Spec dicts, ParamAttr and ExtraAttr, as far as layers are concerned."""

import math

import numpy as np
import pytest

from singa import attr, errors, initializer, layer, tensor
from support.oracle import assert_close, normal


def weight(**options):
    return np.asarray(layer.Dense("d", 300, input_sample_shape=(100,), **options).param_values()[0])


@pytest.mark.parametrize(
    ("options", "mean", "std", "bound"),
    [
        ({}, 0, math.sqrt(2 / 400), math.sqrt(6 / 400)),
        ({"param_attr": attr.ParamAttr(l2_rate=1)}, 0, math.sqrt(2 / 400), math.sqrt(6 / 400)),
        ({"W_specs": {"init": "MSRA"}, "W_transpose": True}, 0, math.sqrt(2 / 100), None),
        ({"W_specs": {"init": "gaussian", "mean": 3, "std": 2}}, 3, 2, None),
        ({"W_specs": {"init": "uniform", "low": 1, "high": 3}}, 2, math.sqrt(1 / 3), 1),
        ({"W_specs": {"init": "constant", "value": 7}}, 7, 0, 0),
        ({"param_attr": attr.ParamAttr(initial_mean=1)}, 1, 0.01, None),
        ({"param_attr": attr.ParamAttr(initial_min=0, initial_max=1)}, 0.5, math.sqrt(1 / 12), 0.5),
    ],
)
def test_initial_values(options, mean, std, bound):
    values = weight(**options)
    assert abs(values.mean() - mean) <= 0.03 * std
    assert values.std() == pytest.approx(std, rel=0.02)
    assert bound is None or np.abs(values - mean).max() == pytest.approx(bound, rel=0.01)


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (lambda t: initializer.uniform(t, 50), math.sqrt(1 / 50)),
        (lambda t: initializer.uniform(t, 50, 150), math.sqrt(1 / 100)),
        (lambda t: initializer.gaussian(t, 0, 50), math.sqrt(2 / 50)),
        (initializer.xavier, math.sqrt(2 / 400)),
        (initializer.glorot, math.sqrt(2 / 400)),
        (initializer.msra, math.sqrt(2 / 100)),
    ],
)
def test_initializers(fill, std):
    values = tensor.Tensor((100, 300))
    fill(values)
    assert np.asarray(values).std() == pytest.approx(std, rel=0.02)


def test_a_reused_dict_is_left_alone_and_recorded():
    given = {"lr_mult": 2, "decay_mult": 0, "regularizer": 0.1, "constraint": 3, "clamp": 4}
    first, second = (layer.Conv2D(name, 2, W_specs=given) for name in "ab")
    spec = first.param_specs[0]
    assert (first.param_names(), second.param_names()) == (["a/weight", "a/bias"], ["b/weight", "b/bias"])
    assert (spec.lr_mult, spec.decay_mult, spec.regularizer.coefficient, spec.constraint.threshold) == (2, 0, 0.1, 3)
    assert (spec.clamp, "name" in given, first.param_specs[1].HasField("regularizer")) == (4, False, False)


@pytest.mark.parametrize(("specs", "hint"), [({"init": "guassian"}, "gaussian"), ({"lr_mul": 1}, "lr_mult")])
def test_a_misspelt_spec_warns(specs, hint):
    with pytest.warns(UserWarning, match=f"Did you mean '{hint}'"):
        assert weight(W_specs=specs).any()


def test_bias_attr():
    def biases(bias_attr):
        return layer.Dense("d", 3, input_sample_shape=(2,), bias_attr=bias_attr).param_values()[1:]

    assert biases(False) == []
    assert biases(attr.ParamAttr(learning_rate=2))[0].l1() == 0
    assert biases(attr.ParamAttr(initial_mean=2, initial_std=0))[0].l1() == 2


def test_default_name_and_paddles_keys():
    attribute = attr.ParamAttr(initial_max=3, initial_min=1, l2_rate=1)
    attribute.set_default_parameter_name("first")
    attribute.set_default_parameter_name("second")
    keys = {"parameter_name": "first", "initial_mean": 2, "initial_std": 1, "initial_strategy": 1, "decay_rate": 1}
    assert attribute.attr == keys


@pytest.mark.parametrize(
    "build",
    [
        lambda: attr.ParamAttr(initial_std=1, initial_min=0, initial_max=1),
        lambda: attr.ParamAttr(initial_min=0),
        lambda: attr.ParamAttr(initial_min=1, initial_max=1),
        lambda: attr.ParamAttr(l1_rate="0.1"),
        lambda: attr.ParamAttr(learning_rate=True),
        lambda: attr.ParamAttr(is_static=True, sparse_update=True),
        lambda: attr.ExtraAttr(drop_rate=1),
        lambda: attr.ExtraAttr(error_clipping_threshold=-1),
        lambda: attr.ExtraAttr(device=-2),
    ],
)
def test_bad_attributes(build):
    with pytest.raises(errors.SingaError):
        build()


def test_the_gradient_is_clipped_and_then_masked(host_engine):
    extra = attr.ExtraAttr(error_clipping_threshold=0.5, drop_rate=0.5)
    subject, x, dy = layer.Activation("a", input_sample_shape=(50,), layer_attr=extra), np.ones((4, 50)), normal(4, 50)
    mask = tensor.to_numpy(subject.forward(True, x))
    assert set(mask.flat) == {0, 2}
    assert_close(subject.backward(True, dy)[0], dy.clip(-0.5, 0.5) * mask)
    assert subject.forward(False, x).l1() == 1


def test_a_sparse_gradient_names_only_real_steps_rows(host_engine):
    table = layer.Embedding("e", 9, 2, input_sample_shape=(None,), param_attr=attr.ParamAttr(sparse_update=True))
    y = table.forward(True, tensor.from_numpy(np.array([[7, 3, 7], [5, -1, 0]]), lengths=[3, 1]))
    assert not np.asarray(y)[1, 1:].any()
    (gradient,) = table.backward(True, np.ones((2, 3, 2)))[1]
    assert (gradient.rows.tolist(), gradient.is_sparse) == ([3, 5, 7], True)
    assert np.asarray(gradient)[:, 0].tolist() == [0, 0, 0, 1, 0, 1, 0, 2, 0]
    gradient += 1
    assert not gradient.is_sparse
