"""Each kind of file that a run writes still opens, and gives the results that were recorded when it was written.

The samples stand for users' files, so they are never written again. A new format gets a new sample.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from singa import checkpoint, run

SAMPLES = Path(__file__).with_name("samples")
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def Image():
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def photos(Image):
    """The data of the sample image-run-1."""
    for colour, name in enumerate(["red", "green"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(4):
            pixels = np.arange(10 * 12 * 3).reshape(10, 12, 3) * (number + 1) % 80 + 170 * np.eye(3)[colour]
            Image.fromarray(np.uint8(pixels)).save(f"photos/{name}/{number}.png")


def best_classes(model, inputs):
    return [answer.ranking[0] for answer in model.predict(inputs)]


def test_a_run_file():
    path = SAMPLES / "run-file-1.yaml"
    config = run.load(path)
    assert (config.optimization.learning_rate.get().decay_steps, config.data.images.size) == (54, 224)
    stored = yaml.safe_load(path.read_text())
    stored["folder"], stored["data"]["images"]["folder"] = str(SAMPLES / "runs/fine_tune"), str(SAMPLES / "photos")
    assert config.replace(**stored) == config


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_folder_predicts_and_resumes_in_another_place(photos, singa):
    folder = shutil.copytree(SAMPLES / "image-run-1", Path("runs/images"))
    assert best_classes(run.TrainedModel(folder), "photos/green/0.png") == [("green", pytest.approx(0.99893981, 1e-6))]
    assert "step-00000003" in singa("evaluate", folder)
    assert run.TrainedModel(folder, checkpoint_file="best").score().cost == pytest.approx(0.00178234, 1e-3)

    assert "resuming after step 3" in singa("train", folder, "--resume", "--set", "max_steps=null")
    (bias,) = (values for values in checkpoint.load(folder / "checkpoints").weights.values() if values.ndim == 1)
    close(bias, [-0.076736, 0.076736], 1e-3)  # as an unbroken run ended
    records = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    assert [record["step"] for record in records if record["event"] == "step"] == [1, 2, 3, 4, 5, 6]


def test_an_exported_model_of_images(photos, singa):
    pytest.importorskip("onnx")
    assert singa("predict", SAMPLES / "exported-1.onnx", "photos/green/0.png").split()[1:] == ["green", "0.9989"]


def test_a_model_of_float_images_keeps_its_scale_and_layout():
    """It was trained on levels up to 255, channels last. Without the stored scale, this image would not be divided."""
    dark = np.arange(2 * 5 * 3).reshape(1, 2, 5, 3) * 37 % 256 / 255
    model = run.TrainedModel(SAMPLES / "float-images-1.safetensors")
    assert best_classes(model, dark) == [("even", pytest.approx(0.51086748, 1e-5))]


def test_a_model_with_an_onnx_graph(Image):
    pytest.importorskip("onnx")
    green = np.random.default_rng(0).integers(80, size=(10, 12, 3)) + np.array([0, 170, 0])
    (answer,) = run.TrainedModel(SAMPLES / "onnx-1.safetensors").predict(Image.fromarray(np.uint8(green)))
    close(answer.output, [0.00155483, 0.933982, 0.0644628], 1e-4)


def test_a_regression_on_a_table():
    pandas = pytest.importorskip("pandas")
    rows = pandas.DataFrame({"kind": ["sí", "=A1"], "colour": ["007", "NA"], "size": [61.5, None]})
    answers = run.TrainedModel(SAMPLES / "table-1.safetensors").predict(rows)
    close([answer.output[0] for answer in answers], [1004971.786, 1005840.227], 1e-8)


def test_a_classification_of_a_table():
    pytest.importorskip("pandas")
    model = run.TrainedModel(SAMPLES / "table-classes-1.safetensors")
    found = best_classes(model, [{"size": 8, "colour": "NA"}, {"size": None, "colour": "007"}])
    assert found == [("sí", pytest.approx(0.9178695, 1e-5)), ("no", pytest.approx(0.6880766, 1e-5))]


def test_a_classification_of_texts():
    pytest.importorskip("pandas")
    pytest.importorskip("tokenizers")
    found = best_classes(run.TrainedModel(SAMPLES / "text-1.safetensors"), ["The film was great, so", "dull"])
    assert found == [("good", pytest.approx(0.777279, 1e-4)), ("bad", pytest.approx(0.926996, 1e-4))]


def test_a_model_of_characters():
    model = run.TrainedModel(SAMPLES / "characters-1.safetensors")
    assert best_classes(model, "abc") == [("é", pytest.approx(0.9903592, 1e-5))]
    assert "".join(model.generate("ab", 8, temperature=0)) == "cé, abcé"
