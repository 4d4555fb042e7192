"""Code that is not compiled reuses its plans. A call that does something different must get another plan."""

import gc
import weakref

import numpy as np
import pytest

import singa
from singa import layer, ops, optimizer
from singa.graph import _plan_cache, _program, _trace
from support.oracle import normal


class Changeable(layer.Module):
    def __init__(self):
        super().__init__("changeable")
        self.table, self.norm = layer.Embedding("table", 7, 4), layer.BatchNormalization("norm")
        self.fc, self.drop = [layer.Dense("a", 4), layer.Dense("b", 4)], layer.Dropout("drop")
        self.which, self.number = 0, 0.0

    def call(self, ids, picks):
        x = self.drop(ops.silu(self.fc[self.which](self.norm(self.table(ids)[:, 0]))))
        return ops.copysign(x, self.number)[picks] + self.fc[1](x)[picks]


CHANGES = [
    lambda model: None,
    lambda model: setattr(model, "which", 1),
    lambda model: setattr(model, "number", -0.0),
    lambda model: model.fc[1].freeze(),
    lambda model: setattr(model.drop, "p", 0.1),
    lambda model: model.fc[1].unfreeze(),
]


def history():
    singa.seed(0)
    model, rng, sgd, seen = Changeable(), np.random.default_rng(0), optimizer.SGD(lr=0.1), []
    model(np.zeros((5, 2), int), np.arange(3))
    model.fc[0].has_setup or model.fc[0].setup((4,))
    values = model.named_parameters()

    def cost(ids, picks, labels):
        scores = model(ids, picks)
        return ops.cross_entropy(scores, labels, ignore_index=3), scores

    for change in CHANGES:
        change(model)
        for _ in range(6):
            ids, picks, labels = rng.integers(7, size=(5, 2)), rng.integers(5, size=3), rng.integers(4, size=3)
            value, gradients = ops.value_and_grad(cost, values, has_aux=True)(ids, picks, labels)
            sgd.update(values, gradients)
            seen += [*value, *gradients.values(), model(ids, picks)]
    return [np.asarray(array).tobytes() for array in (*seen, *values.values())]


def test_reused_plans_give_the_bits_of_fresh_ones(host_engine, monkeypatch):
    plans, plan = [], _program.plan
    monkeypatch.setattr(_program, "plan", lambda ops, *rest: (plans.extend(ops), plan(ops, *rest))[1])
    reused, planned = history(), len(plans)
    monkeypatch.setattr(_trace, "FEWEST_CACHED_OPS", 10**9)
    assert history() == reused
    assert planned < (len(plans) - planned) / 2


def test_one_formula_serves_the_weights_that_it_is_given(host_engine):
    nets = [[layer.Conv2D(f"conv{n}", 4, input_sample_shape=(4, 5, 5)) for n in range(6)] for _ in range(2)]

    class Chain(layer.Module):
        def call(self, x, layers):
            for each in layers:
                x = ops.tanh(each(x))
            return x

    chain, x = Chain("chain"), normal(2, 4, 5, 5)
    first = [np.asarray(chain(x, layers)) for layers in nets]
    for layers, expected in [pair for pair in zip(nets, first, strict=True) for _ in range(6)]:
        np.testing.assert_array_equal(chain(x, layers), expected)


@pytest.mark.parametrize("training", [False, True])
def test_a_dropped_model_takes_its_plans_along(training):
    _plan_cache._cache.clear()
    model, arguments = Changeable(), (np.zeros((5, 2), int), np.arange(3))
    model(*arguments)
    for _ in range(6):
        ops.grad(lambda: ops.sum(model(*arguments)), model.named_parameters())() if training else model(*arguments)  # noqa: F821
    assert _plan_cache._cache
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert not _plan_cache._cache
