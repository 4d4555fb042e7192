"""A Module as the trainer's cost."""

import io

import numpy as np
import pytest

import singa
from singa import callback, checkpoint, errors, event, layer, loss, net, ops, optimizer, parameters, trainer
from support.training import (
    Block,
    Classifier,
    Tagger,
    assert_same_bits,
    point_batches,
    points,
    sentence_batches,
    trainer_of,
    warm_adam,
    weights,
)

torch = pytest.importorskip("torch")
f1_score = pytest.importorskip("sklearn.metrics").f1_score


class Regressor(layer.Module):
    """`cost` turns the outputs and the targets into what `call` returns."""

    def __init__(self, cost=lambda outputs, y: ops.mean((outputs - y) ** 2)):
        super().__init__("model")
        self.fc, self.cost, self.calls = layer.Dense("fc", 1), cost, 0

    def call(self, x, y):
        self.calls += 1
        return self.cost(self.fc(x)[:, 0], y)


@pytest.mark.parametrize("compile", [False, True])
def test_a_module_trains_as_in_pytorch(host_engine, compile):
    (x, y), model, costs = points(24), Regressor(), []
    model(x, y)
    weight, bias = (torch.tensor(np.array(value), requires_grad=True) for value in model.param_values())
    sgd = trainer_of(model, optimizer.SGD(lr=0.1), compile=compile)
    batches = [(x[start : start + 8], y[start : start + 8]) for start in (0, 8, 16)]
    sgd.train(lambda: batches, 2, lambda e: isinstance(e, event.EndIteration) and costs.append(e.cost))
    peer = torch.optim.SGD([weight, bias], lr=0.1)
    for (inputs, targets), cost in zip(batches * 2, costs, strict=True):
        expected = (((torch.tensor(inputs) @ weight + bias)[:, 0] - torch.tensor(targets)) ** 2).mean()
        peer.zero_grad(), expected.backward(), peer.step()
        assert cost == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(sgd.parameters["model/fc/weight"], weight.detach(), atol=1e-6)
    assert model.calls == 1 + (1 if compile else 6)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(("build", "data"), [(Classifier, point_batches(30)), (Tagger, sentence_batches(22))])
def test_a_module_resumes_from_any_event_on_the_same_bits(build, data, compile, tmp_path):
    def new_trainer(compile):
        return trainer_of(build(), warm_adam(ema=optimizer.MovingAverage(0.9)), compile=compile)

    def save(happened):
        if not isinstance(happened, event.EndForwardBackward):
            unbroken.save_checkpoint(tmp_path / str(len(seen)))
            seen.append(happened)

    unbroken, seen = new_trainer(False), []
    unbroken.train(data, 2, save)
    for index in range(0, len(seen), 1 + 2 * compile):
        resumed, rest = new_trainer(compile), []
        resumed.restore(tmp_path / str(index))
        resumed.train(data, 2, rest.append)
        assert_same_bits(weights(resumed), weights(unbroken))
        assert not rest or rest[-1].metrics == seen[-1].metrics


def test_a_modules_figures_are_those_of_the_whole_set():
    (x, y), model = points(50), Classifier()
    sgd = trainer_of(model)
    sgd.train(point_batches())
    scores = np.asarray(model.scores(x))
    expected = {"penalty": np.mean(scores**2), "f1": f1_score(y, scores.argmax(axis=1), average="macro")}
    assert sgd.test(point_batches(size=7)).metrics == pytest.approx(expected)
    assert trainer.evaluate(model, point_batches(size=7)) == sgd.test(point_batches(size=7))


def test_a_test_leaves_a_modules_random_numbers_to_the_training():
    def new_trainer():
        singa.seed(0)
        return trainer_of(Regressor(lambda x, y: ops.mean((x + ops.random.normal(x.shape) - y) ** 2)))

    tested, untested = new_trainer(), new_trainer()
    assert tested.test(point_batches()) == tested.test(point_batches())
    tested.train(point_batches(), callbacks=[callback.Validator(point_batches(), every=2)])
    untested.train(point_batches())
    assert_same_bits(weights(tested), weights(untested))


def test_callbacks_follow_a_modules_figures(tmp_path):
    sgd, validator = trainer_of(Classifier()), callback.Validator(point_batches(seed=1))
    best = callback.Checkpointer(tmp_path, best="val_f1")
    sgd.train(point_batches(), 9, callbacks=[validator, best, callback.EarlyStopping("val_f1", 2, min_delta=2)])
    assert sgd.step == 3 * 7 and (tmp_path / "best.safetensors").exists()
    with pytest.raises(errors.ArgumentError, match="follows 'val_auc', but the logs have only cost, penalty, f1"):
        sgd.train(point_batches(), callbacks=[validator, callback.EarlyStopping("val_auc")])


def test_a_feeding_names_the_arguments_of_call():
    (x, y), plain, fed = points(8), trainer_of(Classifier()), trainer_of(Classifier())
    plain.train(lambda: [(x, y)])
    fed.train(lambda: [(y, x * 0, x)], feeding={"labels": 0, "x": 2})
    assert_same_bits(weights(fed), weights(plain))
    with pytest.raises(errors.ArgumentError, match=r"batch 0: model takes \(x, labels\).*columns 0, 1, 2.*feeding"):
        plain.train(lambda: [(x, y, y)])


