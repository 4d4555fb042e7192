"""Where a net could guess or ignore something, it gives the right value or says what is wrong."""

import numpy as np
import pytest

from singa import attr, layer, loss, metric, net, ops, optimizer, tensor
from singa.errors import SingaError, StateError

close = np.testing.assert_allclose
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("f")


def chain(*layers, cost=None):
    model = net.FeedForwardNet(cost)
    for one in layers:
        model.add(one)
    return model


class Scaled(layer.Module):
    def __init__(self, name):
        super().__init__(name)
        self.inner = layer.Dense("inner", 3)

    def call(self, x):
        return ops.tanh(self.inner(x)) * 2


LAYERS = {
    "dense": (lambda: layer.Dense("a", 3), (4,)),
    "convolution": (lambda: layer.Conv2D("a", 3), (2, 5, 5)),
    "batch norm": (lambda: layer.BatchNormalization("a"), (3, 2, 2)),
    "max pooling": (lambda: layer.MaxPooling2D("a", 2, 2), (2, 4, 4)),
    "tanh": (lambda: layer.Activation("a", "tanh"), (4,)),
    "softmax": (lambda: layer.Softmax("a"), (4,)),
    "l2 norm": (lambda: layer.L2Norm("a", (4,)), (4,)),
    "lrn": (lambda: layer.LRN("a", 3, alpha=1), (4, 2, 2)),
    "module": (lambda: Scaled("a"), (4,)),
}


@pytest.fixture(params=LAYERS)
def case(request, host_engine):
    """A layer, an input, a gradient of the output, and what `backward` gives for these."""
    make, shape = LAYERS[request.param]
    one, x = make(), normal(3, *shape)
    if not one.has_setup:
        one.setup(shape)
    dy = normal(*one.forward(True, x).shape)
    return one, x, dy, flat(one.backward(True, dy))


def flat(gradients):
    return np.concatenate([np.array(one).ravel() for one in (gradients[0], *gradients[1])])


def test_backward_after_an_evaluation_forward(case):
    one, x, dy, _ = case
    one.forward(True, x)
    one.forward(False, 2 * x)
    with pytest.warns(UserWarning, match="evaluation"):
        one.backward(True, dy)


def test_a_second_backward_after_two_forwards(case):
    one, x, dy, right = case
    one.forward(True, x)
    one.forward(True, 2 * x)
    one.backward(True, dy)
    if isinstance(one, layer.Activation | layer.BatchNormalization | layer.LRN | layer.Softmax):
        close(flat(one.backward(True, dy)), right, atol=1e-5)
    else:
        with pytest.warns(UserWarning, match="not for the one before"):
            one.backward(True, dy)


@pytest.mark.parametrize("wrap", [tensor.from_numpy, tensor.from_dlpack, np.asarray])
def test_writes_between_forward_and_backward_change_no_gradient(case, wrap):
    one, x, dy, right = case
    given = wrap(x.copy())
    y = one.forward(True, given)
    given *= 3
    y *= 0
    for value in one.param_values():
        value += 1
    close(flat(one.backward(True, dy)), right, atol=1e-5)


def test_a_write_to_the_source_of_a_dlpack_input_changes_no_gradient(case):
    one, x, dy, right = case
    one.forward(True, tensor.from_dlpack(source := x.copy()))
    source *= 3
    close(flat(one.backward(True, dy)), right, atol=1e-5)


@pytest.mark.parametrize("between", ["predict", "evaluate", "update", "dlpack"])
def test_the_backward_of_a_net_uses_its_training_forward(between, host_engine, recwarn):
    model = chain(layer.Dense("a", 5, input_sample_shape=(4,)), layer.Dense("b", 3), cost=loss.SquaredError())
    x, dy = normal(2, 4), normal(2, 3)

    def gradients():
        return np.concatenate([np.array(one).ravel() for visited in model.backward(dy) for one in visited[2]])

    model.forward(True, x)
    right = gradients()
    model.forward(True, x)
    if between == "update":
        values = model.named_parameters()
        optimizer.SGD(lr=1).update(values, {name: value.clone() for name, value in values.items()})
    elif between == "dlpack":
        np.from_dlpack(model.param_values()[2])[:] = 7
    else:
        model.predict(2 * x) if between == "predict" else model.evaluate(2 * x, dy)
    close(gradients(), right, atol=1e-6)


