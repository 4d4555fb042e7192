"""Time singacl: the first training step with empty caches, then the steady step beside tinygrad on the same device.

python benchmarks/opencl.py [convnet | mlp]

tinygrad (pip install tinygrad) compiles for a minute or two on its first run.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contest
from contest import Contestant

from singa import device

ONE_STEP = "import pathlib, sys; from peers import Job, ours; ours.prepare(Job(pathlib.Path(sys.argv[1])), '').step()"
CACHES = "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"


def first_steps(name: str, threads: int) -> list[float]:
    """Seconds from a process's start to the end of its first step: first with empty caches, and then with full ones."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        contest.write_job(Path(folder), name, "singacl", threads, batch=None, onnx=False)
        environment = os.environ | {cache: f"{folder}/{cache}" for cache in CACHES} | {"SINGA_STRICT": "1"}
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", ONE_STEP, folder], cwd=Path(__file__).parent, env=environment, check=True
            )
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", nargs="?", default="convnet", choices=["convnet", "mlp"])
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a turn")
    options = parser.parse_args()
    threads = os.cpu_count() or 1

    print(device.create_opencl_device().describe())
    cold, warm = first_steps(options.net, threads)
    print(f"{options.net}, from the start of Python to the end of the first step: {cold:.1f} s cold, {warm:.1f} s warm")

    contestants = {"singacl": Contestant("ours")}
    if importlib.util.find_spec("tinygrad"):
        contestants["tinygrad"] = Contestant("tinygrad_cl")
    results, _ = contest.run(
        options.net, contestants, engine="singacl", threads=threads, rounds=options.rounds, seconds=options.seconds
    )
    for label, result in results.items():
        ratio = result.milliseconds / results["singacl"].milliseconds
        print(f"  {label:14}{result.milliseconds:9.2f} ms {ratio:6.2f}x {result.megabytes:7.0f} MB")


if __name__ == "__main__":
    main()
