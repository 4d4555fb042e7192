"""Which engine runs an operation, and what the user is told."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from singa.engine import DeviceArray, Kernel, dispatch, registry, specs
from singa.engine.device import HOST
from singa.errors import EngineError, FallbackError, FallbackWarning
from support.engines import PlainReLU, device_engine, engine, reference

pytestmark = pytest.mark.filterwarnings("error")

RELU, LEAKY = specs.Activation((4,), "relu"), specs.Activation((4,), "relu", 0.5)


@pytest.fixture(autouse=True)
def only_the_reference(monkeypatch):
    engines = registry.Registry()
    engines.add(registry.installed().find("singa"))
    monkeypatch.setattr(registry, "_registry", engines)
    monkeypatch.delenv("SINGA_STRICT", raising=False)
    registry._clear_caches()
    yield
    registry._clear_caches()


def resolve(spec, name="acme"):
    chosen = registry.installed().usable(name)
    return dispatch.resolve(spec, chosen, registry.open_device(chosen.device_kind))


def test_a_declined_or_missing_kernel_falls_back_with_the_reason():
    with engine(kernels={"relu": PlainReLU}):
        assert (resolve(RELU).identifier, resolve(RELU).fallback_reasons) == ("acme_relu", ())
        assert (resolve(LEAKY).identifier, resolve(LEAKY).fallback_reasons) == (
            "singa_relu",
            ("acme declined: it leaks",),
        )
        assert resolve(specs.Softmax((1, 1))).fallback_reasons == ("acme has no softmax kernel",)
        assert resolve(RELU).kernel is resolve(specs.Activation((4,), "relu")).kernel


def test_installing_a_plugin_changes_nothing_until_it_is_named():
    with engine("bystander", {"relu": PlainReLU}), engine():
        assert dispatch.best_engine("host").name == "singa"
        assert resolve(RELU).identifier == "singa_relu"


@pytest.mark.parametrize("priority", [0, 99])
def test_the_default_fallback_is_the_best_other_engine(priority):
    with engine("fast", {"relu": PlainReLU}, priority=20), engine(priority=priority):
        assert resolve(RELU).identifier == "fast_relu"
        assert resolve(LEAKY).fallback_reasons == ("acme has no relu kernel", "fast declined: it leaks")


def test_a_named_fallback_comes_first_and_a_loop_of_them_ends():
    with (
        engine("fast", {"relu": PlainReLU}, priority=20),
        engine("friend", {"relu": PlainReLU}, fallback="acme"),
        engine(fallback="friend"),
    ):
        assert resolve(RELU).identifier == "friend_relu"
        assert resolve(LEAKY).identifier == "singa_relu"


def test_a_fallback_is_opened_only_when_it_is_needed():
    with engine(kernels={"relu": PlainReLU}, fallback="absent"):
        assert resolve(RELU).identifier == "acme_relu"
        with pytest.raises(EngineError, match=r"Engine 'acme' needs its fallback\. Unknown engine 'absent'"):
            resolve(LEAKY)


def test_an_engine_over_a_device_falls_to_that_device_first():
    with device_engine("board", {"relu": PlainReLU}), device_engine(device=None, priority=5):
        assert resolve(RELU).identifier == "board_relu"


def test_leaving_the_device_warns_once_and_gives_the_right_result():
    with device_engine():
        device = registry.open_device("scratch")
        with pytest.warns(FallbackWarning, match=r"relu leaves scratch:0 .*acme has no relu kernel") as caught:
            kernel = resolve(RELU).kernel
            resolve(LEAKY)
        assert len(caught) == 1
        y = kernel.forward(device.from_host(np.float32([-1, 2, -3, 4])))[0]
        assert isinstance(y, DeviceArray)
        assert device.to_host(y).tolist() == [0, 2, 0, 4]


def test_strict_mode_forbids_slow_fallbacks_even_after_they_were_resolved(monkeypatch):
    with engine(), device_engine("board"), engine("friend", {"tanh": reference("tanh")}, priority=20):
        resolve(RELU)
        monkeypatch.setenv("SINGA_STRICT", "1")
        with pytest.raises(FallbackError, match="falls back to the NumPy reference engine"):
            resolve(RELU)
        with pytest.raises(FallbackError, match="leaves scratch:0"):
            resolve(RELU, "board")
        assert resolve(specs.Activation((4,), "tanh")).identifier == "friend_tanh"
        assert resolve(specs.Activation((4,), "relu", dtype="float64")).identifier == "singa_relu"
        assert resolve(RELU, "singa").identifier == "singa_relu"


def test_auto_says_when_it_passes_over_an_unusable_engine():
    with engine(priority=20, probe=lambda: 1 / 0):
        assert resolve(RELU, "singa").identifier == "singa_relu"
        with pytest.warns(FallbackWarning, match="Using singa, because acme is unusable: ZeroDivisionError"):
            assert dispatch.best_engine("host").name == "singa"


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [("a_missing_module:ReLU", "No module named"), ("math:ReLU", "no attribute 'ReLU'"), (len, "no Kernel class")],
)
def test_a_kernel_that_cannot_load_is_an_error_and_not_a_fallback(kernel, cause):
    with engine(kernels={"relu": kernel}), pytest.raises(EngineError, match=cause):
        resolve(RELU)


def test_a_fused_run_has_no_fallback():
    fused = specs.Fused((specs.Merge((4,)), RELU))
    with engine("fast", {"merge+relu": Kernel}, priority=20) as fast, engine() as acme:
        assert dispatch.fuse(fused, fast, HOST).identifier == "fast_merge+relu"
        assert dispatch.fuse(fused, acme, HOST) is None


def test_a_new_kind_runs_on_the_plugin_that_brought_it():
    @dataclass(frozen=True)
    class Swish(specs.Spec):
        pass

    with engine(kernels={"swish": Kernel}):
        assert resolve(Swish(), "singa").identifier == "acme_swish"
    with pytest.raises(EngineError, match="No engine can run"):
        resolve(Swish(), "singa")


def test_threads_share_kernels_and_get_their_own_results():
    def work(number):
        x = np.full((50, 1 + number % 3), number, np.float32)
        return dispatch.run(specs.Reduce(x.shape, "sum", 0), HOST, x)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [50 * number for number in range(200)]
