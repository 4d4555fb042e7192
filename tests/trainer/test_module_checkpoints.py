"""Checkpoints of our own Module classes, and of hand-written loops."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import singa
from singa import checkpoint, errors, formats, layer, loss, metric, net, ops, optimizer
from singa.checkpoint.internal import Rebuildable, Recipe
from support.training import Block, assert_same_bits, point_batches, points, trainer_of

SAMPLES = Path(__file__).parent / "samples"


class Stack(Rebuildable):
    __module__ = "singa.zoo"

    def __init__(self, name, widths, notes=b""):
        super().__init__(name)
        self.widths, self.notes = widths, notes
        pairs = enumerate(itertools.pairwise(widths))
        self.parts = [layer.Dense(f"fc{i}", out, input_sample_shape=(inputs,)) for i, (inputs, out) in pairs]

    def call(self, x):
        for part in self.parts:
            x = ops.tanh(part(x))
        return x

    def _recipe(self):
        return Recipe({"widths": self.widths}, {"notes": self.notes})

    @classmethod
    def _from_recipe(cls, name, recipe):
        return cls(name, **recipe.arguments, **recipe.files)


def rebuilt(model, path):
    checkpoint.save(path, model)
    return checkpoint.load(path).build_net()


@pytest.mark.parametrize("notes", [b"", bytes(range(256))])
def test_one_of_our_modules_is_rebuilt_with_its_files(tmp_path, notes):
    model, x = Stack("stack", (8, 5, 3), notes), points()[0]
    model.parts[0].freeze()
    model.as_type("float64")
    twin = rebuilt(model, tmp_path / "stack")
    assert (type(twin), twin.widths, twin.notes) == (Stack, (8, 5, 3), notes)
    assert [spec.is_static for spec in twin.param_specs] == [True, True, False, False]
    assert np.asarray(twin(x)).tobytes() == np.asarray(model(x)).tobytes()


def net_around_a_module():
    singa.seed(0)
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), [metric.AUC(), metric.F1(average="micro")])
    model.add(layer.Dummy("in", (8,)))
    model.add(Stack("stack", (8, 5, 3), b"notes"))
    return model


def test_a_net_around_a_module_is_rebuilt_with_all_its_metrics(tmp_path):
    model = net_around_a_module()
    assert rebuilt(model, tmp_path / "net").evaluate(*points()) == model.evaluate(*points())


def test_the_stored_sample_with_a_module_files_and_figures_resumes():
    """It is from the third step, with two batches to a step."""
    path, ends = SAMPLES / "checkpoint-1-module.safetensors", []
    resumed, unbroken = (
        trainer_of(model, accumulate=2) for model in (checkpoint.load(path).build_net(), net_around_a_module())
    )
    resumed.restore(path)
    for sgd in resumed, unbroken:
        sgd.train(point_batches(), 1, (seen := []).append)
        ends.append(seen[-1].metrics)
    assert ends[0] == pytest.approx(ends[1]) and resumed.net.layers[1].notes == b"notes"
    for name, values in unbroken.parameters.items():
        np.testing.assert_allclose(resumed.parameters[name], values, atol=1e-5)


def test_the_stored_sample_of_a_module_without_a_net_is_rebuilt():
    """Its metadata holds an input and the output for it."""
    stored = checkpoint.load(SAMPLES / "checkpoint-1-bare-module.safetensors")
    model = stored.build_net()
    assert (type(model), model.widths, model.notes) == (Stack, (8, 5, 3), b"notes")
    np.testing.assert_allclose(model(np.array(stored.metadata["input"])), stored.metadata["output"], atol=1e-5)


def test_a_users_subclass_is_not_described(tmp_path):
    class Mine(Stack):
        pass

    with pytest.raises(errors.UnsupportedError, match="not built in"):
        rebuilt(Mine("mine", (2, 2)), tmp_path / "mine")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class": "json.JSONDecoder"}, "not one of the built-in"),
        ({"class": "zoo.mlp"}, "not one of the built-in"),
        ({"files": ["other"]}, "lacks 'stack/other'"),
        ({"arguments": {"widths": [8, 2**31 - 1]}}, "does not hold"),
    ],
)
def test_a_damaged_recipe_is_refused(tmp_path, change, message):
    checkpoint.save(path := tmp_path / "stack", Stack("stack", (8, 3)))
    arrays, entries = formats.read_safetensors(path)
    record = json.loads(entries["singa.checkpoint"])
    record["net"]["module"] |= change
    formats.write_safetensors(path, arrays, {"singa.checkpoint": json.dumps(record)})
    with pytest.raises(errors.FormatError, match=message):
        checkpoint.load(path).build_net()


class Duel:
    """Two models with an optimizer each. It draws on our generator inside and outside of them, and on NumPy's."""

    def __init__(self, seed):
        singa.seed(seed)
        np.random.seed(seed)
        self.models = maker, judge = [Block("maker"), Block("judge")]
        judge(maker(ops.zeros((2, 4))))
        self.optimizers = {
            "maker": optimizer.Adam(lr=0.01, ema=optimizer.MovingAverage(0.5)),
            "judge": optimizer.SGD(lr=0.01, momentum=0.9),
        }

    def run(self, steps):
        maker, judge = self.models

        def margin(real, sign):
            return sign * ops.mean(judge(real) - judge(maker(ops.random.normal((6, 4)))))

        for _ in range(steps):
            for model, sign in (maker, 1), (judge, -1):
                values = model.named_parameters()
                self.optimizers[model.name].update(values, ops.grad(margin, values)(np.random.rand(6, 16), sign))
        return self

    def weights(self):
        return {name: np.array(value) for model in self.models for name, value in model.named_parameters().items()}