@pytest.mark.parametrize("cost", [loss.SoftmaxCrossEntropy, loss.SigmoidCrossEntropy, loss.SquaredError])
def test_the_backward_of_a_loss_uses_its_training_forward(cost, host_engine):
    cost, x, y = cost(), normal(2, 3), np.eye(3, dtype="f")[:2]
    cost.forward(True, x, y)
    right = np.array(cost.backward())
    cost.forward(True, tensor.from_dlpack(scores := x.copy()), targets := y.copy())
    scores *= 2
    targets[:] = y[::-1]
    close(cost.backward(), right)
    cost.forward(False, scores, targets)
    with pytest.warns(UserWarning, match="evaluation"):
        cost.backward()


def test_backward_with_no_training_forward():
    one = layer.Dense("a", 3, input_sample_shape=(4,))
    one.forward(False, normal(2, 4))
    with pytest.raises(StateError, match="forward"):
        one.backward(True, normal(2, 3))


@pytest.mark.parametrize("labels", [lambda y: y, lambda y: y[:, None], lambda y: np.eye(3)[y].transpose(0, 3, 1, 2)])
def test_scores_for_each_pixel(labels, host_engine):
    torch = pytest.importorskip("torch")
    x, y = normal(2, 3, 4, 5), rng.integers(3, size=(2, 4, 5))
    cost = loss.SoftmaxCrossEntropy(per_pixel=True)
    scores = torch.tensor(x, requires_grad=True)
    (right := torch.nn.functional.cross_entropy(scores, torch.tensor(y))).backward()
    model = chain(layer.Dummy("a", (3, 4, 5)), cost=cost)
    model.metric = metric.Accuracy()
    close(model.evaluate(x, labels(y)), (right.item(), (x.argmax(1) == y).mean()), 1e-5)
    close(model.predict(x), scores.softmax(1).detach(), 1e-5)
    close(ops.grad(lambda x: cost(x, labels(y)))(x), scores.grad, atol=1e-7)


def test_one_softmax_over_a_whole_image_is_reported():
    model = chain(layer.Dummy("a", (3, 4, 5)), cost=loss.SoftmaxCrossEntropy())
    with pytest.warns(UserWarning, match="per_pixel"):
        model.predict(normal(2, 3, 4, 5))
    with pytest.warns(UserWarning, match="softmax"):
        chain(layer.Dummy("a", (3, 4, 5))).predict(normal(2, 3, 4, 5))
    model.evaluate(normal(2, 3, 4, 5), np.zeros((2, 4, 5), int))
    close(np.sum(np.array(model.predict(normal(2, 3, 4, 5))), axis=1), 1, 1e-5)


@pytest.mark.parametrize("targets", [np.uint8([[255], [0]]), np.float32([[1], [-1]]), np.int64([[1], [2]])])
def test_sigmoid_targets_that_are_no_probabilities(targets, host_engine):
    model = chain(layer.Dense("a", 1, input_sample_shape=(4,)), cost=loss.SigmoidCrossEntropy())
    for _ in range(3):
        model.train(normal(2, 4), np.zeros_like(targets))
    with pytest.warns(UserWarning, match="from 0 to 1"):
        model.train(normal(2, 4), targets)


@pytest.mark.parametrize("targets", [[[1, -1, 0]], [[0, 0, 0]]])
def test_softmax_targets_that_are_no_distribution(targets):
    with pytest.raises(SingaError):
        loss.SoftmaxCrossEntropy().evaluate(False, normal(1, 3), np.float32(targets))


@pytest.mark.parametrize("cost", [None, loss.SoftmaxCrossEntropy()])
def test_a_softmax_over_one_output_is_reported(cost):
    model = chain(layer.Dense("a", 1, input_sample_shape=(4,)), cost=cost)
    with pytest.warns(UserWarning, match="softmax"):
        model.predict(normal(5, 4))


def test_batch_norms_that_share_parameters_but_not_statistics():
    model = net.FeedForwardNet(loss.SquaredError())
    shared = {"param_attr": attr.ParamAttr(name="g"), "bias_attr": attr.ParamAttr(name="b")}
    model.add(layer.BatchNormalization("A", input_sample_shape=(2, 3, 3), **shared))
    with pytest.warns(UserWarning, match="B shares parameters with A.*statistics"):
        model.add(layer.BatchNormalization("B", **shared))


