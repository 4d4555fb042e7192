"""What replay must do on any GPU engine. A subclass gets the fixture `device`, with its engine selected."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import singa
from singa import errors, layer, loss, metric, net, ops, optimizer, parameters, trainer, zoo
from singa.distributed import _gradients
from singa.net import internal as net_internal
from singa_gpukit import _recording
from support.oracle import normal
from support.replay import assert_same_without_replay, bits


def noisy_net():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(ignore_index=-1), metric.Accuracy())
    model.add(layer.Conv2D("conv1", 4, input_sample_shape=(4, 4, 4)))
    skip = model.add(layer.BatchNormalization("norm1"))
    model.add(layer.Conv2D("conv2", 4, use_bias=False))
    model.add(layer.Merge("sum"), [model.add(layer.BatchNormalization("norm2")), skip])
    for item in layer.Activation("relu"), layer.AvgPooling2D("pool", 2, 2), layer.Flatten("flat"):
        model.add(item)
    model.add(layer.Dropout("drop", 0.3))
    model.add(layer.Dense("fc", 3))
    return model


def batch(size, seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((size, 4, 4, 4), np.float32), rng.integers(-1, 3, size)


def dense_net():
    return zoo.mlp(input_shape=(6,), classes=3, hidden=[4])


class Reader(layer.Module):
    def __init__(self):
        super().__init__("reader")
        self.words, self.lstm = layer.Embedding("words", 7, 8), layer.LSTM("lstm", 8)
        self.attention, self.out = layer.MultiHeadAttention("attention", 2, dropout=0.2), layer.Dense("out", 7)

    def call(self, ids):
        x = self.lstm(self.words(ids))
        x = x + self.attention(x) * ops.random.normal((8,))
        return self.out(ops.concat([x[..., ::2], ops.tanh(x[..., 1::2])], axis=-1))


class ReplayChecks:
    @pytest.fixture
    def playbacks(self, device, monkeypatch):
        """Grows by one for each step that is played from a recording: by a weak reference to that."""
        started, start = [], _recording.Recording.start

        def noted(recording):
            if play := start(recording):
                started.append(weakref.ref(recording))
            return play

        monkeypatch.setattr(_recording.Recording, "start", noted)
        return started

    @pytest.mark.parametrize("precision", ["float32", "tf32"])
    def test_training_with_short_batches_and_predictions(self, playbacks, precision):
        def run():
            model, adam, kept = noisy_net(), optimizer.Adam(lr=lambda step: 0.01 / (1 + step)), []
            values = model.named_parameters()
            for step in range(18):
                gradients, figures = model.train(*batch(2 if step % 3 == 2 else 5, step))
                adam.update(values, dict(zip(values, gradients, strict=True)))
                kept += [*gradients, figures]
                if step % 9 == 8:
                    kept += [model.forward(False, batch(5, seed)[0]) for seed in range(3)]
            return bits([*kept, *values.values()])

        with singa.precision(precision):
            assert_same_without_replay(run)
        assert len(playbacks) == (12 - 3) + (6 - 3) + (6 - 3)

    def test_a_compiled_module_with_ids_and_draws(self, playbacks):
        def run():
            model, ids, kept = Reader(), np.random.default_rng(0).integers(0, 7, (6, 2, 5)), []
            model(ids[0, :, 1:])
            values, sgd = model.named_parameters(), optimizer.SGD(lr=0.1)
            step = ops.compile(ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), values))
            for each in ids:
                cost, gradients = step(each[:, :-1], each[:, 1:])
                sgd.update(values, gradients)
                kept += [cost, *gradients.values()]
            return bits(kept)

        assert_same_without_replay(run)
        assert len(playbacks) == 3

    def test_a_resumed_run_ends_on_the_bits_of_one_that_was_replayed_throughout(self, playbacks, tmp_path):
        def train(max_steps):
            singa.seed(0)
            model = noisy_net()
            sgd = trainer.SGD(model, parameters.create(model), optimizer.Adam(lr=0.01))
            sgd.restore(tmp_path / "run.safetensors", missing_ok=True)
            sgd.train(lambda: (batch(5, step) for step in range(9)), max_steps=max_steps)
            return sgd

        expected = bits(train(9).net.param_values())
        train(4).save_checkpoint(tmp_path / "run.safetensors")
        assert bits(train(9).net.param_values()) == expected
        assert len(playbacks) == (9 - 3) + (4 - 3) + (5 - 3)

    def test_gradients_go_to_other_ranks_in_the_middle_of_a_step(self, playbacks, monkeypatch):
        def start_sum(message):
            message *= 2

        monkeypatch.setattr(_gradients, "BUCKET_BYTES", 600)
        model, exchange = (
            noisy_net(),
            _gradients.Exchange(SimpleNamespace(start_sum=start_sum, progress=bool, wait=bool)),
        )
        exchange.lay_out(net_internal.wiring_of(model).parameters())
        for step in range(6):
            own = net_internal.train(model, *batch(5, step), on_gradient=exchange.put).gradients
            sums = exchange.finish()
            assert sorted(sums) == [index for index, gradient in enumerate(own) if not gradient.is_empty()]
            assert bits(sums.values()) == bits(own[index] * 2 for index in sums)
        assert len(playbacks) == 3

    def test_inputs_that_were_one_array_when_recorded(self, playbacks):
        f = ops.compile(lambda a, b: (ops.softmax(a) - 2 * b, ops.reshape(a, (-1,))))
        a, b = ops.asarray(normal(4, 6)), ops.asarray(normal(4, 6, seed=1))
        expected = bits(f(b, a))
        for _ in range(3):
            f(a, a)
        assert bits(f(b, a)) == expected
        assert len(playbacks) == 2

    def test_a_bad_label_changes_nothing(self, playbacks):
        def run(refuse):
            singa.seed(0)
            model, (x, y) = noisy_net(), batch(5, 0)
            for _ in range(4):
                model.train(x, y)
            if refuse:
                with pytest.raises(errors.ArgumentError, match="got 3 at position 0"):
                    model.train(x, np.full_like(y, 3))
            return bits([*model.train(x, y)[0], *model.param_values()])

        assert run(refuse=True) == run(refuse=False)
        assert playbacks

    def test_threads_share_a_recording(self, playbacks):
        model, inputs = dense_net(), [normal(8, 6, seed=seed) for seed in range(3)]
        expected = bits(model.forward(False, x) for x in inputs)
        with ThreadPoolExecutor(3) as pool:
            found = bits(pool.map(lambda x: model.forward(False, x), inputs * 20))
        assert found == expected * 20
        assert len(playbacks) == 60

    def test_a_recording_goes_with_its_net(self, playbacks):
        model = dense_net()
        for _ in range(4):
            model.forward(False, normal(2, 6))
        gc.disable()
        try:
            del model
            assert [recording() for recording in playbacks] == [None]
        finally:
            gc.enable()

    def test_many_shapes_hold_bounded_memory(self, playbacks, monkeypatch):
        monkeypatch.setattr(_recording, "_SMALLEST_LIMIT", 0)
        model = dense_net()
        for size in [*range(20, 28), 20]:
            x = normal(size, 6)
            assert len({*bits(model.forward(False, x) for _ in range(4))}) == 1
        alive = {recording() for recording in playbacks} - {None}
        held = [recording.nbytes for recording in alive if recording.idle]
        assert len(playbacks) == 8  # the first shape has made way, and waits before it is recorded again
        assert 3 * max(held) < sum(held) <= 4 * max(held)

    def test_recordings_give_way_when_memory_is_short(self, device, playbacks, monkeypatch):
        model, x, allocate = dense_net(), normal(2, 6), device.allocate
        expected = bits(model.forward(False, x) for _ in range(4))[:1]

        def only_if_given_way(nbytes):
            if playbacks[0]() and playbacks[0]().idle:
                raise errors.DeviceMemoryError("no room")
            return allocate(nbytes)

        with monkeypatch.context() as patch:
            patch.setattr(device, "allocate", only_if_given_way)
            device.empty((1000,))
        assert bits(model.forward(False, x) for _ in range(7)) == expected * 7
        assert len(playbacks) == 2  # it was recorded anew

    def test_a_step_that_fills_the_device_is_not_recorded(self, device, playbacks, monkeypatch):
        monkeypatch.setattr(device, "memory", lambda: (0, 100))
        model = dense_net()
        assert len({*bits(model.forward(False, normal(2, 6)) for _ in range(5))}) == 1
        assert not playbacks
