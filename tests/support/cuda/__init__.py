"""Test doubles for CuPy and cuDNN, under which the CUDA engines run their real host code and kernels on a CPU."""

import contextlib
import gc
import os
import shutil
from dataclasses import replace
from unittest import mock

import pytest

from singa.engine import dispatch, registry

# .ci/gpu sets this to "plain", "stream" or "sanitized". The tests that can do so then use the real libraries.
_GPU_MODE = os.environ.get("SINGA_TEST_GPU")
SANITIZED = _GPU_MODE == "sanitized"


@contextlib.contextmanager
def fresh_registry():
    """Within the block, engines are probed and devices are opened anew."""
    registry._clear_caches()
    try:
        with mock.patch.object(registry, "_registry", None):
            yield
    finally:
        registry._clear_caches()


@contextlib.contextmanager
def doubles(*, cudnn=False, **hardware):
    """Yield a `fake_cupy.Machine` that stands in for CuPy. With `cudnn`, its `cudnn` is a `fake_cudnn.Cudnn`."""
    pytest.importorskip("singacuda")
    if not shutil.which("g++"):
        pytest.skip("running CUDA kernels on the CPU needs g++")
    from support.cuda.fake_cupy import Machine

    machine = Machine(**hardware)
    with pytest.MonkeyPatch.context() as patch, fresh_registry():
        # Not through sys.modules: the real CuPy's lazily loaded parts would import the double, and fail.
        patch.setattr("singacuda._driver.import_cupy", lambda: machine.cupy)
        patch.setattr("singacuda._driver.open_cublas", machine.cublas_library)
        if cudnn:
            require_cudnn()
            from singa_cudnn._library import lib
            from support.cuda.fake_cudnn import Cudnn

            machine.cudnn = Cudnn(machine)
            for name, function in machine.cudnn.functions.items():
                patch.setattr(lib, name, function)
        yield machine
    gc.collect(0)
    assert not machine.faults, machine.faults


def require_cudnn():
    for module in "singa_cudnn", "nvidia.cudnn":
        pytest.importorskip(module)


@contextlib.contextmanager
def gpu(*, cudnn=False):
    """Yield the first CUDA device: a real one under .ci/gpu, and otherwise the double."""
    with contextlib.ExitStack() as stack:
        if not _GPU_MODE:
            stack.enter_context(doubles(cudnn=cudnn))
        device = registry.open_device("cuda")
        cupy = device._cupy
        if SANITIZED:
            cupy.cuda.set_allocator(None)  # within a pool's block, an overrun would go unseen
        if _GPU_MODE == "stream":
            stack.enter_context(cupy.cuda.Stream(non_blocking=True))
        yield device


def conformance_cases(engine):
    """The engine's float32 cases, for `parametrize`. All but the first of each kind are marked slow."""
    from singa.testing import conformance

    cases = [case for case in conformance.cases(engine=engine, tiny=SANITIZED) if case.spec.dtype == "float32"]
    if _GPU_MODE in ("stream", "sanitized"):
        # Addresses and order do not depend on the values. With any layout but the first, each pass runs only once.
        cases = [replace(case, layout="reversed") for case in cases if case.values in ("normal", "bare")]
    share, shares = map(int, os.environ.get("SINGA_TEST_SHARE", "1/1").split("/"))  # for running side by side
    cases = cases[share - 1 :: shares]
    first = {case.kind: case for case in reversed(cases)}
    return [
        pytest.param(case, id=str(case), marks=[] if first[case.kind] is case else pytest.mark.slow) for case in cases
    ]


def kernel(engine, spec, device):
    """The engine's own kernel for `spec`, newly built."""
    found = registry.installed().usable(engine)
    assert dispatch.refusal(spec, found) is None
    return dispatch.kernel_class(found, spec.kind)(spec, device)


def upload(device, *arrays):
    """Floating-point arrays go to the device as float32; indices and None stay."""
    return [a if a is None or a.dtype.kind != "f" else device.from_host(a.astype("float32")) for a in arrays]
