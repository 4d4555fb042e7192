"""Timing several contestants on one workload: a process each, taking turns on the same cores."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nets import WORKLOADS, describe, flops

import singa
from singa import layer


class Contestant(NamedTuple):
    module: str
    variant: str = ""
    threads: int | None = None
    """By default, the contest's."""


class Result(NamedTuple):
    milliseconds: float
    """The median step."""
    megabytes: float
    """The process's peak."""


class Worker:
    """It is stopped between its turns, so that its idle threads cannot spin on another's time."""

    def __init__(self, name: str, contestant: Contestant, folder: Path, threads: int) -> None:
        count = contestant.threads or threads
        variables = dict.fromkeys(("SINGA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(count))
        self.name, self.megabytes = name, 0.0
        self.times: list[float] = []
        self.process = subprocess.Popen(
            [sys.executable, "-m", "peers", contestant.module, contestant.variant, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            cwd=Path(__file__).parent,
            env=os.environ | variables | {"SINGA_STRICT": "1"},
        )

    def ask(self, question: object) -> Any:
        os.killpg(self.process.pid, signal.SIGCONT)
        print(question, file=self.process.stdin, flush=True)
        line = self.process.stdout and self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} failed.")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return json.loads(line)

    def take_turn(self, seconds: float) -> None:
        times, self.megabytes = self.ask(seconds)
        self.times += times

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def write_job(
    folder: Path, name: str, engine: str, threads: int, batch: int | None, onnx: bool, tf32: bool = False
) -> float:
    """Write the net, its weights and a batch for the workers. Returns the operations in one step."""
    workload = WORKLOADS[name]
    workload = workload._replace(input_shape=(batch or workload.input_shape[0], *workload.input_shape[1:]))
    singa.seed(0)
    with layer.using(engine):
        net = workload.build()
    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.standard_normal(workload.input_shape, np.float32))
    np.save(
        folder / "y.npy", random.integers(net.layers[-1].get_output_sample_shape()[0], size=workload.input_shape[0])
    )
    weights: dict[str, Any] = dict(zip(net.param_names(), map(np.asarray, net.param_values()), strict=True))
    np.savez(folder / "weights.npz", **weights)
    if onnx:
        from singa.onnx import export

        export(net, folder / "net.onnx")
    cuda = net.param_values()[0].device.kind == "cuda"
    job = {"workload": name, "nodes": describe(net), "inference": workload.inference, "cuda": cuda, "tf32": tf32}
    (folder / "job.json").write_text(json.dumps(job | {"engine": engine, "threads": threads}))
    return flops(net, workload)


def run(
    name: str,
    contestants: Mapping[str, Contestant],
    *,
    engine: str,
    threads: int,
    rounds: int,
    seconds: float,
    batch: int | None = None,
    tf32: bool = False,
) -> tuple[dict[str, Result], float]:
    """Each contestant's result, and the operations in one step."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        onnx = any(contestant.module == "runtime" for contestant in contestants.values())
        operations = write_job(folder, name, engine, threads, batch, onnx, tf32)
        workers, outputs = [], []
        for label, contestant in contestants.items():
            workers.append(Worker(label, contestant, folder, threads))
            cleanup.callback(workers[-1].close)
        tolerance = 1e-2 if tf32 else 1e-3  # TF32 itself has only three digits
        for worker in workers:
            outputs.append(np.array(worker.ask("scores")))
            if not np.linalg.norm(outputs[-1] - outputs[0]) <= tolerance * np.linalg.norm(outputs[0]):
                raise SystemExit(f"{worker.name} and {workers[0].name} do not compute the same {name}.")
        for _ in range(rounds):
            for worker in workers:
                worker.take_turn(seconds)
    return {w.name: Result(statistics.median(w.times) * 1e3, w.megabytes) for w in workers}, operations
