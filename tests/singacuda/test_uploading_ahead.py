"""The trainer uploads a threaded reader's batches ahead of their steps. Tests without `machine` run on a GPU too."""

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

    assert run(reader.buffered(images, 1)) == run(images)


def test_a_resumed_run_ends_on_the_same_bits(device, tmp_path):
    source, whole, stopped = reader.buffered(images, 1), new_trainer(), new_trainer()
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
    sgd.train(reader.buffered(source, 100), event_handler=await_the_next_batch)
    for_the_setup = int(build is SmallModule)  # the extra call that makes its parameters
    assert batch_uploads(machine) == (6, for_the_setup)
    sgd.test(reader.xmap_readers(lambda batch: batch, source, 1, 1))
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
    source = reader.buffered(lambda: itertools.chain(images(2), [(np.zeros((4, 2)), np.zeros(3))]), 1)
    new_trainer().train(source, max_steps=2)
    with pytest.raises(errors.ShapeError, match="Pass 0, batch 2, column 0"):
        (sgd := new_trainer()).train(source)
    assert sgd.step == 2
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("singa-uploader")]


def test_training_goes_on_without_room_for_an_early_copy(machine, monkeypatch):
    def only_for_the_steps(nbytes, allocate=machine.cupy.cuda.alloc):
        if machine.current_stream().ptr:
            raise machine.cupy.cuda.memory.OutOfMemoryError
        return allocate(nbytes)

    monkeypatch.setattr(machine.cupy.cuda, "alloc", only_for_the_steps)
    new_trainer().train(reader.buffered(images, 1))
    assert batch_uploads(machine) == (0, 6)
