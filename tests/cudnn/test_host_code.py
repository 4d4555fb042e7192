"""What the cudnn engine asks of cuDNN, seen from the double."""

import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from singa import layer, net
from singa.engine import dispatch, registry, specs
from singa.engine.storage import Storage
from singa.errors import DeviceMemoryError, EngineError
from singa.testing import conformance
from support import cuda

cuda.require_cudnn()

import singa_cudnn  # noqa: E402
from singa_cudnn import _library  # noqa: E402
from support.cuda import fake_rnn  # noqa: E402

FMA_MATH, DEFAULT_MATH = 3, 0


@pytest.fixture
def machine():
    with cuda.doubles(cudnn=True) as machine:
        yield machine


def convolution(kernel=(3, 3), **settings):
    return specs.Convolution((2, 3, 6, 5), 4, kernel, training=True, **settings)


def algorithms(machine, spec):
    """Check `spec`, and return the algorithm of each pass, or None where cuDNN did not run."""
    assert conformance.Case(spec).check(engine="cudnn").status == "passed"
    used = {(name, algorithm) for name, algorithm, _ in machine.cudnn.convolutions}
    assert len(used) == len(dict(used)), "a pass changed its algorithm"
    return tuple(map(dict(used).get, ("Forward", "BackwardData", "BackwardFilter")))


def train(kernel, *arguments):
    y, saved = kernel.forward(*arguments)
    return kernel.backward(saved, y, (True,) * len(arguments))


# See fake_cudnn.ALGORITHMS for what is on offer.
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (7, 3, 2)),
        ({"kernel": (5, 5)}, (5, 3, 2)),
        ({"workspace_limit": 0}, (7, 3, 2)),
        ({"prefer": "limited_workspace", "workspace_limit": 1 << 20}, (7, 1, 1)),
        ({"prefer": "limited_workspace", "workspace_limit": 1 << 10}, (1, 1, 1)),
        ({"prefer": "no_workspace"}, (0, 1, None)),
        ({"prefer": "autotune"}, (7, 0, 3)),
        ({"prefer": "autotune", "workspace_limit": 100}, (0, 0, 0)),
    ],
    ids=str,
)
def test_preference_and_limit_choose_the_algorithms(machine, settings, expected):
    assert algorithms(machine, convolution(**settings)) == expected
    assert any("Find" in call for call in machine.calls) == (settings.get("prefer") == "autotune")


def test_an_algorithm_that_turns_out_unsupported_is_passed_over(machine):
    machine.cudnn.failing = {("Forward", 7): 3002, ("BackwardData", 3): 3000, ("BackwardData", 1): 3000}
    assert algorithms(machine, convolution()) == (5, None, 2)


def test_the_portable_kernel_takes_a_fused_forward_pass_whole(machine):
    machine.cudnn.failing = {("Forward", algorithm): 3000 for algorithm in range(8)}
    relu = specs.Activation(convolution().output_shape, "relu", training=True)
    assert algorithms(machine, specs.Fused((convolution(), relu), training=True)) == (None, 3, 2)


def test_the_summary_shows_each_pass_that_falls_back(machine):
    with layer.using("cudnn"):
        model = net.FeedForwardNet()
        model.add(layer.Conv2D("first", 4, input_sample_shape=(3, 6, 5)))
        model.add(layer.Conv2D("second", 4, cudnn_prefer="no_workspace"))
    assert re.findall(r"(\w+) .*singacuda does the (.*):", model.summary()) == [("second", "weight gradient")]


def test_a_pass_that_falls_back_only_when_it_runs_is_shown_from_then_on(machine):
    device = registry.open_device("cuda")
    resolved = dispatch.resolve(convolution(), registry.installed().usable("cudnn"), device)
    machine.cudnn.failing = {("Forward", algorithm): 3000 for algorithm in range(8)}
    assert resolved.fallback_reasons == ()
    resolved.kernel.forward(*cuda.upload(device, np.ones((2, 3, 6, 5)), np.ones((4, 27)), None))
    assert resolved.fallback_reasons == ("singacuda does the forward pass: no algorithm of cuDNN's qualifies",)


