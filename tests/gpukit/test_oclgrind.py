"""The kernels on Oclgrind, which sees the races and stray accesses that a CPU driver hides."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("singacl")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")]


def simulate(job, folder):
    """The run, and its log. Oclgrind's exit status says nothing of what it found."""
    log = folder / "oclgrind.log"
    checks = "--data-races", "--uniform-writes", "--check-api", "--max-errors", "10"
    script = Path(__file__).with_name("under_oclgrind.py")
    path = os.pathsep.join([str(script.parents[1]), *sys.path])
    result = subprocess.run(
        ["oclgrind", *checks, "--log", log, sys.executable, script, job],
        env=os.environ | {"PYOPENCL_NO_CACHE": "1", "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    return result, log.read_text()


@pytest.mark.parametrize("job", ["cpu", "gpu", "tiles", "small"])
def test_log_is_empty(job, tmp_path):
    result, log = simulate(job, tmp_path)
    assert log == ""
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("job", "report"), [("race", "data race"), ("overrun", "Invalid read")])
def test_a_planted_fault_is_seen(job, report, tmp_path):
    assert report in simulate(job, tmp_path)[1]
