"""Timing several contestants on one workload: a process each, taking turns on the same cores."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from formulas import FORMULAS
from nets import WORKLOADS, describe, flops
from peers import ours_transformer
from transformer_sizes import TRANSFORMERS

import singa
from singa import layer, ops


class Contestant(NamedTuple):
    module: str
    variant: str = ""
    threads: int | None = None
    """None stands for the thread count of the whole contest."""


class Result(NamedTuple):
    milliseconds: float
    """The median time of a step."""
    megabytes: float
    """The peak memory of the process."""


class Worker:
    """One contestant's process. It is suspended between its turns, so that its idle threads cannot slow the others."""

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
    folder: Path, name: str, engine: str, threads: int, batch: int | None, onnx: bool, precision: str = "float32"
) -> float:
    """Write the model, its weights and a batch for the workers. Return the floating-point operations in one step."""
    singa.seed(0)
    with layer.using(engine):
        build = _transformer if name in TRANSFORMERS else _formula if name in FORMULAS else None
        model = build(name, batch) if build else _net(name, batch, folder / "net.onnx" if onnx else None)
        cuda = ops.zeros(1).device.kind == "cuda"
    random = np.random.default_rng(0)
    shape, tokens = model.input_shape, model.tokens
    np.save(
        folder / "x.npy", random.integers(tokens, size=shape) if tokens else random.standard_normal(shape, np.float32)
    )
    np.save(folder / "y.npy", random.integers(model.classes, size=(shape[0], *model.labels)))
    np.savez(folder / "weights.npz", **model.weights)
    job = {"workload": name, "nodes": model.nodes, "inference": model.inference, "cuda": cuda, "precision": precision}
    (folder / "job.json").write_text(json.dumps(job | {"engine": engine, "threads": threads}))
    return model.operations


class Model(NamedTuple):
    input_shape: tuple[int, ...]
    classes: int
    weights: dict[str, Any]
    operations: float
    nodes: Sequence[dict[str, Any]] = ()
    inference: bool = False
    tokens: int = 0
    """The size of the vocabulary if the input is token ids, and otherwise 0."""
    labels: tuple[int, ...] = ()
    """The shape of one sample's labels."""


def _net(name: str, batch: int | None, onnx_path: Path | None) -> Model:
    workload = WORKLOADS[name]
    workload = workload._replace(input_shape=(batch or workload.input_shape[0], *workload.input_shape[1:]))
    net = workload.build()
    if onnx_path:
        from singa.onnx import export

        export(net, onnx_path)
    weights = dict(zip(net.param_names(), map(np.asarray, net.param_values()), strict=True))
    classes, *pixels = net.layers[-1].get_output_sample_shape()
    sizes = workload.input_shape, classes, weights, flops(net, workload)
    return Model(*sizes, describe(net), workload.inference, labels=tuple(pixels))


def _formula(name: str, batch: int | None) -> Model:
    formula = FORMULAS[name]
    shape, weights = (batch or formula.input_shape[0], *formula.input_shape[1:]), formula.initial_weights()
    return Model(shape, formula.classes, weights, 6 * shape[0] * sum(w.size for w in weights.values() if w.ndim == 2))


def _transformer(name: str, batch: int | None) -> Model:
    sizes = TRANSFORMERS[name]
    shape, model = (batch or sizes.batch, sizes.steps), ours_transformer.Transformer(sizes)
    model(np.zeros((1, sizes.steps), int))
    weights = {key: np.asarray(value) for key, value in model.named_parameters().items()}
    weights_per_block = 12 * sizes.width**2 + (2 if sizes.classes else 1) * sizes.steps * sizes.width
    operations = (
        6
        * shape[0]
        * shape[1]
        * (sizes.blocks * weights_per_block + (0 if sizes.classes else sizes.width * sizes.tokens))
    )
    classes = sizes.classes or sizes.tokens
    return Model(shape, classes, weights, operations, tokens=sizes.tokens, labels=() if sizes.classes else shape[1:])


def run(
    name: str,
    contestants: Mapping[str, Contestant],
    *,
    engine: str,
    threads: int,
    rounds: int,
    seconds: float,
    batch: int | None = None,
    precision: str = "float32",
) -> tuple[dict[str, Result], float]:
    """Return each contestant's result, and the floating-point operations in one step."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        onnx = any(contestant.module == "runtime" for contestant in contestants.values())
        operations = write_job(folder, name, engine, threads, batch, onnx, precision)
        workers, outputs = [], []
        for label, contestant in contestants.items():
            workers.append(Worker(label, contestant, folder, threads))
            cleanup.callback(workers[-1].close)
        tolerance = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}[precision]  # they keep 7, 3 and 2 digits
        for worker in workers:
            outputs.append(np.array(worker.ask("scores")))
            if not np.linalg.norm(outputs[-1] - outputs[0]) <= tolerance * np.linalg.norm(outputs[0]):
                raise SystemExit(f"{worker.name} and {workers[0].name} do not compute the same {name}.")
        for _ in range(rounds):
            for worker in workers:
                worker.take_turn(seconds)
    return {w.name: Result(statistics.median(w.times) * 1e3, w.megabytes) for w in workers}, operations
