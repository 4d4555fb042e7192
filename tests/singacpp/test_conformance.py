"""The conformance kit, on every build of the engine that can be run here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from singa.engine import registry
from singa.testing import conformance
from singacpp import _isa
from support.native import emulated, sanitized
from support.native.builds import environment_for

KERNELS = registry.installed().find("singacpp").kernels
CHECK = ["-m", "singa", "check", "singacpp"]
HERE = Path(__file__).parent
PYTEST = ["pytest", "-q", "-p", "no:cacheprovider"]
RANDOM_SPECS = ["-m", *PYTEST, HERE / "test_random_specs.py"]
# Three threads, whatever the machine has, so that work is cut unevenly.
ENVIRONMENT = {"SINGA_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}


def python(*arguments, environment=os.environ):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env={**environment, **ENVIRONMENT}, capture_output=True, text=True, check=False)


def passes(*arguments, environment=os.environ):
    result = python(*arguments, environment=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_kind_of_the_reference_engine_has_a_kernel():
    assert registry.installed().find("singa").kernels.keys() <= KERNELS.keys()


@pytest.mark.parametrize("kind", sorted(KERNELS))
def test_kit_passes_and_declines_no_plain_float32(kind):
    outcomes = {case: case.check("singacpp").status for case in conformance.cases(kinds=[kind], tiny=True)}
    assert "passed" in outcomes.values()
    for case, status in outcomes.items():
        if case.spec.dtype == "float64":
            assert status == "declined", case
        elif "+" not in kind:
            assert status == "passed", case


@pytest.mark.slow
@pytest.mark.parametrize("isa", _isa.supported())
def test_instruction_set(isa):
    environment = environment_for(isa)
    assert passes("-c", "import singacpp; print(singacpp.instruction_set())", environment=environment).strip() == isa
    passes(*CHECK, environment=environment)
    passes(*RANDOM_SPECS, environment=environment)


# The widest vectors have the most partial vectors, but the sanitizer cannot check their masked loads. It can check the
# baseline's.
@pytest.mark.slow
@pytest.mark.skipif(sanitized.runtime() is None, reason="needs gcc's AddressSanitizer")
@pytest.mark.parametrize("isa", dict.fromkeys([_isa.supported()[0], "baseline"]))
def test_under_sanitizers(isa, tmp_path):
    environment = sanitized.build(tmp_path, isa)
    overrun = (
        "from singacpp._layout import empty; from singacpp._native import floats, lib; x = floats(empty((10_000,)));"
        "lib.activation_forward(lib.ACTIVATION_RELU, 0, 10_016, x, x)"
    )
    assert "heap-buffer-overflow" in python("-c", overrun, environment=environment).stderr
    if isa == _isa.supported()[0]:
        passes(*CHECK, environment=environment)
        # The kit's cases are too narrow to be cut into pieces.
        wide = HERE / "test_convolution.py", HERE / "test_gemm.py", HERE / "test_bfloat16.py"
        passes("-m", *PYTEST, *wide, "-m", "not slow", environment=environment)
        passes("-m", *PYTEST, HERE.parent / "graph" / "test_replay.py", environment=environment)
    if isa == "baseline":
        passes(*CHECK, "--tiny", environment=environment)
        passes(*RANDOM_SPECS, environment=environment)


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which(emulated.COMPILER) and shutil.which(emulated.EMULATOR)),
    reason="needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)
def test_neon_under_emulation(tmp_path):
    assert "neon, 3 threads" in passes(emulated.__file__, tmp_path, "singa", "engines")
    passes(emulated.__file__, tmp_path, "singa", "check", "singacpp", "--tiny")
    # Those cases are too small for Winograd's algorithm, for skipping zeros and for most register tiles.
    chosen = "(test_random_shapes and winograd) or every_size_of_register_tile or rounded_correctly or ulps"
    chosen += " or skipped_zero or (skipping_zeros and shape0)"
    chosen += " or (test_bfloat16 and not (sums_are_not or shape1 or direct_convolution))"
    passes(emulated.__file__, tmp_path, *PYTEST, HERE, "-k", chosen)
