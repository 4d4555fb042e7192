"""From a CSV file to a judged model, on the command line and from Python."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from singa import run
from singa.errors import SingaError

pd = pytest.importorskip("pandas")
metrics = pytest.importorskip("sklearn.metrics")
close = np.testing.assert_allclose

RUN = """\
model: mlp
data: {csv: {file: t.csv, target: kind}, validation_split: 0.2}
optimization: {optimizer: {type: adam}}
epochs: 3
logs: {plot: false}
"""
REGRESSION = "data.csv.target=price"


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    size, colour = rng.normal(50, 10, 150).round(1), rng.choice(["NA", "007", "=1+1"], 150)
    kind = np.array(["=A1", "sí", "$x_$"])[np.digitize(size + rng.normal(0, 5, 150), [45, 55])]
    price = (1e6 + 100 * size + rng.normal(0, 500, 150)).round(2)
    size[::10] = np.nan
    frame = pd.DataFrame({"size": size, "colour": colour, "price": price, "kind": kind})
    frame.to_csv("t.csv", index=False)
    Path("t.yaml").write_text(RUN)
    return frame


def trained(*overrides, **options):
    job = run.Run(run.load("t.yaml", overrides), **options)
    job.train()
    return run.TrainedModel(job.folder)


def outputs(model, inputs):
    return np.array([prediction.output for prediction in model.predict(inputs)])


def rows_in(path, **dialect):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


def weights_of(model):
    return np.concatenate([values.ravel() for values in model.checkpoint.weights.values()])


def test_a_classification(singa, frame):
    printed = singa("train", "t.yaml", "--set", "metrics=[auc, F1]")
    assert "missing values filled" in printed and "3 values ('007', '=1+1', 'NA')" in printed
    assert singa("evaluate", "runs/t").splitlines()[-4:] == printed.splitlines()[-4:]
    found = json.loads(singa("evaluate", "runs/t", "--data", "t.csv", "--json"))
    names, scores = [one["name"] for one in found["classes"]], outputs(run.TrainedModel("runs/t"), "t.csv")
    answers = np.array(names)[scores.argmax(axis=1)]
    assert found["confusion"] == metrics.confusion_matrix(frame.kind, answers, labels=names).tolist()
    close(found["accuracy"], metrics.accuracy_score(frame.kind, answers))
    close(found["f1"], metrics.f1_score(frame.kind, answers, average="macro"))
    close(found["auc"], metrics.roc_auc_score(frame.kind, scores, multi_class="ovr"), 1e-4)
    by_class = [[one[key] for one in found["classes"]] for key in ("precision", "recall", "f1", "samples")]
    close(by_class, metrics.precision_recall_fscore_support(frame.kind, answers, labels=names, zero_division=0))
    mistakes = np.array(found["confusion"]) * (1 - np.eye(3))
    for one, row in zip(found["classes"], mistakes, strict=True):
        assert row[names.index(one["taken_for"])] == row.max() if row.any() else one["taken_for"] is None


def test_a_regression_is_reported_in_its_own_units(singa, frame):
    lines = singa("train", "t.yaml", "--set", REGRESSION, "--set", "epochs=20").splitlines()
    assert [line.split(":")[0] for line in lines[-4:-1]] == ["validation mae", "validation rmse", "validation r2"]
    last_pass = [json.loads(line) for line in Path("runs/t/log.jsonl").read_text().splitlines()][-1]
    close(last_pass["val_mae"], float(lines[-4].split()[-1]), 1e-5)
    model = run.TrainedModel("runs/t")
    report, answers = model.report(frame), outputs(model, frame)[:, 0]
    oracles = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    close(list(report.score.metrics.values()), [oracle(frame.price, answers) for oracle in oracles], 1e-5)
    close([report.targets, report.predictions], [frame.price, answers], 1e-9)
    assert report.score.metrics["r2"] > 0.6
    close(float(singa("predict", "runs/t", "t.csv").split()[1]), answers[0], 1e-9)


@pytest.mark.parametrize(("setting", "name"), [("seed=0", "confusion.png"), (REGRESSION, "predictions.png")])
def test_the_picture_of_the_errors(setting, name, singa):
    pytest.importorskip("matplotlib")
    trained(setting)
    assert "drew" not in singa("evaluate", "runs/t")
    for _ in range(2):
        assert name in singa("evaluate", "runs/t", "--set", "logs.plot=true")
    singa("evaluate", "runs/t", "--plot", "own.png")
    picture = Path("runs/t", name)
    assert Path("own.png").read_bytes() == picture.read_bytes()
    picture.write_text("mine")
    with pytest.warns(UserWarning, match="file of your own"):
        singa("evaluate", "runs/t", "--set", "logs.plot=true")
    assert picture.read_text() == "mine"
    assert "end in .png" in singa("evaluate", "runs/t", "--plot", "t.csv", status=1)


def test_predictions_go_beside_the_rows_as_they_were_written(singa, frame):
    shutil.copy(trained().checkpoint.path, "alone.safetensors")
    Path("t.csv").unlink()
    new = '\ufeffNew\n\nnote; PRICE ;Colour;size;prediction\n@home;1.005.000,5;007;-3,5;\n\n"a;\nb";1005000;=1+1;;x\n'
    Path("new.csv").write_text(new, "utf-8")
    rows = pd.DataFrame({"size": [-3.5, None], "colour": ["007", "=1+1"], "price": [1005000.5, 1005000]})
    (first, chance), (second, _) = (one.ranking[0] for one in run.TrainedModel("alone.safetensors").predict(rows))
    assert [line.split("\t")[0] for line in singa("predict", "alone.safetensors", "new.csv").splitlines()] == [
        "new.csv:4",
        "new.csv:6",
    ]
    assert singa("predict", "alone.safetensors", "new.csv", "--output", "out.csv") == "wrote 2 rows to out.csv\n"
    header, one, other = rows_in("out.csv", delimiter=";")
    assert header == ["\ufeffnote", "PRICE ", "Colour", "size", "prediction", "new_prediction", "probability"]
    assert one[:-1] == ["'@home", "1.005.000,5", "007", "-3,5", "", first.replace("=", "'=")]
    assert other[:-1] == ["a;\nb", "1005000", "'=1+1", "", "x", second.replace("=", "'=")]
    assert one[-1] == f"{chance:.6g}".replace(".", ",")


def test_a_failed_prediction_writes_nothing(singa, frame):
    trained()
    frame.drop(columns="size").to_csv("lacking.csv")
    Path("out.csv").write_text("earlier")
    assert "no column 'size'" in singa("predict", "runs/t", "lacking.csv", "--output", "out.csv", status=1)
    assert "write over" in singa("predict", "runs/t", "t.csv", "--output", "t.csv", status=1)
    frame.assign(kind="new").to_csv("other.csv", index=False)
    assert "line 2, column 'kind': 'new' is none of" in singa("evaluate", "runs/t", "--data", "other.csv", status=1)
    assert Path("out.csv").read_text() == "earlier"


def test_a_dataframe_stands_for_the_file(frame):
    from_file, model = trained("folder=file"), trained("data.csv.file=null", data=frame)
    np.testing.assert_array_equal(weights_of(model), weights_of(from_file))
    right = outputs(model, "t.csv")
    for given in frame.iloc[:, ::-1], frame.to_dict("records"), [row for _, row in frame.iterrows()]:
        close(outputs(model, given), right, 1e-4)
    close(outputs(model, frame.iloc[3]), right[3:4], 1e-4)
    assert model.write_predictions(frame, "out.tsv", top=2) == 150
    assert rows_in("out.tsv", delimiter="\t")[0][4:] == ["prediction", "probability", "prediction_2", "probability_2"]
    with pytest.raises(SingaError, match="by name"):
        outputs(model, np.zeros((2, 6)))
    with pytest.raises(SingaError, match=r"data\.csv\.file"):
        model.score()


@pytest.mark.parametrize(
    "more", [[], [REGRESSION, "accumulate=2", "batch_size=16", "metrics=[r2]", "data.csv.weight=price"]]
)
def test_a_run_resumes_exactly(more):
    whole = trained("folder=whole", *more)
    trained("max_steps=3", *more)
    with pytest.raises(SingaError, match=r"data\.csv\.drop was"):
        trained("data.csv.drop=[size]", *more, resume=True)
    with pytest.raises(SingaError, match="accumulate was"):
        trained(*more, "accumulate=3", resume=True)
    np.testing.assert_array_equal(weights_of(trained(*more, resume=True)), weights_of(whole))


def test_accumulation_equals_the_large_batch():
    schedule = (
        "optimization.learning_rate={type: cosine, cosine: {initial_learning_rate: 0.1}}",
        "optimization.optimizer.type=sgd",
    )
    large, accumulated = (
        trained("folder=large", "batch_size=48", *schedule),
        trained("batch_size=16", "accumulate=3", *schedule),
    )
    close(weights_of(accumulated), weights_of(large), atol=1e-6)


def test_a_weight_counts_like_copies_of_the_row(frame):
    frame = frame[["colour", "kind"]].assign(copies=np.arange(150) % 3)
    settings = "data.validation_split=0", "batch_size=500", "optimization.optimizer.type=sgd"
    weighted = trained("data.csv.weight=copies", *settings, data=frame)
    repeated = trained(
        "folder=repeated", "data.csv.drop=[copies]", *settings, data=frame.loc[frame.index.repeat(frame.copies)]
    )
    close(weights_of(weighted), weights_of(repeated), atol=1e-6)
    with pytest.warns(UserWarning, match="not weighted"):
        assert weighted.score(frame[["colour", "kind"]]).cost != weighted.score(frame).cost


def test_without_pandas(singa, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert "pip install pandas" in singa("train", "t.yaml", status=1)
    assert not Path("runs").exists()


def test_other_data_gets_a_report_and_a_csv_file_too(singa):
    labels = np.arange(300) % 50
    np.savez("d.npz", x=np.eye(50)[labels], y=np.where(np.arange(300) < 10, 255, labels))
    Path("t.yaml").write_text(
        RUN.replace("csv: {file: t.csv, target: kind}, validation_split: 0.2", "npz: {file: d.npz, ignore_index: 255}")
    )
    report = trained("model.arguments.hidden=[]").report()
    assert report.confusion.sum() == 290
    close(np.trace(report.confusion) / 290, report.score.metrics["accuracy"])
    assert "40 classes with the most errors, of 50" in singa("evaluate", "runs/t")
    singa("predict", "runs/t", "d.npz", "--output", "out.csv")
    assert [row[0] for row in rows_in("out.csv")[:2]] == ["name", "d.npz[0]"]


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["metrics=[auc]", REGRESSION])
def test_ranks_give_the_report_of_one_process(setting, singa):
    pytest.importorskip("mpi4py")
    alone = trained(setting, "folder=alone")
    launch = ["mpiexec", "-n", "2", sys.executable, "-m", "singa"]
    subprocess.run([*launch, "train", "t.yaml", "--set", setting], check=True, timeout=200)
    close(weights_of(run.TrainedModel("runs/t")), weights_of(alone), atol=1e-5)
    found = json.loads(subprocess.check_output([*launch, "evaluate", "alone", "--json"], timeout=200))
    for key, value in alone.report().as_dict().items():
        assert found[key] == (pytest.approx(value, 1e-5) if isinstance(value, float) else value)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "diabetes"])
@pytest.mark.filterwarnings("ignore:.*Maximum iterations")
def test_as_good_as_scikit_learn(name):
    from sklearn import datasets, neural_network, pipeline, preprocessing

    table = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "kind"})
    held_out = np.arange(len(table)) % 5 == 0
    model = trained("epochs=30", "data.validation_split=0", data=table[~held_out])
    x, y = table.drop(columns="kind"), table.kind if model.classes else preprocessing.scale(table.kind)
    kind = neural_network.MLPClassifier if model.classes else neural_network.MLPRegressor
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), kind(random_state=0)).fit(x[~held_out], y[~held_out])
    ours = model.score(table[held_out]).metrics["accuracy" if model.classes else "r2"]
    assert ours >= peer.score(x[held_out], y[held_out]) - 0.03  # one of the 36 wines is 0.028
