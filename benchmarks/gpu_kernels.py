"""Show where a training step's time goes on an NVIDIA GPU, kernel by kernel, for one engine and for PyTorch.

PyTorch's profiler sees every kernel of the process, so it serves for both.
"""

import argparse
import importlib
import tempfile
import time
from pathlib import Path

import contest
import torch
from peers import Job, Runner
from step import PEERS

STEPS = 3


def show(label: str, runner: Runner, rows: int) -> None:
    for _ in range(STEPS):
        runner.step()
    start = time.perf_counter()
    for _ in range(STEPS):
        runner.step()
    elapsed = (time.perf_counter() - start) / STEPS * 1e3
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            runner.step()
    kernels = [(e.device_time_total / STEPS / 1e3, e.count // STEPS, e.key) for e in profile.key_averages()]
    kernels = sorted((kernel for kernel in kernels if kernel[0]), reverse=True)
    busy, launches = (sum(kernel[column] for kernel in kernels) for column in (0, 1))
    print(f"{label}: {elapsed:.2f} ms, of which the GPU works {busy:.2f} ms, in {launches} kernels and copies")
    for milliseconds, count, name in kernels[:rows]:
        print(f"{milliseconds:9.3f} ms {count:4} x {name[:110]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="+")
    parser.add_argument("--engine", default="cudnn")
    parser.add_argument("--peers", default="torch-nhwc", help=f"some of {','.join(PEERS)}, or none")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--rows", type=int, default=30, help="how many kernels to list")
    options = parser.parse_args()
    peers = {peer: PEERS[peer] for peer in options.peers.split(",") if peer != "none"}
    for name in options.nets:
        with tempfile.TemporaryDirectory() as folder:
            contest.write_job(Path(folder), name, options.engine, 1, None, False, options.precision)
            for label, contestant in {options.engine: contest.Contestant("ours"), **peers}.items():
                module = importlib.import_module(f"peers.{contestant.module}")
                show(f"{name} on {label}", module.prepare(Job(Path(folder)), contestant.variant), options.rows)


if __name__ == "__main__":
    main()
