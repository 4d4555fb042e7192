import os
import sys
from pathlib import Path

import hypothesis
import pytest

import singa
from singa import layer
from support import opencl

# Tests start programs of this environment, such as `singa` and `mpiexec`, whether or not it is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped, but: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(autouse=True)
def _same_start_for_every_test():
    singa.seed(0)
    with layer.using(layer.engine):
        yield


@pytest.fixture(params=["singa", "singacpp"])
def host_engine(request, monkeypatch):
    """Runs the test on each host engine, with falling back to NumPy forbidden."""
    monkeypatch.setenv("SINGA_STRICT", "1")
    with layer.using(request.param):
        yield request.param


@pytest.fixture(params=["singa", "singacpp", "singacl"])
def engine(request, monkeypatch):
    """Runs the test on each engine, with falling back forbidden."""
    if request.param == "singacl":
        opencl.require_device()
    monkeypatch.setenv("SINGA_STRICT", "1")
    with layer.using(request.param):
        yield request.param
