"""Building nets, and routing values and gradients through them."""

import copy
import pickle

import numpy as np
import pytest

from singa import attr, errors, layer, loss, metric, net, tensor
from support.oracle import assert_close, leaf, normal

X, Y = normal(4, 6), np.array([0, 2, 1, 2])


class Scale(layer.Layer):
    """A user's layer with a parameter."""

    def setup(self, shape):
        self.shape, self.has_setup = shape, True
        self.factor = self.add_parameter("factor", shape, {"init": "constant", "value": 2})

    def get_output_sample_shape(self):
        return self.shape

    def forward(self, flag, x):
        self.x, y = x, x.clone()
        y.mult_row(self.factor)
        return y

    def backward(self, flag, dy):
        dx = dy.clone()
        dx.mult_row(self.factor)
        return dx, [tensor.sum(dy * self.x, 0)]


def branching():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    model.add(layer.Dense("in", 6, input_sample_shape=(6,), param_attr=attr.ParamAttr("tied")))
    cut = model.add(layer.Slice("cut", 1, [2]))
    left, right = model.add(layer.Activation("left", "tanh"), cut), model.add(Scale("right"), cut)
    joined = model.add(layer.Concat("join", 1), [right, left])
    again = model.add(layer.Dense("again", 6, param_attr=attr.ParamAttr("tied")))
    model.add(layer.Dense("aux", 2))
    model.add(layer.Merge("sum"), [joined, again, again])
    model.add(layer.Dense("out", 3))
    return model


def branching_in_pytorch(model):
    torch = pytest.importorskip("torch")
    p = dict(zip(model.param_names(), map(leaf, model.param_values()), strict=True))
    first = torch.tensor(X).double() @ p["tied"] + p["in/bias"]
    joined = torch.cat([first[:, 2:] * p["right/factor"], first[:, :2].tanh()], 1)
    scores = (joined + 2 * (joined @ p["tied"] + p["again/bias"])) @ p["out/weight"] + p["out/bias"]
    cost = torch.nn.functional.cross_entropy(scores, torch.tensor(Y))
    cost.backward()
    return scores, cost, {name: value.grad for name, value in p.items() if value.grad is not None}


def assert_gradients(found, wanted):
    found = {name: gradient for name, gradient in found if not gradient.is_empty()}
    assert found.keys() == wanted.keys()
    for name, gradient in found.items():
        assert_close(gradient, wanted[name])


def test_branches_fan_out_sharing_and_a_users_layer(host_engine):
    model = branching()
    scores, cost, wanted = branching_in_pytorch(model)
    gradients, (got_cost, accuracy) = model.train(X, Y)
    assert model.param_names().count("tied") == 1
    assert_gradients(zip(model.param_names(), gradients, strict=True), wanted)
    assert_close(got_cost, cost)
    assert accuracy == np.mean(scores.argmax(1).numpy() == Y)
    assert model.evaluate(X, Y) == pytest.approx((got_cost, accuracy))
    assert_close(model.predict(X), scores.softmax(1))


def test_passes_by_hand(host_engine):
    model = branching()
    wanted = branching_in_pytorch(model)[2]
    outputs = model.forward(net.kTrain, X, ["cut"])
    assert (list(outputs), len(outputs["cut"])) == (["cut", "aux", "out"], 2)
    model.loss.forward(True, outputs["out"], Y)
    visits = list(model.backward(model.loss.backward() / 4, ["in", "join"]))
    assert len(visits) == len(model.layers)
    assert_gradients([pair for names, _, found, _ in visits for pair in zip(names, found, strict=True)], wanted)
    assert (visits[-1][3]["in"].shape, [dx.shape for dx in visits[-1][3]["join"]]) == ((4, 6), [(4, 4), (4, 2)])


def test_freeze_evaluates_what_comes_before_and_stops_there():
    model = net.FeedForwardNet()
    model.add(layer.Dropout("drop", 0.9, (6,)))
    model.add(layer.Dense("fc", 2))
    y = model.forward(True, X, freeze="fc")
    assert_close(y, model.forward(False, X))
    assert [names for names, *_ in model.backward(y, freeze="fc")] == [["fc/weight", "fc/bias"]]


