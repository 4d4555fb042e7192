"""A Transformer's fused kernels are used for a user's own Module, and agree with the unfused reference engine."""

import numpy as np
import pytest

import singa
from singa import layer, ops
from singacpp._losses import DenseCrossEntropy
from singacpp._normalization import ResidualNorm
from support.oracle import assert_close, normal

X, WIDE = normal(3, 5, 8), normal(4, 33, 8)
WORDS = 2000
LABELS = np.random.default_rng(0).integers(WORDS, size=(4, 33))


@pytest.fixture
def fused(monkeypatch):
    """The kinds of the fused kernels that have run."""
    kinds = set()
    for kernel in (ResidualNorm, DenseCrossEntropy):

        def forward(self, *arguments, original=kernel.forward):
            kinds.add(self.spec.kind)
            return original(self, *arguments)

        monkeypatch.setattr(kernel, "forward", forward)
    return kinds


class Parts(layer.Module):
    def __init__(self, formula):
        super().__init__("parts")
        self.formula, self.drop, self.norm = formula, layer.Dropout("drop", 0.3), layer.LayerNorm("norm")
        self.branch, self.head = layer.Dense("branch", 8), layer.Dense("head", WORDS)

    def call(self, x):
        return self.formula(self, x)


def results(engine, formula, x, wrap):
    with layer.using(engine):
        singa.seed(1)
        model = Parts(formula)
        for part in (model.norm, model.branch, model.head):
            part(x)
        values = model.named_parameters()
        for number, value in enumerate(values.values()):
            value.copy_from_numpy(normal(*value.shape, seed=number) / 2)
        cost, gradients = wrap(ops.value_and_grad(model, values))(x)
        return [cost, *gradients.values(), wrap(ops.grad(model))(x), model(x)]


def assert_same_on_both_engines(formula, x, wrap):
    for got, want in zip(*(results(engine, formula, x, wrap) for engine in ("singacpp", "singa")), strict=True):
        assert_close(got, want, 1e-4)


def pre_norm(m, x):
    x = x + m.drop(m.branch(x))
    return ops.mean(ops.sin(x + m.branch(m.norm(x))))


def post_norm(m, x):
    return ops.mean(ops.sin(m.norm(m.drop(m.branch(x)) + x)))


def only_the_sum_has_a_gradient(m, x):
    x = x + m.drop(m.branch(x))
    return ops.mean(ops.stop_gradient(m.norm(x)) * x)


def only_the_norm_has_parameters(m, x):
    x = m.drop(x) + x * x
    return ops.mean(ops.sin(m.norm(x)) * x)


def the_sum_is_read_first(m, x):
    x = x + m.drop(m.branch(x))
    return ops.mean(m.branch(x) * m.norm(x))


@pytest.mark.parametrize("wrap", [lambda f: f, ops.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "formula", [pre_norm, post_norm, only_the_sum_has_a_gradient, only_the_norm_has_parameters, the_sum_is_read_first]
)
def test_a_residual_sum_fuses_with_its_norm(formula, wrap, fused):
    assert_same_on_both_engines(formula, X, wrap)
    assert fused == (set() if formula is the_sum_is_read_first else {"dropout+merge+layernorm", "merge+layernorm"})


@pytest.mark.parametrize("wrap", [lambda f: f, ops.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("factor", [None, 0.25])
@pytest.mark.parametrize("options", [{}, {"ignore_index": int(LABELS[0, 0]), "label_smoothing": 0.1}])
def test_a_wide_dense_layer_fuses_with_its_loss(options, factor, wrap, fused):
    def formula(m, x):
        cost = ops.cross_entropy(m.head(m.branch(x)), LABELS, **options)
        return cost * factor if factor else cost

    assert_same_on_both_engines(formula, WIDE, wrap)
    assert fused == {"dense+softmaxcrossentropy"}


def test_scores_that_are_read_again_are_not_fused(fused):
    def formula(m, x):
        scores = m.head(x)
        return ops.cross_entropy(scores, LABELS) + ops.mean(scores**2)

    assert_same_on_both_engines(formula, WIDE, lambda f: f)
    assert not fused
