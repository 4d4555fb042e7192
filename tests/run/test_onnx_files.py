"""ONNX files on the command line: fine-tuned by a run file, and run by ``singa predict``."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from singa import checkpoint, ops
from singa import onnx as our_onnx
from singa.onnx.internal import head_input

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
Image = pytest.importorskip("PIL.Image")
close = np.testing.assert_allclose

RUN = """\
model: {name: onnx, arguments: {file: body.onnx, features: maps, freeze: true}}
data: {images: {folder: photos, size: 8}, validation_split: 0.25}
optimization: {optimizer: {type: adam, adam: {learning_rate: 0.05}}}
epochs: 8
batch_size: 4
logs: {plot: false}
"""
BODY = """(float[{batch}, 3, 8, 8] x) => (float[{batch}, 2] y) {{
    c = Conv<pads = [1, 1, 1, 1]>(x, filters)
    b = BatchNormalization(c, gamma, beta, mean, var)
    maps = Relu(b)
    shape = Constant<value_ints = [0, 6, 64]>()
    steps = Reshape(maps, shape)
    pooled = GlobalAveragePool(maps)
    flat = Flatten(pooled)
    y = Gemm(flat, w)
}}"""


def save_graph(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    onnx.save(model, path)


def save_body(batch="n"):
    draw = np.random.default_rng(0).standard_normal
    statistics = {"gamma": np.ones(6), "beta": draw(6), "mean": draw(6), "var": np.full(6, 9)}
    save_graph("body.onnx", BODY.format(batch=batch), filters=draw((6, 3, 3, 3)), **statistics, w=draw((6, 2)))


def photo(colour, seed):
    noise = np.random.default_rng(seed).integers(80, size=(10, 12, 3))
    return Image.fromarray(np.uint8(noise + 170 * np.eye(3)[colour]))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_body()
    Path("tune.yaml").write_text(RUN)
    for colour, name in enumerate(["red", "green", "blue"]):
        Path("photos", name).mkdir(parents=True)
        for seed in range(8):
            photo(colour, seed).save(f"photos/{name}/{seed}.png")


def changed_weights():
    now = checkpoint.load("runs/tune/checkpoints").weights
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load("body.onnx").graph.initializer}
    return {name for name in stored.keys() & now.keys() if not np.array_equal(now[name], stored[name])}


def cells(printed):
    return [line.split("\t") for line in printed.splitlines()]


@pytest.mark.parametrize(("features", "batch"), [("maps", "n"), ("pooled", "n"), ("flat", 1), ("steps", "n")])
def test_a_new_head_learns_and_its_checkpoint_needs_no_other_file(features, batch, singa):
    save_body(batch)
    printed = singa("train", "tune.yaml", "--set", f"model.arguments.features={features}")
    assert features == "steps" or "validation accuracy: 1.0000" in printed  # a mean over channels loses the colour
    assert not changed_weights()
    expected = singa("predict", "tune.yaml", "photos/green/0.png")
    shutil.copy(checkpoint.latest("runs/tune/checkpoints"), "alone.safetensors")
    shutil.rmtree("runs")
    Path("body.onnx").unlink()
    assert singa("predict", "alone.safetensors", "photos/green/0.png") == expected
    singa("export", "alone.safetensors", "again.onnx")
    assert singa("predict", "again.onnx", "photos/green/0.png") == expected


def test_the_body_trains_after_a_resume_from_another_folder(singa, monkeypatch):
    singa("train", "tune.yaml", "--set", "epochs=1")
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="freeze was True"):
        patch.chdir("photos")
        singa("train", "../runs/tune", "--resume", "--set", "epochs=2", "--set", "model.arguments.freeze=false")
    assert changed_weights() == {"filters", "gamma", "beta", "mean", "var"}


def test_without_features_the_graphs_own_head_trains(singa):
    shutil.rmtree("photos/blue")
    singa("train", "tune.yaml", "--set", "model.arguments={features: null, freeze: false}")
    assert "w" in changed_weights()


def tuned_again(singa, *flags):
    """Export the first run with `flags`, and train that file's own head at a rate of 0."""
    singa("export", "tune.yaml", "first.onnx", *flags)
    settings = ["model.arguments={file: first.onnx, features: null, freeze: false}", "folder=second", "epochs=1"]
    settings.append("optimization.optimizer.adam.learning_rate=0")
    singa("train", "tune.yaml", *(word for setting in settings for word in ("--set", setting)))
    return float(cells(singa("predict", "second", "photos/green/0.png"))[0][-1])


def test_a_final_softmax_is_not_applied_twice(singa):
    singa("train", "tune.yaml")
    assert tuned_again(singa, "--predict") > 0.8  # a softmax of three probabilities is at most 0.58