def test_a_module_that_is_not_set_up_yet_takes_the_pools_values():
    first, archive = trainer_of(Classifier()), io.BytesIO()
    first.train(point_batches())
    first.save_parameter_to_tar(archive)
    second = trainer.SGD(
        Classifier(), parameters.Parameters.from_tar(io.BytesIO(archive.getvalue())), optimizer.SGD(lr=0.1)
    )
    assert second.test(point_batches()) == first.test(point_batches())


@pytest.mark.parametrize("compile", [False, True])
def test_a_handler_freezes_and_unfreezes_part_of_a_module(compile):
    model, seen = Classifier(), []
    sgd = trainer_of(model, compile=compile)

    def handle(happened):
        if isinstance(happened, event.BeginPass):
            (model.out.unfreeze if happened.pass_id == 1 else model.out.freeze)()
        if isinstance(happened, event.EndPass):
            seen.append(sgd.parameters["model/out/bias"])

    sgd.train(point_batches(), 3, handle)
    assert not seen[0].any() and seen[1].all() and np.array_equal(seen[1], seen[2])


def test_compile_replays_a_net_with_a_module_and_a_function_in_it():
    def trained(compile):
        calls = []
        model = net.FeedForwardNet(lambda x, y: calls.append(1) or ops.cross_entropy(x, y))
        model.add(layer.Dummy("in", (8,)))
        model.add(Classifier().blocks["first"])
        model.add(layer.Dense("out", 3))
        sgd = trainer_of(model, compile=compile)
        sgd.train(point_batches(48), 2)
        return weights(sgd), len(calls)

    (eager, eager_calls), (replayed, replayed_calls) = trained(False), trained(True)
    assert_same_bits(replayed, eager)
    assert (eager_calls, replayed_calls) == (12, 1)


@pytest.mark.parametrize(
    ("cost", "error", "message"),
    [
        (lambda x, y: x - y, errors.ShapeError, r"one floating-point number as its cost, got float32 of shape \(8,\)"),
        (lambda x, y: 1.0, errors.ArgumentTypeError, "made with singa.ops"),
        (lambda x, y: (ops.mean(x), {"each": x}), errors.ShapeError, "'each' must be one number"),
        (lambda x, y: (ops.mean(x), {"size": 1}), errors.ArgumentError, "none of the logs' own"),
        (lambda x, y: ops.mean(ops.log(-(x**2))), errors.NonFiniteError, r"step 1 .* model: .* shape \(8,\) .* NaN"),
    ],
)
def test_a_bad_cost_is_named_and_changes_nothing(cost, error, message):
    model = Regressor(cost)
    model(*points(8))
    sgd = trainer_of(model)
    before = weights(sgd)
    with pytest.raises(error, match=message), np.errstate(all="ignore"):
        sgd.train(point_batches())
    assert_same_bits(weights(sgd), before)


def test_a_bad_sample_is_named_and_the_step_is_undone(tmp_path):
    (x, y), sgd, unharmed = points(8), trainer_of(Classifier()), trainer_of(Classifier())
    bad = x.copy()
    bad[5, 2] = np.nan
    with pytest.raises(errors.NonFiniteError, match="sample 5 of column 0"):
        sgd.train(lambda: [(bad, y)])
    for each in sgd, unharmed:
        each.train(lambda: [(x, y)])
    assert_same_bits(weights(sgd), weights(unharmed))


def test_a_parameter_that_comes_late_is_refused_and_a_teachers_is_left_alone():
    class Late(Regressor):
        def call(self, x, y):
            return super().call(self.late(x) if self.calls > 2 else x, y)

    model = Late()
    model.late = layer.Dense("late", 8)
    with pytest.raises(errors.StateError, match="model/late/weight was made after the first call"):
        trainer_of(model).train(point_batches())
    teacher = layer.Dense("teacher", 1, input_sample_shape=(1,))
    before = np.array(teacher.param_values()[0])
    trainer_of(Regressor(lambda x, y: ops.mean(teacher(x[:, None]) ** 2))).train(point_batches())
    assert np.array_equal(teacher.param_values()[0], before)


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.pickle", "weights"])
def test_a_modules_weights_are_saved_and_loaded(tmp_path, name):
    x, first, second = points()[0], Block("block"), Block("block")
    for use in first.save, first.load, lambda path: checkpoint.save(path, first):
        with pytest.raises(errors.StateError, match="Call it once"):
            use(tmp_path / name)
    first(x, training=True), second(x)
    first.save(tmp_path / name)
    assert not np.array_equal(second(x), first(x))
    assert second.load(tmp_path / name) == [] and np.array_equal(second(x), first(x))


def test_a_users_module_is_stored_as_weights_alone(tmp_path):
    sgd, other = trainer_of(Classifier()), Classifier()
    sgd.train(point_batches())
    sgd.save_checkpoint(tmp_path / "run")
    saved = checkpoint.load(tmp_path / "run")
    with pytest.raises(errors.UnsupportedError, match=r"model is not built in.*load_weights"):
        saved.build_net()
    other(*points(2))
    saved.load_weights(other)
    assert_same_bits(weights(trainer_of(other)), weights(sgd))


def test_a_loss_object_serves_within_a_module():
    sgd = trainer_of(Regressor(lambda x, y: loss.SquaredError()(x[:, None], y[:, None])))
    before = sgd.test(point_batches()).cost
    sgd.train(point_batches(), 3)
    assert sgd.test(point_batches()).cost < before / 2
