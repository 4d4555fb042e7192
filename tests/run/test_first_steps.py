"""What a newcomer tries first either works, or says what to do instead."""

import contextlib
import io
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from singa import callback, checkpoint, cli, errors, optimizer, parameters, run, tensor, trainer, zoo
from singa.config import OptimizationConfig

RUN = """\
model: {name: mlp, arguments: {hidden: [4]}}
data: {npz: {file: a.npz}, validation_split: 0.25}
optimization: {optimizer: {type: adam}}
epochs: 2
logs: {plot: false}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(RUN)
    Path("conv.yaml").write_text(RUN.replace("mlp, arguments: {hidden: [4]}", "vgg, arguments: {widths: [2]}"))
    store((5,))


def store(sample_shape, dtype=float):
    x = np.random.default_rng(0).uniform(0, 255, (8, *sample_shape)).astype(dtype)
    np.savez("a.npz", x=x, y=np.arange(8) % 2)
    return x


def test_importing_the_package_is_enough():
    program = "import singa; print(singa.layer.Dense.__name__, *(hasattr(singa, name) for name in ('no', 'no.such')))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stdout == b"Dense False False\n"


def test_an_interrupted_run_says_how_to_go_on_and_its_folder_is_enough(monkeypatch, capsys):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(callback.ProgressBar, "on_epoch_end", lambda *_: signal.raise_signal(signal.SIGINT))
        status = cli.main(["train", "a.yaml"])
    signal.signal(signal.SIGINT, usual)
    assert (status, capsys.readouterr().out.endswith("--resume.\n")) == (130, True)
    assert cli.main(["train", "runs/a", "--resume"]) == 0
    assert "resuming after step 1" in capsys.readouterr().out


def test_a_runs_checkpoints_are_found_by_name():
    run.Run(run.load("a.yaml")).train()
    for target in "runs/a", "a.yaml":
        for name in "best", "best.safetensors", "runs/a/checkpoints/best.safetensors":
            assert run.TrainedModel(target, checkpoint_file=name).checkpoint.path.name == "best.safetensors"
    with pytest.raises(errors.MissingFileError, match="no file worst"):
        run.TrainedModel("runs/a", checkpoint_file="worst")
    with pytest.raises(errors.MissingFileError, match="Did you mean runs/a/checkpoints"):
        checkpoint.load("runs/a")


@pytest.mark.parametrize("stray", ["--epochs=3", "batch_size=3"])
def test_a_setting_without_its_option_gets_the_commands_usage(stray, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["train", "a.yaml", stray])
    message = capsys.readouterr().err
    assert message.startswith("usage: singa train")
    assert f"{stray}. Give each setting as --set" in message


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 3), (3, 6, 8), (1, 6, 8)])
def test_one_image_needs_no_batch_axis(shape):
    x = store(shape, np.uint8)
    run.Run(run.load("conv.yaml")).train()
    np.save("one.npy", x[0])
    np.save("batch.npy", x[:1])
    one, batch = run.TrainedModel("runs/conv").predict(["one.npy", "batch.npy"])
    np.testing.assert_array_equal(one.output, batch.output)


def test_images_stored_as_floats_get_their_hint(recwarn):
    store((6, 8))
    with pytest.raises(errors.ShapeError, match=r"set data\.npz\.images to true"):
        run.Run(run.load("conv.yaml"))
    store((6, 8, 3))
    run.Run(run.load("a.yaml"))
    run.Run(run.load("conv.yaml", ["data.npz.images=true"]))
    run.Run(run.load("conv.yaml", ["data.npz.images=false"]))
    assert not recwarn
    with pytest.warns(UserWarning, match=r"as 6 channels.*data\.npz\.images"):
        run.Run(run.load("conv.yaml"))


def test_the_hint_for_a_bare_rate_works():
    with pytest.raises(TypeError, match="For a fixed rate") as caught:
        run.load("a.yaml", ["optimization.learning_rate=0.25"])
    hint = str(caught.value).partition("write ")[2].removesuffix(".")
    assert run.Run(run.load("a.yaml", [f"optimization.learning_rate={hint}"])).trainer.optimizer.current_rate() == 0.25


def test_a_folder_with_only_its_best_checkpoint_still_holds_the_run():
    run.Run(run.load("a.yaml")).train()
    for path in Path("runs/a/checkpoints").glob("step-*"):
        path.unlink()
    assert run.TrainedModel("runs/a").checkpoint.path.name == "best.safetensors"
    with pytest.raises(errors.StateError, match="holds a run already"):
        run.Run(run.load("a.yaml"))


COSINE = "optimization.learning_rate={type: cosine, cosine: {initial_learning_rate: 0.1}}"
WARMUP = "optimization.warmup={type: linear, linear: {warmup_steps: %d}}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([COSINE, WARMUP % 2], "warm-up aims at a rate of 0.* ends at step 2"),
        ([COSINE, "optimization.learning_rate.cosine.decay_steps=1"], "rate is 0 for the last 1 of the run's 2 steps"),
        (["validation.every=3"], "validation.every is 3, but the run has only 2 steps"),
        ([COSINE, "optimization.optimizer.adam.learning_rate=1"], "own learning_rate has no effect"),
        ([COSINE, WARMUP % 1, "validation.every=2, max_steps=1"], None),
        ([COSINE, WARMUP % 9, "optimization.learning_rate.cosine={decay_steps: 1, alpha: 0.1}"], None),
    ],
)
def test_settings_that_would_waste_the_run_are_pointed_out(settings, message, recwarn):
    run.Run(run.load("a.yaml", settings))
    assert [bool(re.search(message or "", str(found.message))) for found in recwarn] == [True] * bool(message)


@pytest.mark.parametrize(("name", "value"), [("x_train", np.nan), ("x_test", np.nan), ("x_test", -np.inf)])
def test_a_nan_in_the_data_is_found_before_training(name, value):
    arrays = {"x_train": np.ones((8, 5)), "x_test": np.ones((8, 5)), "y_train": np.arange(8), "y_test": np.arange(8)}
    arrays[name][[3, 6], 2] = value
    np.savez("a.npz", **arrays)
    with pytest.raises(errors.NonFiniteError, match=f"{name[2:]}.* set has NaN or infinity in 2 .* row 3 "):
        run.Run(run.load("a.yaml", ["data.validation_split=0"]))


def test_a_held_out_set_under_another_name_is_pointed_out():
    np.savez("a.npz", **dict.fromkeys(["x", "y", "test_x", "Y_test", "values"], np.ones((8, 1))))
    with pytest.warns(UserWarning, match="no use is made of test_x, Y_test\\. "):
        run.Run(run.load("a.yaml"))


def test_bytes_are_not_scaled_by_a_guess_for_a_model_that_was_trained_on_floats():
    x = store((1, 4, 4)).astype(np.uint8)
    np.savez("bytes.npz", x=x, y=np.arange(8) % 2)
    np.savez("floats.npz", x=x.astype(float), y=np.arange(8) % 2)
    run.Run(run.load("a.yaml")).train()
    model = run.TrainedModel("runs/a")
    for use in model.score, lambda path: list(model.predict(path)):
        with pytest.raises(errors.ArgumentError, match=r"bytes\.npz holds uint8 images"):
            use("bytes.npz")
    assert run.TrainedModel("runs/a", ["data.npz.images=false"]).score("bytes.npz") == model.score("floats.npz")


def test_a_resume_points_out_another_file_of_data():
    run.Run(run.load("a.yaml", ["max_steps=1"])).train()
    Path("a.npz").rename("b.npz")
    with pytest.warns(UserWarning, match=r"data\.npz\.file was .*a\.npz.*b\.npz"):
        run.Run(run.load("a.yaml", ["data.npz.file=b.npz"]), resume=True)


def test_blank_arguments_are_none():
    assert run.load("a.yaml", ["model={name: convnet, arguments: null}"]).model.arguments == {}


def test_a_class_that_the_terminal_cannot_spell_is_escaped():
    run.Run(run.load("a.yaml", ["data.npz.classes=[é, 犬]"])).train()
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as output:
        assert cli.main(["predict", "runs/a", "a.npz", "--top", "2"]) == 0
    assert {b"\xe9", b"\\u72ac"} <= set(output.buffer.getvalue().split())


def infer(samples):
    model = zoo.mlp(input_shape=(2,), hidden=[])
    return trainer.infer(model, parameters.create(model), samples)


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda: optimizer.Adam(0.001).current_rate(), "Pass lr= .* first argument is beta_1"),
        (lambda: OptimizationConfig(optimizer={"type": "adam", "lr": 1}), "'optimizer.adam.learning_rate'"),
        (lambda: tensor.Tensor(np.ones(2)), "use tensor.from_numpy"),
        (lambda: infer([[1, 2]]), "a tuple of columns"),
        (lambda: infer(3), "got an int"),
    ],
)
def test_a_habit_from_another_framework_gets_its_hint(mistake, hint):
    with pytest.raises(errors.SingaError, match=hint):
        mistake()
