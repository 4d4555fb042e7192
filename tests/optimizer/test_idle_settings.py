"""A setting that has no effect, or the opposite one, is reported."""

import logging

import numpy as np
import pytest

from singa import callback, checkpoint, config, errors, metric, optimizer, schedule, tensor
from support.training import linear, points, trainer_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("rule", "setting"),
    [
        (optimizer.AdamW, "exclude_from_weight_decay"),
        (optimizer.AdamW, "include_in_weight_decay"),
        (optimizer.LAMB, "exclude_from_weight_decay"),
        (optimizer.LAMB, "exclude_from_layer_adaptation"),
    ],
)
def test_a_pattern_that_matches_nothing(rule, setting):
    values = {"fc/weight": tensor.from_numpy(np.ones(2, "f")), "fc/bias": tensor.from_numpy(np.ones(2, "f"))}
    whole, piecemeal = (rule(lr=0.1, **{setting: ["bias", "LayerNorm"]}) for _ in range(2))
    with pytest.warns(UserWarning, match=f"{setting}: 'LayerNorm' matches no .*fc/") as seen:
        for step in range(3):
            whole.update(values, dict.fromkeys(values, np.ones(2, "f")))
            for name, value in values.items():
                piecemeal.apply(0, np.ones(2, "f"), value, name, step)
    assert len(seen) == 2


def test_an_average_that_stays_near_zero_and_its_cure():
    with pytest.warns(UserWarning, match="dynamic_decay.* 4603 steps.*start_step"):
        optimizer.MovingAverage(0.999, dynamic_decay=False)
    values = {"w": tensor.from_numpy(np.ones(2, "f"))}
    rule = optimizer.SGD(lr=0, ema=optimizer.MovingAverage(0.999, start_step=2, dynamic_decay=False))
    for _ in range(3):
        rule.update(values, {"w": np.ones(2, "f")})
    with rule.averaged(values):
        np.testing.assert_allclose(values["w"], 1, rtol=1e-6)


def best_step(name, base=metric.Metric, mode="auto", folder=None, **attributes):
    """Of two passes, in which a metric called `name` falls."""
    readings = iter([2.0, 1.0])
    model = linear()
    model.metric = type(name, (base,), attributes | {"evaluate": lambda *_: next(readings)})()
    keeper = callback.Checkpointer(folder, best=name.lower(), mode=mode)
    trainer_of(model).train(lambda: [points()], 2, callbacks=[keeper])
    return checkpoint.load(folder / "best.safetensors").step


@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("MAE", {}, 2),
        ("RMSE", {}, 2),
        ("Distance", {"higher_is_better": False}, 2),
        ("Distance", {"mode": "min"}, 2),
        ("NegativeError", {"higher_is_better": True}, 1),
        ("TopError", {"base": metric.Accuracy}, 2),
        ("Hits", {"base": metric.Accuracy}, 1),
    ],
)
def test_the_direction_of_a_metric(name, options, step, tmp_path):
    assert best_step(name, folder=tmp_path, **options) == step


def test_a_direction_that_nobody_states(tmp_path):
    with pytest.warns(UserWarning, match="higher distance for better.*mode.*higher_is_better"):
        assert best_step("Distance", folder=tmp_path) == 1


def test_noam_without_a_start_does_not_decay():
    plain = {"dmodel": 64, "warmup_steps": 16}
    given = plain | {"end_factor": 0.5, "decay_steps": 15, "start_decay_at": None}
    settings = {"optimizer": {"type": "sgd"}, "learning_rate": {"type": "noam", "noam": given}}
    assert schedule.NoamSchedule(given)(63) == config.OptimizerFactory(settings).build_learning_rate()(63) == 1 / 64


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("noam", {"dmodel": 77}),
        ("inverse_sqrt", {"warmup_steps": 77}),
        ("piecewise", {"schedule_steps": [77], "schedule_lrs": [1, 2]}),
    ],
)
def test_the_keys_of_a_neurst_file_and_the_log(name, params, caplog):
    with caplog.at_level(logging.INFO):
        rate = schedule.build_lr_schedule({"lr_schedule.class": name, "lr_schedule.params": params, "train_steps": 9})
    (record,) = caplog.records
    assert record.levelname == "INFO" and type(rate).__name__ in record.message and "77" in record.message
    assert rate(5) == schedule.build_lr_schedule({"class": name, "params": params})(5)
    with pytest.raises(errors.ArgumentError, match=r"Did you mean 'lr_schedule\.params'"):
        schedule.build_lr_schedule({"lr_schedule.class": name, "lr_schedule.parms": params})


def test_the_chosen_parts_of_a_config():
    settings = config.OptimizationConfig(optimizer={"type": "adam"})
    assert config.get_optimizer_config(settings) is settings.optimizer.adam
    assert config.get_lr_config(settings) is None
    assert config.get_lr_config({"learning_rate": {"type": "cosine", "cosine": {"alpha": 0.5}}}).alpha == 0.5
