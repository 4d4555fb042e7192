"""From its third run on, a step is a recording of C calls. It must give the bits of an unrecorded one."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

from singa import layer, loss, net, ops, optimizer, tensor, zoo
from singa.engine import Engine, specs
from singa.graph._stretches import RepeatedProgram
from singa.testing import conformance, registered
from singacpp import _activation, _playback
from support.fuzz import SCALE
from support.gpu_replay import ReplayChecks, batch, noisy_net
from support.oracle import normal
from support.replay import assert_same_without_replay, bits, train_random_nets


@pytest.fixture(autouse=True)
def _on_singacpp():
    with layer.using("singacpp"):
        yield


@pytest.fixture
def playbacks(monkeypatch):
    """Grows by one for each step that is played from a recording."""
    started, play = [], _playback.Playbacks._play
    monkeypatch.setattr(_playback.Playbacks, "_play", lambda self: (started.append(1), play(self))[1])
    return started


class TestAsOnGpus:
    """The checks of the GPU engines' replay that hold on the CPU too."""

    test_a_compiled_module_with_ids_and_draws = ReplayChecks.test_a_compiled_module_with_ids_and_draws
    test_inputs_that_were_one_array_when_recorded = ReplayChecks.test_inputs_that_were_one_array_when_recorded
    test_a_bad_label_changes_nothing = ReplayChecks.test_a_bad_label_changes_nothing


def test_training_with_predictions_in_between(playbacks):
    """Training replaces the statistics that are folded into a prediction's weights, so its recording goes stale."""

    def run():
        model, adam, kept = noisy_net(), optimizer.Adam(lr=lambda step: 0.01 / (1 + step)), []
        values = model.named_parameters()
        for step in range(30):
            gradients, figures = model.train(*batch(3 if step % 4 == 3 else 8, step))
            adam.update(values, dict(zip(values, gradients, strict=True)))
            kept += [*gradients, figures]
            if step % 10 == 9:
                kept += [model.predict(batch(5, seed)[0]) for seed in range(9)]
        return bits([*kept, *values.values()])

    assert_same_without_replay(run)
    assert len(playbacks) > 30


@pytest.mark.filterwarnings("ignore:.*ignores lengths")
def test_fuzz_graphs(playbacks):
    assert_same_without_replay(lambda: train_random_nets(40 * SCALE))
    assert len(playbacks) >= 40 * SCALE * 2  # a net with a layer of the user's is not replayed


def test_array_code(playbacks):
    def f(w, x, ids):
        parts = ops.concat([x[:, ::2], ops.tanh(x @ w).T.T], axis=1)
        turned = ops.reshape(ops.permute_dims(ops.reshape(parts, (2, 2, 1, 3, 3)), (4, 1, 2, 0, 3)), (-1,))
        return ops.sum(turned[ids] * ops.random.normal((3,))) + ops.max(ops.softmax(parts)), (x.T, w[1:])

    def run():
        step, rng = ops.compile(ops.value_and_grad(f, has_aux=True)), np.random.default_rng(0)
        results = [step(normal(6, 6, seed=i), normal(4, 6, seed=-i % 7), rng.integers(36, size=3)) for i in range(6)]
        return [bits([cost, *more, gradient]) for (cost, more), gradient in results]

    assert_same_without_replay(run)
    assert len(playbacks) == 3


def test_a_view_of_a_result_is_enough_to_keep_it(playbacks):
    model = zoo.mlp(input_shape=(6,), classes=3, hidden=[4])
    views = [np.asarray(model.forward(False, normal(2, 6, seed=seed)))[1] for seed in range(9)]
    assert bits(views) == bits(np.array(model.forward(False, normal(2, 6, seed=seed)))[1] for seed in range(9))
    assert playbacks


def test_predictions_follow_written_weights(playbacks):
    model, (x, _) = noisy_net(), batch(2, 0)
    for _ in range(4):
        model.forward(False, x)
    written = {"conv1/weight": 0, "conv1/bias": 0, "conv2/weight": 0, "norm1/beta": 1, "norm2/beta": 2}
    for name, value in (written | {"fc/weight": 1, "fc/bias": 2}).items():
        model.named_parameters()[name].set_value(value)
    assert np.asarray(model.forward(False, x)).tolist() == [[16 * (1 + 2) + 2] * 3] * 2
    assert len(playbacks) == 2


def test_threads_share_a_recording_of_a_large_step(playbacks):
    model, inputs = zoo.mlp(input_shape=(64,), classes=10), [normal(256, 64, seed=seed) for seed in range(4)]
    expected, failures = bits(map(model.predict, inputs)), []

    def work(x, wanted):
        failures.extend(1 for _ in range(30) if bits([model.predict(x)]) != [wanted])

    threads = [threading.Thread(target=work, args=pair) for pair in zip(inputs, expected, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures
    assert len(playbacks) > 120


def test_a_recording_keeps_neither_its_inputs_nor_its_net_alive(playbacks):
    model, references = noisy_net(), []
    for seed in range(4):
        x, y = batch(8, seed)
        model.train(x, y)
        references.append(weakref.ref(x))
    references.append(weakref.ref(model))
    with contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        del model, x
        assert [reference() for reference in references] == [None] * 5
    assert playbacks


class NumPyTanh(_activation.Activation):
    """Its result is right, but it has wrongly kept its parent's recorder."""

    def forward(self, x):
        y = self.device.empty(x.shape)
        y[...] = np.tanh(x)
        return y, (y, False)


class HonestTanh(NumPyTanh):
    recorder = None

    def forward(self, x):  # the result's layout changes from step to step
        y, saved = super().forward(x)
        return np.asfortranarray(y) if x[0, 0] > 0 else y, saved


def test_a_kernel_that_has_not_opted_in_runs_between_two_stretches(playbacks):
    def run():
        model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
        model.add(layer.Dense("first", 5, input_sample_shape=(6,)))
        with layer.using("plain"):
            model.add(layer.Activation("tanh", "tanh"))
        model.add(layer.Dense("last", 3))
        return [bits(model.train(normal(4, 6, seed=seed), np.arange(4) % 3)[0]) for seed in range(12)]

    with registered(Engine("plain", 1, {"tanh": HonestTanh})):
        assert_same_without_replay(run)
    assert len(playbacks) == 9


def test_the_kit_finds_work_that_a_replay_would_skip():
    case = conformance.Case(specs.Activation((3, 5), "tanh", training=True))
    with (
        registered(Engine("careless", 1, {"tanh": NumPyTanh})),
        pytest.raises(conformance.ConformanceError, match="a replay of forward on new inputs differs"),
    ):
        case.check("careless")


def test_a_step_that_cannot_be_recorded_stays_right(playbacks, monkeypatch):
    refusals, record = [], RepeatedProgram._record
    monkeypatch.setattr(
        RepeatedProgram, "_record", lambda self, data: (record(self, data), refusals.append(self.refusal))[0]
    )
    model = zoo.mlp(input_shape=(6,), classes=3)
    for seed in range(5):
        x = normal(4, 6, seed=seed)
        np.testing.assert_allclose(model.predict(x[::-1]), np.asarray(model.predict(tensor.from_numpy(x)))[::-1], 1e-6)
    assert refusals == ["an input is broadcast or reversed", None]
    assert len(playbacks) == 2
