import io
import json
import struct

import numpy as np
import pytest

from singa import callback, checkpoint, errors, event, optimizer, schedule
from support.training import assert_same_bits, linear, mlp, point_batches, points, trainer_of, weights


class Recorder(callback.CentralizedCallback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def custom_on_train_batch_begin(self, step, logs=None):
        self.seen.append(-step)

    def custom_on_train_batch_end(self, step, logs=None):
        self.seen.append(step)


class Scripted(callback.Callback):
    """Adds a figure to the logs of each pass."""

    def __init__(self, name, *values):
        self.name, self.values = name, values

    def on_epoch_end(self, epoch, logs=None):
        logs[self.name] = self.values[epoch]


def two_batches():
    return [points(4), points(4, seed=1)]


def names(folder):
    return sorted(path.name.removesuffix(".safetensors") for path in folder.iterdir())


def records(path):
    lines = map(json.loads, path.read_text().splitlines())
    return [{key: value for key, value in record.items() if key != "seconds"} for record in lines]


@pytest.fixture
def initial_step():
    schedule.register_initial_step(100)
    yield
    schedule.register_initial_step(0)


def test_the_global_step_runs_on_from_the_initial_step(initial_step):
    by_hand, driven = Recorder(), Recorder()
    by_hand.on_train_begin()
    for batch in 0, 1, 0, 1:
        by_hand.on_train_batch_begin(batch)
        by_hand.on_train_batch_end(batch)
    trainer_of(linear()).train(two_batches, 2, callbacks=[driven])
    assert driven.seen == by_hand.seen == [-101, 101, -102, 102, -103, 103, -104, 104]


def test_the_logged_rate_is_that_of_the_update(initial_step, tmp_path):
    ramp = schedule.build_lr_schedule({"class": "inverse_sqrt", "params": {"peak_lr": 1.0, "warmup_steps": 1000}})
    sgd = trainer_of(linear(), optimizer.SGD(lr=ramp))
    sgd.train(two_batches, callbacks=[callback.JsonLinesLogger(tmp_path / "log")])
    found = [(record["step"], record["learning_rate"]) for record in records(tmp_path / "log")[:2]]
    assert found == [(101, pytest.approx(0.101)), (102, pytest.approx(0.102))]


def test_the_last_checkpoints_and_the_best_are_kept(tmp_path):
    (tmp_path / "notes").touch()
    (tmp_path / ".step-00000001.safetensors.0123456789ab.tmp").touch()
    callbacks = [callback.Checkpointer(tmp_path, keep=2, best="score"), Scripted("score", 1, 5, np.nan, 5, 2)]
    trainer_of(linear()).train(two_batches, 5, callbacks=callbacks)
    assert names(tmp_path) == ["best", "notes", "step-00000008", "step-00000010"]
    assert checkpoint.load(tmp_path / "best.safetensors").step == 4


def test_checkpoints_by_step_and_at_the_end(tmp_path):
    trainer_of(linear()).train(point_batches(), callbacks=[callback.Checkpointer(tmp_path / "a/b", 3, keep=None)])
    assert names(tmp_path / "a/b") == ["step-00000003", "step-00000006", "step-00000007"]


def test_a_new_run_does_not_write_among_an_older_runs_checkpoints(tmp_path):
    trainer_of(linear()).train(two_batches, callbacks=[callback.Checkpointer(tmp_path)])
    sgd = trainer_of(linear())
    with pytest.raises(errors.StateError, match="checkpoint of step 2, but this run is at step 0"):
        sgd.train(two_batches, callbacks=[callback.Checkpointer(tmp_path)])
    assert sgd.step == 0


def test_a_best_checkpoint_on_its_own_is_resumed_from_and_not_written_over(tmp_path):
    def train(sgd, passes):
        sgd.train(two_batches, passes, callbacks=[callback.Checkpointer(tmp_path, best="cost")])
        return weights(sgd)

    expected = train(trainer_of(linear()), 3)
    (tmp_path / "step-00000002.safetensors").replace(tmp_path / "best.safetensors")
    for path in tmp_path.glob("step-*"):
        path.unlink()
    sgd = trainer_of(linear())
    with pytest.raises(errors.StateError, match=r"best\.safetensors of another run"):
        train(sgd, 1)
    assert sgd.restore(tmp_path, missing_ok=True) and sgd.step == 2
    assert_same_bits(train(sgd, 3), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("when", "message"), [(event.BeginIteration, "cost is nan at step 2"), (event.EndIteration, "after step 2")]
)
def test_a_diverged_run_keeps_its_last_good_checkpoint(tmp_path, when, message):
    sgd = trainer_of(linear())

    def ruin(happened):
        if type(happened) is when and happened.batch_id == 1:
            sgd.parameters["fc/bias"] = np.full(3, np.nan)

    with pytest.raises(errors.NonFiniteError, match=f"{message}.*fc/bias"):
        sgd.train(two_batches, 2, ruin, callbacks=[callback.Checkpointer(tmp_path, 1, keep=1)])
    assert names(tmp_path) == ["step-00000001"]


def test_validation_uses_the_feeding_of_the_training(tmp_path):
    def swapped():
        return [batch[::-1] for batch in two_batches()]

    sgd, log = trainer_of(linear()), callback.JsonLinesLogger(tmp_path / "log", every=100)
    sgd.train(swapped, 3, feeding=["label", "fc"], callbacks=[log, callback.Validator(swapped, 2, start_at=3)])
    validated = [record for record in records(tmp_path / "log") if record["event"] == "step"]
    result = sgd.test(two_batches)
    assert [record["step"] for record in validated] == [4, 6]
    assert (validated[-1]["val_cost"], validated[-1]["val_accuracy"]) == (result.cost, result.metrics["accuracy"])


@pytest.mark.parametrize(
    ("name", "options", "passes"),
    [("my_loss", {}, 5), ("my_loss", {"min_delta": 0.6}, 3), ("score", {}, 3), ("score", {"mode": "min"}, 5)],
)
def test_early_stopping(name, options, passes):
    sgd, stopper = trainer_of(linear()), callback.EarlyStopping(name, 2, **options)
    sgd.train(two_batches, 9, callbacks=[Scripted(name, 5, 5, 4.5, 4.5, np.nan, 0), stopper])
    assert (sgd.step, stopper.stopped) == (2 * passes, True)


def test_early_stopping_can_be_reused():
    stopper, steps = callback.EarlyStopping("cost", 2), []
    first, second = (trainer_of(linear(), optimizer.SGD(lr=0)) for _ in range(2))
    for sgd, passes in (first, 2), (first, 9), (first, 9), (first, 2), (second, 9):
        sgd.train(two_batches, passes, callbacks=[stopper])
        steps.append(sgd.step)
    assert steps == [4, 6, 12, 16, 6]


def test_the_training_cost_is_monitored_once_per_pass(capsys):
    sgd = trainer_of(linear(), optimizer.SGD(lr=0))
    sgd.train(two_batches, 9, callbacks=[callback.EarlyStopping("cost", 2), callback.ProgressBar()])
    assert sgd.step == 6 and capsys.readouterr().out.endswith("stopped after step 6\n")


def test_monitoring_a_figure_that_the_logs_lack_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Add a Validator"):
        trainer_of(linear()).train(two_batches, callbacks=[callback.EarlyStopping()])
    callbacks = [callback.Validator(two_batches), callback.Checkpointer(tmp_path, best="val_acc")]
    with pytest.raises(ValueError, match=r"'val_acc'.*val_accuracy"):
        trainer_of(linear()).train(two_batches, callbacks=callbacks)


class Crash(callback.CentralizedCallback):
    def __init__(self, step):
        self.step = step

    def custom_on_train_batch_begin(self, step, logs=None):
        if step == self.step:
            raise ZeroDivisionError


def run_with_everything(folder, *more):
    sgd = trainer_of(mlp(), optimizer.SGD(lr=1.0))
    sgd.restore(folder, missing_ok=True)
    callbacks = [
        callback.Checkpointer(folder, 7, best="val_cost"),
        callback.EarlyStopping(patience=4),
        callback.JsonLinesLogger(folder / "log.jsonl"),
        callback.TensorBoardLogger(folder / "board"),
        callback.Validator(point_batches(seed=5), 3),
    ]
    sgd.train(point_batches(), 50, callbacks=[*callbacks, *more])
    return sgd


@pytest.fixture
def two_runs(tmp_path):
    """An unbroken run, and one that crashed twice between checkpoints."""
    unbroken = run_with_everything(tmp_path / "unbroken")
    assert 17 < unbroken.step < 350
    for step in 11, unbroken.step:
        with pytest.raises(ZeroDivisionError):
            run_with_everything(tmp_path / "broken", Crash(step))
        with (tmp_path / "broken/log.jsonl").open("a") as log:
            log.write('{"event": "st')
    return unbroken, run_with_everything(tmp_path / "broken")


def test_the_callbacks_resume_too(tmp_path, two_runs):
    unbroken, resumed = two_runs
    assert_same_bits(weights(resumed), weights(unbroken))
    assert run_with_everything(tmp_path / "broken").step == unbroken.step
    assert records(tmp_path / "broken/log.jsonl") == records(tmp_path / "unbroken/log.jsonl")
    assert_same_bits(*(checkpoint.load(tmp_path / run / "best.safetensors").weights for run in ("broken", "unbroken")))


def test_tensorboard_reads_each_step_once(tmp_path, two_runs):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    board = accumulator.EventAccumulator(str(tmp_path / "broken/board"), {"scalars": 0}).Reload()
    logged = records(tmp_path / "unbroken/log.jsonl")
    for tag, kind, key in (
        ("step/cost", "step", "cost"),
        ("validation/cost", "step", "val_cost"),
        ("pass/cost", "pass", "cost"),
    ):
        expected = [(r["step"], np.float32(r[key])) for r in logged if r["event"] == kind and key in r]
        assert sorted({(scalar.step, scalar.value) for scalar in board.Scalars(tag)}) == expected
        assert kind == "pass" or len(board.Scalars(tag)) == len(expected)


def test_the_event_file_has_tensorboards_own_framing(tmp_path):
    writer = pytest.importorskip("tensorboard.summary.writer.record_writer")
    trainer_of(linear()).train(two_batches, callbacks=[callback.TensorBoardLogger(tmp_path)])
    content, theirs = next(tmp_path.iterdir()).read_bytes(), io.BytesIO()
    while (start := theirs.tell()) < len(content):
        (length,) = struct.unpack_from("<Q", content, start)
        writer.RecordWriter(theirs).write(content[start + 12 : start + 12 + length])
    assert theirs.getvalue() == content != b""


def test_a_log_that_the_checkpoint_does_not_know_is_kept(tmp_path):
    log, sgd = tmp_path / "log", trainer_of(linear())
    sgd.train(two_batches, callbacks=[callback.JsonLinesLogger(log), callback.Checkpointer(tmp_path)])
    log.write_text("precious " * 500)
    sgd.restore(tmp_path)
    sgd.train(two_batches, 2, callbacks=[Scripted("odd", 0, np.inf), callback.JsonLinesLogger(log)])
    first, *rest = log.read_text().splitlines()
    assert first == "precious " * 500 and len(rest) == 3 and json.loads(rest[-1])["odd"] is None


def test_the_lines_of_the_json_log(tmp_path):
    sgd = trainer_of(linear(), optimizer.SGD(lr=0))
    sgd.parameters["fc/bias"] = np.log([4, 2, 2])
    batches = [(np.zeros((4, 8)), np.array([0, 1, 1, 1]))]
    sgd.train(batches.copy, callbacks=[callback.JsonLinesLogger(tmp_path / "log"), callback.Validator(batches.copy)])
    common = {"step": 1, "pass": 0, "cost": pytest.approx(1.75 * np.log(2)), "accuracy": 0.25}
    assert records(tmp_path / "log") == [
        {"event": "step", **common, "learning_rate": 0},
        {"event": "pass", **common, "val_cost": common["cost"], "val_accuracy": 0.25},
    ]


def test_progress_is_plain_lines_off_a_terminal(capsys):
    trainer_of(linear()).train(two_batches, 2, callbacks=[callback.ProgressBar(), callback.Validator(two_batches, 3)])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("  cost")[0] for line in lines] == ["pass 1/2  step 2", "step 3", "pass 2/2  step 4"]
    assert "val_accuracy" in lines[1] and lines[2].endswith(" samples/s") and " 0 samples/s" not in lines[2]


def test_progress_is_a_bar_on_a_terminal_and_restores_the_cursor(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(ZeroDivisionError):
        trainer_of(linear()).train(point_batches(), 2, callbacks=[callback.ProgressBar(), Crash(12)])
    shown = capsys.readouterr().out
    assert "4/7" in shown and shown.count("\x1b[?25l") == shown.count("\x1b[?25h") == 2
