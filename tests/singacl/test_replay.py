"""A step on OpenCL is recorded at its third run, and replayed from its fourth on."""

import numpy as np
import pytest

from singa import layer, ops
from singa.engine import Engine, plugin, registry
from singa.testing import registered
from support import opencl
from support.fuzz import SCALE
from support.gpukit import gpukit
from support.replay import assert_same_without_replay, train_random_nets

opencl.require_device()

from support.gpu_replay import ReplayChecks  # noqa: E402


@pytest.fixture
def device():
    with layer.using("singacl"):
        yield registry.open_device("opencl")


class TestReplay(ReplayChecks):
    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore:.*ignores lengths")
    def test_fuzz_graphs(self, playbacks):
        assert_same_without_replay(lambda: train_random_nets(15 * SCALE))
        assert len(playbacks) >= 15 * SCALE * 2  # a net with a layer of the user's is not replayed

    def test_a_subclass_of_a_kernel_runs_at_every_step(self, device, playbacks):
        class Tanh(plugin.load(gpukit.KERNELS["tanh"])):
            def forward(self, x):
                y = device.from_host(np.tanh(device.to_host(x)))
                return y, y

        with registered(Engine("plain", 1, {"tanh": Tanh}, device_kind="opencl", fallback="singacl")):
            with layer.using("plain"):
                tanh = layer.Activation("tanh", "tanh")
            f = ops.compile(lambda x: 2 * tanh(x + 1))
            for n in range(5):
                np.testing.assert_allclose(f(np.full((2, 3), n / 4, np.float32)), 2 * np.tanh(n / 4 + 1), 1e-6)
        assert len(playbacks) == 2


def test_a_subclass_of_the_device_is_not_recorded(device):
    assert type("WithBlas", (type(device),), {}).recorder is None
    assert device.recorder is gpukit.Recorder
