"""Replay as CUDA graphs, which SINGA_CUDA_GRAPHS=1 turns on. These run on a GPU too, but for those with `machine`."""

import numpy as np
import pytest

from singa import errors, layer, optimizer, tensor
from singa.testing import conformance
from support import cuda

pytest.importorskip("singacuda")

from support.gpu_replay import ReplayChecks, batch, dense_net, noisy_net, normal
from support.replay import bits

ENGINES = "singacuda", "cudnn"


@pytest.fixture(scope="module", autouse=True)
def _with_graphs():
    with pytest.MonkeyPatch.context() as patch, cuda.fresh_registry():
        patch.setenv("SINGA_CUDA_GRAPHS", "1")
        yield


@pytest.fixture(scope="class")
def gpu():
    with cuda.gpu(cudnn=True) as device:
        yield device


class TestReplay(ReplayChecks):
    @pytest.fixture(params=ENGINES)
    def device(self, gpu, request):
        with layer.using(request.param):
            yield gpu

    def test_each_stream_has_memory_of_its_own(self, device, playbacks):
        model, x = dense_net(), normal(2, 6)
        expected = bits(model.forward(False, x) for _ in range(4))
        with device._cuda.Stream(non_blocking=True):
            assert bits(model.forward(False, x) for _ in range(4)) == expected
        assert len(playbacks[0]().idle) == 2

    @pytest.mark.slow
    def test_the_kit_replays_each_kind(self, device, playbacks):
        cases = conformance.cases(engine=layer.engine, tiny=True)
        plain = [c for c in cases if (c.spec.dtype, c.values, c.layout) == ("float32", "normal", "row-major")]
        first = {case.kind: case for case in reversed(plain)}
        passed = {kind for kind, case in first.items() if case.check(layer.engine, device=device).status == "passed"}
        unrecorded = {"update", "updates", "rnn"} if layer.engine == "cudnn" else {"update", "updates"}
        assert len(playbacks) == len(passed - unrecorded) > 10


@pytest.fixture
def machine():
    with cuda.doubles(cudnn=True) as machine, layer.using("cudnn"):
        yield machine


def steady_step(machine):
    """The calls of the eighth step, and how many graphs the last three have captured."""
    model, sgd = noisy_net(), optimizer.SGD(lr=0.1)
    values, counts = model.named_parameters(), []
    batches = [(tensor.from_numpy(x), y) for x, y in (batch(5, step) for step in range(8))]
    for x, y in batches:
        x.to_device(model.param_values()[0].device)  # all stay alive, so that no address comes twice by chance
        machine.calls.clear()
        counts.append(len(machine.graphs))
        sgd.update(values, dict(zip(values, model.train(x, y)[0], strict=True)))
    return [call for call in machine.calls if call not in ("wait", "memcpy")], len(machine.graphs) - counts[-3]


def test_a_step_is_graphs_around_the_launches_that_take_host_values(machine):
    calls, captured = steady_step(machine)
    assert set(calls) <= {
        "graph",
        "move_all",
        "dropout",
        "softmax_loss",
        "softmax_loss_backward",
        "accuracy",
        "updates",
    }
    assert calls.count("move_all") == 2 and len(calls) <= 13
    assert {"gemm", "cudnnConvolutionBackwardFilter"} < {name for graph in machine.graphs for name in graph}
    assert not captured


def test_it_is_off_by_default(machine, monkeypatch):
    monkeypatch.delenv("SINGA_CUDA_GRAPHS")
    with cuda.fresh_registry():
        assert "gemm" in steady_step(machine)[0]
    assert not machine.graphs


@pytest.mark.parametrize("forbidden", ["synchronize", "empty", "to_host", "assign"])
def test_what_a_capture_forbids_is_an_error_and_ends_it(machine, forbidden):
    device = dense_net().param_values()[0].device
    array = device.from_host(values := np.arange(3, dtype=np.float32))
    arguments = {"synchronize": (), "empty": [(3,)], "to_host": [array], "assign": [array, values]}[forbidden]
    with pytest.raises(errors.EngineError, match="without SINGA_CUDA_GRAPHS"):
        device.capture(lambda: getattr(device, forbidden)(*arguments))
    np.testing.assert_array_equal(device.to_host(array), values)
