"""Runs in processes of their own, which are killed and resumed."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from singa import checkpoint, formats
from support import resumable_run
from support.training import assert_same_bits

TESTS = Path(__file__).parents[1]


def start(folder, *arguments):
    return subprocess.Popen(
        [sys.executable, resumable_run.__file__, folder, *map(str, arguments)],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")]), "PYTHONSAFEPATH": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(folder, *arguments):
    with start(folder, *arguments) as process:
        _, errors = process.communicate(timeout=120)
    return process.returncode, errors


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert finish(folder) == (0, "")
    return formats.read_safetensors(checkpoint.latest(folder))[0]


def assert_resumes_to(unbroken, folder):
    assert finish(folder) == (0, "")
    (only,) = folder.iterdir()
    assert_same_bits(formats.read_safetensors(only)[0], unbroken)


@pytest.mark.parametrize(
    ("what", "step", "status", "saved", "message"),
    [
        ("SIGINT", 10, -signal.SIGINT, 10, "KeyboardInterrupt"),
        ("SIGTERM", 14, 128 + signal.SIGTERM, 14, ""),
        ("SIGKILL", 11, -signal.SIGKILL, 9, ""),
        ("kill-in-save", 12, -signal.SIGKILL, 9, ""),
        ("full-disk", 12, 1, 9, "step-00000012.safetensors"),
    ],
)
def test_a_run_that_is_cut_short_resumes_to_the_same_bits(unbroken, tmp_path, what, step, status, saved, message):
    found, errors = finish(tmp_path, step, what)
    assert (found, checkpoint.load(tmp_path).step) == (status, saved), errors
    assert message in errors
    assert len(list(tmp_path.iterdir())) == 1 + (what == "kill-in-save")
    assert_resumes_to(unbroken, tmp_path)


@pytest.mark.slow
def test_kills_at_random_moments(unbroken, tmp_path):
    rng, kills = random.Random(0), 0
    for _ in range(20):
        with start(tmp_path) as process:
            for _ in range(rng.randint(1, 12)):
                process.stdout.readline()
            time.sleep(rng.uniform(0, 0.003))
            process.kill()
        kills += process.returncode == -signal.SIGKILL
    assert kills
    assert_resumes_to(unbroken, tmp_path)
