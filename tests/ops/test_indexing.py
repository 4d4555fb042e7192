"""``x[key]`` against NumPy."""

import numpy as np
import pytest

from singa import attr, errors, layer, ops, tensor
from singa.engine.kernel import RowSparse
from singa.graph import value_of
from support.arrays import assert_same, broadcastable, check, check_curvature, shape, values


def random_key(rng, sizes):
    block, key = shape(rng, most=2), []
    for size in sizes:
        bounds = [None if rng.random() < 0.4 else int(rng.integers(-size - 1, size + 2)) for _ in range(2)]
        choices = (
            slice(None),
            slice(*bounds, rng.choice([None, 1, 2, -1, -2])),
            int(rng.integers(-size, size)),
            rng.integers(-size, size, broadcastable(rng, block)),
        )
        key.append(choices[rng.integers(4)])
    start = rng.integers(len(key) + 1)
    if rng.integers(2):
        key[start : rng.integers(start, len(key) + 1)] = [...]
    elif rng.integers(2):
        del key[start:]
    for _ in range(rng.integers(3)):
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def indexing(key):
    return lambda xp, x: x[key]


def test_random_keys(engine):
    rng = np.random.default_rng(0)
    for _ in range(6 if engine == "singacl" else 300):
        x = values(rng, shape(rng))
        check(rng, indexing(random_key(rng, x.shape)), x)


def test_random_keys_on_other_dtypes_and_twice_differentiated():
    rng = np.random.default_rng(1)
    for _ in range(50):
        x = values(rng, shape(rng))
        f = indexing(random_key(rng, x.shape))
        check(rng, f, x > 0)
        check(rng, f, (9 * x).astype(np.int8))
        check_curvature(rng, f, x)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: x[x > 0],
        lambda xp, x: x[x[:, :, 0] > 0],
        lambda xp, x: x[:, x[0] > 0],
        lambda xp, x: x[x > 9],
        lambda xp, x: x[[True, False], :, [1]],
        lambda xp, x: x[xp.arange(2), xp.argmax(x[..., 0], axis=1)],
        lambda xp, x: x[xp.asarray(1), np.int64(-1)],
        lambda xp, x: x[: xp.asarray(1), range(2), np.array([3, 3], np.uint8)],
    ],
)
def test_masks_and_computed_indices(f, host_engine):
    rng = np.random.default_rng(0)
    check(rng, f, values(rng, (2, 3, 4)))


def test_an_int32_tensor_is_an_index():
    assert ops.arange(5.0)[tensor.from_numpy(np.array([4, 0], np.int32))].tolist() == [4, 0]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, r"2 is out of range for axis 0 of shape \(2, 3\)"),
        ((0, -4), "-4 is out of range for axis 1"),
        ([0, 2], "2 is out of range"),
        ((..., np.array([-4])), "-4 is out of range"),
        (np.array([2**32]), "4294967296 is out of range"),
        ((0, 0, 0), "at most 2 indices"),
        ((..., ...), "one '...'"),
        (1.0, "An index is an integer"),
        ("a", "An index is an integer"),
        (True, "An index is an integer"),
        (np.array([1.0]), "must be integers"),
        (slice(0.5, 1), "Cannot index"),
        (slice(0, 1, 0), "Cannot index"),
        (np.ones(3, bool), r"mask of shape \(3,\)"),
    ],
)
def test_bad_keys(key, message):
    with pytest.raises(errors.IndexingError, match=message) as caught:
        ops.ones((2, 3))[key]
    assert isinstance(caught.value, IndexError)


def test_indices_are_checked_at_each_replay():
    pick = ops.compile(lambda x, ids: x[ids])
    assert pick(np.arange(3.0), np.array([2])).tolist() == [2]
    with pytest.raises(IndexError):
        pick(np.arange(3.0), np.array([3]))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_keeps_its_sparse_gradient(sparse, host_engine):
    settings = attr.ParameterAttribute(sparse_update=sparse)
    (table,) = layer.Embedding("words", 5, 2, input_sample_shape=(), param_attr=settings).param_values()
    gradient = ops.grad(lambda: ops.sum(ops.asarray(table)[[[3, 1, 3]]]), {"table": table})()["table"]
    assert isinstance(value_of(gradient).data, RowSparse) == sparse
    assert_same(gradient, np.array([[0.0, 1, 0, 2, 0]] * 2).T)
