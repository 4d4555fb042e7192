import sys
import types

import numpy as np
import pytest

from singa import formats, layer, tensor, zoo
from singa.errors import ArgumentError, FormatError, MissingDependencyError, MissingFileError, ShapeError
from singa.zoo._pretrained import load_pretrained

SMALL = 3, 32, 32


def pytorch_logits(path, x):
    """A residual net written against the file's names, in PyTorch's functions."""
    torch = pytest.importorskip("torch")
    f, state = torch.nn.functional, pytest.importorskip("safetensors.torch").load_file(path)

    def conv_norm(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        statistics = [state[f"{norm}.{role}"] for role in ("running_mean", "running_var", "weight", "bias")]
        return f.batch_norm(f.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = f.max_pool2d(conv_norm(torch.from_numpy(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in state if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in state else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = conv_norm(y.relu(), f"{block}.conv{number}", f"{block}.bn{number}", step)
        if f"{block}.downsample.0.weight" in state:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return f.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


@pytest.fixture(scope="module")
def state():
    """Random weights for a ResNet-18 of 7 classes, under PyTorch's names."""
    rng, state = np.random.default_rng(0), {}

    def add(conv, norm, filters, channels, size):
        weight = rng.random((filters, channels, size, size), "f4") - 0.5
        state[f"{conv}.weight"] = weight * np.float32(3 / size / channels**0.5)
        for role, low in ("weight", 0.5), ("bias", -0.5), ("running_mean", -0.5), ("running_var", 0.5):
            state[f"{norm}.{role}"] = rng.random(filters, "f4") + low
        state[f"{norm}.num_batches_tracked"] = np.array(9)

    add("conv1", "bn1", 64, 3, 7)
    for stage, (channels, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, number in np.ndindex(2, 2):
            name = f"layer{stage}.{block}"
            add(f"{name}.conv{number + 1}", f"{name}.bn{number + 1}", width, width if block or number else channels, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, channels, 1)
    return state | {"fc.weight": rng.random((7, 512), "f4") - 0.5, "fc.bias": rng.random(7, "f4")}


@pytest.fixture(scope="module")
def path(tmp_path_factory, state):
    formats.write_safetensors(path := tmp_path_factory.mktemp("resnet") / "model.safetensors", state)
    return path


def weights(model):
    return dict(zip(model.param_names(), map(tensor.to_numpy, model.param_values()), strict=True))


def images(*shape):
    return np.random.default_rng(1).standard_normal(shape, "f4")


def test_a_folder_gives_pytorchs_logits(path):
    model, x = zoo.resnet18(classes=7, input_shape=SMALL, weights=path.parent), images(2, *SMALL)
    np.testing.assert_allclose(model.forward(False, x), pytorch_logits(path, x), atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["singacpp", "singacl"])
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_hub_weights_give_pytorchs_logits(name, engine):
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip(engine)
    with layer.using(engine):
        model = getattr(zoo, name)(weights=f"timm/{name}.a1_in1k")
    x = images(2, 3, 224, 224)
    expected = pytorch_logits(hub.hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"), x)
    found = np.asarray(model.forward(False, x))
    print(f"{name} on {engine}: the largest difference is {np.abs(found - expected).max():.1e}")
    assert model.layers[0].identifier == f"{engine}_convolution"
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


def test_a_new_head_on_a_frozen_body(path, state):
    model = zoo.resnet18(classes=3, input_shape=SMALL, weights=path, freeze=True)
    before, x = weights(model), images(4, *SMALL)
    assert before["fc/weight"].shape == (512, 3)
    np.testing.assert_array_equal(before["layer4.1.bn2/var"], state["layer4.1.bn2.running_var"])
    gradients, (cost, _) = model.train(x, np.int32([0, 1, 2, 0]))
    trained = [name for name, gradient in zip(before, gradients, strict=True) if not gradient.is_empty()]
    assert trained == ["fc/weight", "fc/bias"]
    assert cost == pytest.approx(model.evaluate(x, np.int32([0, 1, 2, 0]))[0], rel=1e-4)
    assert all(np.array_equal(array, before[name]) for name, array in weights(model).items())


def test_weights_of_another_net_are_refused(path, state, tmp_path):
    with pytest.raises(ShapeError, match=r"conv1.weight is \(64, 3, 7, 7\), not \(64, 1, 7, 7\)"):
        zoo.resnet18(input_shape=(1, 32, 32), weights=path)
    formats.write_safetensors(other := tmp_path / "other", state | {"layer1.2.conv1.weight": np.zeros(1)})
    with pytest.raises(ArgumentError, match=r"no place for layer1\.2\.conv1\.weight"):
        zoo.resnet18(weights=other)
    formats.write_safetensors(other, {"conv1.weight": state["conv1.weight"]})
    with pytest.raises(ArgumentError, match=r"there is no bn1\.weight"):
        zoo.resnet18(weights=other)
    other.write_bytes(b"PK\3\4 as torch.save writes")
    with pytest.raises(FormatError, match="safetensors"):
        zoo.resnet18(weights=other)


def test_only_a_hub_name_goes_to_the_hub(monkeypatch, tmp_path):
    def unreachable(*arguments):
        raise ConnectionError("no route\nand more")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for name in "models/w.safetensors", "./a/b", "w", tmp_path / "b":
        with pytest.raises(MissingFileError, match="There is no file"):
            load_pretrained(None, name)
    with pytest.raises(MissingDependencyError, match="pip install huggingface_hub"):
        load_pretrained(None, "timm/resnet18.a1_in1k")
    monkeypatch.setitem(sys.modules, "huggingface_hub", types.SimpleNamespace(hf_hub_download=unreachable))
    with pytest.raises(MissingFileError, match=r"the hub gave no model\.safetensors for it: no route$"):
        load_pretrained(None, "timm/resnet18.a1_in1k")


def test_names_from_a_wrapped_model(state, tmp_path):
    formats.write_safetensors(path := tmp_path / "w.safetensors", {f"module.{name}": state[name] for name in state})
    model = zoo.resnet18(classes=7, input_shape=SMALL, weights=path)
    np.testing.assert_array_equal(model.param_values()[-1], state["fc.bias"])
    formats.write_safetensors(path, {"backbone.conv1.weight": state["conv1.weight"]})
    with pytest.raises(ArgumentError, match=r"It has backbone\.conv1\.weight"):
        load_pretrained(model, path)
