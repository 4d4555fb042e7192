import copy
import dataclasses
import pickle

import numpy as np
import pytest

from singa import config, tensor
from singa.config import OptimizationConfig, OptimizerFactory, override_params_dict
from singa.errors import SingaError


class Inner(config.Config):
    low: int = 1
    names: list[str] | None = None


@dataclasses.dataclass
class Outer(config.Config):
    inner: Inner = dataclasses.field(default_factory=Inner)
    high: float = 2.0


def test_defaults_and_the_selected_alternative():
    settings = OptimizationConfig({"optimizer": {"sgd": {"momentum": 0.9}}})
    assert settings.optimizer.get() is None
    assert settings.as_dict() == {key: {"type": None} for key in ("optimizer", "learning_rate", "warmup")} | {
        "ema": None
    }
    settings.optimizer.type = "SGD"
    assert settings.optimizer.get() == config.SGDConfig(momentum=0.9)
    assert list(settings.optimizer.as_dict()) == ["type", "sgd"]
    assert OptimizationConfig().optimizer.sgd.momentum == 0
    assert dataclasses.is_dataclass(settings)


def test_copies_keep_the_alternatives_that_are_not_selected():
    one_of = config.OptimizerConfig(type="adam", sgd={"momentum": 0.5})
    assert one_of.replace(type="sgd").get().momentum == 0.5
    assert one_of.type == "adam"
    assert copy.deepcopy(one_of) == pickle.loads(pickle.dumps(one_of)) == config.OptimizerConfig(one_of) == one_of


def test_an_override_merges_in_place_or_not_at_all():
    settings = Outer()
    inner = settings.inner
    settings.override({"inner": {"names": ["a", "b"]}})
    settings.override({"inner": {"names": ("c",), "low": 1e3}})
    with pytest.raises(KeyError):
        settings.override({"high": 5, "inner": {"low": 7, "lwo": 1}})
    assert settings.as_dict() == {"inner": {"low": 1000, "names": ["c"]}, "high": 2}
    assert settings.inner is inner


def test_unknown_keys_are_added_only_on_request():
    settings = Outer()
    settings.override({"inner": {"note": [1, 2]}, "more": {"deep": 1}}, is_strict=False)
    assert (settings.inner.note, settings.more.deep, settings.as_dict()["more"]) == ([1, 2], 1, {"deep": 1})
    with pytest.raises(TypeError, match="flat list"):
        settings.override({"nested": [[1]]}, is_strict=False)
    with pytest.raises(KeyError):
        settings.override({"lock": 1}, is_strict=False)
    with pytest.raises(KeyError, match="Did you mean 'high'"):
        settings.hihg = 1


def test_a_lock_is_deep():
    settings = Outer({"inner": Inner(names=["a"])})
    settings.lock()
    for write in lambda: setattr(settings.inner, "low", 2), lambda: settings.override({"high": 1}):
        with pytest.raises(ValueError, match="locked"):
            write()
    settings.inner.names.append("b")
    assert settings.inner.names == ["a"]
    assert settings.replace(high=3).high == 3


