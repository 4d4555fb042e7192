"""When a training step waits for the GPU, seen from the double."""

from itertools import dropwhile
from types import SimpleNamespace

import numpy as np
import pytest

from singa import layer, optimizer, parameters, trainer, zoo
from singa.distributed import _gradients
from singa.net import internal
from support import cuda

BATCH = np.random.default_rng(0).normal(size=(3, 3, 8, 8)), np.arange(3)


@pytest.fixture
def machine():
    with cuda.doubles(cudnn=True) as machine, layer.using("cudnn"):
        yield machine


@pytest.fixture
def model(machine):
    return zoo.resnet20(input_shape=(3, 8, 8), widths=(4, 8, 12))


def test_the_trainer_waits_only_once_both_passes_and_the_metric_are_queued(machine, model):
    def batches():
        yield BATCH
        machine.calls.clear()
        yield BATCH

    trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.1)).train(batches, event_handler=id)
    rest = list(dropwhile(lambda call: call != "wait", machine.calls))
    assert rest[:3] == ["wait", "memcpy", "wait"]  # the cost is read from an idle GPU
    assert all("update" in call for call in rest[3:])


def test_gradients_leave_for_other_ranks_while_the_backward_pass_is_queued(machine, model, monkeypatch):
    def start_sum(message):
        machine.calls.append("send")
        message *= 2

    monkeypatch.setattr(_gradients, "BUCKET_BYTES", 4000)
    exchange = _gradients.Exchange(SimpleNamespace(start_sum=start_sum, progress=bool, wait=bool))
    exchange.lay_out(internal.wiring_of(model).parameters())
    for _ in range(2):  # the first step plans
        machine.calls.clear()
        own = internal.train(model, *BATCH, on_gradient=exchange.put).gradients
        sums = exchange.finish()
    backward = machine.calls[: machine.calls.index("wait")]
    assert len(sums) == 65
    assert backward.count("download") == machine.calls.count("send") < 15  # one for each bucket
    assert backward.count("send") >= machine.calls.count("send") - 1 > 5
    machine.calls.clear()
    exchange.average_statistics(0.5)
    assert (machine.calls.count("download"), machine.calls.count("wait")) == (1, 1)
    for slot, total in sums.items():
        np.testing.assert_array_equal(total, 2 * np.asarray(own[slot]))
