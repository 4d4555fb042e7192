"""`singa.precision` reaches the kernels of products, and nothing else."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import singa
from singa import layer, loss, net, ops, tensor
from singa.engine import specs
from singa.errors import ArgumentError
from singa.testing import conformance
from support.engines import engine, reference
from support.precision import to_bfloat16

X = np.full((2, 1), 1 + 2**-10, np.float32)  # bfloat16 rounds it to 1
ONE = np.ones((1, 1), np.float32)


def rounding(kind, claims="bfloat16", takes=("bfloat16",)):
    class Rounding(reference(kind)):
        def __init__(self, spec, device):
            super().__init__(spec, device)
            self.rounds = spec.precision in takes
            if self.rounds:
                self.precision = claims

        def forward(self, a, b, *rest):
            return super().forward(*map(to_bfloat16, (a, b)), *rest) if self.rounds else super().forward(a, b, *rest)

    return Rounding


@pytest.fixture
def acme():
    with engine(kernels={kind: rounding(kind) for kind in ("dense", "matmul", "batchedmatmul")}), layer.using("acme"):
        yield


def rounded(y):
    return {1.0: True, float(X[0, 0]): False}[float(np.asarray(y).flat[0])]


def identity_net():
    model = net.FeedForwardNet(loss.SquaredError())
    model.add(layer.Dense("fc", 1, input_sample_shape=(1,)))
    model.param_values()[0].set_value(1.0)
    return model


def test_every_matrix_product_follows_the_block(acme):
    model = identity_net()
    compiled = ops.compile(lambda x: x @ ONE)
    ways = [
        lambda: model.predict(X),
        lambda: model.layers[0](X),
        lambda: model.layers[0].forward(False, X),
        lambda: ops.matmul(X, ONE),
        lambda: ops.matmul(X[:, None], np.ones((2, 1, 1), np.float32)),
        lambda: compiled(X),
        lambda: tensor.mult(X, ONE),
    ]
    for name in ("float32", "bfloat16", "tf32", "BFloat16", "float32"):
        with singa.precision(name):
            assert [rounded(way()) for way in ways] == [name.lower() == "bfloat16"] * len(ways)


def test_a_plain_call_sets_the_precision_for_good_and_blocks_nest(acme):
    with singa.precision("float32"):
        singa.precision("bfloat16")
        with singa.precision("float32"):
            assert not rounded(ops.matmul(X, ONE))
        assert rounded(ops.matmul(X, ONE))
    assert not rounded(ops.matmul(X, ONE))


@pytest.mark.parametrize(("outside", "inside"), [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_a_gradient_has_the_precision_of_its_forward_pass(acme, outside, inside):
    def f(w):
        with singa.precision(inside):
            return ops.sum(X[:1] @ w)

    with singa.precision(outside):
        assert rounded(ops.grad(f)(ONE)) == (inside == "bfloat16")


def test_a_thread_follows_the_main_thread_until_it_chooses(acme):
    def work():
        before = rounded(ops.matmul(X, ONE))
        singa.precision("float32")
        return before, rounded(ops.matmul(X, ONE))

    with singa.precision("bfloat16"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == (True, False)
        assert rounded(ops.matmul(X, ONE))


def test_the_summary_shows_which_kernels_round(acme):
    model = identity_net()
    assert "bfloat16" not in model.summary()
    with singa.precision("bfloat16"):
        assert "acme_dense (bfloat16)" in model.summary()
        with layer.using("singa"):
            assert "bfloat16" not in identity_net().summary()


def test_float64_is_never_rounded(acme):
    with singa.precision("bfloat16"):
        assert not rounded(ops.matmul(ops.astype(X, ops.float64), ops.astype(ONE, ops.float64)))


def test_an_unknown_name_changes_nothing(acme):
    with singa.precision("bfloat16"):
        with pytest.raises(ArgumentError, match="precision must be one of 'float32', 'tf32', 'bfloat16', got 'half'"):
            singa.precision("half")
        assert rounded(ops.matmul(X, ONE))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SINGA_TF32": "1"}, "tf32"),
        ({"SINGA_TF32": "1", "SINGA_PRECISION": "bfloat16"}, "bfloat16"),
        ({"SINGA_PRECISION": "bf16"}, "SINGA_PRECISION must be one of"),
    ],
)
def test_the_environment_gives_the_first_value(variables, expected):
    code = "from singa.engine import precision; print(precision.current())"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert expected in (done.stdout or done.stderr)


def test_the_kit_holds_a_kernel_to_the_precision_that_it_claims():
    def check(precision, **options):
        with engine(kernels={"dense": rounding("dense", **options)}):
            return conformance.Case(specs.Dense(9, 20, 7, training=True, precision=precision)).check("acme").status

    assert check("bfloat16") == "passed"
    with pytest.raises(conformance.ConformanceError, match="relative L2 error"):
        check("bfloat16", claims="float32")
    with pytest.raises(conformance.ConformanceError, match="rounds to bfloat16, but the spec permits only tf32"):
        check("tf32", takes=("tf32",))


def test_the_kit_permits_each_precision_for_each_product():
    permitted = {(case.kind, getattr(case.spec, "precision", None)) for case in conformance.cases(engine="singa")}
    kinds = ("attention", "batchedmatmul", "convolution", "dense", "matmul", "rnn")
    assert {(kind, name) for kind in kinds for name in specs.PRECISIONS} <= permitted
