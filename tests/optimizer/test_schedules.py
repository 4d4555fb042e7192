import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa import schedule
from singa.errors import ArgumentError, ArgumentTypeError


def test_curves_match_pytorch():
    torch = pytest.importorskip("torch")
    peers = torch.optim.lr_scheduler
    for ours, make in (
        (schedule.Cosine(0.5, 20, 0.1), lambda opt: peers.CosineAnnealingLR(opt, 20, 0.05)),
        (schedule.Polynomial(0.5, 12, 0, 2), lambda opt: peers.PolynomialLR(opt, 12, 2)),
        (schedule.Exponential(0.5, 3, 0.7, staircase=True), lambda opt: peers.StepLR(opt, 3, 0.7)),
        (schedule.Exponential(0.5, 2, 0.81), lambda opt: peers.ExponentialLR(opt, 0.9)),
        (schedule.Stepwise([4, 9], [0.5, 0.05, 0.005]), lambda opt: peers.MultiStepLR(opt, [5, 10])),
        (schedule.LinearWarmup(0.5, 8, 0.1), lambda opt: peers.LinearLR(opt, 0.2, 1, 8)),
    ):
        opt = torch.optim.SGD([torch.zeros(1)], 0.5)
        peer = make(opt)
        for step in range(20):
            assert ours(step) == pytest.approx(peer.get_last_lr()[0], abs=1e-12), (ours, step)
            opt.step()
            peer.step()


def test_a_cycle_stretches_to_the_next_multiple():
    rate = schedule.Polynomial(1.0, 10, 0.0, cycle=True)
    assert [rate(step) for step in (0, 5, 10, 15, 20)] == [1, 0.5, 0, 0.25, 0]


def test_an_offset_is_not_clamped():
    assert schedule.Exponential(1.0, 10, 0.5, offset=10)(0) == 2
    assert schedule.Polynomial(1.0, 10, 0.0, offset=5)(0) == 1.5
    assert schedule.Stepwise([3], [1, 2], offset=5)(8) == 1


def test_a_warmup_of_no_steps_does_nothing():
    assert schedule.LinearWarmup(0.3, 0)(0) == schedule.PolynomialWarmup(schedule.Constant(0.3), 0)(0) == 0.3


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from(["NOAM", "NoamSchedule", "noam_schedule"]))
def test_a_resumed_schedule_is_the_fresh_one_shifted(initial, step, name):
    settings = {"class": name, "params": {"dmodel": 64, "end_factor": 0.1, "decay_steps": 10**6}}
    fresh = schedule.build_lr_schedule(settings)
    schedule.register_initial_step(initial)
    resumed = schedule.build_lr_schedule(settings)
    schedule.register_initial_step(0)
    assert resumed(step) == fresh(step + initial)


def test_configs_are_built_with_their_defaults():
    assert schedule.build_lr_schedule(None) is schedule.build_lr_schedule({"class": "none"}) is None
    inverse = schedule.build_lr_schedule({"class": "inverse_square_root_schedule", "params": {"peak_lr": 0.1}})
    assert inverse.get_config() == {"peak_lr": 0.1, "init_lr": 0, "warmup_steps": 4000}
    noam = schedule.NoamSchedule({"dmodel": np.int64(8), "initial_factor": 2}).get_config()
    assert (noam["end_factor"], noam["start_decay_at"], noam["decay_steps"]) == (2, 0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: schedule.Cosine(0.1, 0), "decay_steps must be at least 1"),
        (lambda: schedule.Cosine("0.1", 10), "initial_learning_rate must be a number"),
        (lambda: schedule.Stepwise([1, 2], [0.1, 0.2]), "one entry more"),
        (lambda: schedule.Stepwise([2, 1], [1, 2, 3]), "rising order"),
        (lambda: schedule.Stepwise(5, [1, 2]), "must be a list"),
        (lambda: schedule.LinearWarmup(0.1, -1), "warmup_steps"),
        (lambda: schedule.NoamSchedule({}), "dmodel is needed"),
        (lambda: schedule.NoamSchedule({"dmodel": 8, "warmup_step": 1}), "Did you mean 'warmup_steps'"),
        (lambda: schedule.NoamSchedule({"dmodel": 8, "end_factor": 0.5}), "needs decay_steps"),
        (lambda: schedule.InverseSquareRootSchedule({"warmup_steps": 0}), "warmup_steps"),
        (lambda: schedule.build_lr_schedule({"class": "cyclic"}), "one of noam"),
        (lambda: schedule.register_initial_step(-1), "at least 0"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        call()


def test_counts_may_be_written_as_whole_floats():
    assert schedule.Cosine(0.2, 1e2) == schedule.Cosine(0.2, 100)
    assert schedule.NoamSchedule({"dmodel": 64.0, "warmup_steps": 1.6e1})(15) == 0.03125
    with pytest.raises(TypeError, match="decay_steps must be an integer"):
        schedule.Cosine(0.2, 2.5)


def test_params_without_a_class_are_refused():
    with pytest.raises(ValueError, match="params need a class"):
        schedule.build_lr_schedule({"params": {"dmodel": 64}})
