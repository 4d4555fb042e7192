"""Layers that are called on arrays, and Modules."""

import copy
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest

import singa
from singa import attr, errors, layer, loss, metric, net, ops, optimizer, tensor, zoo
from singa.testing import check_gradients
from support import engines
from support.graphs import InPlaceScale
from support.oracle import assert_close, leaf, normal

X, Y = normal(4, 6), np.array([0, 2, 1, 2])


class Block(layer.Module):
    def __init__(self, name, width=6):
        super().__init__(name)
        self.up, self.down = layer.Dense("up", 2 * width), layer.Dense("down", width)
        self.gain = self.add_parameter("gain", (width,), {"init": "uniform", "low": 1, "high": 2})

    def call(self, x):
        return x + self.gain * self.down(ops.gelu(self.up(x)))


class Noisy(layer.Module):
    def __init__(self, name):
        super().__init__(name)
        self.parts = {"first": [layer.Dense("fc", 5), layer.BatchNormalization("norm")], "drop": layer.Dropout("drop")}

    def call(self, x):
        for part in self.parts["first"]:
            x = part(x)
        return self.parts["drop"](ops.relu(x))


def block_in_pytorch(p, x, prefix="block"):
    torch = pytest.importorskip("torch")
    hidden = torch.nn.functional.gelu(x @ p[f"{prefix}/up/weight"] + p[f"{prefix}/up/bias"])
    return x + p[f"{prefix}/gain"] * (hidden @ p[f"{prefix}/down/weight"] + p[f"{prefix}/down/bias"])


def leaves(values):
    return {name: leaf(value) for name, value in values.items()}


def started(model, *inputs):
    model(*(inputs or [X]))
    return model, model.named_parameters()


@pytest.mark.parametrize("wrap", [lambda f: f, ops.compile])
def test_a_module_that_is_used_twice_sums_its_gradients(host_engine, wrap):
    model, values = started(Block("block"))
    cost, gradients = wrap(ops.value_and_grad(lambda x: ops.mean(model(model(x)) ** 2), values))(X)
    p = leaves(values)
    want = (block_in_pytorch(p, block_in_pytorch(p, leaf(X))) ** 2).mean()
    want.backward()
    assert list(gradients) == [f"block/{name}" for name in ("gain", "up/weight", "up/bias", "down/weight", "down/bias")]
    assert_close(cost, want)
    for name, gradient in gradients.items():
        assert_close(gradient, p[name].grad)


def trained(wrap, steps=4):
    singa.seed(0)
    (model, values), adam = started(Noisy("noisy")), optimizer.Adam(lr=0.1, weight_decay=0.1)
    step = wrap(ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), values))
    for size in [4, 3] * steps:
        adam.update(values, step(X[:size], Y[:size])[1])
    return [tensor.to_numpy(value) for value in values.values()]


def test_compiling_keeps_the_bits_of_dropout_and_batch_norm(host_engine):
    for compiled, plain in zip(trained(ops.compile), trained(lambda f: f), strict=True):
        np.testing.assert_array_equal(compiled, plain)