def test_a_ranking_with_nothing_but_a_missing_part_is_an_error(machine):
    machine.cudnn.ranked_status = 3009
    with pytest.raises(EngineError, match=r"SUBLIBRARY_UNAVAILABLE.* incomplete"):
        cuda.kernel("cudnn", convolution(), registry.open_device("cuda"))


def test_singa_autotune_times_the_convolutions_that_prefer_fastest(machine, monkeypatch):
    monkeypatch.setenv("SINGA_AUTOTUNE", "1")
    assert algorithms(machine, convolution()) == (7, 0, 3)
    machine.cudnn.convolutions.clear()
    assert algorithms(machine, convolution(prefer="no_workspace")) == (0, 1, None)


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (5000, EngineError, "CUDNN_STATUS_EXECUTION_FAILED"),
        (4004, DeviceMemoryError, "no room"),
        *((status, EngineError, "incomplete, or does not fit .* pip install") for status in range(3005, 3010)),
    ],
)
def test_a_failure_is_raised_and_leaves_the_kernel_usable(machine, status, error, message):
    device, spec = registry.open_device("cuda"), convolution(bias=False)
    kernel = cuda.kernel("cudnn", spec, device)
    arguments = cuda.upload(device, np.ones(spec.shape), np.ones(spec.weight_shape), None)
    machine.cudnn.failing = {("Forward", 7): status}
    with pytest.raises(error, match=message):
        kernel.forward(*arguments)
    machine.cudnn.failing = {}
    assert set(device.to_host(kernel.forward(*arguments)[0]).flat) == {27}


def test_short_memory_never_changes_the_algorithm_but_autotune_times_those_that_fit(machine):
    device = registry.open_device("cuda")
    arguments = cuda.upload(device, np.ones((2, 3, 6, 5)), np.ones((4, 27)), None)
    machine.capacity = machine.used() + 20_000
    with pytest.raises(DeviceMemoryError):
        cuda.kernel("cudnn", convolution(), device).forward(*arguments)
    cuda.kernel("cudnn", convolution(prefer="autotune"), device).forward(*arguments)
    assert machine.cudnn.convolutions == [("Forward", 1, FMA_MATH)]


@pytest.mark.parametrize(
    ("precision", "math_type"), [("float32", FMA_MATH), ("tf32", DEFAULT_MATH), ("bfloat16", DEFAULT_MATH)]
)
def test_tf32_is_off_unless_permitted(machine, precision, math_type):
    for spec in convolution(precision=precision), specs.Recurrent(2, 3, 4, 5, "gru", precision=precision):
        conformance.Case(spec).check(engine="cudnn")
    assert {used for *_, used in machine.cudnn.convolutions} == machine.cudnn.rnn_math_types == {math_type}


def test_a_second_step_only_computes(machine, monkeypatch):
    device, spec = registry.open_device("cuda"), convolution(prefer="autotune", bias=False)
    kernel = cuda.kernel("cudnn", spec, device)
    arguments = cuda.upload(device, np.ones(spec.shape), np.ones(spec.weight_shape), None)
    train(kernel, *arguments)
    machine.calls.clear()
    for name in re.findall(r"cudnn(?:Create|Get|Set)\w*(?=\()", _library.DECLARATIONS):
        monkeypatch.setattr(_library.lib, name, None)
    train(kernel, *arguments)
    assert machine.calls == [f"cudnnConvolution{name}" for name in ("Forward", "BackwardData", "BackwardFilter")]


def test_handles_follow_the_stream_and_the_gpu(machine):
    case = conformance.Case(specs.Softmax((3, 4), training=True))
    for id in 1, 0, 1:
        device = registry.open_device("cuda", id)
        assert case.check("cudnn", device=device).status == "passed"
        with machine.cupy.cuda.Stream():
            assert case.check("cudnn", device=device).status == "passed"
    assert len(machine.cudnn.streams) == 2


def test_a_recurrent_kernel_planned_on_one_stream_runs_on_another(machine):
    device, spec = registry.open_device("cuda"), specs.Recurrent(1, 1, 1, 1, "relu")
    with machine.cupy.cuda.Stream():
        kernel = cuda.kernel("cudnn", spec, device)
    x, weights = cuda.upload(device, np.full((1, 1, 1), 2.0), np.array([3.0, 5, 7, 11]))
    assert device.to_host(kernel.forward(x, weights, None, None, None)[0][0]).item() == 2 * 3 + 7 + 11


