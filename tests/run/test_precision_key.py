"""A run file's `precision` holds for its training and its predictions, and for nothing else."""

from pathlib import Path

import numpy as np
import pytest

from singa import ops, run
from singa.errors import ArgumentError
from support.engines import engine, reference

RUN = """\
model: {name: mlp, arguments: {hidden: []}}
data: {npz: {file: d.npz}}
optimization: {optimizer: {type: sgd}}
engine: acme
precision: bfloat16
logs: {plot: false}
"""
X = np.eye(4, dtype=np.float32)


@pytest.fixture
def permitted(tmp_path, monkeypatch):
    """A function that gives the precisions of the dense kernels that have run since its last call."""
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", x=X, y=np.arange(4) % 2)
    Path("r.yaml").write_text(RUN)
    seen = []

    class Watching(reference("dense")):
        def forward(self, *arrays):
            seen.append(self.spec.precision)
            return super().forward(*arrays)

    with engine(kernels={"dense": Watching}):
        yield lambda: {seen.pop() for _ in range(len(seen))}


def test_it_reaches_the_kernels_of_training_and_of_prediction(permitted):
    job = run.Run(run.load("r.yaml"))
    job.train()
    job.score()
    assert permitted() == {"bfloat16"}
    list(run.TrainedModel("r.yaml").predict(X))
    assert permitted() == {"bfloat16"}
    job.net(ops.asarray(X))
    assert permitted() == {"float32"}


def test_it_is_no_part_of_a_checkpoint(permitted):
    run.Run(run.load("r.yaml")).train()
    permitted()
    list(run.TrainedModel("runs/r", ["engine=acme"]).predict(X))
    assert permitted() == {"float32"}
    run.Run(run.load("r.yaml", ["epochs=2", "precision=tf32"]), resume=True).train()
    assert permitted() == {"tf32"}


def test_an_unknown_one_is_refused(permitted):
    with pytest.raises(ArgumentError, match=r"precision.*bfloat16.*'half'"):
        run.load("r.yaml", ["precision=half"])
