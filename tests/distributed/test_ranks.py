"""Real jobs, under mpiexec."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from singa import checkpoint
from support import ranked_runs
from support.training import assert_same_bits

pytest.importorskip("mpi4py")

TESTS = Path(__file__).parents[1]


def launch(ranks, *arguments, check=True):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, ranked_runs.__file__, *map(str, arguments)]
    path = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    environment |= {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "MPIEXEC_TIMEOUT": "110"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "TIMED OUT" not in result.stdout + result.stderr, "The job hung."
    assert not (check and result.returncode), result.stderr
    return result


def assert_close(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=2e-6, err_msg=name)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    ranked_runs.train_all(folder)
    return folder


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_the_weights_and_figures_of_one_process(alone, tmp_path, ranks):
    launch(ranks, "train_all", tmp_path)
    for path in alone.iterdir():
        name, expected = path.name.removesuffix("-0.npz"), dict(np.load(path))
        first, *others = (dict(np.load(tmp_path / f"{name}-{rank}.npz")) for rank in range(ranks))
        for other in others:
            assert_same_bits(other, first)
        if name == "one-batch":  # each rank normalises its own share, but the mean of their means is the batch's
            np.testing.assert_allclose(first["norm/mean"], expected["norm/mean"], atol=1e-6)
        elif name == "nested-batch-norm":
            key = "model/first/norm/mean"
            np.testing.assert_allclose(first[key], expected[key], atol=1e-6)
        elif name == "batch-norm":
            assert np.isfinite(first["norm/var"]).all()
        else:
            assert_close(first, expected)


@pytest.mark.slow
def test_a_run_resumes_with_other_ranks_and_only_rank_0_writes(tmp_path):
    (tmp_path / "alone").mkdir()
    launch(1, "resume", tmp_path / "alone", 99)
    shown = "".join(launch(ranks, "resume", tmp_path, steps).stdout for ranks, steps in ((2, 4), (1, 9), (3, 99)))
    assert_close(np.load(tmp_path / "resumed-2.npz"), np.load(tmp_path / "alone/resumed-0.npz"))
    assert [path.name for path in tmp_path.glob("disk-*")] == ["disk-0"]
    assert (shown.count("handled"), shown.count("val_cost")) == (3, 3)
    assert len((tmp_path / "disk-0/log.jsonl").read_text().splitlines()) == 21 + 3


@pytest.mark.parametrize("cost", ["net", "module"])
def test_buckets_leave_during_the_backward_pass_and_only_touched_rows_travel(tmp_path, cost):
    launch(2, "traffic", tmp_path, cost)
    for rank, rows in enumerate([2, 3]):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [600 * 500 + 1, "backward goes on", [rows, 600]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "message"),
    [
        *(
            (where, f"trouble in the {where}")
            for where in ("start", "quiet start", "reader", "forward pass", "backward pass", "handler")
        ),
        ("numbers", "at step 3 (pass 0, batch 2). The first layer at fault is faulty"),
        ("test", "rank 1 is testing"),
        ("SIGKILL", "signal 9"),
    ],
)
def test_one_rank_that_fails_ends_the_job_with_its_error(tmp_path, where, message):
    result = launch(2, "fail", tmp_path, where, check=False)
    assert result.returncode and message.lower() in (result.stdout + result.stderr).lower()


@pytest.mark.parametrize(("where", "status", "step"), [("stop", 0, 2), ("SIGTERM", 143, 2), ("validation", 143, 7)])
def test_one_rank_can_stop_all_at_the_same_step(tmp_path, where, status, step):
    result = launch(2, "fail", tmp_path, where, check=False)
    assert (result.returncode, result.stderr, checkpoint.load(tmp_path).step) == (status, "", step)


def test_ranks_share_out_the_cores(tmp_path):
    launch(1, "cores", tmp_path)
    _, threads = json.loads((tmp_path / "0.json").read_text())
    launch(2, "cores", tmp_path)
    (first, first_threads), (second, second_threads) = (
        json.loads((tmp_path / f"{r}.json").read_text()) for r in (0, 1)
    )
    assert first_threads == second_threads == max(threads // 2, 1)
    assert threads == 1 or not set(first) & set(second)
