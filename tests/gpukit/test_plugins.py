"""A plugin's own kernel on the devices of singacl and singacuda, through public names alone."""

import contextlib
import runpy

import numpy as np
import pytest

from singa import layer, loss, net
from singa.engine import Engine, Kernel, registry
from singa.errors import ArgumentError, EngineError
from singa.testing import conformance, registered
from support import cuda, opencl
from support.engines import EXAMPLES

pytest.importorskip("singa_gpukit")
EXAMPLE = runpy.run_path(str(EXAMPLES / "gpukernel" / "gpukernel_sigmoid.py"))


def opencl_device():
    opencl.require_device()
    return registry.open_device("opencl")


@pytest.fixture(params=["opencl", "cuda"])
def device(request):
    with cuda.gpu() if request.param == "cuda" else contextlib.nullcontext(opencl_device()) as device:
        yield device


def test_the_example_passes_the_kit_and_stays_on_the_device(device, monkeypatch):
    monkeypatch.setenv("SINGA_STRICT", "1")
    fallback = "singacuda" if device.kind == "cuda" else None  # not cudnn, which has no double here
    with (
        registered(Engine("mine", 1, {"sigmoid": EXAMPLE["Sigmoid"]}, device_kind=device.kind, fallback=fallback)),
        layer.using("mine"),
    ):
        cases = [case for case in conformance.cases(engine="mine") if case.spec.dtype == "float32"]
        assert {case.check("mine").status for case in cases} == {"passed"}
        model = net.FeedForwardNet(loss.SquaredError())
        model.add(layer.Activation("first", "sigmoid", (3,)))
        model.add(layer.Activation("second", "tanh"))
        for x in np.random.default_rng(0).normal(size=(5, 2, 3)).astype("f"):  # the later ones may be replays
            np.testing.assert_allclose(model.predict(x), np.tanh(1 / (1 + np.exp(-x))), rtol=1e-5)
        assert model.layers[0].identifier == "mine_sigmoid"


def test_macros_and_indented_source(device):
    source = """
        KERNEL void ramp(GLOBAL float *y, int count, float step) {
            FOR_EACH (i, count)
                y[i] = START + i * step;
        }
    """
    for start in 2, 5:
        y = device.empty((10_001,))
        device.compile(source, START=start)["ramp"](device.groups(y.size), y, y.size, 0.5)
        np.testing.assert_array_equal(device.to_host(y), start + np.arange(y.size) / 2)


@pytest.mark.parametrize(
    ("source", "defines", "error", "message"),
    [
        ("__kernel void f(int n) {}", {}, ArgumentError, "KERNEL void name"),
        ("KERNEL void f(size_t n) {}", {}, ArgumentError, "got 'size_t n'"),
        ("KERNEL void f(int n) {}", {"RATE": 0.5}, ArgumentError, "RATE=0.5"),
        ("KERNEL void f(int n) {}", {"GROUP": 8}, ArgumentError, "GROUP=8"),
        ("KERNEL void f(int n) { misspelt(n); }", {}, EngineError, "misspelt"),
    ],
)
def test_bad_source_is_refused(source, defines, error, message):
    with pytest.raises(error, match=message):
        opencl_device().compile(source, **defines)


def test_a_kernel_may_call_pyopencl_itself():
    cl = pytest.importorskip("pyopencl")

    class Copying(Kernel):
        def forward(self, x):
            y = self.device.empty(x.shape)
            cl.enqueue_copy(self.device.queue, y.buffer, x.buffer, byte_count=x.nbytes)
            return y, None

    opencl_device()
    with registered(Engine("mine", 1, {"tanh": Copying}, device_kind="opencl")), layer.using("mine"):
        assert layer.Activation("act", "tanh")(np.float32([[3, 4]])).tolist() == [[3, 4]]
