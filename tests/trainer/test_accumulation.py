"""Gradient accumulation and sample weights. Each has a plain run that it must equal."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa
from singa import errors, event, layer, loss, net, ops, optimizer, reader
from support.ranked_runs import tied, weighted
from support.training import (
    Classifier,
    Tagger,
    assert_same_bits,
    linear,
    mlp,
    point_batches,
    points,
    sentence_batches,
    tagger,
    trainer_of,
    warm_adam,
    weights,
)

RUNS = {
    "dropout": (lambda: mlp(batch_norm=False), point_batches),
    "class weights and ignored labels": (weighted, point_batches),
    "a table that a dense layer shares": (tied, sentence_batches),
    "module": (lambda: Classifier(batch_norm=False), point_batches),
    "sparse module": (Tagger, sentence_batches),
}
WITH_WEIGHTS = {"fc": 0, "label": 1, "sample_weight": 2}


def run(build, data, feeding=None, **options):
    """The weights after two passes, and the figures of each step and pass."""
    singa.seed(3)
    sgd = trainer_of(build(), optimizer.SGD(lr=0.1, momentum=0.9, global_clipnorm=1.0), **options)
    sgd.train(data, 2, (seen := []).append, feeding)
    figures = [[getattr(e, "cost", 0), *e.evaluator.values()] for e in seen if isinstance(e, event.WithMetric)]
    return weights(sgd) | {"figures": figures, "test": sgd.test(data, feeding).cost}


def assert_close(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("name", RUNS)
@settings(max_examples=3)
@given(size=st.integers(1, 5), parts=st.integers(2, 4), compile=st.booleans())
def test_accumulated_batches_equal_the_large_one(name, size, parts, compile):
    build, batches = RUNS[name]
    found = run(build, batches(19, size), accumulate=parts, compile=compile)
    expected = run(build, batches(19, size * parts))
    assert_close(found, expected)


def test_a_reader_may_reuse_its_arrays():
    def reusing():
        x, y = points(4)
        for seed in range(4):
            x[:], y[:] = points(4, seed)
            yield x, y

    fresh = [points(4, seed) for seed in range(4)]
    assert_close(run(linear, reusing, accumulate=2), run(linear, lambda: fresh, accumulate=2))


@pytest.mark.parametrize(("build", "data"), [(mlp, point_batches(30, 4)), (tagger, sentence_batches(22, 3))])
def test_an_accumulating_run_resumes_from_any_event_on_the_same_bits(build, data, tmp_path):
    def save(happened):
        if not isinstance(happened, event.EndForwardBackward):
            unbroken.save_checkpoint(tmp_path / str(len(list(tmp_path.iterdir()))))

    unbroken = trainer_of(build(), warm_adam(), accumulate=3)
    unbroken.train(data, 2, save)
    assert unbroken.step == 6
    for path in tmp_path.iterdir():
        resumed = trainer_of(build(), warm_adam(), accumulate=3)
        resumed.restore(path)
        resumed.train(data, 2)
        assert_same_bits(weights(resumed), weights(unbroken))


def test_a_bad_batch_is_named_and_undoes_its_whole_step():
    (x, y), sgd, unharmed = points(8), trainer_of(mlp(), accumulate=2), trainer_of(mlp(), accumulate=2)
    bad = x.copy()
    bad[3] = np.nan
    with pytest.raises(errors.NonFiniteError, match=r"step 1 \(pass 0, batch 1\).*sample 3 of column 0"):
        sgd.train(lambda: [(x, y), (bad, y)])
    with pytest.raises(errors.ArgumentError, match=r"batch 1, column 1 \(label\)"):
        sgd.train(lambda: [(x, y), (x, y + 3)])
    for each in sgd, unharmed:
        each.train(lambda: [(x, y), (x, y)])
    assert_same_bits(weights(sgd), weights(unharmed))


LOSSES = {
    **{name: getattr(loss, name) for name in loss.__all__ if name != "Loss"},
    "with settings": lambda: loss.SoftmaxCrossEntropy(class_weights=[1, 5, 2], ignore_index=1, label_smoothing=0.1),
    "function": lambda: lambda x, y: ops.abs(x - y),
}


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_a_whole_weight_counts_as_that_many_copies(name, sequences):
    def build():
        model = linear()
        model.loss, model.metric = LOSSES[name](), None
        return model

    rng, samples = np.random.default_rng(0), []
    for weight in 2, 0, 1, 3, 1, 2:
        x, y = points(rng.integers(1, 5), rng.integers(99))
        y = y if name in ("SoftmaxCrossEntropy", "with settings") else np.eye(3)[y]
        samples.append((x, y, weight) if sequences else (x[0], y[0], weight))
    copies = [(x, y) for x, y, weight in samples for _ in range(weight)]
    expected = run(build, lambda: [copies])
    assert_close(run(build, lambda: [samples], WITH_WEIGHTS), expected)
    assert_close(run(build, reader.batch(lambda: samples, 2), WITH_WEIGHTS, accumulate=3), expected)


@pytest.mark.parametrize(
    ("its_loss", "given", "message"),
    [
        (None, [1, -1], r"column 2 \(sample_weight\): sample 1 has -1"),
        (None, [np.nan, 1], "sample 0 has nan"),
        (None, [[1, 1], [1, 1]], r"one weight, got shape \(2,\)"),
        (ops.cross_entropy, [1, 1], r"a value for each sample, not their mean"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(its_loss, given, message):
    model = net.FeedForwardNet(its_loss or loss.SoftmaxCrossEntropy())
    model.add(layer.Dense("fc", 3, input_sample_shape=(8,)))
    with pytest.raises(errors.SingaError, match=message):
        trainer_of(model).train(
            lambda: [(*points(2), np.array(each)) for each in ([1, 1], given)], feeding=WITH_WEIGHTS
        )
