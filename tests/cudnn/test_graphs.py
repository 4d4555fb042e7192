"""Replay as CUDA graphs, which SINGA_CUDA_GRAPHS=1 turns on. These run on a GPU too, but for those with `machine`."""

import ctypes
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

from singa import errors, layer, optimizer, tensor
from singa.testing import conformance
from support import cuda

pytest.importorskip("singacuda")

from singacuda import _cublas, _driver
from support.gpu_replay import ReplayChecks, batch, bits, dense_net, noisy_net, normal

ENGINES = "singacuda", "cudnn"


@pytest.fixture(scope="module", autouse=True)
def _with_graphs():
    with pytest.MonkeyPatch.context() as patch, cuda.fresh_registry():
        patch.setenv("SINGA_CUDA_GRAPHS", "1")
        yield


class TestReplay(ReplayChecks):
    @pytest.fixture(scope="class")
    @staticmethod
    def gpu():
        with cuda.gpu(cudnn=True) as device:
            yield device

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
    def test_the_kit(self, device, playbacks):
        cases = conformance.cases(engine=layer.engine, tiny=True)
        for case in cases:
            if (case.spec.dtype, case.values, case.layout) == ("float32", "normal", "row-major"):
                case.check(layer.engine, device=device)
        assert len(playbacks) >= len({case.kind for case in cases})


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


def test_our_cublas_prototypes_are_the_headers():
    folders = importlib.import_module("nvidia").__path__
    header = next(path for folder in folders for path in Path(folder).glob("*/include/cublas_api.h")).read_text()
    library = _driver.libraries_of(pytest.importorskip("cupy").cuda.cublas)

    def c_type(parameter):
        if re.search(r"\*|Handle_t|Stream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_longlong if "long long" in parameter else ctypes.c_int

    for name, declared in _cublas.PROTOTYPES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+{name}\(([^)]*)\)", re.sub(r"/\*.*?\*/", "", header))[1]
        assert tuple(map(c_type, parameters.split(","))) == declared
        assert hasattr(library, name)
