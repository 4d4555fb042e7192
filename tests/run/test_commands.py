"""``singa train``, ``evaluate``, ``predict`` and ``demo``, as a user runs them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from singa import checkpoint, run
from singa.datasets._idx import SAMPLE
from support import fuzz

EXAMPLES = Path(__file__).parents[2] / "examples"
RUN = """\
model:
  name: mlp
  arguments: {hidden: [8]}
data:
  npz: {file: blobs.npz, classes: ["no", "sí"]}
  validation_split: 0.25
optimization:
  optimizer: {type: Adam}
  learning_rate: {type: cosine, cosine: {initial_learning_rate: 5e-2}}
  warmup: {type: linear, linear: {warmup_steps: 3}}
  ema: {average_decay: 0.5}
epochs: 3
batch_size: 16
logs: {plot: false}
"""
OWN_MODEL = """\
from singa import layer, loss, net

class Twice(layer.Layer):
    def setup(self, shape):
        self.shape, self.has_setup = shape, True
    def get_output_sample_shape(self):
        return self.shape
    def forward(self, flag, x):
        return x * 2
    def backward(self, flag, dy):
        return dy * 2, []

def build(input_shape, outputs):
    model = net.FeedForwardNet(loss.SquaredError())
    model.add(layer.Dense("fc", outputs, input_sample_shape=input_shape))
    model.add(Twice("twice"))
    return model
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A run file in project/, beside its data, seen from the folder above."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("project").mkdir()
    labels = np.arange(120) % 2
    np.savez("project/blobs.npz", x=np.random.default_rng(0).normal(labels[:, None] * 4 - 2, 1, (120, 4)), y=labels)
    Path("project/blobs.yaml").write_text(RUN, "utf-8")


@pytest.fixture
def singa(singa):
    """The tests in this file look at single lines."""
    return lambda *arguments, status=0: singa(*arguments, status=status).splitlines()


def test_train_evaluate_and_predict(singa):
    last = singa("train", "project/blobs.yaml", "--set", "logs.tensorboard=true")[-2:]
    assert last[1] == "validation accuracy: 1.0000"
    folder = Path("runs/blobs")
    assert {path.name for path in folder.iterdir()} == {"config.yaml", "checkpoints", "log.jsonl", "tensorboard"}
    resolved = run.load(folder / "config.yaml")
    assert (resolved.optimization.learning_rate.cosine.decay_steps, resolved.folder) == (18, str(folder.absolute()))
    for target in folder, "project/blobs.yaml", checkpoint.latest(folder / "checkpoints"):
        assert singa("evaluate", target, "--engine", "singa")[-2:] == last
    assert singa("evaluate", folder, "--data", "project/blobs.npz")[0].endswith("on 120 samples")

    (folder / "checkpoints/best.safetensors").rename("alone.safetensors")
    Path("project/blobs.npz").unlink()
    np.save("new.npy", [[2] * 4, [-2] * 4])
    lines = singa("predict", "alone.safetensors", "new.npy", "--top", 2, "--output", "out.npy")
    cells = [line.split("\t") for line in lines]
    assert [[row[0], row[1], row[3]] for row in cells] == [["new.npy[0]", "sí", "no"], ["new.npy[1]", "no", "sí"]]
    assert np.load("out.npy")[0, 1] == pytest.approx(float(cells[0][2]), abs=1e-4)
    np.save("one.npy", [2] * 4)
    assert singa("predict", "alone.safetensors", "one.npy")[0].split("\t")[1:] == cells[0][1:3]
    assert ".npy, got" in singa("predict", "alone.safetensors", "one.npy", "--output", "out.txt", status=1)[0]
    assert "may be images, or .npy" in singa("predict", "alone.safetensors", "project/blobs.yaml", status=1)[0]