def test_several_inputs():
    model = net.FeedForwardNet(loss.SquaredError())
    a, b = model.add(layer.Dummy("a", (6,))), model.add(layer.Dummy("b", (6,)), [])
    model.add(layer.Merge("sum"), [a, b])
    assert model.train({"a": X, "b": X}, 2 * X) == ([], (0, None))
    assert_close(model.predict({"b": X, "a": X}), 2 * X)
    with pytest.raises(errors.ArgumentError, match="nothing for b"):
        model.predict(X)


@pytest.mark.parametrize(
    ("criterion", "last", "want"),
    [
        (None, None, "softmax"),
        (loss.SoftmaxCrossEntropy(), layer.Softmax, "softmax"),
        (loss.SigmoidCrossEntropy(), None, "sigmoid"),
        (loss.SigmoidCrossEntropy(), lambda name: layer.Activation(name, "sigmoid"), "sigmoid"),
    ],
)
def test_predict_applies_the_link_once(criterion, last, want):
    model = net.FeedForwardNet(criterion)
    model.add(layer.Dummy("in", (6,)))
    model.add((last or layer.Dummy)("last"))
    model.add(layer.Dummy("out"))
    assert_close(model.predict(X), getattr(tensor, want)(X))


def test_a_users_loss_metric_and_subclass_are_called():
    class Doubled(layer.Dense):
        def forward(self, flag, x):
            return super().forward(flag, x) * 2

        def backward(self, flag, dy):
            return super().backward(flag, dy * 2)

    class Absolute(loss.Loss):
        def forward(self, flag, x, y):
            self.difference = x - y
            return tensor.sum(tensor.abs(self.difference), 1)

        def backward(self):
            return tensor.sign(self.difference)

    class Largest(metric.Metric):
        def forward(self, x, y):
            return tensor.from_numpy(np.asarray(x).max(1))

    model = net.FeedForwardNet(Absolute(), Largest())
    model.add(Doubled("fc", 1, W_specs={"init": "constant", "value": 1}, input_sample_shape=(2,)))
    model.add(layer.Activation("relu"))
    (dw, db), result = model.train(np.array([[1.0, 2], [3, 4]]), np.zeros((2, 1)))
    assert (result, np.asarray(dw).tolist(), db.l1()) == ((10, 10), [[4], [6]], 2)


def test_lengths_travel_from_ids_to_the_loss(host_engine):
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    model.add(layer.Dummy("ids", (None,)))
    embedded = model.add(layer.Embedding("embed", 9, 4))
    recurrent = model.add(layer.GRU("gru", 3, bidirectional=True))
    model.add(layer.Concat("join", -1), [embedded, recurrent])
    model.add(layer.Activation("tanh", "tanh"))
    model.add(layer.Dense("out", 9))
    ids, labels = [[1, 2], [3, 4, 5, 6], [7]], [[2, 3], [4, 5, 6, 7], [8]]
    gradients, (cost, _) = model.train(tensor.from_sequences(ids), np.asarray(tensor.from_sequences(labels)))
    alone = [(len(x) / 7, *model.train(np.array([x]), np.array([y]))) for x, y in zip(ids, labels, strict=True)]
    assert_close(cost, sum(share * result[0] for share, _, result in alone))
    for index, gradient in enumerate(gradients):
        assert_close(gradient, sum(share * np.asarray(found[index]) for share, found, _ in alone))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_keeps_its_sharing_and_leaves_the_original(duplicate):
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    model.add(layer.Dense("a", 6, input_sample_shape=(6,), W_specs={"name": "w"}))
    model.add(layer.Dense("b", 6, W_specs={"name": "w"}))
    cost = model.train(X, Y)[1][0]
    twin = duplicate(model)
    assert twin.train(X, Y)[1][0] == cost
    twin.param_values()[0].set_value(0)
    assert twin.layers[1].param_values()[0].l1() == 0
    assert model.train(X, Y)[1][0] == cost


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m.add(layer.Dummy("in")), "already has a layer called 'in'"),
        (lambda m: m.add(layer.Dense("d", 2), []), "needs an input_sample_shape"),
        (lambda m: m.add(layer.Dense("d", 2), layer.Dummy("stranger", (3,))), "not in this net"),
        (lambda m: m.add(layer.Dense("d", 2), m.layers[1]), "all 2 outputs of cut"),
        (lambda m: m.add(layer.Dense("d", 2), m.layers[-2:]), "takes one input, got 2"),
        (lambda m: m.add(layer.Dense("d", 2, input_sample_shape=(9,))), r"d: expected an input of shape \(N, 9\)"),
        (lambda m: m.add(layer.Merge("m")), "two or more"),
        (lambda m: m.add(layer.Dense("d", 2, W_specs={"name": "tied"})), r"need shapes \(3, 2\) and \(6, 6\)"),
        (lambda m: m.add(layer.Dense("d", 6, W_specs={"name": "tied", "lr_mult": 2}), m.layers[0]), "on lr_mult"),
        (lambda m: m.forward(True, X, ["ou"]), "Did you mean 'out'"),
        (lambda m: m.forward(True, {"out": X}), "fed by other layers"),
        (lambda m: m.backward(X), "earlier forward"),
    ],
)
def test_misuse_is_named_and_leaves_the_net_whole(misuse, message):
    model = branching()
    before = model.summary(), model.evaluate(X, Y)
    with pytest.raises(errors.SingaError, match=message):
        misuse(model)
    assert (model.summary(), model.evaluate(X, Y)) == before


