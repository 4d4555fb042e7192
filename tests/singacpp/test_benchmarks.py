"""The benchmark scripts' own logic, with made-up times in place of the contests."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"

CORES = """
import contest, cores

def run(name, contestants, **settings):
    return {label: contest.Result(1 if "singacpp" in label else 3, 0) for label in contestants}, 0

contest.run = run
cores.main()
"""


def test_cores_prints_the_speed_up_for_each_net():
    command = [sys.executable, "-c", CORES, "mlp", "convnet"]
    result = subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    rows = [line.split()[:3] for line in result.stdout.splitlines()[2:]]
    assert rows == [["mlp", "1.00", "3.00x"], ["convnet", "1.00", "3.00x"]]