@pytest.mark.parametrize(("layout", "copies"), [(fake_rnn.plain_layout, 0), (fake_rnn.odd_layout, 32)])
def test_recurrent_weights_are_converted_once_for_each_write(machine, layout, copies):
    machine.cudnn.rnn_layout = layout
    device, spec = registry.open_device("cuda"), specs.Recurrent(2, 3, 4, 5, "lstm", True, training=True)
    assert conformance.Case(spec).check(engine="cudnn").status == "passed"
    kernel = cuda.kernel("cudnn", spec, device)
    x, weights = cuda.upload(device, np.ones((2, 3, 4)), np.ones(spec.weight_count))
    storage = Storage(weights, device)
    storage.mark_parameter()
    for _ in range(2):
        machine.calls.clear()
        for _ in range(3):
            kernel.forward(x, weights, None, None, None)
        assert machine.calls.count("copy") == copies and "wait" not in machine.calls
        storage.written()


@pytest.mark.parametrize("mode", ["relu", "lstm", "gru"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_real_library_lays_recurrent_weights_out_as_we_do(machine, monkeypatch, mode, bidirectional):
    blank = _library.ffi.new("char[]", 1 << 16)  # these two calls need a handle, but no GPU behind it
    for name in "cudnnGetRNNWeightSpaceSize", "cudnnGetRNNWeightParams":
        real = partial(getattr(_library._open(), name), _library.ffi.cast("cudnnHandle_t", blank))
        monkeypatch.setattr(_library.lib, name, lambda _, *arguments, real=real: real(*arguments))
    spec = specs.Recurrent(2, 3, 3, 5, mode, bidirectional)
    assert cuda.kernel("cudnn", spec, registry.open_device("cuda"))._layout.is_ours


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (specs.Pooling((1, 1, 4, 4), "max", (2, 2), (2, 2)), "NaN"),
        (specs.Pooling((1, 1, 5, 5), "average", (2, 2), (2, 2), ceil=True), "round"),
        (specs.Pooling((1, 1, 1, 1100), "average", (1, 1100), (1, 1)), "1000 cells"),
        (specs.Activation((2, 2), "relu", 0.1), "negative slope"),
        (specs.BatchNorm((2, 2), False, training=True), "fixed statistics"),
        (specs.BatchNorm((1, 2), True), "one value"),
        (specs.BatchNorm((70000, 2), True), "65535"),
        (specs.LRN((1, 2, 2, 2), 17, 1, 0.75, 1), "size <= 16"),
        (specs.LRN((1, 2, 2, 2), 3, 1, 0.001, 1), "beta >= 0.01"),
        (specs.Recurrent(1, 2, 3, 3, "gru", skip=True), "skipped"),
        (specs.Recurrent(1, 65536, 1, 1, "gru"), "65535"),
    ],
)
def test_what_cudnn_cannot_do_stays_on_the_gpu(machine, spec, reason):
    resolved = dispatch.resolve(spec, registry.installed().usable("cudnn"), registry.open_device("cuda"))
    assert resolved.identifier == f"singacuda_{spec.kind}"
    assert reason in resolved.fallback_reasons[0]


@pytest.mark.parametrize(
    "spec", [specs.Softmax((2**16, 2**15)), specs.Convolution((2**11, 1, 2**10, 2**10), 1, (1, 1))]
)
def test_sizes_beyond_32_bits_are_declined(spec):
    assert "32-bit" in dispatch.refusal(spec, registry.installed().find("cudnn"))


def test_auto_takes_cudnn_and_reports_its_version(machine):
    assert registry.installed().status(dispatch.best_engine("cuda")).detail.endswith(f", cuDNN {singa_cudnn.version()}")


def test_the_core_reads_the_version(machine):
    assert layer.cudnn_version == singa_cudnn.version()


def test_a_descriptor_may_outlive_the_bindings():
    # The double keeps the library loaded by itself, so this needs a process without it.
    script = "import numpy; from singa_cudnn import _kernel; numpy.kept = _kernel.tensor((2, 3))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(_library, "_SONAME", "libcudnn-absent.so.9")
    with pytest.raises(EngineError, match=r"cuDNN 9 cannot be loaded .* pip install 'nvidia-cudnn-cu13"):
        _library._open.__wrapped__()