@pytest.mark.parametrize("base", [layer.Layer, layer.Module])
@pytest.mark.parametrize("own_constructor", [False, True])
def test_a_layer_of_ones_own_takes_input_sample_shape(base, own_constructor):
    class Mine(base):
        if own_constructor:

            def __init__(self, name, factor=2, **more):
                super().__init__(name, **more)
                self.factor = factor

        def setup(self, shape):
            self.shape, self.has_setup = (shape[0] * getattr(self, "factor", 2),), True

        def get_output_sample_shape(self):
            return self.shape

    model = chain(Mine("mine", input_sample_shape=(4,)), layer.Dense("fc", 3))
    assert model.named_parameters()["fc/weight"].shape == (8, 3)


@pytest.mark.parametrize("value", [0, 1, -2])
def test_the_truth_of_a_tensor(value):
    one = tensor.from_numpy(np.float32([[value]]))
    assert (bool(one), bool(one > 0), bool(one <= 0)) == (bool(value), value > 0, value <= 0)
    with pytest.warns(UserWarning, match="np.any or np.all"):
        bool(tensor.from_numpy(normal(3)) > 5)


@pytest.mark.parametrize(("own", "given"), [((3, 2), (2, 3)), ((4, 2, 3), (4, 3, 2)), ((8, 27), (3, 3, 3, 8))])
def test_a_copy_from_another_layout_is_reported(own, given):
    with pytest.warns(UserWarning, match="transpose"):
        tensor.Tensor(own).copy_from_numpy(normal(*given))


@pytest.mark.parametrize(("own", "given"), [((3, 2), (6,)), ((8, 27), (8, 3, 3, 3)), ((5,), (1, 5))])
@pytest.mark.filterwarnings("error")
def test_a_copy_that_only_joins_axes_is_quiet(own, given):
    (one := tensor.Tensor(own)).copy_from_numpy(values := normal(*given))
    close(one, values.reshape(own))


def test_the_argument_names_of_singas_manual_are_accepted(host_engine):
    x, image = normal(2, 4), (3, 5, 5)
    for one in layer.Conv2D("a", 2), layer.Pooling2D("a", 0), layer.MaxPooling2D("a"), layer.AvgPooling2D("a"):
        one.setup(in_shape=image)
        assert one.has_setup
    merge, split, dummy = layer.Merge("a"), layer.Split("a", 2), layer.Dummy("a")
    merge.setup(in_shape=(4,)), split.setup(in_shape=(4,)), dummy.setup(input_sample_shape=(4,))
    close(dummy.forward(flag=None, x=x), x)
    close(dummy.backward(falg="unused", dy=x)[0], x)
    close(merge.forward(flag="unused", inputs=[x, x]), 2 * x)
    close(merge.backward(flag=None, grad=x)[0], [x, x])
    close(split.forward(flag=None, input=x), [x, x])
    close(split.backward(flag=None, grads=[x, x])[0], 2 * x)
    close(layer.Concat("a", 1, [(4,), (4,)]).forward(flag=True, inputs=[x, x]), np.hstack([x, x]))
    cut = layer.Slice("a", 1, [1], (4,))
    close(cut.backward(flag=None, grads=cut.forward(flag=True, x=x))[0], x)
    norm = layer.L2Norm("a", (4,))
    close(norm.forward(is_train=True, x=x), x / np.linalg.norm(x, axis=1, keepdims=True), 1e-5)
    close(norm.backward(is_train=True, dy=x)[0], 0, atol=1e-5)
    rnn = layer.RNN("a", 4, "tanh", input_sample_shape=(4,))
    outputs = rnn.forward(flag=True, inputs=[x, x, tensor.Tensor()])
    assert len(rnn.backward(flag=True, grad=outputs)[0]) == 3
    with pytest.raises(TypeError):
        merge.forward(True, [x, x], inputs=[x, x])


def test_the_outputs_of_split_are_copies(host_engine):
    given = tensor.from_numpy(x := normal(2, 4))
    first, second, third = layer.Split("a", 3, (4,)).forward(False, given)
    np.from_dlpack(first)[:] = 0
    given *= 2
    third += 1
    close(second, x)
