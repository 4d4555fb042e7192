"""Whole expressions: random ones, fused and unfused, and very long ones."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

from singa import graph, ops
from support.arrays import assert_same, broadcastable, strided, values

torch = pytest.importorskip("torch")

SHAPE = 3, 4, 4
STEPS = (
    lambda xp, a, b: a + b,
    lambda xp, a, b: a + b + a,
    lambda xp, a, b: a - 0.5 * b,
    lambda xp, a, b: xp.tanh(a * b),
    lambda xp, a, b: a / (1 + b * b),
    lambda xp, a, b: xp.relu(a),
    lambda xp, a, b: xp.relu(a + b),
    lambda xp, a, b: xp.sigmoid(a),
    lambda xp, a, b: xp.where(a > 0.123, b, xp.sin(a)),
    lambda xp, a, b: xp.broadcast_to(a, SHAPE).mT,
    lambda xp, a, b: xp.broadcast_to(a, SHAPE)[1:2, :, ::4],
    lambda xp, a, b: xp.broadcast_to(a, SHAPE)[:, [3, 0, 0, 1]],
    lambda xp, a, b: xp.broadcast_to(a, SHAPE) @ xp.broadcast_to(b, SHAPE) / 4,
    lambda xp, a, b: xp.softmax(a[None], axis=-1)[0],
    lambda xp, a, b: xp.mean(a[None], axis=-1, keepdims=True)[0],
    lambda xp, a, b: xp.mean(a),
)


def expression(rng, inputs, length):
    """``f(xp, arrays) -> (cost, some values on the way)``. Each step reads two earlier results."""
    steps = [
        (STEPS[rng.integers(len(STEPS))], *rng.integers(max(0, n - 12), n, 2)) for n in range(inputs, inputs + length)
    ]
    kept = rng.permutation(length)[: 1 + length // 4] + inputs

    def f(xp, arrays):
        results = list(arrays)
        for step, a, b in steps:
            results.append(step(xp, results[a], results[b]))
        return sum(xp.mean(xp.sin(results[at])) for at in kept) + sum(map(xp.mean, arrays)), [
            results[at] for at in kept
        ]

    return f


def test_random_expressions(engine):
    rng = np.random.default_rng(0)
    for length in [6] if engine == "singacl" else [3, 6, 12, 25, 50] * 4:
        arrays = [values(rng, broadcastable(rng, SHAPE)) for _ in range(3)]
        f, leaves = expression(rng, 3, length), [torch.tensor(x, requires_grad=True) for x in arrays]
        cost, kept = f(torch, leaves)
        expected = [y.detach() for y in (cost, *kept, *torch.autograd.grad(cost, leaves))]
        given = [strided(rng, x) for x in arrays]
        fused = ops.value_and_grad(lambda arrays, f=f: f(ops, arrays), has_aux=True)
        for results in f(ops, given), fused(given), ops.compile(fused)(given):
            for found, wanted in zip(graph.arrays_in(results), expected, strict=False):
                assert_same(found, wanted, 1e-4)


def test_runs_beyond_the_limits_of_one_kernel(host_engine):
    arrays = list(values(np.random.default_rng(0), (40, 5)))

    def f(xp, arrays):
        products = [x * (index + 0.5) for index, x in enumerate(arrays)]
        return xp.sum(xp.sin(sum(products) / 100) + sum(xp.cos(y / 50) for y in products))

    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    for found, expected in zip(
        ops.grad(lambda xs: f(ops, xs))(arrays), torch.autograd.grad(f(torch, leaves), leaves), strict=True
    ):
        assert_same(found, expected, 1e-4)


def chain(x, length):
    for _ in range(length // 2):
        x = 1.0 - x * 1.0
    return x


def python_calls(f):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        f()
    finally:
        sys.setprofile(None)
    return count


def test_the_work_on_a_chain_is_linear():
    short, long = (python_calls(lambda n=n: ops.grad(chain)(0.25, n)) for n in (500, 4000))
    assert long < 8.5 * short


@pytest.mark.slow
def test_a_chain_of_100_000_operations():
    value, gradient = ops.value_and_grad(chain)(0.25, 100_000)
    assert (float(value), float(gradient)) == (0.25, 1)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, ops.compile], ids=["plain", "compiled"])
def test_memory_is_flat_over_a_loop_that_never_reads(wrap):
    step = wrap(lambda w: w - 0.1 * ops.grad(lambda w: ops.mean(ops.silu(w @ w) + ops.random.normal()))(w))
    w, used = step(ops.ones((4, 4))), []
    gc.collect()
    gc.disable()  # arrays must go as soon as they are dropped
    tracemalloc.start()
    try:
        for _ in range(3):
            for _ in range(100):
                w = step(w)
            assert gc.collect() == 0  # it also empties Python's own free lists
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert used[2] - used[1] < 100 * 8
