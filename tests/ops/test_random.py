"""Random arrays."""

import numpy as np
import pytest

import singa
from singa import errors, layer, ops
from singa.engine import random
from support.arrays import assert_same

DRAWS = pytest.mark.parametrize("draw", [ops.random.normal, ops.random.uniform, ops.random.bernoulli])


def test_distributions():
    normal = np.asarray(ops.random.normal(40_000, mean=1, std=2))
    assert (normal.mean(), normal.std(), (normal < 3).mean()) == pytest.approx((1, 2, 0.8413), abs=0.03)
    uniform = np.asarray(ops.random.uniform((200, 200), low=-1, high=3))
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.03)
    flags = ops.random.bernoulli((10_000, 3), p=np.array([0, 0.3, 1]))
    assert flags.dtype == ops.bool and flags.mean(0).tolist() == pytest.approx([0, 0.3, 1], abs=0.02)


@DRAWS
def test_a_seed_gives_the_same_numbers_on_every_engine_and_under_compile(draw, engine):
    with layer.using("singa"):
        expected = [np.asarray(draw((5, 7))) for _ in range(3)]
    assert (expected[0] != expected[1]).any()
    for f in draw, ops.compile(draw):
        singa.seed(0)
        for array in expected:
            assert_same(f((5, 7)), array)


@DRAWS
def test_a_rank_gets_its_rows_of_the_global_array(draw, engine):
    whole, compiled = np.asarray(draw((6, 7))), ops.compile(draw)
    for start in 0, 3:
        singa.seed(0)
        with random.batch_offset(start):
            assert np.asarray(compiled((3, 7))).tolist() == whole[start : start + 3].tolist()


@DRAWS
def test_empty_and_single(draw):
    assert (draw((0, 2)).shape, np.asarray(draw()).shape) == ((0, 2), ())


def test_a_probability_for_each_column():
    for p in [0, 1], np.array([0.0, 1.0]):
        assert ops.random.bernoulli((3, 2), p=p).tolist() == [[False, True]] * 3


def test_the_gradient_uses_the_noise_of_the_value():
    value, noise = ops.value_and_grad(lambda x: x * ops.random.normal())(2.0)
    assert float(value) == 2 * float(noise) != 0


def test_a_call_that_fails_draws_nothing():
    with pytest.raises(errors.ShapeError):
        ops.grad(lambda x: x + ops.random.normal(2))(ops.ones(3))
    assert random.fill_stream().calls == 0


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda: ops.random.normal(2, std=-1), "std must be at least 0"),
        (lambda: ops.random.normal(2, dtype=ops.int32), "dtype"),
        (lambda: ops.random.uniform(2, low=2), "high must be at least 2"),
        (lambda: ops.random.bernoulli(2, p=1.5), "p must be at most 1"),
        (lambda: ops.random.bernoulli(2, p=ops.ones((3, 2))), r"\(3, 2\).*\(2,\)"),
    ],
)
def test_bad_arguments(f, message):
    with pytest.raises(errors.SingaError, match=message):
        f()
