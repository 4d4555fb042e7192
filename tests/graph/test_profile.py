import itertools
import json

import numpy as np
import pytest

import singa
from singa import errors, layer, ops, optimizer, zoo
from support.oracle import normal


def steps(count):
    singa.seed(0)
    model, sgd = zoo.mlp(input_shape=(6,), classes=3, hidden=[4]), optimizer.SGD(lr=0.1)
    values = model.named_parameters()
    for _ in range(count):
        sgd.update(values, dict(zip(values, model.train(normal(2, 6), np.array([0, 2]))[0], strict=True)))
    return model, [np.asarray(value).tobytes() for value in values.values()]


def test_each_layer_and_pass_has_a_row(tmp_path):
    with layer.using("singacpp"):
        with singa.profile() as profile:
            model, weights = steps(5)
        assert weights == steps(5)[1]
    first, last = model.layers[0].name, model.layers[-1].name
    found = {(row.layer, row.phase, row.identifier): (row.calls, row.flops) for row in profile.rows()}
    assert found[first, "forward", "singacpp_dense+relu"] == (5, 5 * 2 * 2 * 6 * 4)
    assert found[first, "backward", "singacpp_dense+relu"] == (5, 5 * 2 * 2 * 6 * 4)  # its input needs no gradient
    assert found[last, "backward", "singacpp_dense"] == (5, 2 * 5 * 2 * 2 * 4 * 3)
    assert found["", "update", "singacpp_updates"] == (4, 0)
    assert 0 < sum(row.seconds for row in profile.rows()) < profile.seconds
    assert str(profile).splitlines()[0].split() == ["layer", "pass", "identifier", "calls", "ms", "share", "GFLOP/s"]

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == sum(row.calls for row in profile.rows())
    assert all(a["ph"] == "X" and a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


class Scaled(layer.Module):
    def __init__(self, name, inner):
        super().__init__(name)
        self.inner = inner

    def call(self, x):
        return ops.sin(self.inner(x))


def test_layers_in_modules_go_by_their_paths():
    model = Scaled("a", Scaled("b", layer.Dense("fc", 2)))
    model(normal(2, 3))
    with singa.profile() as profile:
        ops.grad(lambda: ops.sum(model(normal(2, 3))), model.named_parameters())()
    assert {("a/b/fc", "forward"), ("a/b/fc", "backward"), ("a/b", "forward")} <= {row[:2] for row in profile.rows()}


def test_profiles_do_not_nest():
    with singa.profile(), pytest.raises(errors.StateError, match="running already"):
        singa.profile().__enter__()
