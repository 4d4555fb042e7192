"""A plugin's own kind of layer has a reference, runs on every device, exports, and comes back from a checkpoint."""

import dataclasses
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import singa
from singa import checkpoint, cli, formats, layer, loss, net, ops
from singa.engine import Kernel, specs
from singa.errors import EngineError, MissingDependencyError, ShapeError, UnsupportedError
from singa.testing import check_gradients, conformance
from support.engines import device_engine, engine

X = np.random.default_rng(0).normal(size=(3, 4)).astype("f")
SAMPLE = Path(__file__).with_name("samples") / "plugin-layer-1.safetensors"


@dataclasses.dataclass(frozen=True)
class Snake(specs.Composite):
    gain: float = 1.0

    @property
    def parameter_shapes(self):
        return (self.shape[-1:],)

    def formula(self, x, rate):
        return x + self.gain * ops.sin(rate * x)


class SnakeKernel(Kernel):
    def forward(self, x, rate):
        return x + self.spec.gain * np.sin(rate * x), (x, rate)

    def backward(self, saved, dy, wanted):
        x, rate = saved
        inner = dy * self.spec.gain * np.cos(rate * x)
        return dy + inner * rate, (inner * x).reshape(-1, rate.size).sum(0)


class SnakeLayer(layer.KernelLayer):
    def __init__(self, name, gain=1.0, **options):
        self.gain = gain
        super().__init__(name, **options)

    def spec(self, shape, training):
        return Snake(shape, self.gain)

    def create_parameters(self, sample):
        self.add_parameter("rate", sample[-1:], {"init": "uniform", "low": 1, "high": 2})


class Gated(layer.Module):
    def __init__(self, name, width):
        super().__init__(name)
        self.value, self.gate = layer.Dense("value", width), layer.Dense("gate", width)

    def call(self, x):
        return self.value(x) * ops.sigmoid(self.gate(x))


def extras(kernel=SnakeKernel):
    kernels, layers = {"snake": kernel} if kernel else {}, {"snake": SnakeLayer, "gated": Gated}
    return engine("extras", kernels, layers=layers, specs={"snake": Snake})


def expected(snake, x=X):
    return x + snake.gain * np.sin(np.asarray(snake.param_values()[0]) * x)


def test_the_kit_holds_the_kernel_to_the_formula():
    with extras():
        cases = conformance.cases(engine="extras")
        assert {case.check("extras").status for case in cases} == {"passed"}
        assert len(cases) > 20
        assert conformance.Case(Snake((2, 5), 0.25, training=True)).check("extras").status == "passed"


@pytest.mark.parametrize(("position", "name"), [(0, "x"), (1, "parameter 1")])
def test_the_kit_finds_a_wrong_gradient(position, name, capsys):
    class Wrong(SnakeKernel):
        def backward(self, *arguments):
            return tuple(g * 1.001 if at == position else g for at, g in enumerate(super().backward(*arguments)))

    with extras(Wrong):
        assert cli.main(["check", "extras", "--tiny"]) == 1
    assert f"the gradient of {name}: the relative L2 error" in capsys.readouterr().out


def test_the_kit_asks_for_examples_that_it_cannot_make():
    @dataclasses.dataclass(frozen=True)
    class Power(specs.Composite):
        exponent: int

    with engine(kernels={"power": Kernel}, specs={"power": Power}), pytest.raises(EngineError, match="examples"):
        conformance.cases(engine="acme")


def test_bench_compares_the_kernel_with_the_formula(capsys, monkeypatch):
    monkeypatch.setattr(Snake, "examples", classmethod(lambda cls: [cls((2, 3)), cls((4, 5))]))
    with extras():
        assert cli.main(["bench", "extras"]) == 0
    printed = capsys.readouterr().out
    assert ("snake(4x5)" in printed, printed.count("the formula on singa")) == (True, 2)


def test_the_kernel_runs_where_there_is_one_and_else_the_formula():
    calls = []

    class Picky(SnakeKernel):
        @classmethod
        def declines(cls, spec):
            return "it only infers" if spec.training else None

        def forward(self, *arguments):
            calls.append(self.spec)
            return super().forward(*arguments)

    with extras(Picky):
        snake = SnakeLayer("act", 0.5, input_sample_shape=(4,))
        np.testing.assert_allclose(snake(X), expected(snake), rtol=1e-5)
        check_gradients(snake, X)
    assert len(calls) == 1


@pytest.mark.parametrize("kernel", [SnakeKernel, None])
def test_the_layer_has_a_second_derivative(kernel):
    with extras(kernel):
        snake = SnakeLayer("act", 0.5, input_sample_shape=(4,))
        second = ops.grad(lambda x: ops.sum(ops.grad(lambda x: ops.sum(snake(x)))(x)))(X)
    rate = np.asarray(snake.param_values()[0])
    np.testing.assert_allclose(second, -0.5 * rate**2 * np.sin(rate * X), rtol=1e-4, atol=1e-6)


