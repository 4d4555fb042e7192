"""The reference engine against finite differences, published vectors and values worked out by hand."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa.engine import Draw, RowSparse, dispatch, random, registry, specs
from singa.engine.device import HOST
from singa.testing import conformance
from singa.testing._oracle import Solution, densified, draw_problem
from singa.testing._source import InputSource
from singa.testing._table import TABLE

nan, inf = np.nan, np.inf


def kernel(spec):
    return dispatch.resolve(spec, registry.installed().find("singa"), HOST).kernel


def forward(spec, *arguments):
    return kernel(spec).forward(*(np.array(a, spec.dtype) if type(a) is list else a for a in arguments))[0]


def indices(*values):
    return np.array(values, np.int32)


def test_every_spec_has_a_kernel_and_cases():
    classes = {value for value in vars(specs).values() if isinstance(value, type) and issubclass(value, specs.Spec)}
    covered = {type(case.spec) for case in conformance.cases(engine="singa")}
    assert covered == classes - {specs.Spec, specs.Product, specs.Composite, specs.Fused}
    assert TABLE.keys() == registry.installed().find("singa").kernels.keys()


def test_the_table_varies_every_option_of_every_spec():
    seen = {}
    for case in conformance.cases(engine="singa", tiny=True):
        for field in dataclasses.fields(case.spec):
            seen.setdefault((type(case.spec), field.name), set()).add(getattr(case.spec, field.name))
    assert [key for key, values in seen.items() if len(values) == 1 and key[1] != "training"] == []


def objective(problem):
    outputs, weights = Solution(dataclasses.replace(problem, dy=None)).output, problem.dy
    if isinstance(problem.spec, specs.SigmoidCrossEntropy):
        weights *= problem.spec.columns  # its value is a mean, and its gradient that of the sum
    pairs = zip(outputs, weights, strict=True) if isinstance(outputs, tuple) else [(outputs, weights)]
    return sum(np.sum(y * np.nan_to_num(dy)) for y, dy in pairs if dy is not None)


@pytest.mark.parametrize("kind", [kind for kind, entry in TABLE.items() if entry.gradient])
def test_gradients_match_finite_differences(kind):
    rng, step, checked = np.random.default_rng(0), 1e-6, 0
    for spec in TABLE[kind].tiny:
        spec = dataclasses.replace(spec, dtype="float64", training=True)
        problem = draw_problem(spec, InputSource(rng, "float64", "normal"))
        for (name, value), gradient in zip(problem.arguments.items(), Solution(problem).gradients, strict=True):
            if gradient is None:
                continue
            gradient = densified(gradient, len(value)) if isinstance(gradient, RowSparse) else gradient
            for direction in rng.normal(size=(3, *value.shape)):
                above, below = (
                    objective(dataclasses.replace(problem, arguments=problem.arguments | {name: value + h * direction}))
                    for h in (step, -step)
                )
                slope = (above - below) / (2 * step)
                assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-6, abs=1e-6), (spec, name)
                checked += 1
    assert checked


# From kat_vectors of Random123 (D. E. Shaw Research): counter, key, result.
PHILOX = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "expected"), PHILOX)
def test_philox_gives_the_published_words(counter, key, expected):
    draw = Draw(key[0] | key[1] << 32, stream=counter[3], call=counter[2], offset=4 * (counter[0] | counter[1] << 32))
    assert tuple(random.words(draw, 4)) == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**40), st.integers(0, 40_000), st.integers(1, 50))
def test_a_word_depends_only_on_its_coordinates(start, skip, size):
    whole = random.words(Draw(7, 3, 5, start), skip + size)
    np.testing.assert_array_equal(random.words(Draw(7, 3, 5, start + skip), size), whole[skip:])


@pytest.mark.parametrize(
    ("distribution", "a", "b", "mean", "std"),
    [("uniform", -1, 3, 1, 4 / 12**0.5), ("gaussian", 2, 3, 2, 3), ("bernoulli", 0.2, 0, 0.2, 0.4)],
)
def test_random_fills_have_their_moments(distribution, a, b, mean, std):
    y = forward(specs.Random(100_001, distribution), Draw(1, 2, 3), a, b)
    assert (y.mean(), y.std()) == pytest.approx((mean, std), abs=0.015 * std)
    assert abs(np.corrcoef(y[:-1], y[1:])[0, 1]) < 0.015


def test_dropout_keeps_the_elements_whose_word_reaches_the_threshold():
    # The published words for this draw are 0.399, 0.881, 0.736 and 0.605 of 2³².
    assert forward(specs.Dropout((4,), 0.75), [1, 2, 3, 4], Draw(0, 0, 0)).tolist() == [0, 8, 0, 0]
    assert forward(specs.Dropout((4,), 0.5), [1, 2, 3, 4], Draw(0, 0, 0)).tolist() == [0, 4, 6, 8]


def test_relu_passes_nan_and_zeroes_infinities():
    relu = kernel(specs.Activation((4,), "relu", training=True))
    y, saved = relu.forward(np.float32([nan, -inf, inf, 0]))
    np.testing.assert_array_equal(y, [nan, 0, inf, 0])
    np.testing.assert_array_equal(relu.backward(saved, np.float32([2, inf, 3, nan]), (True,))[0], [2, 0, 3, 0])


@pytest.mark.parametrize(
    ("window", "winner"), [([1, 2, 2, 0], 1), ([5, nan, 9, nan], 1), ([-inf] * 4, 0), ([0, 1, inf, inf], 2)]
)
def test_max_pooling_sends_the_gradient_to_one_real_cell(window, winner):
    pool = kernel(specs.Pooling((1, 1, 2, 2), "max", (3, 3), (3, 3), (1, 1), training=True))
    y, saved = pool.forward(np.float32(window).reshape(1, 1, 2, 2))
    np.testing.assert_array_equal(y.ravel(), [window[winner]])
    assert pool.backward(saved, np.ones_like(y), (True,))[0].ravel().tolist() == np.eye(4)[winner].tolist()


def test_metrics_prefer_the_later_of_equal_scores_and_give_0_for_nan():
    scores = [[1, 1, 0], [1, 1, 0], [0, nan, 1]]
    assert forward(specs.Accuracy(3, 3), scores, indices(1, 0, 1)).tolist() == [1, 0, 0]
    assert forward(specs.TopK(3, 3, 1), scores, [[0, 1, 0], [1, 0, 0], [1, 1, 1]]).tolist() == [1, 0, 0]


def test_cross_entropy_is_finite_for_masked_classes_and_huge_logits():
    losses = forward(specs.SoftmaxCrossEntropy(2, 3), [[-inf, 5, 5], [1e30, 0, -1e30]], indices(1, 1), None, None)
    np.testing.assert_allclose(losses, [np.log(2), 1e30], rtol=1e-6)


def test_an_update_scales_clips_decays_and_shrinks_in_that_order():
    w = np.array([[2.0, -0.1]])
    step = specs.Step(0.5, clip=1, l2=0.25, weight_decay=0.2, shrink_l1=0.2, shrink_l2=2)
    forward(specs.Update(1, 2, "sgd", dtype="float64"), w, [[4, 0]], None, None, None, step, [0.5], None, None)
    np.testing.assert_allclose(w, [[(2 * 0.9 - 0.5 * (1 + 0.5) - 0.1) / 2, 0]])


def test_a_sparse_update_catches_up_on_the_steps_that_a_row_missed():
    w, squares = np.ones((3, 1)), np.full((3, 1), 8.0)
    step = specs.Step(0.5, beta_2=0.5, epsilon=1, weight_decay=1)
    spec = specs.Update(3, 1, "rmsprop", touched=1, epsilon_inside=True, dtype="float64")
    forward(spec, w, [[2]], squares, None, None, step, None, indices(2), indices(3))
    assert squares.ravel().tolist() == [8, 8, 8 / 2**3 + 2]
    assert w.ravel().tolist() == [1, 1, 1 / 2**3 - 0.5 * 2 / 2]


def test_lamb_moves_by_the_rate_times_the_norm_of_the_weights():
    w, first, second = np.array([[3.0, 4.0]]), np.zeros((1, 2)), np.zeros((1, 2))
    spec = specs.Update(1, 2, "lamb", trust_ratio=True, dtype="float64")
    forward(spec, w, [[7, -1]], first, second, None, specs.Step(0.1), None, None, None)
    np.testing.assert_allclose(w, [[3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5]])