@pytest.mark.parametrize(
    ("rule", "holds"),
    [("a.low <= b", True), ("a.low>=b", True), ("a.low < b", False), ("b != 1", False), ("a.names == None", True)],
)
def test_restrictions(rule, holds):
    settings = config.Config({"a": Inner(), "b": 1}, restrictions=[rule])
    if holds:
        assert settings.validate() is None
    else:
        with pytest.raises(KeyError, match="does not hold"):
            settings.validate()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"optimiser": {}}, KeyError, "^optimiser is not a setting. Did you mean 'optimizer'"),
        ({"optimizer": {"adam": {"beta1": 1}}}, KeyError, "optimizer.adam.beta1 .* 'beta_1'"),
        ({"optimizer": {"momentum": 1, "type": "rmsprop"}}, KeyError, "'optimizer.rmsprop.momentum'"),
        ({"optimizer": {"adam": {}, "Adam": {}}}, KeyError, "optimizer.adam is given twice"),
        ({"optimizer": "sgd"}, TypeError, "optimizer.type: sgd"),
        ({"learning_rate": 0.1}, TypeError, "learning_rate must be a section"),
        ({"optimizer": {"type": "adma"}}, ValueError, "optimizer.type must be one of .* Did you mean 'adam'"),
        ({"optimizer": {"sgd": {"momentum": "high"}}}, TypeError, "optimizer.sgd.momentum must be a number"),
        ({"optimizer": {"sgd": {"momentum": "1e-3"}}}, TypeError, "Remove the quotes"),
        ({"optimizer": {"sgd": {"momentum": True}}}, TypeError, "must be a number"),
        ({"optimizer": {"sgd": {"momentum": None}}}, TypeError, "must be a number"),
        ({"optimizer": {"sgd": {"nesterov": 1}}}, TypeError, "true or false"),
        ({"optimizer": {"lamb": {"exclude_from_weight_decay": "bias"}}}, TypeError, r"Write \[bias\]"),
        ({"warmup": {"linear": {"warmup_steps": 0.5}}}, TypeError, "whole number"),
        ({"learning_rate": {"stepwise": {"values": [1, "x"]}}}, TypeError, r"stepwise.values\[1\]"),
        ({"ema": {"average_decay": float("nan")}}, ValueError, "ema.average_decay must be finite"),
    ],
)
def test_a_bad_setting_is_refused_with_its_path(settings, error, message):
    with pytest.raises(error, match=message) as caught:
        OptimizationConfig(settings)
    assert isinstance(caught.value, SingaError)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optimizer.type=null", "optimizer.type is needed"),
        ("learning_rate.type=cosine", "learning_rate.cosine.initial_learning_rate is needed"),
        ("warmup.type=linear", "warmup.linear.warmup_steps is needed"),
        ("optimizer.sgd.momentum=1.5", "optimizer.sgd: .*momentum must be at most 1"),
        ("optimizer.sgd.clipnorm=1, optimizer.sgd.global_clipnorm=1", "not both"),
        ("learning_rate={type: stepwise, stepwise: {boundaries: [1], values: [1]}}", "learning_rate.stepwise: "),
        ("ema.average_decay=2", "ema: "),
    ],
)
def test_the_factory_names_the_section(overrides, message):
    settings = override_params_dict(OptimizationConfig(optimizer={"type": "sgd"}), overrides)
    with pytest.raises(ValueError, match=message):
        OptimizerFactory(settings).build_optimizer()


@pytest.mark.parametrize(
    ("rule", "options", "change"),
    [
        ("rmsprop", {"rho": 0.75, "epsilon": 5}, 4 / (2 + 5)),
        ("rmsprop", {"rho": 0.75, "epsilon": 5, "momentum": 0.1}, 4 / 3),
        ("rmsprop", {"rho": 0.5, "epsilon": 1, "centered": True}, 4 / (2 + 1)),
        ("sgd", {"momentum": 0.5, "nesterov": True}, 6),
        ("adamw", {"beta_2": 0, "epsilon": 1}, 1 / (1 + 1)),
        ("adamw", {"beta_2": 0, "epsilon": 1, "gradient_clip_norm": 0}, 4 / (4 + 1)),
        ("lamb", {}, 8),
        ("lamb", {"exclude_from_layer_adaptation": ["w"]}, 1),
        ("lamb", {"weight_decay_rate": 0.5, "exclude_from_layer_adaptation": ["w"]}, 1 + 4),
        (
            "lamb",
            {"weight_decay_rate": 0.5, "exclude_from_weight_decay": ["w"], "exclude_from_layer_adaptation": []},
            1,
        ),
    ],
)
def test_options_reach_the_rule(rule, options, change):
    value = tensor.from_numpy(np.float32([8]))
    opt = OptimizerFactory({"optimizer": {"type": rule, rule: options}}).build_optimizer(1.0)
    opt.update({"w": value}, {"w": np.float32([4])})
    np.testing.assert_allclose(value, 8 - change, atol=1e-5)


def test_a_list_in_an_assignment_may_hold_what_looks_like_another():
    settings = config.override_params_dict(config.LAMBConfig(), "exclude_from_weight_decay=['a,b=c', d], beta_1=0.5")
    assert (settings.exclude_from_weight_decay, settings.beta_1) == (["a,b=c", "d"], 0.5)