def test_the_curves_are_plotted(singa):
    pytest.importorskip("matplotlib")
    singa("train", "project/blobs.yaml", "--set", "logs.plot=true")
    assert Path("runs/blobs/curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_matplotlib_costs_only_the_plot(singa, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.warns(UserWarning, match="pip install matplotlib"):
        singa("train", "project/blobs.yaml", "--set", "logs.plot=true")


def final(folder):
    saved = checkpoint.load(Path(folder) / "checkpoints")
    return saved.step, saved.weights, saved._contents.optimizer_arrays


def test_a_resumed_run_ends_with_the_same_bits(singa):
    singa("train", "project/blobs.yaml", "--set", "folder=whole", "--resume")
    singa("train", "project/blobs.yaml", "--set", "max_steps=8")
    before = Path("runs/blobs/config.yaml").read_bytes()
    assert "--resume" in singa("train", "project/blobs.yaml", status=1)[0]
    assert "batch_size was 16" in singa("train", "project/blobs.yaml", "--resume", "--set", "batch_size=8", status=1)[0]
    assert Path("runs/blobs/config.yaml").read_bytes() == before
    assert "resuming after step 8" in singa("train", "runs/blobs/config.yaml", "--resume", "--set", "max_steps=null")[1]
    np.testing.assert_equal(final("runs/blobs"), final("whole"))
    records = map(json.loads, Path("runs/blobs/log.jsonl").read_text().splitlines())
    assert [record["step"] for record in records if record["event"] == "step"] == list(range(1, 19))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=2", "epoch is not a setting. Did you mean 'epochs'"),
        ("epochs=0", "epochs must be at least 1"),
        ("epochs", "form a.b=c"),
        ("version=2", "version 1"),
        ("engine=nonesuch", "^error: Unknown engine 'nonesuch'"),
        ("lr=0.1", "Did you mean 'optimization.learning_rate'"),
        ("validation_split=0.1", "Did you mean 'data.validation_split'"),
        ("data.npz=a.npz", "must be a section .* Its settings are file, "),
        ("model=resnet_18", "Did you mean 'resnet18'"),
        ("model=absent.py:build", "no Python file"),
        ("model.hidden=3", "model.arguments.hidden"),
        ("model.arguments.hiden=[3]", "Did you mean 'hidden'"),
        ("model.arguments.hidden=[0]", "model: .*hidden must be at least 1"),
        ("model.arguments.hidden=3", "model: hidden must be a list"),
        ("model.arguments.classes=1", "does not fit the data.*two or more classes"),
        ("model.arguments.input_shape=[5]", r"does not fit the data.*\(N, 5\)"),
        ("data.npz.file=absent.npz", "no file .*absent.npz"),
        ("data.text.file=a.txt", "exactly one"),
        ("data.validation_split=0, early_stopping.patience=1", "no val_cost without"),
        ("checkpoints.best=val_acuracy", "val_accuracy"),
        ("early_stopping.monitor=VAL_COST", "early_stopping.monitor .*Did you mean 'val_cost'"),
        ("checkpoints.keep=0", "checkpoints.keep must be at least 1"),
        ("data.npz.classes=[a, a]", "'a' is listed twice"),
        ("optimization.warmup.type=null", "optimization.warmup.linear has no effect"),
        ("optimization.optimizer.adam.beta_1=1", "optimization.optimizer.adam: .*beta_1"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(setting, message, singa):
    (line,) = singa("train", "project/blobs.yaml", "--set", setting, status=1)
    assert re.search(message, line)
    assert not Path("runs").exists()


def test_a_resume_points_out_settings_that_have_changed(singa, recwarn):
    singa("train", "project/blobs.yaml", "--set", "max_steps=2, optimization.optimizer.adam.beta_1=0.5")
    Path("project").rename("moved")
    singa("train", "moved/blobs.yaml", "--resume", "--set", "max_steps=3, optimization.ema=null")
    assert [re.sub("{.*}", "{}", str(warning.message)) for warning in recwarn] == [
        "optimization.optimizer.adam.beta_1 was 0.5, and the run resumes with 0.9.",
        "optimization.ema was {}, and the run resumes with None.",
    ]


@pytest.mark.filterwarnings("ignore:.*decay_steps")
def test_a_copied_run_goes_on_in_its_new_place(singa):
    singa("train", "project/blobs.yaml", "--set", "epochs=1")
    shutil.copytree("runs/blobs", "copy")
    singa("train", "copy/config.yaml", "--resume", "--set", "epochs=2")
    assert (final("runs/blobs")[0], final("copy")[0]) == (6, 12)


@pytest.mark.parametrize("name", ["config.yaml", "log.jsonl"])
def test_the_users_files_are_not_written_over(name, singa):
    Path(name).write_text("mine")
    assert (
        f"write over {Path(name).absolute()}" in singa("train", "project/blobs.yaml", "--set", "folder=.", status=1)[0]
    )
    assert "write over the input" in singa("predict", "runs/blobs", name, "--output", f"./{name}", status=1)[0]
    assert Path(name).read_text() == "mine"


def test_an_attempt_without_a_checkpoint_may_be_repeated(singa):
    wild = "optimization.learning_rate.cosine.initial_learning_rate=1e30"
    assert "first layer at fault" in singa("train", "project/blobs.yaml", "--set", wild, status=1)[0]
    assert singa("train", "project/blobs.yaml")[-1] == "validation accuracy: 1.0000"


def test_settings_of_the_wrong_alternative_are_pointed_out():
    with pytest.warns(UserWarning, match="optimizer.adamw has no effect, since the type is adam"):
        run.Run(run.load("project/blobs.yaml", ["optimization.optimizer.adamw.weight_decay_rate=0.1"]))


@pytest.mark.parametrize("part", ["y_train", "y_test"])
def test_a_bad_label_anywhere_is_found_before_training(part, singa):
    x, labels = np.ones((100, 4)), {"y_train": np.zeros(100, int), "y_test": np.zeros(100, int)}
    labels[part][70] = -1
    np.savez("bad.npz", x_train=x, x_test=x, **labels)
    (line,) = singa("train", "project/blobs.yaml", "--set", "data.npz={file: bad.npz, classes: null}", status=1)
    assert "got -1" in line
    assert not Path("runs").exists()


def test_validation_and_test_sets_stay_apart(singa):
    with np.load("project/blobs.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    np.savez("three.npz", x_train=x, y_train=y, x_valid=x, y_valid=y, x_test=x, y_test=1 - y)
    lines = singa("train", "project/blobs.yaml", "--set", "data.npz.file=three.npz, data.validation_split=0")
    assert "val_accuracy 1 " in lines[-3]
    assert lines[-1] == "test accuracy: 0.0000"


@pytest.mark.filterwarnings("ignore:.*mostly above 1")
def test_other_data_is_prepared_as_the_runs_own(singa):
    y = np.arange(40) % 2
    x = np.random.default_rng(0).integers(0, 100, (40, 1, 4, 4), np.uint8) + (100 * y).astype(np.uint8).reshape(
        -1, 1, 1, 1
    )
    files = {"bytes.npz": x, "floats.npz": x.astype(float), "scaled.npz": x[:, 0] / 255}
    for name, inputs in files.items():
        np.savez(name, x=inputs, y=y)
    singa("train", "project/blobs.yaml", "--set", "data.npz.file=bytes.npz")
    assert len({singa("evaluate", "runs/blobs", "--data", name)[1] for name in files}) == 1


def test_whole_targets_of_a_regression_have_no_limit(singa):
    Path("own.py").write_text(OWN_MODEL.replace('    model.add(Twice("twice"))\n', ""))
    for name, count in ("small.npz", 8), ("large.npz", 20):
        np.savez(name, x=np.ones((count, 2)), y=np.arange(count)[:, None] * 1.0)
    own = {"name": "own.py:build", "arguments": {"outputs": 1}}
    settings = {"model": own, "data": {"npz": {"file": "small.npz"}}, "optimization": {"optimizer": {"type": "sgd"}}}
    Path("own.json").write_text(json.dumps(settings))
    singa("train", "own.json", "--set", "logs.plot=false")
    assert singa("evaluate", "runs/own", "--data", "large.npz")[0].endswith("on 20 samples")


def test_a_model_of_ones_own(singa):
    Path("project/own.py").write_text(OWN_MODEL)
    x = np.random.default_rng(0).standard_normal((200, 3))
    np.savez("project/line.npz", x=x, y=x @ [[1], [2], [3]])
    settings = {
        "model": {"name": "own.py:build", "arguments": {"outputs": 1}},
        "data": {"npz": {"file": "line.npz"}},
        "optimization": {"optimizer": {"type": "sgd", "sgd": {"learning_rate": 0.1}}},
        "max_steps": 50,
        "logs": {"plot": False},
    }
    Path("project/own.json").write_text(json.dumps(settings))
    assert singa("train", "project/own.json")[-1] == "training cost: 0.0000"
    np.save("new.npy", [[1, 1, 1]])
    assert "Name its run file" in singa("predict", "runs/own", "new.npy", status=1)[0]
    assert float(singa("predict", "project/own.json", "new.npy")[0].split("\t")[1]) == pytest.approx(6, abs=1e-3)


def test_a_model_of_characters_predicts_the_next_one(singa):
    Path("book.txt").write_text("abc de\n" * 200)
    text = "model={name: char_lstm, arguments: {hidden: 16}}, data={npz: null, text: {file: book.txt, length: 8}}"
    singa("train", "project/blobs.yaml", "--set", text, "--set", "epochs=6")
    Path("prompts.txt").write_text("ab\n\nde\nabc")
    answers = [line.split("\t")[:2] for line in singa("predict", "runs/blobs", "prompts.txt")]
    assert answers == [["prompts.txt:1", "c"], ["prompts.txt:3", r"'\n'"], ["prompts.txt:4", "' '"]]


def photos():
    Image = pytest.importorskip("PIL.Image")
    for name, colour in ("rouge", (220, 20, 20)), ("écru", (230, 220, 190)):
        Path("photos", name).mkdir(parents=True)
        for number in range(8):
            pixels = np.random.default_rng(number).normal(colour, 20, (40, 50, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{number}.JPG", "JPEG")


def test_images_resume_with_the_same_augmentation(singa):
    photos()
    command = (
        "train",
        "project/blobs.yaml",
        "--set",
        "data={npz: null, images: {folder: photos, size: 8}}, batch_size=5",
    )
    singa(*command, "--set", "folder=whole")
    singa(*command, "--set", "max_steps=4")
    singa(*command, "--resume")
    np.testing.assert_equal(final("runs/blobs"), final("whole"))
    lines = singa("predict", "runs/blobs", "photos/écru", "photos/rouge/0.JPG")
    assert [line.split("\t")[1] for line in lines] == ["écru"] * 8 + ["rouge"]


def test_paths_start_where_they_were_written():
    Path("project/w.safetensors").touch()
    Path("project/blobs.yaml").write_text(RUN.replace("hidden: [8]", "weights: w.safetensors"), "utf-8")
    config = run.load("project/blobs.yaml")
    assert config.model.arguments["weights"] == str(Path("project/w.safetensors").absolute())
    assert config.data.npz.file == str(Path("project/blobs.npz").absolute())
    config = run.load("project/blobs.yaml", ["data.npz.file=a.npz", "model.arguments.weights=timm/resnet18.a1_in1k"])
    assert config.model.arguments["weights"] == "timm/resnet18.a1_in1k"
    assert config.data.npz.file == str(Path("a.npz").absolute())


def test_one_hot_labels(singa):
    with np.load("project/blobs.npz") as arrays:
        np.savez("hot.npz", x=arrays["x"], y=np.eye(3, dtype=int)[arrays["y"]])
    last = singa("train", "project/blobs.yaml", "--set", "data.npz={file: hot.npz, classes: null}")[-1]
    assert last == "validation accuracy: 1.0000"


def test_fuzz_run_files(tmp_path):
    words = b"null", b"-1", b"[]", b"{}", b"\\0", b"images", b"1e30", b": "
    contents = fuzz.damaged(RUN.encode(), 300, words=words)
    assert min(fuzz.outcomes(run.load, tmp_path / "project" / "f.yaml", contents)) > 0


def test_the_demo_names_a_cut_off_file(singa):
    for path in SAMPLE.glob("*.gz"):
        Path(path.name).write_bytes(path.read_bytes()[:50_000])
    (line,) = singa("demo", "--data", ".", status=1)
    assert "train-images-idx3-ubyte.gz is cut off" in line


def test_a_net_trained_on_idx_reads_image_files(singa):
    Image = pytest.importorskip("PIL.Image")
    from singa import datasets

    singa("demo", "--epochs", 1, "--set", "model=mlp, logs.plot=false", "--folder", "kept")
    Image.fromarray(datasets.fashion_mnist()[1].inputs[2]).save("trouser.png")
    from_idx = singa("predict", "kept", SAMPLE / "t10k-images-idx3-ubyte.gz")[2].split("\t")[1:]
    assert singa("predict", "kept", "trouser.png")[0].split("\t")[1:] == from_idx
    np.save("scaled.npy", datasets.fashion_mnist()[1].inputs[2:3] / 255)
    assert singa("predict", "kept", "scaled.npy")[0].split("\t")[1:] == from_idx
    assert from_idx[0] == "Trouser"


@pytest.mark.slow
def test_the_demo_reaches_its_accuracy(singa):
    pytest.importorskip("singacpp")
    lines = singa("demo")
    assert lines[0].startswith("engine: singacpp")
    assert "samples/s" in lines[1]
    assert float(re.fullmatch(r"test accuracy: (0\.\d{4})", lines[-1])[1]) >= 0.82
    assert [path.name for path in Path().iterdir()] == ["project"]


@pytest.mark.slow
def test_two_ranks_run_the_same_file(singa):
    pytest.importorskip("mpi4py")
    alone = singa("train", "project/blobs.yaml", "--set", "folder=alone")
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "singa", "train", "project/blobs.yaml"]
    for more in ["--set", "max_steps=8"], ["--resume"]:
        result = subprocess.run(command + more, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
    assert result.stdout.count("engine:") == result.stdout.count(alone[-1]) == 1
    for name, weights in final("alone")[1].items():
        np.testing.assert_allclose(final("runs/blobs")[1][name], weights, atol=1e-4)


@pytest.mark.slow
def test_only_rank_0_predicts_and_the_job_ends(singa, monkeypatch):
    pytest.importorskip("mpi4py")
    singa("train", "project/blobs.yaml", "--set", "epochs=1")
    monkeypatch.setenv("MPIEXEC_TIMEOUT", "110")
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "singa", "predict", "runs/blobs", "project/blobs.npz"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 120)


@pytest.mark.slow
def test_the_fine_tuning_example(singa):
    photos()
    pytest.importorskip("huggingface_hub")
    own = "data.images.folder=photos, data.images.size=64, epochs=20"
    assert singa("train", EXAMPLES / "fine_tune.yaml", "--set", own)[-1] == "validation accuracy: 1.0000"


def test_train_with_a_profile(singa):
    rows = [line.split() for line in singa("train", "project/blobs.yaml", "--profile", "--engine", "singa")]
    assert any(row[1:4] == ["backward", "singa_dense", "18"] for row in rows)
    assert json.loads(Path("runs/blobs/profile.json").read_text())["traceEvents"][0]["ph"] == "X"
