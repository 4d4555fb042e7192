"""Counting, checks, saving, and the moving average."""

import copy
import json
import pickle

import numpy as np
import pytest

from singa import optimizer, schedule, tensor
from singa.errors import ArgumentError, ArgumentTypeError, FormatError, ShapeError, StateError, UnsupportedError


def ones(*shape):
    return tensor.from_numpy(np.ones(shape))


def test_apply_counts_a_round_of_parameters_as_one_update():
    opt, a, b = optimizer.SGD(lambda step: 10.0**-step), ones(2), ones(3)
    for _ in range(3):
        for value in a, b:
            opt.apply(0, ones(*value.shape), value)
    assert opt.iterations == 3
    np.testing.assert_allclose([a.l1(), b.l1()], 0.11, rtol=1e-5)


def test_unnamed_parameters_keep_their_own_state():
    opt, a, b = optimizer.SGD(1.0, 0.5), tensor.Tensor((1,)), tensor.Tensor((1,))
    for value in a, b, a.copy():
        opt.apply(0, ones(1), value)
    assert (a.l1(), b.l1()) == (2.5, 1)
    with pytest.raises(StateError, match="without a name"):
        opt.state_dict()


def test_apply_skips_an_empty_gradient_and_goes_by_element_count():
    opt, value = optimizer.SGD(1.0), tensor.Tensor((2, 3))
    assert opt.apply(0, tensor.Tensor(), value, "w") is value
    assert opt.iterations == 0
    opt.apply(0, tensor.from_numpy(np.arange(6.0)), value, "w")
    opt.apply(0, np.arange(6.0).reshape(2, 3).T, value.T(), "w")
    np.testing.assert_array_equal(value, -2 * np.arange(6).reshape(2, 3))


def test_state_follows_a_parameter_to_another_device_and_dtype(place, monkeypatch):
    monkeypatch.delenv("SINGA_STRICT")
    opt = optimizer.SGD(1.0, 0.5)
    for value, expected in (place([0.0]), 1), (tensor.Tensor((1,), dtype=tensor.float64), 1.5), (place([0.0]), 1.75):
        opt.update({"w": value}, {"w": np.ones(1)})
        assert value.l1() == expected


@pytest.mark.parametrize(
    ("values", "grads", "error", "message"),
    [
        ({"b": ones(2, 3)}, {"b": np.ones((3, 2))}, ShapeError, r"b: the gradient has shape \(3, 2\)"),
        ({"bias": ones(2)}, {"bais": np.ones(2)}, ArgumentError, "Did you mean 'bias'"),
        ({"b": np.ones(2)}, {"b": np.ones(2)}, ArgumentTypeError, "must be a Tensor"),
        ({"b": tensor.from_numpy(np.arange(2))}, {"b": np.ones(2)}, ArgumentTypeError, "int32"),
        ({"b": ones(2)}, {"b": "text"}, ArgumentTypeError, "b: the gradient"),
        ({"old": ones(3)}, {"old": np.ones(3)}, ShapeError, "a name of its own"),
    ],
)
def test_a_refused_update_changes_nothing(values, grads, error, message):
    opt, first = optimizer.Adam(lr=0.1), ones(2)
    opt.update({"old": ones(2)}, {"old": ones(2)})
    before = opt.state_dict()
    with pytest.raises(error, match=message):
        opt.update({"a": first} | values, {"a": np.ones(2)} | grads)
    np.testing.assert_equal(opt.state_dict(), before)
    np.testing.assert_array_equal(first, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: optimizer.SGD(-1), ArgumentError, "lr"),
        (lambda: optimizer.SGD("0.1"), ArgumentTypeError, "lr"),
        (lambda: optimizer.SGD(0.1, 1.5), ArgumentError, "momentum"),
        (lambda: optimizer.Adam(beta_1=1), ArgumentError, "beta_1"),
        (lambda: optimizer.SGD(0.1, None, 0.1, optimizer.L2Regularizer(1)), ArgumentError, "not both"),
        (lambda: optimizer.SGD(clipnorm=1, global_clipnorm=1), ArgumentError, "not both"),
        (lambda: optimizer.SGD(clipvalue=-1), ArgumentError, "clipvalue"),
        (lambda: optimizer.LAMB(exclude_from_weight_decay="bias"), ArgumentTypeError, "a list"),
        (lambda: optimizer.AdamW(exclude_from_weight_decay=["*bias"]), ArgumentError, "regular expression"),
        (lambda: optimizer.SGD().register("w", {}), ArgumentTypeError, "ParamSpec"),
        (lambda: optimizer.SGD().apply(0, ones(1), ones(1)), StateError, "no learning rate"),
        (lambda: optimizer.SGD(1).apply(0, ones(1), ones(1), ["w"]), ArgumentTypeError, "name"),
        (lambda: optimizer.SGD(1).apply(0, ones(2), ones(1)), ShapeError, "shape"),
        (lambda: optimizer.SGD(1).update([ones(1)], [ones(1)]), ArgumentTypeError, "a dict"),
        (lambda: optimizer.SGD(lambda step: np.nan).update({}, {}), ArgumentError, "rate at step 0"),
        (lambda: optimizer.Adam(lr=1).apply(0, ones(1), ones(1), "w"), ArgumentError, "needs the step"),
        (lambda: optimizer.SGD(1, global_clipnorm=1).apply(0, ones(1), ones(1)), StateError, "Use update"),
        (lambda: optimizer.Optimizer(1).update({"w": ones(1)}, {"w": ones(1)}), UnsupportedError, "no rule"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def train(opt, values, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        opt.update(values, {name: rng.standard_normal(value.shape) for name, value in values.items()})


def reloaded(opt):
    arrays, settings = opt.state_dict()
    fresh = noam_adam()
    fresh.load_state_dict(arrays, json.loads(json.dumps(settings)))
    return fresh


def noam_adam():
    rate = schedule.NoamSchedule({"dmodel": 4, "warmup_steps": 5})
    return optimizer.AdamW(lr=rate, weight_decay=0.1, amsgrad=True, ema=optimizer.MovingAverage())


@pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy, lambda opt: pickle.loads(pickle.dumps(opt))])
def test_a_copy_goes_on_with_the_same_bits(duplicate, place):
    schedule.register_initial_step(3)
    opt = noam_adam()
    schedule.register_initial_step(0)
    values = {"fc/weight": place(np.ones((3, 4))), "fc/bias": place(np.ones(4))}
    train(opt, values, range(3))
    twin, twin_values = duplicate(opt), copy.deepcopy(values)
    train(opt, values, range(3, 6))
    train(twin, twin_values, range(3, 6))
    np.testing.assert_equal(twin.state_dict(), opt.state_dict())
    np.testing.assert_array_equal(twin_values["fc/weight"], values["fc/weight"])
    assert opt.state_dict()[0]["average/fc/bias"].shape == (4,)


