"""Products in bfloat16: on the processor's instructions if it has them, and otherwise emulated."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa
import singacpp
from singa import layer
from singa.engine import specs
from singa.engine.device import HOST
from singacpp._arrays import BatchedMatmul
from singacpp._convolution import Convolution
from singacpp._dense import Dense, Matmul
from singacpp._native import lib
from singacpp._recurrent import Recurrent
from support.native.kernels import ALL_FLOATS, normal
from support.precision import to_bfloat16


@pytest.fixture(autouse=True, scope="module")
def _emulate_if_need_be():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SINGA_EMULATE_BFLOAT16", "1")
        yield


def rounded(x):
    """An AVX-512 processor without the instructions has no emulation either, and so keeps float32."""
    return (x if lib.bfloat16_support() == lib.BFLOAT16_ABSENT else to_bfloat16(x)).astype(float)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def multiply(a, b, transpose_a=False, transpose_b=False):
    kernel = Matmul(specs.Matmul(len(a), b.shape[1], len(b), transpose_a, transpose_b, precision="bfloat16"), HOST)
    return kernel.forward((a.T if transpose_a else a).copy(), (b.T if transpose_b else b).copy())[0]


sizes = st.one_of(st.integers(1, 70), st.integers(1, 1200))


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.integers(7, 300), sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([1, 2, 3]))
def test_operands_are_rounded_and_sums_are_not(m, n, k, transpose_a, transpose_b, threads):
    singacpp.set_num_threads(threads)
    a, b = normal(m, k), normal(n, k).T * 3
    assert distance(multiply(a, b, transpose_a, transpose_b), rounded(a) @ rounded(b)) < 2e-6


@pytest.mark.parametrize("transposes", [(False, False), (True, True)])
def test_rounding_is_to_the_nearest_even_and_keeps_nan(transposes):
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 2 - 2**-9])
    low_nans = np.uint32([0x7F800001, 0xFFFFFFFF, 0x7FFFFFFF]).view(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([ties, low_nans, ALL_FLOATS[~(abs(ALL_FLOATS) < 2**-125)][::16]])
        expected = rounded(x)
    ones = np.ones((7, 1), np.float32)
    np.testing.assert_array_equal(multiply(x[:, None], ones.T, *transposes)[:, 0], expected)
    np.testing.assert_array_equal(multiply(ones, x[None], *transposes)[0], expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(37, 601, 130), (64, 784, 512), (701, 33, 17)])
def test_dense_in_all_three_passes(shape, transposed):
    rows, inputs, outputs = shape
    kernel = Dense(specs.Dense(*shape, transposed=transposed, training=True, precision="bfloat16"), HOST)
    x, weight, bias, dy = normal(rows, inputs), normal(inputs, outputs), normal(outputs), normal(rows, outputs)
    y, saved = kernel.forward(x, weight.T.copy() if transposed else weight, bias)
    dx, dweight, dbias = kernel.backward(saved, dy, (True, True, True))
    assert distance(y, rounded(x) @ rounded(weight) + bias) < 2e-6
    assert distance(dx, rounded(dy) @ rounded(weight).T) < 2e-6
    assert distance(dweight.T if transposed else dweight, rounded(x).T @ rounded(dy)) < 2e-6
    assert distance(dbias, dy.sum(0, dtype=float)) < 2e-6


def passes(spec, x, weight, dy):
    y, saved = (kernel := Convolution(spec, HOST)).forward(x, weight, None)
    return y, *kernel.backward(saved, dy, (True, True, False))[:2]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from([((1, 1), (1, 1)), ((1, 1), (2, 2)), ((3, 3), (2, 2)), ((1, 5), (1, 1)), ((7, 7), (2, 2))]),
    st.one_of(st.integers(2, 40), st.just(331)),
    st.one_of(st.integers(2, 40), st.just(263)),
    st.integers(1, 2),
    st.integers(1, 19),
    st.sampled_from([1, 3]),
)
def test_direct_convolution_in_all_three_passes(window, channels, filters, groups, side, threads):
    singacpp.set_num_threads(threads)
    (kernel, stride), shape = window, (2, channels * groups, side, 6)
    pad = kernel[0] // 2, kernel[1] // 2
    spec = specs.Convolution(shape, filters * groups, kernel, stride, pad, groups=groups, training=True)
    operands = normal(*shape), normal(spec.filters, channels * kernel[0] * kernel[1]), normal(*spec.output_shape)
    found = passes(dataclasses.replace(spec, precision="bfloat16"), *operands)
    expected = passes(spec, *(rounded(operand).astype(np.float32) for operand in operands))
    assert max(map(distance, found, expected)) < 2e-6


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions_round_unless_they_use_winograd(transposed):
    make, x = layer.ConvTranspose2D if transposed else layer.Conv2D, normal(4, 32, 16, 16)
    for convolution, rounds in (make("direct", 32, 1), True), (make("winograd", 32, 3, 1), False):
        exact = np.asarray(convolution(x))
        with singa.precision("bfloat16"):
            error = distance(np.asarray(convolution(x)), exact)
        assert 1e-4 < error < 1e-2 if rounds and lib.bfloat16_support() != lib.BFLOAT16_ABSENT else error == 0
        np.testing.assert_array_equal(convolution(x), exact)


def test_batched_products():
    a, b = normal(5, 33, 47), normal(5, 21, 47)
    kernel = BatchedMatmul(specs.BatchedMatmul((5,), 33, 21, 47, transpose_b=True, precision="bfloat16"), HOST)
    assert distance(kernel.forward(a, b)[0], rounded(a) @ rounded(b).swapaxes(1, 2)) < 2e-6


def test_recurrent_weights_are_packed_separately_for_each_precision():
    cells, x = layer.LSTM("lstm", 70), normal(9, 5, 13)
    exact = np.asarray(cells(x)[0])
    with singa.precision("bfloat16"):
        coarse = np.asarray(cells(x)[0])
    assert distance(coarse, exact) < 1e-2
    assert (distance(coarse, exact) > 1e-4) == (lib.bfloat16_support() != lib.BFLOAT16_ABSENT)
    np.testing.assert_array_equal(cells(x)[0], exact)


def test_bfloat16_is_used_only_where_it_is_permitted_and_fast(monkeypatch):
    monkeypatch.delenv("SINGA_EMULATE_BFLOAT16")
    spec = specs.Recurrent(8, 2, 16, 16, "lstm", precision="bfloat16")
    assert (Recurrent(spec, HOST).precision == "bfloat16") == (lib.bfloat16_support() == lib.BFLOAT16_NATIVE)
    assert Recurrent(dataclasses.replace(spec, precision="tf32"), HOST).precision == "float32"
