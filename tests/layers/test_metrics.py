"""The metrics against scikit-learn: on one batch, and over a set that is cut into batches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa import callback, errors, layer, loss, metric, net, tensor, trainer
from support.training import linear, point_batches, points, trainer_of

peer = pytest.importorskip("sklearn.metrics")
softmax = pytest.importorskip("scipy.special").softmax

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")

few = settings(max_examples=12)
cases = given(seed=st.integers(0, 999), rows=st.integers(8, 40), columns=st.integers(1, 4), size=st.integers(1, 9))
AVERAGES = "macro", "micro", "weighted"


def passing_on(columns, its_loss, metrics):
    """A net whose output is its input."""
    model = net.FeedForwardNet(its_loss, metrics)
    model.add(layer.Dummy("in", columns if isinstance(columns, tuple) else (columns,)))
    return model


def check(its_loss, x, y, size, expected):
    """`expected` has each metric with its value."""
    model = passing_on(x.shape[1:], its_loss, {str(place): each for place, each in enumerate(expected)})
    batches = [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]
    for found in model.evaluate(x, y)[1], trainer.evaluate(model, lambda: batches).metrics:
        assert list(found.values()) == pytest.approx(list(expected.values()), rel=1e-7, abs=1e-12)


def coarse_scores(rng, *shape):
    """With many ties."""
    return (rng.normal(size=shape) * 2).round().astype(np.float32)


@few
@cases
def test_regression(seed, rows, columns, size):
    rng = np.random.default_rng(seed)
    y = (rng.normal(size=(rows, columns)) + rng.choice([0, 1e6])).astype(np.float32)
    x = y + rng.normal(size=y.shape).astype(np.float32)
    if seed % 3 == 0:
        y[:, 0] = y[0, 0]
    exact = y.astype(float), x.astype(float)
    expected = {
        metric.MAE(): peer.mean_absolute_error(*exact),
        metric.RMSE(): peer.root_mean_squared_error(*exact),
        metric.R2(): peer.r2_score(*exact),
    }
    check(loss.SquaredError(), x, y, size, expected)
    for each, value in expected.items():
        assert each.evaluate(x.squeeze(), y.squeeze()) == pytest.approx(value)
        assert float(each(x, y)) == pytest.approx(value, rel=1e-6)


@few
@cases
def test_binary_and_multi_label_targets(seed, rows, columns, size):
    rng = np.random.default_rng(seed)
    x, y = coarse_scores(rng, rows, columns), rng.integers(2, size=(rows, columns))
    y[0], y[1] = 0, 1
    truth, said, usual = y.squeeze(), (x > 0).squeeze(), "binary" if columns == 1 else "macro"
    expected = {
        metric.BinaryAccuracy(): peer.accuracy_score(truth.ravel(), said.ravel()),
        metric.BinaryAccuracy(threshold=1.5): peer.accuracy_score(y.ravel(), x.ravel() > 1.5),
        metric.AUC(): peer.roc_auc_score(truth, x.squeeze()),
    }
    for average in None, *AVERAGES:
        expected[metric.F1(average=average)] = peer.f1_score(truth, said, average=average or usual)
        expected[metric.IoU(average=average)] = peer.jaccard_score(truth, said, average=average or usual)
    check(loss.SigmoidCrossEntropy(), x, truth, size, expected)
    for each, value in expected.items():
        assert each.evaluate(x.squeeze(), truth) == pytest.approx(value)


@few
@cases
def test_classes(seed, rows, columns, size):
    rng, classes = np.random.default_rng(seed), columns + 1
    x, y = rng.normal(size=(rows, classes)).astype(np.float32), rng.integers(classes, size=rows)
    y[:classes] = range(classes)
    chances, usual = softmax(x.astype(float), axis=1), "binary" if classes == 2 else "macro"
    expected = {metric.AUC(): peer.roc_auc_score(y, chances[:, 1] if classes == 2 else chances, multi_class="ovr")}
    for average in None, *AVERAGES:
        expected[metric.F1(average=average)] = peer.f1_score(y, x.argmax(axis=1), average=average or usual)
        expected[metric.IoU(average=average)] = peer.jaccard_score(y, x.argmax(axis=1), average=average or usual)
    check(loss.SoftmaxCrossEntropy(), x, y, size, expected)
    check(loss.SoftmaxCrossEntropy(), x, np.eye(classes)[y], size, expected)


@pytest.mark.parametrize("classes", [1, 4])
def test_images_are_judged_at_each_pixel_that_counts(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, classes, 3, 4)).astype(np.float32)
    if classes == 1:
        y = rng.integers(2, size=x.shape)
        check(loss.SigmoidCrossEntropy(), x, y, 2, {metric.IoU(): peer.jaccard_score(y.ravel(), x.ravel() > 0)})
        return
    x[:, 3] = -9  # a class that neither occurs nor is predicted
    y = rng.choice([0, 1, 2, 255], size=(5, 3, 4))
    expected = peer.jaccard_score(y[y != 255], x.argmax(axis=1)[y != 255], average="macro")
    check(loss.SoftmaxCrossEntropy(ignore_index=255), x, y, 2, {metric.IoU(): expected})


def test_the_padding_of_sequences_is_left_out():
    rng = np.random.default_rng(0)
    x, y = ([draw(size=(length, 1)) for length in (5, 1, 3)] for draw in (rng.normal, rng.random))
    y = [steps.round() for steps in y]
    for each in metric.MAE(), metric.RMSE(), metric.R2(), metric.BinaryAccuracy(), metric.F1(), metric.AUC():
        found = each.evaluate(tensor.from_sequences(x), tensor.from_sequences(y))
        assert found == pytest.approx(each.evaluate(np.concatenate(x), np.concatenate(y)))


def test_a_net_with_no_link_gives_probabilities():
    x, y = np.float32([[0.1], [0.4], [0.6], [0.9]]), np.float32([[0], [0], [1], [0]])
    check(loss.SquaredError(), x, y, 3, {metric.BinaryAccuracy(): 0.75, metric.F1(): 2 / 3})


def test_what_has_no_value_is_nan():
    assert np.isnan(metric.AUC().evaluate(np.arange(3), np.ones(3)))
    assert np.isnan(metric.AUC().evaluate(np.array([0, np.nan]), np.arange(2)))
    assert np.isnan(metric.R2().evaluate(np.ones(1), np.ones(1)))
    assert np.isnan(metric.R2().evaluate(np.array([0, np.nan]), np.ones(2)))


def test_several_metrics_come_by_name_and_may_change_between_steps():
    def top_score(scores, targets):
        return scores.max(axis=1)

    (x, y), model = points(), linear()
    accuracy = model.evaluate(x, y)[1]
    model.metric = [metric.Accuracy()]
    assert model.train(x, y)[1][1] == {"accuracy": accuracy}
    model.metric += [metric.F1(average="micro"), top_score]
    expected = {"accuracy": accuracy, "f1": accuracy, "top_score": np.max(model.forward(False, x), axis=1).mean()}
    assert model.train(x, y)[1][1] == pytest.approx(expected)


@pytest.mark.parametrize("kind", [metric.MAE, metric.RMSE, metric.R2, metric.AUC, metric.F1, metric.IoU])
def test_callbacks_go_by_each_metrics_direction(kind, recwarn):
    (x, y), model, seen = points(), linear(), []
    model.metric, data = {"figure": kind(), "accuracy": metric.Accuracy()}, lambda: [(x, np.eye(3)[y])]
    if kind in (metric.MAE, metric.RMSE, metric.R2):
        model.loss = loss.SquaredError()
    sgd = trainer_of(model)
    sgd.train(data, 6, callbacks=[callback.EarlyStopping("figure", 4)], event_handler=seen.append)
    assert sgd.step == 6 and not recwarn
    assert (seen[-1].metrics["figure"] > seen[3].metrics["figure"]) == kind.higher_is_better


def test_the_metrics_of_a_pass_are_exact_across_a_resume(tmp_path):
    def new_trainer():
        model = linear()
        model.metric = {kind.__name__: kind() for kind in (metric.AUC, metric.F1, metric.R2, metric.RMSE, metric.MAE)}
        return trainer_of(model)

    def data():
        return [[(x, np.eye(3)[y]) for x, y in batch] for batch in point_batches()()]

    unbroken, first, second, ends = new_trainer(), new_trainer(), new_trainer(), []
    first.train(data, max_steps=5)
    first.save_checkpoint(tmp_path / "run")
    second.restore(tmp_path / "run")
    for sgd in unbroken, second:
        sgd.train(data, 1, (seen := []).append)
        ends.append(seen[-1].metrics)
    assert ends[0] == ends[1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: metric.F1().evaluate(np.ones(3), np.arange(3)), "from 0 to 1, got 2"),
        (lambda: metric.F1(average="binary").evaluate(np.eye(3), np.arange(3)), "for two classes"),
        (lambda: metric.AUC().evaluate(np.eye(3), np.arange(1, 4)), "AUC: labels"),
        (lambda: metric.R2().evaluate(np.eye(3), np.ones(3)), r"R2: y must be of x's shape \(3, 3\), got \(3,\)"),
        (lambda: metric.RMSE().forward(np.ones(3), np.ones(3)), "no value for each sample"),
        (lambda: metric.IoU(average="mean"), "average"),
        (lambda: net.FeedForwardNet(None, [metric.F1(), metric.F1()]), "different names, got f1, f1"),
        (lambda: net.FeedForwardNet(None, {"cost": metric.F1()}), "none of the logs' own"),
        (lambda: net.FeedForwardNet(None, [metric.F1]), "an instance of metric.Metric"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(errors.SingaError, match=message):
        mistake()


@pytest.mark.parametrize("kind", [metric.BinaryAccuracy, lambda: metric.Precision(1), lambda: metric.Recall(1)])
def test_a_metric_that_refuses_class_indices_does_not_ask_for_them(kind):
    with pytest.raises(errors.ShapeError, match=r"\(4, 2\).*got \(4,\)") as caught:
        kind().evaluate(np.zeros((4, 2)), np.array([0, 1, 0, 1]))
    assert "must be class indices" not in str(caught.value)
