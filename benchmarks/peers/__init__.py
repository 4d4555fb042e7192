"""The frameworks under test. Each module has ``prepare(job, variant) -> Runner``, and runs in a process of its own."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from formulas import FORMULAS

LEARNING_RATE, MOMENTUM = 0.001, 0.9


class Job:
    """One net with its weights and a batch, as the driver wrote them to `folder`."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "job.json").read_text())
        self.folder = folder
        self.workload: str = settings["workload"]
        self.formula = FORMULAS.get(self.workload)
        self.nodes: list[dict[str, Any]] = settings["nodes"]
        self.inference: bool = settings["inference"]
        self.engine: str = settings["engine"]
        self.cuda: bool = settings["cuda"]
        self.precision: str = settings["precision"]
        self.threads: int = settings["threads"]
        self.x, self.y = np.load(folder / "x.npy"), np.load(folder / "y.npy")

    def weights(self, node: dict[str, Any]) -> list[Any]:
        with np.load(self.folder / "weights.npz") as arrays:
            return [arrays[name] for name in node["parameters"]]

    def recurrent_weights(self, node: dict[str, Any]) -> list[list[Any]]:
        """W, R, bW and bR for each stack and direction."""
        (flat,) = self.weights(node)
        hidden, directions = node["hidden"], node["directions"]
        rows = hidden * {"lstm": 4, "gru": 3}[node["mode"]]
        inputs = [self.x.shape[-1]] * directions + [directions * hidden] * directions * (node["stacks"] - 1)
        sizes = [rows * width for size in inputs for width in (size, hidden)] + [rows] * 2 * len(inputs)
        parts = np.split(flat, np.cumsum(sizes)[:-1])
        matrices, biases = [part.reshape(rows, -1) for part in parts[: 2 * len(inputs)]], parts[2 * len(inputs) :]
        return [matrices[i : i + 2] + biases[i : i + 2] for i in range(0, len(matrices), 2)]


class Runner(NamedTuple):
    scores: Any
    """The net's output in evaluation mode before any update. The driver compares these, to check that all run one net.
    """
    step: Callable[[], object]
    """Runs one step to its end. A training step reads the loss back, and on a GPU it first uploads its batch."""
