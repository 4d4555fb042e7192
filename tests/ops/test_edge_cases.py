"""The functions on empty arrays, infinities and NaN, and at kinks and ties."""

import numpy as np
import pytest

from singa import ops
from support.arrays import assert_same, check
from support.function_cases import BINARY, ORACLE, UNARY, call, generator

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sizes", [(0,), (0, 3), (2, 0), (2, 0, 3)], ids=str)
def test_empty_arrays(sizes, engine):
    rng, x = generator("empty"), np.zeros(sizes)
    along = str.split("sum prod any all cumulative_sum cumulative_prod flip sort argsort diff softmax log_softmax")
    for f in (
        *(call(name, axis=axis) for name in along for axis in (0, -1)),
        *map(call, ("exp", "gelu", "isnan", "mean")),
        call("roll", 1, axis=0),
        call("pad", 1),
        call("tile", (2, 2)),
        call("repeat", 2, axis=-1),
        lambda xp, x: xp.reshape(x, (0, 5)) @ xp.ones((5, 2)),
        lambda xp, x: xp.ones((2, 0)) @ xp.reshape(x, (0, 5)),
        lambda xp, x: xp.stack([x, x]),
        lambda xp, x: xp.concat([x, x]),
        lambda xp, x: xp.where(x > 0, x, 1.0)[..., ::-1, None],
        lambda xp, x: x[[]],
    ):
        check(rng, f, x, oracle=ORACLE)


SPECIAL = np.array([-np.inf, -100, -3, -1, -0.0, 0.0, 0.5, 1, 3, 6, 100, np.inf, np.nan], np.float32)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in UNARY + BINARY if hasattr(np, name)])
def test_special_values(name, host_engine):
    inputs = [SPECIAL] if name in UNARY else [SPECIAL[:, None], SPECIAL]
    assert_same(getattr(ops, name)(*inputs), getattr(np, name)(*inputs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.relu, F.relu),
        (ops.relu6, F.relu6),
        (ops.elu, F.elu),
        (ops.softplus, F.softplus),
        (ops.silu, F.silu),
        (ops.gelu, F.gelu),
        (ops.abs, torch.abs),
        (ops.prod, torch.prod),
        (ops.cumulative_prod, lambda x: x.cumprod(0)),
        (ops.logsumexp, lambda x: x.logsumexp(0)),
        (ops.log_softmax, lambda x: x.log_softmax(0)),
        (lambda x: ops.clip(x, -1, 1), None),
        (lambda x: ops.maximum(x, 1), lambda x: x.maximum(torch.ones(()))),
        (lambda x: ops.minimum(1, x), lambda x: x.minimum(torch.ones(()))),
        (lambda x: ops.logaddexp(x, 1), lambda x: x.logaddexp(torch.ones(()))),
        (lambda x: ops.max(abs(x)), lambda x: abs(x).amax()),
        (lambda x: ops.std(0 * x), lambda x: (0 * x).std()),
        (lambda x: x**0, lambda x: x**0),
        (lambda x: x ** (0 * x.astype(int)), lambda x: x**0),
        (lambda x: 0 ** (abs(x) + 1), lambda x: 0 ** (abs(x) + 1)),
    ],
)
def test_gradients_at_kinks_ties_and_extremes(ours, theirs, host_engine):
    x = torch.tensor([-100.0, -3, -1, 0, 0.5, 1, 3, 6, 100], requires_grad=True)
    y = theirs(x) if theirs else x.where(abs(x) <= 1, x.sign())
    value, gradient = ops.value_and_grad(lambda x: ops.sum(ours(x)))(x.detach())
    assert_same(value, y.sum().detach())
    assert_same(gradient, torch.autograd.grad(y.sum(), x)[0])


def test_masked_scores(host_engine):
    x = np.array([[1.0, -np.inf, 2.0], [-np.inf] * 3, [np.inf, 0, 1]])
    assert_same(ops.logsumexp(x, axis=1), ORACLE.logsumexp(x, axis=1))
    assert_same(ops.softmax(x[0]), ORACLE.softmax(x[0], axis=0))
    assert_same(ops.grad(ops.logsumexp)(x[0]), ORACLE.softmax(x[0], axis=0))


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable(descending):
    x = np.random.default_rng(0).integers(0, 4, (3, 50)).astype(np.uint8)
    expected = torch.from_numpy(x).sort(descending=descending, stable=True)
    assert_same(ops.argsort(x, descending=descending), expected.indices)
    assert_same(ops.sort(x, descending=descending), expected.values)


def test_searchsorted_with_a_sorter():
    assert ops.searchsorted([3.0, 1.0, 2.0], [0.5, 2.5], sorter=[1, 2, 0]).tolist() == [0, 2]
