"""The prepared command, .ci/gpu, as far as it goes with no GPU."""

import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import cuda

COMMAND = Path(__file__).parents[2] / ".ci" / "gpu"


def check(out, *arguments, **environment):
    command = [sys.executable, COMMAND, "--out", out, *arguments]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.stderr == ""
    return result.returncode, {step["step"]: step for step in json.loads((out / "results.json").read_text())["steps"]}


@pytest.mark.slow
def test_a_rehearsal_records_a_fixture_and_replays_it(tmp_path):
    cuda.require_cudnn()
    status, steps = check(tmp_path, "--doubles", "engines", "record", "replay")
    log = (tmp_path / "log.txt").read_text()
    assert (status, list(steps)) == (0, ["engines", "record", "replay"]), log
    assert "Test double" in log and (tmp_path / "cudnn-fixture.npz").exists()


@pytest.mark.slow
def test_with_no_gpu_every_failure_is_reported(tmp_path):
    cuda.require_cudnn()
    status, steps = check(tmp_path, "beside-pytorch", "record", CUDA_VISIBLE_DEVICES="-1")
    assert (status, [step["passed"] for step in steps.values()]) == (1, [False, False])
    assert sum("EngineError" in problem for problem in steps["beside-pytorch"]["problems"]) == 1


def test_nothing_runs_after_a_failed_install(tmp_path, monkeypatch, capsys):
    script = runpy.run_path(str(COMMAND))
    script["TEST_TOOLS"].add("absent-package")
    monkeypatch.setattr(sys, "argv", ["gpu", "--out", str(tmp_path), "--wheelhouse", str(tmp_path)])
    assert script["main"]() == 1
    results = json.loads((tmp_path / "results.json").read_text())
    assert [step["step"] for step in results["steps"]] == ["install"] and "training" in results["not_run"]
    assert ".ci/gpu --prepare 3." in capsys.readouterr().out


def test_each_part_fits_ten_minutes(tmp_path):
    script = runpy.run_path(str(COMMAND))
    for stages in script["parts"](tmp_path).values():
        assert script["INSTALL_SECONDS"] + sum(limit for limit, _ in stages) <= 570


def test_skips_overruns_wrong_output_and_missing_programs_are_failures(tmp_path):
    script = runpy.run_path(str(COMMAND))
    (tmp_path / "test_skip.py").write_text("import pytest\ndef test_it(): pytest.skip('no reason')")

    def problems(command, seconds=60, **options):
        step = script["Step"]("step", command, **options)
        (tmp_path / "step.report").unlink(missing_ok=True)
        return script["run"](step, time.monotonic() + seconds, dict(os.environ), tmp_path)["problems"]

    skipping = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(tmp_path / "test_skip.py")]
    assert problems(skipping, report="--junitxml") == ["skipped: test_it: no reason"]
    assert problems([sys.executable, "-c", "import time; time.sleep(60)"], 0) == ["it ran out of time"]
    assert problems([sys.executable, "-c", "print(0.1)"], expected="0.9") == ["the output lacks 0.9"]
    assert problems([str(tmp_path / "absent")])[0].startswith("it could not start")