def test_the_layer_stays_on_a_gpu_that_has_no_kernel_for_it(monkeypatch):
    from support import opencl

    opencl.require_device()
    monkeypatch.setenv("SINGA_STRICT", "1")
    with extras(), layer.using("singacl"):
        model = net.FeedForwardNet(loss.SquaredError())
        snake = model.add(SnakeLayer("act", input_sample_shape=(4,)))
        np.testing.assert_allclose(model.predict(X), expected(snake), rtol=1e-5)
        assert "singacl_snake (by its formula" in model.summary()


@pytest.mark.filterwarnings("ignore::singa.errors.FallbackWarning")
def test_the_layer_runs_on_a_device_with_no_kernels_at_all(monkeypatch):
    monkeypatch.setenv("SINGA_STRICT", "0")
    with extras(), device_engine(), layer.using("acme"):
        snake = SnakeLayer("act")
        np.testing.assert_allclose(snake(X), expected(snake), rtol=1e-5)


@pytest.mark.parametrize("kernel", [SnakeKernel, None])
def test_the_layer_exports(kernel):
    onnxruntime = pytest.importorskip("onnxruntime")
    with extras(kernel):
        snake = SnakeLayer("act", 0.5, input_sample_shape=(4,))
        session = onnxruntime.InferenceSession(singa.onnx.to_model(snake).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"input": X})[0], expected(snake), rtol=1e-5)


def test_mistakes_in_the_spec_are_named(monkeypatch):
    monkeypatch.setattr(Snake, "formula", lambda self, x, rate: x[:1])
    with pytest.raises(EngineError, match=r"Snake.formula must return an ops.Array of shape \(3, 4\), got shape"):
        SnakeLayer("act")(X)
    monkeypatch.setattr(Snake, "parameter_shapes", ())
    with pytest.raises(ShapeError, match=r"act: its parameters have the shapes \(\(4,\),\)"):
        SnakeLayer("act")(X)


def plugin_net():
    singa.seed(0)
    model = net.FeedForwardNet(loss.SquaredError())
    model.add(layer.create("extras_snake", "act", 0.5, input_sample_shape=(4,))).freeze()
    model.add(Gated("gated", width=2))
    return model


def saved(model, path):
    checkpoint.save(path, model)
    return checkpoint.load(path)


def test_a_checkpoint_rebuilds_the_layer(tmp_path):
    with extras():
        model = plugin_net()
        model.layers[0].gain = 0.25
        again = saved(model, tmp_path / "net.safetensors").build_net()
        assert [type(each) for each in again.layers] == [SnakeLayer, Gated]
        assert again.param_specs()[0].is_static
        np.testing.assert_array_equal(again.predict(X), model.predict(X))


def test_a_checkpoint_builds_a_plugins_module_alone(tmp_path):
    with extras():
        y = (model := Gated("gated", 2))(X)
        np.testing.assert_array_equal(saved(model, tmp_path / "net.safetensors").build_net()(X), y)


def test_the_recorded_sample_still_builds():
    with extras():
        np.testing.assert_allclose(checkpoint.load(SAMPLE).build_net().predict(X), plugin_net().predict(X), rtol=1e-5)


def test_without_the_plugin_the_checkpoint_names_the_distribution():
    with pytest.raises(MissingDependencyError, match=r"'extras_snake'.*Install the distribution singa-extras\."):
        checkpoint.load(SAMPLE).build_net()
    with engine("extras"), pytest.raises(MissingDependencyError, match="installed version has no such layer"):
        checkpoint.load(SAMPLE).build_net()
    assert "act/rate" in checkpoint.load(SAMPLE).weights


@pytest.mark.parametrize("name", ["this:s", "extras_this:s", "this_s"])
def test_a_checkpoint_cannot_name_code(name, tmp_path):
    arrays, metadata = formats.read_safetensors(SAMPLE)
    edited = {key: text.replace('"extras_snake"', json.dumps(name)) for key, text in metadata.items()}
    edited["singa.crc32"] = formats.internal.checksum(arrays, edited)
    formats.write_safetensors(tmp_path / "edited.safetensors", arrays, edited)
    with extras(), pytest.raises(MissingDependencyError):
        checkpoint.load(tmp_path / "edited.safetensors").build_net()
    assert "this" not in sys.modules


def test_a_users_subclass_is_not_taken_for_the_plugins(tmp_path):
    subclass = type("SnakeLayer", (SnakeLayer,), {})
    with engine("extras", layers={"snake": f"{__name__}:SnakeLayer"}), pytest.raises(UnsupportedError, match="act"):
        model = net.FeedForwardNet()
        model.add(subclass("act", input_sample_shape=(4,)))
        saved(model, tmp_path / "net.safetensors").build_net()


class Counted(layer.Module):
    def __init__(self, name, items):
        super().__init__(name)
        self.count = sum(1 for _ in items)


def test_a_users_layer_does_not_keep_its_arguments():
    with extras():
        assert pickle.loads(pickle.dumps(Counted("counted", (n for n in range(3))))).count == 3
