"""`ops.cross_entropy` on scores of any rank."""

import numpy as np
import pytest

from singa import errors, ops, tensor
from support.arrays import assert_same, values


@pytest.mark.parametrize("wrap", [ops.compile, lambda f: f], ids=["compiled", "eager"])
@pytest.mark.parametrize("has_lengths", ["scores", "labels"])
@pytest.mark.parametrize("per_step", [(), (2,), (2, 3)], ids=str)
def test_padded_steps_do_not_count(per_step, has_lengths, wrap, host_engine):
    rng, lengths = np.random.default_rng(0), np.array([3, 1])
    scores, labels = values(rng, (2, 3, *per_step, 4)), rng.integers(4, size=(2, 3, *per_step))
    given = {"scores": scores, "labels": labels}
    given[has_lengths] = tensor.from_numpy(given[has_lengths], lengths=lengths)
    cost, gradient = wrap(ops.value_and_grad(ops.cross_entropy))(*given.values())

    real = np.arange(3) < lengths[:, None]
    probabilities = np.exp(scores[real]) / np.exp(scores[real]).sum(-1, keepdims=True)
    targets, expected = np.eye(4)[labels[real]], np.zeros(scores.shape)
    expected[real] = (probabilities - targets) / labels[real].size
    assert_same(cost, -np.log((probabilities * targets).sum(-1)).mean())
    assert_same(gradient, expected)


@pytest.mark.parametrize("rank", [2, 3, 4])
def test_scores_without_classes_are_refused(rank):
    with pytest.raises(errors.ShapeError, match="empty"):
        ops.cross_entropy(np.zeros((*[2] * (rank - 1), 0)), np.zeros([2] * (rank - 1), int))