@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays, settings: arrays.pop("mean/w"),
        lambda arrays, settings: arrays.update({"mean/w": np.ones(3, np.float32)}),
        lambda arrays, settings: arrays.update({"mean/w": np.ones(2, np.int32)}),
        lambda arrays, settings: settings.pop("slots"),
        lambda arrays, settings: settings.update(rule="sgd"),
        lambda arrays, settings: settings.update(version=2),
        lambda arrays, settings: settings.update(iterations=-1),
        lambda arrays, settings: settings.update(slots=[]),
        lambda arrays, settings: settings["slots"]["w"].update(shape=[]),
        lambda arrays, settings: settings["slots"]["w"].update(arrays=["device"]),
    ],
)
def test_a_damaged_state_is_refused_whole(damage):
    opt, values = noam_adam(), {"w": ones(2)}
    train(opt, values, [0])
    state = opt.state_dict()
    train(opt, values, [1])
    before = opt.state_dict()
    damage(*state)
    with pytest.raises(FormatError, match="cannot load this state"):
        opt.load_state_dict(*state)
    np.testing.assert_equal(opt.state_dict(), before)


@pytest.mark.parametrize(("start", "dynamic"), [(0, True), (3, True), (2, False)])
def test_moving_average(start, dynamic, place):
    opt = optimizer.SGD(0.1, ema=optimizer.MovingAverage(0.3, start, dynamic))
    values, average = {"w": place(np.ones((2, 3)))}, 0
    for updates in range(1, 8):
        train(opt, values, [updates])
        k, weights = updates - start, tensor.to_numpy(values["w"])
        decay = 0 if k < 0 else min(0.3, (1 + k) / (10 + k) if dynamic else 1)
        average = decay * average + (1 - decay) * weights
        with opt.averaged(values), opt.averaged(values):
            np.testing.assert_allclose(values["w"], average, rtol=1e-5)
            with pytest.raises(StateError, match="averaged"):
                train(opt, values, [0])
        np.testing.assert_array_equal(values["w"], weights)


@pytest.mark.parametrize(("trainable_only", "expected"), [(True, 1), (False, 0.5)])
def test_values_without_a_gradient_are_averaged_on_request(trainable_only, expected):
    opt, values = optimizer.SGD(0.1, ema=optimizer.MovingAverage(0.5, 0, False, trainable_only)), {"bn/mean": ones(2)}
    opt.update(values, {"bn/mean": tensor.Tensor()})
    with opt.averaged(values):
        assert values["bn/mean"].l1() == expected


def test_the_average_may_be_switched_on_and_off_at_a_resume(place):
    plain, values = optimizer.SGD(0.1), {"w": place(np.ones((2, 3)))}
    train(plain, values, range(3))
    averaging = optimizer.SGD(0.1, ema=optimizer.MovingAverage(0.9, dynamic_decay=False))
    averaging.load_state_dict(*plain.state_dict())
    before = tensor.to_numpy(values["w"])
    train(averaging, values, [3])
    expected = 0.9 * before + 0.1 * tensor.to_numpy(values["w"])
    with averaging.averaged(values):
        np.testing.assert_allclose(values["w"], expected, rtol=1e-5)

    plain.load_state_dict(*averaging.state_dict())
    train(plain, values, [4])
    latest = tensor.to_numpy(values["w"])
    with plain.averaged(values):
        np.testing.assert_array_equal(values["w"], latest)
    assert not plain.state_dict()[0]


@pytest.mark.parametrize("limits", [{"clipnorm": 0, "global_clipnorm": 1}, {"clipnorm": 1, "global_clipnorm": 0}])
def test_a_limit_of_zero_does_not_conflict_with_the_other_kind(limits):
    values = {"w": ones(2)}
    optimizer.SGD(1.0, **limits).update(values, {"w": np.array([3.0, 4.0])})
    np.testing.assert_allclose(values["w"], [0.4, 0.2], 1e-6)
