"""What the kernels promise beyond the kit's tolerance: last places, extreme values, repeatability and huge offsets."""

import mmap
import tracemalloc

import numpy as np
import pytest

import singacpp
from singa.engine import Draw, random, specs
from support.native.kernels import ALL_FLOATS, SPECIAL, kernel, normal, run, ulps


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


FUNCTIONS = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "sqrt": np.sqrt}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_tensor_functions_are_rounded_correctly_but_for_near_ties(op):
    x = np.concatenate([ALL_FLOATS, SPECIAL])
    assert ulps(run(specs.Elementwise(x.shape, op), x, None, 0, 0), FUNCTIONS[op](x.astype(float))) < 0.51


def test_pow_is_rounded_correctly_and_has_the_special_cases_of_c():
    a = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), ALL_FLOATS, 1 + normal(10_000) / 1000])
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), normal(len(ALL_FLOATS)).round(1) * 2, normal(10_000) * 3e4])
    a[np.isnan(a)] = np.nan  # pow(a signalling NaN, 0) differs between C libraries
    y, exact = run(specs.Elementwise(a.shape, "pow", "full"), a, b, 0, 0), np.power(a.astype(float), b.astype(float))
    assert ulps(y, exact) < 0.51
    np.testing.assert_array_equal(np.signbit(y)[y == y], np.signbit(exact)[y == y])


@pytest.mark.parametrize("mode", ["sigmoid", "tanh"])
def test_activations_are_within_three_ulps(mode):
    x = ALL_FLOATS[(abs(ALL_FLOATS) > 1e-37) & (ALL_FLOATS > -87)]  # layers flush denormals to zero
    assert ulps(run(specs.Activation(x.shape, mode), x), FUNCTIONS[mode](x.astype(float))) < 3


@pytest.mark.parametrize(("shape", "axis"), [((1, 300_002), None), ((300_002, 1), 0), ((1, 300_002), 1)])
def test_sums_are_taken_in_double(shape, axis):
    x = np.ones(shape, np.float32)
    x.flat[0], x.flat[-1] = 2.0**40, -(2.0**40)
    assert run(specs.Reduce(shape, "sum", axis), x) == 300_000
    if axis == 0:
        np.testing.assert_array_equal(run(specs.Reduce((len(x), 3), "sum", 0), x.repeat(3, 1)), [300_000] * 3)


def batch_variance(x):
    ones, variance = np.ones(x.shape[1], np.float32), np.zeros(x.shape[1], np.float32)
    run(specs.BatchNorm(x.shape, True, momentum=0), x, ones, ones, ones.copy(), variance)
    return variance


@pytest.mark.parametrize("mean", [0, 1e3, 1e6])
def test_batch_variance_survives_a_large_mean(mean):
    x = normal(50_000, 3) + np.float32(mean)
    np.testing.assert_allclose(batch_variance(x), x.var(0, float, ddof=1), rtol=1e-6)


def test_batch_variance_survives_outliers_that_mislead_the_first_guess():
    x = np.full((1_000_000, 1), 0.1, np.float32)
    x[0] = 1e4
    np.testing.assert_allclose(batch_variance(x), x.var(0, float, ddof=1), rtol=1e-6)


def test_a_constant_channel_has_no_variance():
    assert batch_variance(np.full((1000, 1), 12345.678, np.float32)) == 0


NORMS_OF_ONE_VALUE = {
    "groupnorm": specs.GroupNorm((5, 19, 1, 1), 19, training=True),
    "batchnorm": specs.BatchNorm((1, 19), True, training=True),
    "batchnorm of images": specs.BatchNorm((1, 19, 1, 1), True, training=True),
    "layernorm": specs.LayerNorm((19, 1), training=True),
}


@pytest.mark.parametrize(
    ("name", "relu"), [*((name, False) for name in NORMS_OF_ONE_VALUE), ("groupnorm", True), ("batchnorm", True)]
)
def test_a_norm_of_one_value_gives_its_bias_and_an_input_gradient_of_exactly_zero(name, relu):
    norm = NORMS_OF_ONE_VALUE[name]
    spec = specs.Fused((norm, specs.Activation(norm.shape, "relu", training=True)), training=True) if relu else norm
    x, dy = normal(2, *norm.shape)
    gamma, beta, *running = abs(normal(4, norm.shape[1]))
    y, saved = kernel(spec).forward(*(x, gamma, beta, *running)[: spec.arity])
    assert (y.reshape(len(y), -1) == beta).all()
    assert not kernel(spec).backward(saved, dy, (True,) * spec.arity)[0].any()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_l2norm_neither_vanishes_nor_overflows(size):
    np.testing.assert_allclose(run(specs.L2Norm((1, 2), 0.0), np.float32([[3 * size, 4 * size]])), [[0.6, 0.8]], 1e-6)


