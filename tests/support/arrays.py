"""Random arrays for `singa.ops`, and comparing it with NumPy. A function under test is ``f(xp, *arrays)``."""

import numpy as np

from singa import layer, ops


def shape(rng, least=0, most=4, smallest=1):
    return tuple(rng.integers(smallest, 5, rng.integers(least, most + 1)).tolist())


def broadcastable(rng, target):
    return tuple(
        size if rng.random() < 0.7 else 1 for size in target[rng.integers(0, len(target) + 1) * rng.integers(2) :]
    )


def values(rng, sizes, low=-2.0, high=2.0):
    """float64 numbers that float32 holds exactly."""
    return rng.uniform(low, high, sizes).astype(np.float32).astype(np.float64)


def strided(rng, x):
    """An Array with the values of `x`. On the host its axes lie in any order, reversed or with gaps."""
    order, steps = rng.permutation(x.ndim).tolist(), rng.choice([1, 1, -1, 2], x.ndim).tolist()
    key = tuple(slice(None, None, step) for step in steps)
    base = np.zeros([x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], x.dtype)
    base[key] = x.transpose(order)
    return ops.permute_dims(ops.asarray(base)[key], np.argsort(order).tolist())


def assert_same(found, expected, tolerance=2e-5):
    expected = np.asarray(expected)
    assert isinstance(found, ops.Array)
    assert found.dtype == (np.float32 if expected.dtype.kind == "f" else expected.dtype)
    data = np.asarray(found)
    assert data.shape == found.shape == expected.shape
    assert data.dtype == found.dtype
    np.testing.assert_allclose(data, expected, rtol=tolerance, atol=tolerance * (expected.dtype.kind == "f"))


def numeric_gradient(f, inputs, position, step=1e-6):
    gradient = np.zeros(inputs[position].shape)
    for index in np.ndindex(gradient.shape):
        for sign in 1, -1:
            moved = [x.copy() for x in inputs]
            moved[position][index] += sign * step
            gradient[index] += sign * f(*moved) / (2 * step)
    return gradient


def check(rng, f, *inputs, oracle=np):
    """Hold the value to the oracle's, and the gradients to its finite differences in float64."""
    inputs = [np.asarray(x) for x in inputs]
    expected = np.asarray(f(oracle, *inputs))
    floats = [at for at, x in enumerate(inputs) if x.dtype.kind == "f"]
    given = [strided(rng, x) if layer.engine != "singacl" else ops.asarray(x) for x in inputs]
    if expected.dtype.kind != "f" or not floats:
        assert_same(f(ops, *given), expected)
        return
    weights = values(rng, expected.shape)

    def cost(chosen):
        y = f(ops, *(chosen.get(at, x) for at, x in enumerate(given)))
        return ops.sum(y * weights), y

    gradients, y = ops.grad(cost, has_aux=True)({at: given[at] for at in floats})
    assert_same(y, expected)
    assert y.device is ops.__array_namespace_info__().default_device()
    for at in floats:
        assert_same(gradients[at], numeric_gradient(lambda *xs: np.sum(f(oracle, *xs) * weights), inputs, at), 1e-4)


def check_curvature(rng, f, *inputs):
    """Hold a product with the Hessian to finite differences of the gradient, in float64 on the reference engine."""
    inputs = [np.asarray(x) for x in inputs]
    directions = {at: values(rng, x.shape) for at, x in enumerate(inputs) if x.dtype.kind == "f"}
    if not directions or f(ops, *map(ops.asarray, inputs)).dtype.kind != "f":
        return

    def point(distance):
        return {at: ops.asarray(inputs[at] + distance * v, dtype=ops.float64) for at, v in directions.items()}

    gradient = ops.grad(lambda xs: ops.sum(ops.sin(f(ops, *(xs.get(at, x) for at, x in enumerate(inputs))))))
    with layer.using("singa"):
        found = ops.grad(lambda xs: sum(ops.sum(g * directions[at]) for at, g in gradient(xs).items()))(point(0))
        after, before = gradient(point(1e-6)), gradient(point(-1e-6))
    for at in directions:
        assert found[at].dtype == ops.float64
        np.testing.assert_allclose(found[at], (np.asarray(after[at]) - np.asarray(before[at])) / 2e-6, 1e-5, 1e-6)
