"""Matrix products and the dense kernel, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singacpp
from singa.engine import specs
from singa.engine.device import HOST
from singacpp._dense import Dense, Matmul


def integers(*shapes):
    """Small whole numbers, whose sums of products float32 holds exactly in any order."""
    generator = np.random.default_rng(0)
    return [generator.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


def thinned(matrix, density):
    return matrix * (np.random.default_rng(1).random(matrix.shape) < density)


def multiply(a, b, transpose_a, transpose_b):
    kernel = Matmul(specs.Matmul(len(a), b.shape[1], len(b), transpose_a, transpose_b), HOST)
    return kernel.forward((a.T if transpose_a else a).copy(), (b.T if transpose_b else b).copy())[0]


def check_matmul(m, n, k, transpose_a, transpose_b):
    a, b = integers((m, k), (k, n))
    np.testing.assert_array_equal(multiply(a, b, transpose_a, transpose_b), a.astype(float) @ b)


def check_dense(shape, transposed, relu, densities=(1, 1)):
    rows, inputs, outputs = shape
    spec = specs.Dense(*shape, transposed=transposed, training=True)
    if relu:
        spec = specs.Fused((spec, specs.Activation((rows, outputs), "relu")), training=True)
    x, weight, bias, dy = integers((rows, inputs), (inputs, outputs), outputs, (rows, outputs))
    x, weight = map(thinned, (x, weight), densities)
    kernel = Dense(spec, HOST)
    y, saved = kernel.forward(x, weight.T.copy() if transposed else weight, bias)
    dx, dweight, dbias = kernel.backward(saved, dy, (True, True, True))

    z = x.astype(float) @ weight + bias
    dz = dy * (z > 0) if relu else dy
    np.testing.assert_array_equal(y, np.maximum(z, 0) if relu else z)
    np.testing.assert_array_equal(dx, dz @ weight.T)
    np.testing.assert_array_equal(dweight.T if transposed else dweight, x.T @ dz)
    np.testing.assert_array_equal(dbias, dz.sum(0))
    assert kernel.backward(saved, dy, (False, False, False)) == (None, None, None)


sizes = st.one_of(st.integers(1, 70), st.integers(1, 600))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([1, 2, 3, 16]))
def test_random_products(m, n, k, transpose_a, transpose_b, threads):
    singacpp.set_num_threads(threads)
    check_matmul(m, n, k, transpose_a, transpose_b)


def test_every_size_of_register_tile():
    for m in range(1, 38):
        for n in (1, 3, 4, 7, 8, 13, 16, 17, 32, 33, 48, 63, 64, 65):
            for transpose_b in False, True:  # with a transposed b, all rows go through the tiles that do not pack
                check_matmul(m, n, 5, False, transpose_b)


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("shape", [(1, 1001, 2100), (64, 1030, 900), (2100, 70, 64), (20, 30, 20000), (700, 1, 700)])
def test_lopsided_products(shape, transpose_a, transpose_b, threads):
    singacpp.set_num_threads(threads)
    check_matmul(*shape, transpose_a, transpose_b)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("rows", [7, 11, 16, 31, 128])  # after the first tile of 6 rows, all but 7 use tiles of 5
def test_streamed_weights_with_a_ragged_last_panel_and_several_slabs(rows, relu, threads):
    """b is streamed for up to 128 rows. Slabs are up to 80 deep, and panels 8, 16 or 64 wide."""
    singacpp.set_num_threads(threads)
    for inputs, outputs in (80, 64), (81, 65), (250, 135), (500, 3):
        check_dense((rows, inputs, outputs), False, relu)


def test_operands_may_have_any_strides():
    a, b = integers((14, 18), (9, 1))
    a, b = a[::-2, ::2], np.broadcast_to(b, (9, 5))
    np.testing.assert_array_equal(Matmul(specs.Matmul(7, 5, 9), HOST).forward(a, b)[0], a @ b)


@pytest.mark.parametrize("shape", [(1, 5, 3), (37, 600, 130), (64, 3000, 40), (5000, 9, 17)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("relu", [False, True])
def test_dense_forward_and_backward(shape, transposed, relu):
    singacpp.set_num_threads(3)
    check_dense(shape, transposed, relu)


def test_a_leaky_relu_is_not_fused():
    assert Dense.declines(specs.Fused((specs.Dense(2, 3, 4), specs.Activation((2, 4), "relu", 0.1))))


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    st.tuples(*[st.one_of(st.integers(16, 140), st.integers(16, 1100))] * 3),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([(0, 1), (0.05, 1), (0.3, 1), (1, 0), (1, 0.05), (1, 0.3), (0.3, 0.2)]),
    st.sampled_from([1, 2, 5]),
)
def test_products_that_skip_zeros(shape, transposes, densities, threads):
    singacpp.set_num_threads(threads)
    m, n, k = shape
    a, b = map(thinned, integers((m, k), (k, n)), densities)
    np.testing.assert_array_equal(multiply(a, b, *transposes), a.astype(float) @ b)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("densities", [(0.1, 1), (1, 0.1)], ids=["inputs", "weights"])
@pytest.mark.parametrize("shape", [(130, 100, 75), (300, 1100, 290)])
def test_skipping_zeros_keeps_the_bias_and_the_relu(shape, densities, transposed):
    singacpp.set_num_threads(1)
    check_dense(shape, transposed, True, densities)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
def test_a_skipped_zero_times_a_number_that_is_not_finite_is_nan(poison, transposes):
    sparse, full = integers((131, 150), (150, 245))
    sparse = thinned(sparse, 0.1)
    full[0, 0] = full[70, 64] = full[-1, -1] = sparse[5, 9] = poison
    for a, b in (sparse, full), (full.T, sparse.T):
        with np.errstate(invalid="ignore"):
            expected = (a[:, :, None] * b).sum(axis=1)
        np.testing.assert_array_equal(multiply(a, b, *transposes), expected)