def test_topo_sort_sorts():
    model = branching()
    assert model.topo_sort(model.layers, model.src_of_layer) == model.layers
    order = model.topo_sort(model.layers[::-1], model.src_of_layer)
    assert all(order.index(src) < order.index(item) for item in order for src in model.src_of_layer[item.name])


def test_it_is_quiet_unless_verbose(capsys, monkeypatch):
    model = branching()
    model.train(X, Y)
    assert not capsys.readouterr().out
    monkeypatch.setattr(net, "verbose", True)
    model.train(X, Y)
    printed = capsys.readouterr().out
    assert "right+left-->join: " in printed
    assert "out-->sum: " in printed


def chain(*layers, criterion=None):
    model = net.FeedForwardNet(criterion or loss.SoftmaxCrossEntropy())
    for item in layers:
        model.add(item)
    return model


class Half(layer.Dummy):
    """It works in place, and tests its flag as a bool."""

    def forward(self, flag, x):
        self.trained = bool(flag)
        x *= 0.5
        return x

    def backward(self, flag, dy):
        dy *= 0.5
        return dy, []


def test_a_users_layer_that_works_in_place_harms_no_other_branch():
    model = chain(layer.Dense("a", 6, input_sample_shape=(6,)), Half("half"), criterion=loss.SquaredError())
    model.add(layer.Merge("sum"), model.layers[:2])
    y = np.asarray(model.layers[0].forward(False, X))
    assert_close(model.train(X, X * 0)[0][1], 1.5 * 1.5 * y.mean(0))
    model.forward(False, X)
    assert not model.layers[1].trained


def test_lengths_never_outlive_their_axis():
    model = chain(layer.Dense("d", 2, input_sample_shape=(50,)), layer.Reshape("r", (2, 1)), layer.LSTM("l", 3))
    assert model.forward(False, tensor.from_numpy(normal(2, 50), lengths=[50, 49])).lengths is None


def test_a_layer_that_ignores_lengths_says_so_and_hands_them_on():
    model = chain(layer.Embedding("e", 9, 4, input_sample_shape=(3,)), layer.Conv1D("c", 4, data_format="NHWC"))
    with pytest.warns(UserWarning, match="c: Conv1D ignores lengths"):
        assert model.forward(False, tensor.from_sequences([[1, 2, 3], [1]])).lengths.tolist() == [3, 1]


def test_one_image_is_a_batch_of_one():
    model = chain(layer.Conv2D("c", 4, input_sample_shape=(3, 5, 5)), layer.AvgPooling2D("p", global_pooling=True))
    x = normal(1, 3, 5, 5)
    assert_close(model.predict(x[0]), np.asarray(model.predict(x))[0])
    assert model.train(x[0], Y[1])[1] == model.train(x, Y[1:2])[1]


def test_backward_may_repeat_and_keeps_to_its_own_forward():
    model = chain(layer.Dense("a", 8, input_sample_shape=(6,)), layer.Activation("r"), layer.Concat("c", 1))
    model.forward(True, -X)
    y = model.forward(True, X)
    model.layers[0].forward(True, -X)
    for _ in range(2):
        assert_close(list(model.backward(y))[-1][2][0], X.T @ np.asarray(y))


def test_a_renamed_copy_does_not_lose_its_weights_to_the_original():
    first = layer.Dense("a", 6, input_sample_shape=(6,))
    second = copy.deepcopy(first)
    second.name = "b"
    with pytest.raises(errors.ArgumentError, match="renamed copy"):
        chain(first, second)