def test_a_hand_written_loop_resumes_on_the_same_bits(host_engine, tmp_path):
    first = Duel(0).run(2)
    checkpoint.save(tmp_path / "loop", first.models, {"note": 1}, optimizers=first.optimizers, step=2)
    first.run(3)
    second, saved = Duel(1), checkpoint.load(tmp_path / "loop")
    saved.restore(second.models, second.optimizers)
    assert_same_bits(second.run(5 - saved.step).weights(), first.weights())


def test_the_stored_sample_of_a_loop_resumes():
    expected, resumed = Duel(0).run(3).weights(), Duel(1)
    checkpoint.load(SAMPLES / "checkpoint-1-loop.safetensors").restore(resumed.models, resumed.optimizers)
    for name, values in resumed.run(1).weights().items():
        if name != "maker/fc/bias":  # before a batch norm its gradient is rounding noise, which Adam magnifies
            np.testing.assert_allclose(values, expected[name], atol=2e-2 if "mean" in name else 1e-4, err_msg=name)


def test_a_loops_averaged_weights_are_loaded(tmp_path):
    duel, other = Duel(0).run(3), Duel(1)
    checkpoint.save(tmp_path / "loop", duel.models, optimizers=duel.optimizers)
    checkpoint.load(tmp_path / "loop").load_weights(other.models)
    with duel.optimizers["maker"].averaged(duel.models[0].named_parameters()):
        assert_same_bits(other.weights(), duel.weights())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda duel: duel.optimizers.pop("judge"), r"has the optimizers \['maker', 'judge'\], but got \['maker'\]"),
        (lambda duel: duel.optimizers.update(judge=optimizer.Adam(lr=1)), "optimizer 'judge'.*rule 'sgd'"),
        (lambda duel: duel.models.pop(), "'judge/.*which this net lacks"),
    ],
)
def test_a_loop_that_does_not_fit_is_left_as_it_was(spoil, message):
    duel = Duel(1)
    spoil(duel)
    before = duel.weights()
    with pytest.raises(ValueError, match=message):
        checkpoint.load(SAMPLES / "checkpoint-1-loop.safetensors").restore(duel.models, duel.optimizers)
    assert_same_bits(duel.weights(), before)
    assert duel.optimizers["maker"].iterations == 0
