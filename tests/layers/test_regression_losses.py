"""MeanAbsoluteError and Huber, against PyTorch."""

import numpy as np
import pytest

from singa import layer, loss, net, ops, tensor
from support.oracle import assert_close, leaf, normal

F = pytest.importorskip("torch").nn.functional

LOSSES = [(loss.MeanAbsoluteError, F.l1_loss), (lambda: loss.Huber(0.7), lambda x, y: F.huber_loss(x, y, delta=0.7))]


@pytest.mark.parametrize("shape", [(5, 1), (4, 7), (2, 3, 4, 5)])
@pytest.mark.parametrize(("make", "function"), LOSSES)
def test_values_and_gradients(engine, make, function, shape):
    cost, x, y = make(), normal(*shape), normal(*shape, seed=1)
    y.flat[0], theirs = x.flat[0], leaf(x)  # at the kink
    (want := function(theirs, leaf(y))).backward()
    value, gradient = ops.value_and_grad(lambda x: cost(x, y))(x)
    assert_close(value, want)
    assert_close(gradient, theirs.grad)
    assert_close(cost.forward(True, x, y), [function(*map(leaf, pair)).item() for pair in zip(x, y, strict=True)])
    assert_close(cost.backward(), theirs.grad * len(x))
    assert cost.evaluate(False, x, y) == pytest.approx(want.item(), rel=1e-5)


@pytest.mark.parametrize(("make", "function"), LOSSES)
def test_the_padding_is_left_out(engine, make, function):
    cost, x, y, real = make(), normal(2, 3, 4), normal(2, 3, 4, seed=1), np.arange(3) < np.c_[[3, 1]]
    (want := function((theirs := leaf(x))[real], leaf(y)[real])).backward()
    y[~real], steps = np.nan, tensor.from_numpy(x, lengths=[3, 1])
    assert cost.evaluate(False, steps, y) == pytest.approx(want.item(), rel=1e-5)
    cost.forward(True, steps, y)
    assert_close(cost.backward(), theirs.grad * real.sum())


def test_a_changed_delta_reaches_a_replayed_net():
    model, x, y = net.FeedForwardNet(loss.Huber()), np.zeros((1, 1), "f4"), np.full((1, 1), 4, "f4")
    model.add(layer.Dense("fc", 1, input_sample_shape=(1,)))
    assert [model.train(x, y)[1][0] for _ in range(4)] == [3.5] * 4
    model.loss.delta = 2
    assert model.train(x, y)[1][0] == 6