def test_a_file_that_normalises_by_itself_gets_a_warning(singa):
    singa("train", "tune.yaml", "--set", "epochs=1")
    with pytest.warns(UserWarning, match=r"takes \(pixel - \[0.0, 0.0, 0.0\]\) / \[1.0.*data.images.std to \[0.003922"):
        tuned_again(singa, "--normalize")


def test_metadata_that_a_change_makes_untrue_is_dropped(singa):
    singa("train", "tune.yaml", "--set", "epochs=1")
    singa("export", "tune.yaml", "first.onnx")
    model = our_onnx.load("first.onnx")

    def keys(model, **processing):
        return {each.key for each in our_onnx.export(model, "again.onnx", **processing).metadata_props}

    assert keys(model) == {"preparation", "output", "classes"}
    assert keys(model, preprocess=lambda x: x / 255) == {"output", "classes"}
    assert keys(our_onnx.load("first.onnx", outputs=[head_input(model)])) == {"preparation"}
    assert keys(model, postprocess=ops.softmax) == {"preparation"}
    expected = cells(singa("predict", "first.onnx", "photos/green/0.png"))[0][-1]
    found = cells(singa("predict", "again.onnx", "photos/green/0.png"))[0][1:]
    close(np.float32(found).max(), float(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.arguments.features=null", "freeze leaves nothing to train. For a new head, set features"),
        ("model.arguments={features: null, freeze: false}", "the data needs (3,). For a new head, set features"),
        ("model.arguments.features=null", "such as 'flat'"),
        ("model.arguments.features=map", "Did you mean 'maps'"),
        ("model.arguments.file=none.onnx", "none.onnx"),
        ("model.arguments.file=tune.yaml", "not an ONNX model"),
        ("model=body.onnx", "write {name: onnx"),
        (
            "data.images.size=16",
            "(3, 8, 8), and the data has (3, 16, 16). For a folder of images, set data.images.size",
        ),
    ],
)
def test_mistakes_in_the_run_file(setting, message, singa):
    assert message in singa("train", "tune.yaml", "--set", setting, status=1)
    assert not Path("runs").exists()


@pytest.mark.parametrize("batch", ["n", 1, 2])
def test_predict_gives_what_the_runtime_does(batch, singa):
    x = np.random.default_rng(0).standard_normal((70, 3, 8, 8), "f4")
    (expected,) = onnxruntime.InferenceSession("body.onnx").run(None, {"x": x})
    save_body(batch)
    np.save("x.npy", x)
    rows = cells(singa("predict", "body.onnx", "x.npy", "--output", "y.npy"))
    assert [row[0] for row in rows] == [f"x.npy[{row}]" for row in range(70)]
    close(np.float32([row[1:] for row in rows]), expected, 1e-4, 1e-5)
    close(np.load("y.npy"), expected, 1e-4, 1e-5)
    assert [int(row[1]) for row in cells(singa("predict", "body.onnx", "x.npy", "--top", "1"))] == [*expected.argmax(1)]
    assert "wrote 70 rows" in singa("predict", "body.onnx", "x.npy", "--output", "y.csv")


def test_predict_finds_several_inputs_by_name_and_takes_one_sample(singa):
    save_graph("two.onnx", "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { y = Sub(a, b) }")
    np.savez("both.npz", b=[1, 1.5], a=[5, 7.0])
    assert singa("predict", "two.onnx", "both.npz") == "both.npz[0]\t4\t5.5\n"
    np.savez("other.npz", a=[5, 7.0], c=[1, 1.5])
    assert "inputs by name: a, b" in singa("predict", "two.onnx", "other.npz", status=1)
    np.savez("uneven.npz", a=np.ones((3, 2)), b=np.ones((1, 2)))
    assert "same number of samples" in singa("predict", "two.onnx", "uneven.npz", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict body.onnx bytes.npy", "whose scale would be a guess"),
        ("predict body.onnx wide.npy", "must be (n, 3, 8, 8), got (2, 3, 8, 9)"),
        ("predict body.onnx photos/red/0.png", "takes arrays in .npy and .npz files"),
        ("predict body.onnx none.npy", "none.npy"),
        ("predict body.onnx wide.npy --checkpoint best", "are for runs"),
        ("evaluate body.onnx", "is no checkpoint"),
    ],
)
def test_mistakes_on_the_command_line(arguments, message, singa):
    np.save("bytes.npy", np.zeros((2, 3, 8, 8), np.uint8))
    np.save("wide.npy", np.zeros((2, 3, 8, 9)))
    assert message in singa(*arguments.split(), status=1)
