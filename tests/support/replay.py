"""Comparing a replayed run with an unrecorded one, on any engine."""

import numpy as np
import pytest

import singa
from singa import optimizer
from support.graphs import last_output, random_problem


def bits(arrays):
    return [np.asarray(array).tobytes() for array in arrays]


def assert_same_without_replay(run):
    results = []
    for setting in "1", "0":
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SINGA_REPLAY", setting)
            singa.seed(0)
            results.append(run())
    assert results[0] == results[1]


def train_random_nets(count):
    """The bits of five steps of each of `count` random nets."""
    results = []
    for seed in range(count):
        model, x, y = random_problem(seed, exportable=False)
        values, sgd = model.named_parameters(), optimizer.SGD(lr=0.01)
        for _ in range(5):
            gradients, (cost, _) = model.train(x, y)
            sgd.update(values, dict(zip(values, gradients, strict=True)))
            results.append(bits([cost, last_output(model, False, x), *gradients]))
    return results