def test_cross_entropy_of_scores_whose_gap_overflows():
    x, target = np.float32([[3e38, -3e38]]), np.float32([[0.75, 0.25]])
    np.testing.assert_allclose(run(specs.SoftmaxCrossEntropy(1, 2, True), x, target, None, None), [1.5e38], 1e-6)


@pytest.mark.parametrize("offset", [0, 3, 2**34 - 101, 2**62 + 1])
@pytest.mark.parametrize("shape", [(2, 19, 3, 3), (2, 17, 23, 25)])
def test_dropout_follows_the_logical_order_across_a_carry_in_the_counter(shape, offset):
    spec, draw = specs.Dropout(shape, 0.5), Draw(2**64 - 5, 2**32 - 1, 2**32 - 2, offset)
    x = np.ones(shape, np.float32)
    expected = 2 * (random.words(draw, x.size) >= spec.threshold).reshape(shape)
    np.testing.assert_array_equal(run(spec, x, draw), expected)
    np.testing.assert_array_equal(run(spec, x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), draw), expected)


def test_max_pooling_tells_apart_more_cells_than_a_byte_can():
    x = np.zeros((1, 2, 20, 20), np.float32)
    x[0, 0, 19, 18] = x[0, 1, 12, 16] = 1
    pooling = kernel(specs.Pooling(x.shape, "max", (20, 20), (1, 1), training=True))
    y, saved = pooling.forward(x)
    np.testing.assert_array_equal(pooling.backward(saved, y, (True,))[0], x)


def test_rows_beyond_two_to_the_31_elements():
    rows, width = 2**21 + 2, 1024
    # Untouched pages cost nothing, and without a reservation the mapping may be larger than memory.
    memory = mmap.mmap(-1, 4 * rows * width, mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    table, ids, g = np.ndarray((rows, width), np.float32, memory), np.int32([rows - 1, 1]), normal(2, width)
    spec = specs.Update(rows, width, "sgd", touched=2)
    run(spec, table, g, None, None, None, specs.Step(1.0), None, ids, np.int32([1, 1]))
    np.testing.assert_array_equal(table[ids], -g)
    np.testing.assert_array_equal(run(specs.Embedding(2, rows, width), ids, table), -g)
    np.testing.assert_array_equal(run(specs.Transpose((2, width), (1, 0)), table[1 :: rows - 2]), -g[::-1].T)


def sums_across_tasks():
    x, vector = normal(16, 24, 20, 20), normal(24)
    rnn = specs.Recurrent(12, 5, 30, 150, "lstm", training=True)
    for spec, arguments in [
        (specs.BatchNorm(x.shape, True, training=True), (x, vector, vector, vector.copy(), vector**2)),
        (specs.PReLU(x.shape, 24, training=True), (x, vector)),
        (rnn, (normal(12, 5, 30), normal(rnn.weight_count) / 10, None, None, None)),
    ]:
        y, saved = kernel(spec).forward(*arguments)
        yield from (array for array in kernel(spec).backward(saved, y, (True,) * spec.arity) if array is not None)
    yield run(specs.Reduce((6400, 24), "sum", 0), x.reshape(6400, 24))
    w, moments = x.reshape(1, -1).copy(), np.zeros((2, 1, x.size), np.float32)
    step = specs.Step(0.1, beta_1=0.9, beta_2=0.99, epsilon=1e-6)
    run(specs.Update(*w.shape, "lamb", trust_ratio=True), w, w**3, *moments, None, step, None, None, None)
    yield w


@pytest.mark.parametrize("threads", [2, 7])
def test_results_repeat_to_the_bit(threads):
    singacpp.set_num_threads(threads)
    assert len({b"".join(array.tobytes() for array in sums_across_tasks()) for _ in range(10)}) == 1


def test_layers_flush_denormals_and_leave_the_callers_mode_alone():
    tiny = np.full((1, 40), 1e-40, np.float32)
    assert not run(specs.Merge(tiny.shape), tiny, tiny).any()
    assert (tiny + tiny).all()
    np.testing.assert_array_equal(run(specs.Elementwise(tiny.shape, "add", "full"), tiny, tiny, 0, 0), tiny + tiny)


def test_recurrent_kernels_keep_nothing_that_grows_with_their_shape():
    def run_shapes(lengths):
        for steps in lengths:
            spec = specs.Recurrent(16, steps, 1, 1, "tanh")
            run(spec, np.zeros((16, steps, 1), np.float32), normal(4), None, None, None)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = run_shapes(range(2000, 1990, -1)), run_shapes(range(1990, 1940, -1))
    finally:
        tracemalloc.stop()
    assert after - before < 16 * 2000 * 8  # less than one schedule
