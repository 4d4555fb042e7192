"""A new engine's package and the example plugins, installed with pip and used as a user would."""

import shutil
import subprocess
import sys

import pytest

from support import manual
from support.engines import EXAMPLES

TRAIN = """
import sys
import numpy as np
import singa
from singa import layer, loss, metric, net, optimizer

singa.seed(0)
layer.engine = sys.argv[1]
model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
model.add(layer.Conv2D("conv", 4, input_sample_shape=(1, 6, 6)))
model.add(layer.BatchNormalization("norm"))
model.add(layer.Activation("relu"))
model.add(layer.MaxPooling2D("pool", 2, 2))
model.add(layer.Flatten("flat"))
model.add(layer.Dropout("drop", 0.1))
model.add(layer.Dense("fc", 2))
labels = np.arange(32) % 2
images = np.random.default_rng(0).normal(size=(32, 1, 6, 6)) + labels[:, None, None, None]
sgd = optimizer.SGD(lr=0.02, momentum=0.9)
for step in range(30):
    gradients, _ = model.train(images, labels)
    for name, gradient, value in zip(model.param_names(), gradients, model.param_values()):
        sgd.apply(0, gradient, value, name)
print(*model.evaluate(images, labels), *(member.identifier for member in model.layers))
"""

REPLAY = """
import numpy as np
from ckernel.kernels import Softmax
from singa import layer, loss, net

calls, forward = [], Softmax.forward
Softmax.forward = lambda self, x: calls.append(1) or forward(self, x)
layer.engine = "ckernel"
model = net.FeedForwardNet(loss.SquaredError())
model.add(layer.Dense("fc", 3, input_sample_shape=(4,)))
model.add(layer.Softmax("p"))
weight = np.asarray(model.param_values()[0])
for x in np.random.default_rng(0).normal(size=(10, 2, 4)).astype("f"):
    powers = np.exp(x @ weight)
    np.testing.assert_allclose(model.predict(x), powers / powers.sum(1, keepdims=True), rtol=1e-5)
print(len(calls))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("plugins")


@pytest.fixture(scope="module")
def python(folder):
    """Runs Python with the plugins installed, and returns what it printed."""
    environment = manual.environment(folder) | {"SINGA_STRICT": "0"}

    def python(*arguments):
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    python("-m", "singa", "new-engine", "acme")
    shutil.copytree(EXAMPLES, folder / "examples")  # a build writes into its source folder
    sources = "./acme", *(f"./examples/{example.name}" for example in EXAMPLES.iterdir())
    python("-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps", "--target", "site", *sources)
    return python


@pytest.mark.parametrize(("name", "limit"), [("onekernel", 40), ("bytedevice", 60)])
def test_an_example_is_short(name, limit):
    files = EXAMPLES / name / "pyproject.toml", EXAMPLES / name / f"{name}.py"
    assert sum(len(path.read_text().splitlines()) for path in files) < limit


@pytest.mark.slow
def test_installed_plugins_are_listed(python):
    assert {"acme_relu", "onekernel_dense", "gpukernelcl_sigmoid", "gpukernelcuda_sigmoid"} <= set(
        python("-m", "singa", "layers").split()
    )
    program = "from singa.engine import registry; print(registry.installed().distributions['ckernel'])"
    assert python("-c", program) == "singa-example-ckernel\n"
    assert ["bytedevice", "ready", "bytes:0"] in map(str.split, python("-m", "singa", "engines").splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["acme", "onekernel", "ckernel"])
def test_a_plugin_passes_the_kit(python, name):
    label, passed, declined, failed = python("-m", "singa", "check", name).splitlines()[-1].split()
    assert (label, int(passed) > 20, int(declined) > 0, failed) == ("total", True, True, "0")


@pytest.mark.slow
def test_a_new_engine_passes_its_own_tests(python):
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", "acme")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "own"), [("acme", ["acme_relu"]), ("onekernel", ["onekernel_dense"]), ("bytedevice", [])]
)
def test_a_plugin_trains_a_whole_net_as_the_reference_does(python, name, own):
    cost, accuracy, *identifiers = python("-c", TRAIN, name).split()
    assert float(cost) == pytest.approx(float(python("-c", TRAIN, "singa").split()[0]), rel=1e-3)
    assert float(accuracy) == 1
    assert set(own) <= set(identifiers)


@pytest.mark.slow
def test_the_c_example_is_replayed_without_its_python(python):
    assert 0 < int(python("-c", REPLAY)) < 5
