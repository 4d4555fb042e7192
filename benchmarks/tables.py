"""A run file on a table, beside scikit-learn's MLP.

python benchmarks/tables.py quality            on its wine, breast cancer and diabetes tables, with the same split
python benchmarks/tables.py epoch              an epoch of 100,000 rows, with the same net and batch
python benchmarks/tables.py read               the time and the memory to read a CSV file of 100,000 and 1,000,000 rows
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from sklearn import datasets, neural_network, pipeline, preprocessing

import singa.datasets
from singa import run

ROWS, COLUMNS, EPOCHS = 100_000, 20, 3


def table_run(frame: Any, folder: str, split: float, **settings: Any) -> run.Run:
    data = {"csv": {"target": "target"}, "validation_split": split}
    rule = {"optimizer": {"type": "adam"}}
    own = {"model": "mlp", "data": data, "optimization": rule, "folder": folder, "logs": {"plot": False}}
    return run.Run(run.RunConfig(own | settings), data=frame)


def quality(rounds: int) -> None:
    """Each round has a new split and seed. scikit-learn runs with its defaults, on standardised data."""
    for name in "wine", "breast_cancer", "diabetes":
        frame, scores = getattr(datasets, f"load_{name}")(as_frame=True).frame, []
        x, is_regression = frame.drop(columns="target"), name == "diabetes"
        y = preprocessing.scale(frame.target) if is_regression else frame.target
        figure, kind = ("r2", "MLPRegressor") if is_regression else ("accuracy", "MLPClassifier")
        for seed in range(rounds):
            held_out = np.random.default_rng(seed).permutation(len(frame)) % 5 == 0
            with tempfile.TemporaryDirectory() as folder:
                table_run(frame[~held_out], folder, 0, epochs=30, seed=seed).train()
                ours = run.TrainedModel(folder).score(frame[held_out]).metrics[figure]
            peer = pipeline.make_pipeline(
                preprocessing.StandardScaler(), getattr(neural_network, kind)(random_state=seed)
            )
            scores.append((ours, peer.fit(x[~held_out], y[~held_out]).score(x[held_out], y[held_out])))
        ours, theirs = np.mean(scores, axis=0)
        print(f"{name:15}{figure:10}singa {ours:.3f}  scikit-learn {theirs:.3f}")


def synthetic_table(rows: int) -> Any:
    x, y = datasets.make_classification(rows, COLUMNS, n_informative=10, n_classes=3, random_state=0)
    return pandas.DataFrame(x).add_prefix("x").assign(target=y)


def epoch(rounds: int) -> None:
    """Our time includes the log and the checkpoints. scikit-learn runs in float64, as on a DataFrame, and float32."""
    frame = synthetic_table(ROWS)
    x = preprocessing.scale(frame.drop(columns="target"))
    peers = {"scikit-learn": x, "in float32": x.astype(np.float32)}
    for hidden, batch in ([256], 64), ([100], 200):  # our defaults, and theirs
        seconds: dict[str, list[float]] = {label: [] for label in ("singa", *peers)}
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                model = {"name": "mlp", "arguments": {"hidden": hidden}}
                ours = table_run(frame, folder, 0, model=model, batch_size=batch, epochs=EPOCHS)
                start = time.perf_counter()
                ours.train()
                seconds["singa"].append((time.perf_counter() - start) / EPOCHS)
            for label, inputs in peers.items():
                start = time.perf_counter()
                neural_network.MLPClassifier(hidden, batch_size=batch, max_iter=EPOCHS).fit(inputs, frame.target)
                seconds[label].append((time.perf_counter() - start) / EPOCHS)
        print(f"hidden {hidden}, batch {batch}")
        for label, taken in seconds.items():
            figures = [
                f"{statistic.__name__} {statistic(taken):6.3f} s {statistic(taken) / statistic(seconds['singa']):5.2f}x"
                for statistic in (statistics.median, min)
            ]
            print(f"  {label:14}", *figures, sep="  ")


def cost_of_reading(file: Path) -> tuple[float, int]:
    """Return the CPU seconds to read `file`, and the rise in peak memory in kB."""

    def peak() -> int:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    start, before = time.process_time(), peak()
    singa.datasets.csv(file, "target")
    return time.process_time() - start, peak() - before


def read(rounds: int) -> None:
    fresh_processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with fresh_processes, tempfile.TemporaryDirectory() as folder:
        for rows in ROWS, 10 * ROWS:
            synthetic_table(rows).round(4).to_csv(file := Path(folder, "t.csv"), index=False)
            seconds, memory = min(fresh_processes.apply(cost_of_reading, [file]) for _ in range(rounds))
            print(f"{rows:9,} rows in {file.stat().st_size / 1e6:3.0f} MB: {seconds:5.1f} s, {memory / 1e3:5.0f} MB")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*Maximum iterations")
    contests = {"quality": quality, "epoch": epoch, "read": read}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=contests)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    arguments = parser.parse_args()
    contests[arguments.contest](arguments.rounds)
