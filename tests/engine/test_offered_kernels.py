"""An engine's kernels all run. The user is told of one that cannot, or that splits another engine's fused runs."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import singa
from singa import cli, layer, loss, net, ops, tensor
from singa.engine import Kernel, dispatch, registry, specs
from singa.errors import EngineError, FallbackWarning, UnsupportedError
from support.engines import device_engine, engine, reference

pytest.importorskip("singacpp")
FAST = registry.installed().find("singacpp")
RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.normal(size=(4, 3, 6, 6)).astype("f"), np.int32([0, 1, 2, 1])


def spy(kind, calls):
    class Spy(dispatch.kernel_class(FAST, kind)):
        recorder = forward_into = None

        def forward(self, *arguments):
            calls.append(kind)
            return super().forward(*arguments)

    return Spy


def model():
    singa.seed(0)
    made = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    made.add(layer.Conv2D("conv1", 4, input_sample_shape=(3, 6, 6)))
    made.add(layer.Activation("relu1"))
    skip = made.add(layer.MaxPooling2D("pool", 2, 2))
    made.add(layer.Conv2D("conv2", 4))
    norm = made.add(layer.BatchNormalization("norm"))
    made.add(layer.Merge("sum"), [norm, skip])
    made.add(layer.Activation("relu2"))
    made.add(layer.Flatten("flat"))
    made.add(layer.Dense("fc1", 5))
    made.add(layer.Activation("relu3"))
    made.add(layer.Dense("fc2", 3))
    return made


def results(made):
    """Enough steps for the later ones to be replays."""
    return [np.asarray(x) for _ in range(4) for x in (made.predict(IMAGES), *made.train(IMAGES, LABELS)[0])]


def row(made, name):
    return next(line for line in made.summary().splitlines() if line.startswith(name))


# Each is within, or overlaps, a run that singacpp would fuse.
KINDS = "dense+relu convolution+relu relu+pooling merge+relu batchnorm+merge convolution+batchnorm".split()  # noqa: SIM905


@pytest.mark.parametrize("kind", [*KINDS, "relu", "merge", "pooling", "batchnorm", "convolution", "dense"])
@pytest.mark.parametrize("named", ["acme", "front"])
def test_an_engines_only_kernel_runs_at_every_step(kind, named):
    calls, expected = [], results(model())
    with engine(kernels={kind: spy(kind, calls)}), engine("front", fallback="acme"), layer.using(named):
        made = model()
        for got, want in zip(results(made), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
        calls.clear()
        made.predict(IMAGES)
        assert calls
        assert (f"acme_{kind}" in made.summary()) == (kind != "convolution+batchnorm")  # which declines to train


def test_the_fallback_still_fuses_what_is_left():
    with engine(kernels={"relu+pooling": spy("relu+pooling", [])}), layer.using("acme"):
        made = model()
        assert "fused: acme_relu+pooling" in row(made, "pool")
        assert "fused: batchnorm+merge+relu" in row(made, "relu2")


def test_the_summary_shows_the_fused_runs_that_a_kernel_splits():
    with engine(kernels={"relu": reference("relu")}), layer.using("acme"):
        made = model()
        for _ in range(4):
            made.predict(IMAGES)
            assert "not fused: acme_relu splits singacpp_convolution+relu+pooling" in row(made, "conv1")
            assert "not fused: acme_relu splits singacpp_dense+relu" in row(made, "relu3")
            assert "fused: batchnorm+merge)" in row(made, "norm")
            assert "fused" not in row(made, "fc2")


@pytest.mark.parametrize("name", ["singa", "singacpp"])
def test_one_engine_splits_nothing(name):
    with layer.using(name):
        assert "not fused" not in model().summary()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        *((kind, "Did you mean 'convolution'?") for kind in ["conv", "Conv2D", "convolutoin", "conv+relu"]),
        ("dense+rleu", "of the kind 'rleu'. Did you mean 'relu'?"),
        ("maxpool", "Did you mean 'pooling'?"),
        ("batch_norm", "Did you mean 'batchnorm'?"),
        ("lstm", "Did you mean 'rnn'?"),
        ("flatten", "no operation is of the kind 'flatten'"),
        ("dense+", "no operation is of the kind ''"),
        ("update+relu", "update is never part of a fused run"),
        ("+".join(["relu"] * 7), "6 members at most"),
    ],
)
def test_a_kernel_that_can_never_run_is_reported(kind, cause, capsys):
    with engine(kernels={kind: Kernel, "tanh": reference("tanh")}):
        with pytest.warns(FallbackWarning, match="never runs") as seen, layer.using("acme"):
            identifiers = [layer.Activation("act", "tanh", (3,)).identifier for _ in range(2)]
        assert (identifiers, len(seen)) == (["acme_tanh"] * 2, 1)
        assert cause in str(seen[0].message)
        assert cli.main(["check", "acme", "--tiny"]) == 1
        assert cause in capsys.readouterr().out
        cli.main(["engines"])
        line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("acme"))
        assert (line.split()[1], cause in line) == ("faulty", True)


@dataclass(frozen=True)
class Selu(specs.Spec):
    shape: tuple


@dataclass(frozen=True)
class ByMode(specs.Spec):
    mode: str

    @property
    def kind(self):
        return self.mode


class OwnKernel(Kernel):
    pass


@pytest.mark.parametrize("kernels", [{"selu": Kernel}, {"dense+selu": Kernel}, {"elu": OwnKernel}])
def test_a_plugins_own_kind_is_no_misspelling(kernels, capsys):
    with engine(kernels=kernels), warnings.catch_warnings(action="error"):
        registry.installed().usable("acme")
        assert cli.main(["check", "acme"]) == 0
    assert "was not checked" in capsys.readouterr().out


class Forgetful(Kernel):
    def forward(self, x, *others):
        return x + 0

    def backward(self, saved, dy, wanted):
        return dy


TWO_ROWS = np.ones((2, 2), "f")  # which would unpack as (output, saved)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("relu", lambda: layer.Activation("act")(TWO_ROWS)),
        ("batchnorm", lambda: layer.BatchNormalization("norm")(TWO_ROWS, training=True)),
        ("map", lambda: ops.exp(TWO_ROWS)),
        ("elementwise", lambda: tensor.exp(tensor.from_numpy(TWO_ROWS))),
    ],
)
def test_a_forward_that_forgets_saved_is_named(kind, call):
    message = rf"The {kind} kernel \S+Forgetful: forward must return \(output, saved\).*It returned ndarray"
    with engine(kernels={kind: Forgetful}), layer.using("acme"), pytest.raises(EngineError, match=message):
        call()


@pytest.mark.filterwarnings("ignore::singa.errors.FallbackWarning")
def test_a_forward_that_forgets_saved_is_named_behind_a_fallback_to_the_host_too(monkeypatch):
    monkeypatch.setenv("SINGA_STRICT", "0")
    with engine(kernels={"relu": Forgetful}), device_engine("gadget", fallback="acme"), layer.using("gadget"):  # noqa: SIM117
        with pytest.raises(EngineError, match="Forgetful: forward must return"):
            layer.Activation("act")(TWO_ROWS)


@pytest.mark.parametrize(
    ("base", "error", "message"),
    [(Forgetful, EngineError, "backward must return a tuple"), (Kernel, UnsupportedError, "has no backward method")],
)
def test_a_faulty_backward_is_named(base, error, message):
    class Half(base):
        def forward(self, x):
            return x + 0, None

    with engine(kernels={"relu": Half}), layer.using("acme"), pytest.raises(error, match=f"Half:? {message}"):
        ops.grad(lambda x: ops.sum(layer.Activation("act")(x)))(TWO_ROWS)
