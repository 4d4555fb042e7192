"""The conformance kit under both tunings."""

import pytest

from singa import cli
from singa.testing import conformance
from support import opencl
from support.gpukit import gpukit

opencl.require_device()


def check_all(cases, device=None):
    assert cases
    for case in cases:
        expected = "passed" if case.spec.dtype == "float32" else "declined"
        assert case.check("singacl", device=device).status == expected, case


@pytest.mark.parametrize("kind", gpukit.KERNELS)
def test_small_cases(kind):
    check_all(conformance.cases(engine="singacl", kinds=[kind], tiny=True))


@pytest.mark.slow
def test_the_check_command(capsys):
    assert not cli.main(["check", "singacl"])
    dtypes = [case.spec.dtype for case in conformance.cases(engine="singacl")]
    passed, declined, failed = map(int, capsys.readouterr().out.split()[-3:])
    assert (passed, declined, failed) == (dtypes.count("float32"), dtypes.count("float64"), 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", gpukit.KERNELS)
def test_gpu_tuning(kind):
    # PoCL takes seconds to compile each variant of a GPU tile, so this has one. Oclgrind runs them all.
    device = opencl.open_device("gpu", units=132, tiles=gpukit.GPU.tiles[-1:])
    cases = conformance.cases(engine="singacl", kinds=[kind])
    check_all([case for case in cases if opencl.builds_in_time(case.spec)], device)


@pytest.mark.slow
def test_the_largest_gpu_tile():
    device = opencl.open_device("gpu", units=132, tiles=gpukit.GPU.tiles[:1])
    cases = conformance.cases(engine="singacl", kinds=["convolution"])
    check_all([case for case in cases if case.values == "normal"], device)
