"""A run's folder has one writer and may move, and a stored model keeps the meaning of its inputs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from singa import callback, checkpoint, cli, errors, run
from support.training import linear, point_batches, trainer_of

RUN = """\
model: {name: mlp, arguments: {hidden: []}}
data: {npz: {file: d.npz}}
optimization: {optimizer: {type: sgd}}
epochs: 3
logs: {plot: false}
"""
MASKED = """\
from singa import layer, loss, net

def build(classes, input_shape, ignored):
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(ignore_index=ignored))
    model.add(layer.Dense("fc", classes, input_sample_shape=input_shape))
    return model
"""
X, Y = np.random.default_rng(0).random((8, 5, 5), np.float32), np.arange(8) % 2


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("a.yaml").write_text(RUN)
    np.savez("d.npz", x=X, y=Y)


def job(*settings, resume=False):
    return run.Run(run.load("a.yaml", settings), resume=resume)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def outputs(model, given):
    return np.array([found.output for found in model.predict(given)])


class Meanwhile(callback.Callback):
    def __init__(self, action):
        self.action, self.done = action, False

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            before = files()
            with pytest.raises(errors.StateError, match="Another run is writing"):
                self.action()
            self.done = files() == before


def test_a_second_writer_is_refused_and_touches_nothing():
    first, second = job(), job("seed=1")
    intruders = [Meanwhile(second.train), Meanwhile(lambda: job(resume=True))]
    first.train(intruders)
    assert all(intruder.done for intruder in intruders)
    before = files()
    with pytest.raises(errors.StateError, match=r"has written to .* since"):
        second.train()
    assert files() == before


def test_a_checkpointer_refuses_before_the_log_is_cut():
    def train(*more):
        (sgd := trainer_of(linear())).restore("kept", missing_ok=True)
        own = callback.JsonLinesLogger("log"), callback.Checkpointer("kept", every=5), callback.Checkpointer("kept")
        sgd.train(point_batches(), 3, callbacks=[*own[: 2 + bool(more)], *more])

    train(intruder := Meanwhile(train))
    assert intruder.done


def test_the_lock_dies_with_its_process():
    program = (
        "from singa import run, callback\n"
        "class Wait(callback.Callback):\n"
        "    def on_epoch_begin(self, epoch, logs=None):\n"
        "        epoch and (print(flush=True), input())\n"
        "run.Run(run.load('a.yaml')).train([Wait()])"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(errors.StateError, match="Another run is writing"):
            job(resume=True)
        process.kill()
    assert job(resume=True).trainer.step == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_project_moves_with_its_data_and_its_code():
    Path("own.py").write_text(MASKED)
    np.savez("d.npz", x=X[:, 0], y=Y)
    Path("a.yaml").write_text(RUN.replace("mlp, arguments: {hidden: []}", "own.py:build, arguments: {ignored: 9}"))
    job("max_steps=1").train()
    score = run.TrainedModel("runs/a").score()
    os.chdir("..")
    Path("deeper").mkdir()
    shutil.move("here", "deeper/there")
    for target in "runs/a", "runs/a/config.yaml", "runs/a/checkpoints/step-00000001.safetensors":
        assert run.TrainedModel(f"deeper/there/{target}").score() == score
    run.Run(run.load("deeper/there/runs/a", ["max_steps=2"]), resume=True).train()
    shutil.copytree("deeper/there", "copy")
    with pytest.warns(UserWarning, match="copied, and still reads .*there"):
        assert run.TrainedModel("copy/runs/a").checkpoint.step == 2


def test_a_net_with_nan_predicts_nothing():
    (trained := job()).trainer.parameters["fc1/bias"] = np.full(2, np.nan)
    checkpoint.save("net.safetensors", trained.net)
    with pytest.warns(UserWarning, match="NaN"), pytest.raises(errors.NonFiniteError, match="fc1/bias"):
        run.TrainedModel("net.safetensors")


def test_an_input_with_nan_gets_no_class():
    job().train()
    with pytest.warns(UserWarning, match=r"input\[0\] is NaN"):
        assert next(run.TrainedModel("runs/a").predict(np.full((5, 5), np.nan))).ranking is None


@pytest.mark.filterwarnings("ignore:.*set white")
@pytest.mark.parametrize("stored", [X, X * 255, (X * 255).astype(np.uint8)])
def test_a_prediction_does_not_depend_on_its_neighbours(stored):
    np.savez("d.npz", x=stored, y=Y)
    job("data.npz.images=true").train()
    model = run.TrainedModel("runs/a")
    for neighbour in X[1] * 255, X[1] - 1, X[1] + 1:
        for sample in X[0], X[0] * 255:
            np.testing.assert_allclose(outputs(model, np.stack([sample, neighbour]))[:1], outputs(model, sample), 1e-5)


def test_the_layout_and_the_scale_are_kept_with_the_model():
    stored = np.random.default_rng(0).integers(4096, size=(8, 3, 3, 3), dtype=np.uint16)
    np.savez("d.npz", x=stored, y=Y)
    job("data.npz={images: true, white: 4095, channels_last: true}").train()
    model = run.TrainedModel("runs/a")
    np.testing.assert_allclose(outputs(model, stored), model.net.predict(stored.transpose(0, 3, 1, 2) / 4095), 1e-5)


def test_a_run_from_before_scales_were_stored_goes_on_as_it_began():
    stored = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 2)).astype(np.uint16)
    np.savez("d.npz", x=stored, y=Y)
    Path("runs/a/checkpoints").mkdir(parents=True)
    sample = Path(__file__).with_name("samples") / "uint16-images-1.safetensors"
    shutil.copy(sample, "runs/a/checkpoints/step-00000001.safetensors")
    model = run.TrainedModel("runs/a")
    np.testing.assert_allclose(outputs(model, "d.npz"), model.net.predict(stored / 255), 1e-5)
    with pytest.warns(UserWarning, match="data.npz.file was"):
        (resumed := job("data.npz.images=true", resume=True)).train()
    assert resumed.score().cost == pytest.approx(0.7812988, rel=1e-5)  # recorded with the release that wrote it


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("classes", ["null", "[a, b]"])
@pytest.mark.parametrize("ignored", [255, -100])
def test_the_label_that_the_loss_ignores_is_no_class(ignored, classes):
    np.savez("d.npz", x=X[:, 0], y=[0, 1, ignored, 1, 0, 1, 0, ignored])
    from_settings = job(f"data.npz={{ignore_index: {ignored}, classes: {classes}}}")
    Path("own.py").write_text(MASKED)
    from_loss = job(
        "model.arguments=null",
        f"model={{name: own.py:build, arguments: {{ignored: {ignored}}}}}",
        f"data.npz.classes={classes}",
    )
    for one in from_settings, from_loss:
        assert (one.net.layers[-1].get_output_sample_shape(), one.net.loss.ignore_index) == ((2,), ignored)
    from_loss.train()
    assert run.TrainedModel("runs/a").score().cost == from_loss.score().cost


def test_whole_numbers_as_the_targets_of_a_regression():
    np.savez("d.npz", x=X, y=np.arange(8) * 49 + 3)
    with pytest.warns(UserWarning, match="Set task to regression"):
        job()
    job("data.npz.task=regression").train()
    (found, *_) = run.TrainedModel("runs/a").predict("d.npz")
    assert (found.output.shape, found.ranking) == ((1,), None)


@pytest.mark.parametrize("labels", [np.arange(8) * 1000 + 150_000, np.arange(8) - 4])
def test_whole_numbers_that_cannot_be_classes_get_a_hint(labels):
    np.savez("d.npz", x=X, y=labels)
    with pytest.raises(ValueError, match="set task to regression"):
        job()
    job("data.npz.task=regression").train()


def test_a_run_file_gives_the_direction():
    settings = "data.validation_split=0.5", "early_stopping={monitor: cost, patience: 1, mode: max}"
    (stopped := job(*settings, "checkpoints={best: cost, mode: max}")).train()
    assert (stopped.trainer.step, checkpoint.load("runs/a/checkpoints/best.safetensors").step) == (2, 1)
    with pytest.raises(errors.ArgumentError, match=r"checkpoints\.mode must be one of"):
        job("checkpoints.mode=up")


def test_inputs_from_memory():
    pandas, torch, Image = map(pytest.importorskip, ["pandas", "torch", "PIL.Image"])
    np.savez("d.npz", x=X[:, 0], y=Y)
    job().train()
    model, frame = run.TrainedModel("runs/a"), pandas.DataFrame(X[:, 0], columns=list("abcde"))
    for given in X[:, 0], frame, [row for _, row in frame.iterrows()], torch.tensor(X[:, 0], requires_grad=True):
        np.testing.assert_allclose(outputs(model, given), outputs(model, "d.npz"), 1e-5)
    np.savez("d.npz", x=(stored := (X * 255).astype(np.uint8)), y=Y)
    job("folder=images").train()
    (image := Image.fromarray(stored[0])).save("one.png")
    model = run.TrainedModel("images")
    for given in image, Path("one.png").read_bytes(), [b"one.png"], np.array(["one.png"]):
        np.testing.assert_allclose(outputs(model, given), outputs(model, stored[0]), 1e-5)


def test_class_names_stay_text_in_a_spreadsheet(capsys):
    names = ["=1+1", "+a", "-b", "@c", '"=1"', "-1", "a=b", " =1"]
    np.savez("=d.npz", x=X, y=names)
    job({"data": {"npz": {"file": "=d.npz"}}}).train()
    assert cli.main(["predict", "runs/a", "=d.npz", "--top", "8"]) == 0
    name, *cells = capsys.readouterr().out.splitlines()[0].split("\t")
    assert name == "'=d.npz[0]"
    assert set(cells[::2]) == {"'=1+1", "'+a", "'-b", "'@c", '\'"=1"', "-1", "a=b", "' =1"}
