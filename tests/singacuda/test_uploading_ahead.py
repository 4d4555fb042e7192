"""The trainer uploads batches ahead of their steps. Tests without `machine` run on a GPU too."""

import itertools
import threading
import time

import numpy as np
import pytest

import singa
from singa import datasets, errors, event, layer, loss, net, ops, optimizer, parameters, reader, trainer
from support import cuda
from support.replay import bits

SHAPE = 4, 4, 32, 33  # just above the size from which a column is uploaded ahead
NBYTES = 4 * np.prod(SHAPE)


@pytest.fixture(params=["0", "1"], ids=["launches", "graphs"])
def device(request, monkeypatch):
    monkeypatch.setenv("SINGA_CUDA_GRAPHS", request.param)
    with cuda.fresh_registry(), cuda.gpu() as device, layer.using("singacuda"):
        yield device


@pytest.fixture
def machine():
    with cuda.doubles() as machine, layer.using("singacuda"):
        yield machine


def images(count=6, channels_last=True):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((SHAPE[0], *SHAPE[2:], SHAPE[1]), np.float32).transpose(0, 3, 1, 2)
        yield x if channels_last else x.copy(), rng.integers(0, 3, SHAPE[0])


def ahead(source, size=1):
    return reader.buffered(source, size, upload=True)


def samples():
    return (list(zip(*batch, strict=True)) for batch in images())


def small_net():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    model.add(layer.AvgPooling2D("pool", 8, 8, input_sample_shape=SHAPE[1:]))
    for item in layer.Flatten("flat"), layer.Dropout("drop", 0.2), layer.Dense("out", 3):
        model.add(item)
    return model


class SmallModule(layer.Module):
    def __init__(self):
        super().__init__("module")
        self.pool, self.out = layer.AvgPooling2D("pool", 8, 8), layer.Dense("out", 3)

    def call(self, x, labels):
        return ops.cross_entropy(self.out(ops.reshape(self.pool(x), (len(labels), -1))), labels)


def new_trainer(build=small_net, **options):
    singa.seed(0)
    model = build()
    return trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.1, momentum=0.9), **options)


def weights(sgd):
    return bits(sgd.net.named_parameters().values())


@pytest.mark.parametrize(
    ("build", "options"), [(small_net, {}), (small_net, {"accumulate": 4}), (SmallModule, {"compile": True})]
)
def test_the_bits_are_those_of_a_plain_reader(device, build, options):
    def run(source):
        sgd = new_trainer(build, **options)
        sgd.train(source)
        return weights(sgd), sgd.test(source).cost

    assert run(ahead(images)) == run(images)


def test_a_resumed_run_ends_on_the_same_bits(device, tmp_path):
    source, whole, stopped = ahead(images), new_trainer(), new_trainer()
    whole.train(source, 2)
    stopped.train(source, 2, max_steps=5)
    stopped.save_checkpoint(tmp_path / "run.safetensors")
    resumed = new_trainer()
    resumed.restore(tmp_path / "run.safetensors")
    resumed.train(source, 2)
    assert weights(resumed) == weights(whole)


def batch_uploads(machine):
    """How many batches have gone up beside the steps' stream, and how many on it."""
    streams = [stream for stream, size in machine.uploads if size == NBYTES]
    return len(streams) - streams.count(0), streams.count(0)


@pytest.mark.parametrize(
    ("build", "source"),
    [
        (small_net, images),
        (small_net, lambda: images(channels_last=False)),
        (small_net, samples),
        (SmallModule, images),
    ],
    ids=["channels last", "channels first", "samples", "module"],
)
def test_each_batch_goes_up_once_and_during_an_earlier_step(machine, build, source):
    def await_the_next_batch(happened):
        if isinstance(happened, event.EndForwardBackward):
            deadline = time.monotonic() + 30
            while batch_uploads(machine)[0] < min(happened.batch_id + 2, 6):
                assert time.monotonic() < deadline
                time.sleep(0.001)
            assert batch_uploads(machine)[0] <= happened.batch_id + 3

    sgd = new_trainer(build)
    sgd.train(ahead(source, 100), event_handler=await_the_next_batch)
    for_the_setup = int(build is SmallModule)  # the extra call that makes its parameters
    assert batch_uploads(machine) == (6, for_the_setup)
    sgd.test(ahead(source))
    assert batch_uploads(machine) == (12, for_the_setup)


def test_the_batches_of_a_data_set_go_up_ahead(machine, tmp_path):
    x, y = map(np.concatenate, zip(*images(3), strict=True))
    np.savez(tmp_path / "images.npz", x=x, y=y)
    new_trainer().train(datasets.npz(tmp_path / "images.npz")[0].batches(SHAPE[0], training=True))
    assert batch_uploads(machine) == (3, 0)


def test_a_plain_reader_is_not_read_ahead(machine):
    order = []

    def source():
        for batch in images(3):
            order.append("read")
            yield batch

    new_trainer().train(source, event_handler=lambda e: isinstance(e, event.EndIteration) and order.append("step"))
    assert order == ["read", "step"] * 3
    assert batch_uploads(machine) == (0, 3)


def test_a_bad_batch_is_raised_only_at_its_own_step(machine):
    source = ahead(lambda: itertools.chain(images(2), [(np.zeros((4, 2)), np.zeros(3))]))
    new_trainer().train(source, max_steps=2)
    with pytest.raises(errors.ShapeError, match="Pass 0, batch 2, column 0"):
        (sgd := new_trainer()).train(source)
    assert sgd.step == 2


@pytest.mark.parametrize("ending", ["pass", "accumulated", "error", "stop"])
def test_no_upload_outlives_the_training(machine, ending):
    (x, y), unstuck = next(images()), threading.Event()
    x[0] = np.nan if ending == "error" else x[0]

    def source():
        yield from [(x, y)] * 2
        if ending == "stop":
            unstuck.wait(30)

    sgd, kept = new_trainer(accumulate=2 if ending == "accumulated" else 1), None
    try:
        sgd.train(ahead(source), event_handler=lambda e: ending == "stop" and hasattr(e, "batch_id") and sgd.stop())
    except errors.NonFiniteError as error:
        kept = error  # with its traceback's frames
    x[:] = 1
    assert bits([sgd.net.predict(x)]) == bits([sgd.net.predict(x.copy())])
    assert bool(kept) == (ending == "error")
    unstuck.set()


def test_unless_asked_a_buffered_reader_shows_what_a_handler_has_changed(machine):
    def run(decorate):
        sgd, (x, y) = new_trainer(), next(images())
        sgd.train(
            decorate(lambda: [(x, y)] * 3), event_handler=lambda e: isinstance(e, event.EndIteration) and x.fill(1)
        )
        return weights(sgd)

    assert run(lambda source: reader.buffered(source, 2)) == run(lambda source: source)


def test_after_the_main_thread_has_ended_batches_are_read_in_turn(machine, monkeypatch):
    monkeypatch.setattr(threading.main_thread(), "is_alive", lambda: False)
    new_trainer().train(ahead(images))
    assert batch_uploads(machine) == (0, 6)


def test_training_goes_on_without_room_for_an_early_copy(machine, monkeypatch):
    def only_for_the_steps(nbytes, allocate=machine.cupy.cuda.alloc):
        if machine.current_stream().ptr:
            raise machine.cupy.cuda.memory.OutOfMemoryError
        return allocate(nbytes)

    monkeypatch.setattr(machine.cupy.cuda, "alloc", only_for_the_steps)
    new_trainer().train(ahead(images))
    assert batch_uploads(machine) == (0, 6)