def test_a_module_trains_as_the_same_net_does(host_engine):
    model, values = started(Noisy("noisy"))
    singa.seed(0)
    layer.Layer("takes the module's stream")
    twin = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    for item in layer.Dense("fc", 5, input_sample_shape=(6,)), layer.BatchNormalization("norm"), layer.Dropout("drop"):
        twin.add(item)
    twin.layers[-1].p = model.parts["drop"].p = 0
    twin.add(layer.Activation("relu"))
    cost, gradients = ops.value_and_grad(lambda: ops.cross_entropy(model(X), Y), values)()
    wanted, (want, _) = twin.train(X, Y)
    assert float(cost) == pytest.approx(want)
    for got, expected in zip([*gradients.values(), *values.values()], wanted + twin.param_values(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_when_layers_run_in_training_mode():
    seen = []

    class Probe(layer.Module):
        def call(self, x):
            seen.append(self.training)
            return x

    class Outer(layer.Module):
        def call(self, x):
            return probe(x) + probe(x, training=False)

    probe, outer, (dense, values) = Probe("probe"), Outer("outer"), started(layer.Dense("fc", 1))
    outer(X), outer(X, training=True)
    ops.grad(lambda: ops.sum(dense(outer(X))), values)()
    ops.grad(lambda x: ops.sum(outer(x)))(X)
    assert seen == [False, False, True, False, True, False, False, False]


def test_saliency_in_evaluation_mode_changes_nothing(host_engine):
    torch = pytest.importorskip("torch")
    model = net.FeedForwardNet()
    for item in (
        layer.Conv2D("c", 4, input_sample_shape=(3, 5, 5)),
        layer.BatchNormalization("n"),
        layer.Activation("r"),
    ):
        model.add(item)
    x = normal(2, 3, 5, 5)
    model.forward(True, x)
    before = [tensor.to_numpy(value) for value in model.param_values()]
    found = ops.grad(lambda x: ops.sum(model(x) ** 2))(x)
    weight, bias, gamma, beta, mean, var = (torch.tensor(array).double() for array in before)
    y = torch.nn.functional.conv2d(source := leaf(x), weight.reshape(4, 3, 3, 3), bias, padding=1)
    (torch.nn.functional.batch_norm(y, mean, var, gamma, beta).relu() ** 2).sum().backward()
    assert_close(found, source.grad)
    for value, earlier in zip(model.param_values(), before, strict=True):
        np.testing.assert_array_equal(value, earlier)


def test_a_batch_norm_that_is_called_twice_updates_twice(host_engine):
    class Siamese(layer.Module):
        def call(self, a, b):
            return ops.relu(norm(a) + norm(b))

    norm, twin = layer.BatchNormalization("norm"), layer.BatchNormalization("twin", input_sample_shape=(6,))
    y = Siamese("both")(X, X * 2 + 3, training=True)
    assert_close(y, np.maximum(np.asarray(twin.forward(True, X) + twin.forward(True, X * 2 + 3)), 0))
    for value, want in zip(norm.param_values(), twin.param_values(), strict=True):
        assert_close(value, want)


def test_a_module_in_a_net_and_by_hand(host_engine):
    torch = pytest.importorskip("torch")
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    model.add(layer.Dummy("in", (6,)))
    block = model.add(Block("block"))
    assert [spec.name for spec in model.param_specs()] == model.param_names() == block.param_names()
    gradients, p = model.train(X, Y)[0], leaves(model.named_parameters())
    torch.nn.functional.cross_entropy(block_in_pytorch(p, leaf(X)), torch.tensor(Y)).backward()
    for gradient, want in zip(gradients, p.values(), strict=True):
        assert_close(gradient, want.grad)
    check_gradients(block, X)
    model.param_specs()[1].is_static = True
    assert model.train(X, Y)[0][1].is_empty()


def test_a_net_is_a_child_like_any_other():
    class Pair(layer.Module):
        def __init__(self):
            super().__init__("pair")
            self.towers = [zoo.mlp(input_shape=(6,), hidden=[], classes=2) for _ in range(2)]

        def call(self, x):
            return self.towers[0](x) * self.towers[1](x)

    model, values = started(Pair())
    assert [name.split("/")[:2] for name in values] == [["pair", f"towers.{index}"] for index in (0, 0, 1, 1)]
    gradients = ops.grad(lambda: ops.sum(model(X)), values)()
    assert_close(list(gradients.values())[1], np.asarray(model.towers[1](X)).sum(0))


def test_a_layer_with_its_own_backward_may_be_called_twice():
    scale, values = started(InPlaceScale("scale"))
    factor = np.asarray(values["scale/factor"])
    gradient = ops.grad(lambda x: ops.sum(scale(scale(x) + 1)), values)
    assert_close(gradient(X)["scale/factor"], (2 * X * factor + 1).sum(0))
    with pytest.warns(UserWarning, match="scale has a forward pass of its own"):
        assert_close(ops.compile(gradient)(X)["scale/factor"], (2 * X * factor + 1).sum(0))


def test_second_derivatives_go_through_dense_and_activations_and_no_further(host_engine):
    torch = pytest.importorskip("torch")
    hidden, act, out = layer.Dense("a", 5), layer.Activation("t", "tanh"), layer.Dense("b", 1)
    out(act(hidden(X)))
    values = hidden.named_parameters() | out.named_parameters()
    slope = ops.grad(lambda x: ops.sum(out(act(hidden(x)))))
    gradients, p, x = ops.grad(lambda: ops.sum(slope(X) ** 2), values)(), leaves(values), leaf(X)
    y = (x @ p["a/weight"] + p["a/bias"]).tanh() @ p["b/weight"]
    (torch.autograd.grad(y.sum(), x, create_graph=True)[0] ** 2).sum().backward()
    for name in "a/weight", "a/bias", "b/weight":
        assert_close(gradients[name], p[name].grad)
    conv, values = started(layer.Conv2D("conv", 2), image := normal(1, 1, 3, 3))
    with pytest.raises(errors.UnsupportedError, match="conv: the backward pass of convolution has no gradient"):
        ops.grad(lambda: ops.sum(ops.grad(lambda x: ops.sum(conv(x) ** 2))(image)), values)()


def test_freezing_and_unfreezing_reach_a_compiled_step():
    model, values = started(Noisy("noisy"))
    step = ops.compile(ops.grad(lambda x: ops.sum(model(x) ** 2), values))

    def trained_names():
        mean = tensor.to_numpy(values["noisy/norm/mean"])
        names = [name.rpartition("/")[2] for name, gradient in step(X).items() if isinstance(gradient, ops.Array)]
        return names, (mean != np.asarray(values["noisy/norm/mean"])).any()

    assert trained_names() == (["weight", "bias", "gamma", "beta"], True)
    model.freeze()
    assert trained_names() == ([], False)
    model.unfreeze()
    assert trained_names() == (["weight", "bias", "gamma", "beta"], True)


def test_call_runs_at_every_step_unless_compiled_and_a_new_setting_is_seen():
    class Counting(layer.Module):
        calls, factor = 0, 2.0

        def call(self, x):
            self.calls += 1
            return x * self.factor

    model = net.FeedForwardNet(loss.SquaredError())
    model.add(layer.Dense("fc", 6, input_sample_shape=(6,)))
    counting = model.add(Counting("count"))
    counting.calls = 0
    model.train(X, X), model.train(X, X)
    compiled = ops.compile(counting)
    for size in 4, 2, 4, 2:
        compiled(X[:size])
    assert counting.calls == 4
    counting.factor = 3.0
    assert_close(compiled(X), 3 * X)


def test_layers_take_any_size_that_their_parameters_allow():
    conv, relu, dense = layer.Conv2D("conv", 4), layer.Activation("relu"), layer.Dense("fc", 2)
    for size in 5, 8:
        assert dense(relu(conv(normal(2, 3, size, 5)))).shape == (2, 4, size, 2)
    assert (dense(relu(normal(5))).shape, float(relu(np.float32(-1)))) == ((2,), 0)
    with pytest.raises(errors.ShapeError, match=r"conv: expected .*\(N, 3, 5, 5\), got \(2, 4, 5, 5\)"):
        conv(normal(2, 4, 5, 5))
    with pytest.raises(errors.ShapeError, match=r"fc: expected .*\(N, 5\), got \(4, 6\)"):
        dense(X)


def test_a_sparse_table_keeps_its_gradient_sparse():
    table = layer.Embedding("table", 1000, 3, param_attr=attr.ParamAttr(sparse_update=True))
    _, values = started(table, ids := np.array([[7, 2], [7, 9]]))
    before = tensor.to_numpy(values["table/weight"])
    for wrap in (lambda f: f), ops.compile:
        gradients = wrap(ops.grad(lambda ids: ops.sum(table(ids)) + ops.sum(table(ids[0])), values))(ids)
        optimizer.SGD(lr=1, weight_decay=0.5).update(values, gradients)
    assert np.flatnonzero((before != np.asarray(values["table/weight"])).any(1)).tolist() == [2, 7, 9]
    assert np.asarray(gradients["table/weight"])[[2, 7, 9], 0].tolist() == [2, 3, 1]


def test_results_keep_their_values_when_the_weights_change():
    class Showing(layer.Module):
        def __init__(self):
            super().__init__("show")
            self.weight = self.add_parameter("weight", (2, 3))

        def call(self, x):
            self.kept = self.weight.T
            return ops.reshape(self.weight, (6,)), ops.asarray(self.weight), ops.stop_gradient(self.weight)

    model = Showing()
    (weight,), results = model.param_values(), [*model(X), model.kept, *ops.compile(model)(X)]
    before = [np.array(result) for result in results]
    weight.set_value(7)
    for result, earlier in zip(results, before, strict=True):
        np.testing.assert_array_equal(result, earlier)
    assert float(model.weight[0, 0]) == 7


def test_a_step_copies_no_weights_and_leaves_nothing_for_the_cycle_collector():
    (model, values), sgd = started(Block("block")), optimizer.SGD(lr=0.1)
    address = np.asarray(values["block/gain"]).ctypes.data
    gc.disable()
    try:
        cost, gradients = ops.value_and_grad(lambda x: ops.mean(model(x)), values)(X)
        sgd.update(values, gradients)
        watcher = weakref.ref(np.asarray(gradients["block/up/weight"]).base)
        del cost, gradients
        assert watcher() is None
    finally:
        gc.enable()
    assert np.asarray(values["block/gain"]).ctypes.data == address


@pytest.mark.parametrize("use", [np.asarray, lambda w: w * 2, tensor.sum, lambda w: w.set_value(0)])
def test_a_parameter_that_leaves_the_graph_is_refused(use):
    model, values = started(Block("block"))
    with pytest.raises(errors.StateError, match=r"up/weight.*stop_gradient"):
        ops.grad(lambda: use(values["block/up/weight"]), values)()
    with pytest.raises(errors.StateError, match="stop_gradient"):
        ops.grad(lambda: model.up.forward(True, X), values)()


def test_a_call_that_fails_changes_nothing():
    model, values = started(Noisy("noisy"))
    twin = copy.deepcopy(model)
    with pytest.raises(errors.ArgumentError, match="labels"):
        ops.grad(lambda: ops.cross_entropy(print(y := model(X)) or y, Y + 9), values)()
    np.testing.assert_array_equal(model(X, training=True), twin(X, training=True))
    np.testing.assert_array_equal(model(X), twin(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_has_parameters_of_its_own(duplicate):
    model, _ = started(Block("block"))
    twin, want = duplicate(model), np.asarray(model(X))
    model.param_values()[0].set_value(0)
    np.testing.assert_array_equal(twin(X), want)
    assert_close(model(X), X)


@pytest.mark.filterwarnings("ignore::singa.errors.FallbackWarning")
def test_a_device_with_no_kernel_trains_a_module():
    want = trained(lambda f: f, steps=1)
    with engines.device_engine(), layer.using("acme"):
        for got, expected in zip(trained(ops.compile, steps=1), want, strict=True):
            assert_close(got, expected, 1e-4)


def test_the_summary_covers_children():
    with layer.using("singacpp"):
        model = Noisy("noisy")
        model(X, training=True)
    rows = {line.split()[0]: line for line in model.summary().splitlines()}
    assert list(rows) == ["layer", "noisy", "noisy/fc", "noisy/norm", "noisy/drop", "total"]
    assert rows["noisy/norm"].split(None, 1)[1].split() == [
        "(5,)",
        "20",
        "host",
        "singacpp_batchnorm",
        "(fused:",
        "batchnorm+relu)",
    ]
    assert rows["total"].split() == ["total", "55"]


def test_mistakes_in_a_module_are_named():
    class Twins(layer.Module):
        def __init__(self):
            super().__init__("twins")
            self.both = [layer.Dense("fc", 6, input_sample_shape=(6,)) for _ in range(2)]

        def forward(self, x):
            return x

    with pytest.raises(errors.ArgumentError, match="two parameters are called 'twins/fc/weight'"):
        Twins().named_parameters()
    with pytest.raises(errors.UnsupportedError, match="Twins must override call"):
        Twins()(X)


def test_a_loss_and_a_metric_may_be_functions(host_engine):
    def squared_error(scores, targets):
        return ops.sum((scores - targets) ** 2, axis=1) / 2

    mine = net.FeedForwardNet(squared_error, lambda scores, targets: np.abs(np.asarray(scores - targets)).max())
    mine.add(layer.Dense("fc", 6, input_sample_shape=(6,)))
    built_in = net.FeedForwardNet(loss.SquaredError())
    built_in.add(mine.layers[0])
    (gradients, (cost, largest)), (wanted, (want, _)) = mine.train(X, X), built_in.train(X, X)
    assert (cost, largest) == pytest.approx((want, abs(np.asarray(mine.predict(X)) - X).max()))
    assert_close(gradients[0], wanted[0])


@pytest.mark.parametrize("scale", [1, 3])
def test_the_built_in_losses_are_functions_with_their_true_gradients(host_engine, scale):
    torch, targets = pytest.importorskip("torch"), abs(np.tanh(X[::-1]))
    functional, wanted = torch.nn.functional, torch.tensor(targets).double()
    cases = [
        (
            loss.SoftmaxCrossEntropy(ignore_index=1),
            Y,
            lambda x: functional.cross_entropy(x, torch.tensor(Y), ignore_index=1),
        ),
        (loss.SigmoidCrossEntropy(), targets, lambda x: functional.binary_cross_entropy_with_logits(x, wanted)),
        (loss.SquaredError(), targets, lambda x: ((x - wanted) ** 2).sum(1).mean() / 2),
    ]
    for ours, y, theirs in cases:
        cost = (lambda x, ours=ours, y=y: ours(x, y)) if scale == 1 else (lambda x, ours=ours, y=y: 3 * ours(x, y))
        (first,) = torch.autograd.grad(want := scale * theirs(x := leaf(X)), x, create_graph=True)
        (second,) = torch.autograd.grad((first**2).sum(), x)
        value, gradient = ops.value_and_grad(cost)(X)
        assert_close(value, want), assert_close(gradient, first)
        assert_close(ops.grad(lambda x, cost=cost: ops.sum(ops.grad(cost)(x) ** 2))(X), second)
    assert float(metric.Accuracy()(X, Y)) == np.mean(X.argmax(1) == Y)


def test_lengths_pass_through_a_module(host_engine):
    class Tagger(layer.Module):
        def __init__(self):
            super().__init__("tagger")
            self.table, self.cells, self.block = (
                layer.Embedding("t", 9, 6),
                layer.GRU("g", 3, bidirectional=True),
                Block("b"),
            )

        def call(self, ids):
            return self.block(self.cells(ops.tanh(self.table(ids))))

    ids, model = [[1, 2, 3], [4]], Tagger()
    with warnings.catch_warnings(action="error"):
        cost = ops.cross_entropy(model(tensor.from_sequences(ids)), tensor.from_sequences(ids))
    assert_close(cost, sum(len(x) / 4 * float(ops.cross_entropy(model(np.array([x])), [x])) for x in ids))
