"""Every convolution algorithm, in all three passes, against the definition in float64."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import singacpp
from singa.engine import specs
from singa.engine.device import HOST
from singacpp import _algorithms
from singacpp._convolution import Convolution, FoldedConvolution

TOLERANCE = 2e-5


def definition(spec, x, weight, dy):
    """Return y without its bias, dx and dweight, one tap at a time."""
    (batch, _, height, width), (_, _, rows, cols) = spec.shape, spec.output_shape
    (pad_h, pad_w), groups = spec.pad, spec.groups
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (pad_h, pad_h), (pad_w, pad_w)])
    x = x.reshape(batch, groups, -1, *x.shape[2:])
    dy = dy.astype(float).reshape(batch, groups, -1, rows * cols)
    weight = weight.astype(float).reshape(groups, spec.filters // groups, -1, *spec.kernel)
    y, dx, dweight = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(weight)
    for tap in itertools.product(*map(range, spec.kernel)):
        axes = zip(tap, spec.dilation, spec.stride, (rows, cols), strict=True)
        window = ..., *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, s, n in axes)
        inputs, matrix = x[window].reshape(batch, groups, -1, rows * cols), weight[..., *tap].copy()
        y += matrix @ inputs
        dx[window] += (matrix.swapaxes(1, 2) @ dy).reshape(dx[window].shape)
        dweight[..., *tap] = (dy @ inputs.swapaxes(2, 3)).sum(0)
    dx = dx[..., pad_h : pad_h + height, pad_w : pad_w + width]
    return y.reshape(spec.output_shape), dx.reshape(spec.shape), dweight.reshape(spec.weight_shape)


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(actual, expected, what=""):
    assert actual.shape == expected.shape
    # The floor is for a handful of numbers that happen to cancel.
    assert np.linalg.norm(actual - expected) <= TOLERANCE * max(np.linalg.norm(expected), 1), what


def kernel_using(algorithm, spec):
    with mock.patch.object(_algorithms, "choose", return_value=algorithm):
        return Convolution(spec, HOST)


def check_all_algorithms(spec, mean=0.0):
    x, weight, bias, dy = normal(spec.shape, spec.weight_shape, spec.filters, spec.output_shape)
    x += mean
    y, dx, dweight = definition(spec, x, weight, dy)
    expected = {"y": y + bias[:, None, None], "dx": dx, "dweight": dweight, "dbias": dy.sum((0, 2, 3), float)}
    for algorithm in _algorithms.candidates(spec):
        kernel = kernel_using(algorithm, spec)
        output, saved = kernel.forward(x, weight, bias)
        for name, actual in zip(expected, [output, *kernel.backward(saved, dy, (True,) * 3)], strict=True):
            assert_close(actual, expected[name], f"{name} of {algorithm}")


def convolution(shape, filters, kernel, stride=1, pad=0, dilation=1, groups=1, *, training=True):
    pairs = (value if isinstance(value, tuple) else (value, value) for value in (kernel, stride, pad, dilation))
    return specs.Convolution(shape, filters, *pairs, groups, training=training)


@st.composite
def shapes(draw, family):
    def pair(low, high):
        return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    counts = st.one_of(st.integers(1, 20), st.sampled_from([32, 47, 65, 100, 136]))
    groups, channels, filters = draw(st.sampled_from([1, 1, 2, 3])), draw(counts), draw(counts)
    kernel, stride, dilation = pair(1, 5), pair(1, 4), pair(1, 3)
    if family == "winograd":
        kernel, stride, dilation = draw(st.sampled_from([3, 3, 5, 7])), 1, 1
    elif family == "depthwise":
        groups, channels, filters = channels + 1, 1, 1
    shape = draw(st.integers(1, 4)), groups * channels, *pair(1, 40 if family == "depthwise" else 16)
    spec = convolution(shape, groups * filters, kernel, stride, pair(0, 4), dilation, groups)
    assume(min(spec.output_shape) > 0)
    return spec


@pytest.mark.parametrize("family", ["general", "winograd", "depthwise"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data(), threads=st.sampled_from([1, 2, 3, 8]))
def test_random_shapes(family, data, threads):
    singacpp.set_num_threads(threads)
    check_all_algorithms(data.draw(shapes(family)))


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(convolution((8, 1, 28, 28), 32, 5, pad=2), id="one channel"),
        pytest.param(convolution((1, 3, 75, 75), 64, 7, 2, 3), id="stem"),
        pytest.param(convolution((5, 32, 14, 14), 64, 5, pad=2), id="5x5"),
        pytest.param(convolution((9, 16, 32, 32), 16, 3, pad=1), id="many tiles"),
        pytest.param(convolution((1, 340, 7, 7), 270, 3, pad=1), id="few tiles"),
        pytest.param(convolution((2, 130, 15, 15), 130, 3, 2, 1), id="strided"),
        pytest.param(convolution((3, 700, 9, 9), 300, 1), id="pointwise"),
        pytest.param(convolution((3, 24, 9, 9), 40, 1, 2), id="projection"),
        pytest.param(convolution((2, 128, 9, 9), 128, 3, pad=1, groups=32), id="small groups"),
        pytest.param(convolution((2, 12, 9, 9), 24, 3, pad=1, groups=12), id="depth multiplier"),
        pytest.param(convolution((2, 40, 30, 30), 40, 3, 2, 1, groups=40), id="depthwise"),
        pytest.param(convolution((2, 3, 32, 32), 48, 16, 16), id="patches"),
        pytest.param(convolution((2, 5, 1, 900), 7, (1, 9), pad=(0, 4)), id="one row"),
    ],
)
def test_shapes_that_are_cut_into_blocks(spec, threads):
    singacpp.set_num_threads(threads)
    check_all_algorithms(spec)


@pytest.mark.parametrize(("channels", "filters"), [(136, 8), (8, 136), (132, 4)])
def test_a_last_piece_of_64_channels(channels, filters):
    """Its rows are padded to 80 floats, more than the wider piece before it has. The sanitizers see an overrun."""
    singacpp.set_num_threads(1)
    check_all_algorithms(convolution((2, channels, 16, 16), filters, 3, pad=1))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_long_sums_over_inputs_with_a_mean_keep_their_accuracy(kernel):
    singacpp.set_num_threads(1)
    check_all_algorithms(convolution((24, 8, 128, 128), 8, kernel, pad=kernel // 2), mean=1.0)


EPILOGUE_SHAPES = [convolution((2, 20, 9, 10), 20, 3, pad=1, groups=groups) for groups in (1, 2, 10, 20)]


@pytest.mark.parametrize(
    ("spec", "algorithm"), [(spec, name) for spec in EPILOGUE_SHAPES for name in _algorithms.candidates(spec)]
)
class TestEachAlgorithm:
    def test_merge_and_relu_are_fused(self, spec, algorithm):
        shape = spec.output_shape
        fused = specs.Fused((spec, specs.Merge(shape), specs.Activation(shape, "relu")), training=True)
        x, weight, bias, other, dy = normal(spec.shape, spec.weight_shape, spec.filters, shape, shape)
        kernel = kernel_using(algorithm, fused)
        y, saved = kernel.forward(x, weight, bias, other)
        dz = dy * (y > 0)
        product, dx, dweight = definition(spec, x, weight, dz)
        assert_close(y, np.maximum(product + bias[:, None, None] + other, 0))
        gradients = kernel.backward(saved, dy, (True,) * 4)
        for actual, expected in zip(gradients, [dx, dweight, dz.sum((0, 2, 3)), dz], strict=True):
            assert_close(actual, expected)

    def test_max_pooling_is_fused(self, spec, algorithm):
        shape = spec.output_shape
        chain = spec, specs.Activation(shape, "relu"), specs.Pooling(shape, "max", (3, 2), (3, 2))
        x, weight, bias, dy = normal(spec.shape, spec.weight_shape, spec.filters, chain[-1].output_shape)
        kernel = kernel_using(algorithm, specs.Fused(chain, training=True))
        y, saved = kernel.forward(x, weight, bias)
        windows = (definition(spec, x, weight, np.zeros(shape))[0] + bias[:, None, None]).reshape(2, 20, 3, 3, 5, 2)
        largest = windows.max((3, 5), keepdims=True)
        dz = (dy.reshape(largest.shape) * (windows == largest) * (largest > 0)).reshape(shape)
        assert_close(y, np.maximum(largest, 0).squeeze())
        expected = [*definition(spec, x, weight, dz)[1:], dz.sum((0, 2, 3))]
        for gradient, wanted in zip(kernel.backward(saved, dy, (True,) * 3), expected, strict=True):
            assert_close(gradient, wanted)

    def test_nan_passes_the_relu_and_stays_in_its_sample(self, spec, algorithm):
        fused = specs.Fused((spec, specs.Activation(spec.output_shape, "relu")), training=True)
        x, weight = normal(spec.shape, spec.weight_shape)
        x[0, :, -1, -1] = np.nan
        y, _ = kernel_using(algorithm, fused).forward(x, weight, None)
        assert np.isnan(y[0, :, -2:, -2:]).all()
        assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("kernel", [1, 3])
def test_batch_norm_is_folded_for_inference(kernel):
    spec = convolution((2, 32, 12, 12), 24, kernel, training=False)
    shape = spec.output_shape
    chain = spec, specs.BatchNorm(shape, False, epsilon=0.1), specs.Merge(shape), specs.Activation(shape, "relu")
    x, weight, other, *vectors = normal(spec.shape, spec.weight_shape, shape, *[spec.filters] * 5)
    vectors[-1] **= 2
    y, _ = FoldedConvolution(specs.Fused(chain), HOST).forward(x, weight, *vectors, other)
    bias, gamma, beta, mean, variance = (vector[:, None, None] for vector in vectors)
    normalized = (definition(spec, x, weight, other)[0] + bias - mean) / np.sqrt(variance + 0.1)
    assert_close(y, np.maximum(gamma * normalized + beta + other, 0))
    assert FoldedConvolution.declines(specs.Fused(chain, training=True))


@pytest.mark.parametrize(
    ("spec", "algorithm"),
    [
        (convolution((32, 64, 32, 32), 64, 3, pad=1), "CONV_WINOGRAD_4x3"),
        (convolution((64, 32, 14, 14), 64, 5, pad=2), "CONV_WINOGRAD_4x5"),
        (convolution((32, 1, 32, 32), 8, 7, pad=3), "CONV_DIRECT"),
        (convolution((32, 64, 32, 32), 64, 3, 2, 1), "CONV_DIRECT"),
        (convolution((1, 512, 1, 1), 512, 3, pad=1, training=False), "CONV_DIRECT"),
        (convolution((32, 4096, 16, 16), 64, 5, pad=2), "CONV_WINOGRAD_2x5"),
        (convolution((32, 64, 32, 32), 64, 3, groups=64), "CONV_DEPTHWISE"),
    ],
)
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_the_choice_of_algorithm_in_clear_cases(spec, algorithm, lanes):
    assert _algorithms.choose(spec, lanes, training=spec.training) == algorithm
