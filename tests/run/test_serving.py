"""A server that knows only the exported file gives the answers of the run's own model."""

import json
from pathlib import Path

import numpy as np
import pytest

from singa import cli, run
from singa.errors import ArgumentError
from support import manual

onnxruntime = pytest.importorskip("onnxruntime")
pd = pytest.importorskip("pandas")
Image = pytest.importorskip("PIL.Image")
close = np.testing.assert_allclose
both_ways = pytest.mark.parametrize("normalize", [False, True])


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(source, frame=None):
    settings = {"model": "mlp", "data": source, "folder": "run", "logs": {"plot": False}}
    run.Run(run.RunConfig(settings | {"optimization": {"optimizer": {"type": "adam"}}}), data=frame).train()
    return run.TrainedModel("run")


def served(model, **options):
    """A function that runs the exported graph, and the metadata."""
    model.export("m.onnx", **options)
    session = onnxruntime.InferenceSession("m.onnx")
    notes = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    return lambda x: session.run(None, {"input": np.float32(x)})[0], notes


def outputs(model, inputs):
    return np.array([answer.output for answer in model.predict(inputs)])


def predicted_by_the_command(*inputs):
    assert cli.main(["predict", "m.onnx", *inputs, "--output", "y.npy"]) == 0
    return np.load("y.npy")


def photos():
    """Images as cameras and editors write them."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[0x0112] = 6
    kinds = {
        "large.jpg": ("RGB", {}),
        "turned.jpg": ("RGB", {"exif": turned}),
        "print.jpg": ("CMYK", {}),
        "cut-out.png": ("RGBA", {}),
        "grey.png": ("L", {}),
        "palette.gif": ("P", {"transparency": 3}),
    }
    for folder in "photos/a", "photos/b":
        Path(folder).mkdir(parents=True)
        for name, (mode, options) in kinds.items():
            image = Image.fromarray(rng.integers(256, size=(*rng.integers(60, 300, 2), 4), dtype=np.uint8))
            (image if mode == "RGBA" else image.convert("RGB").convert(mode)).save(f"{folder}/{name}", **options)
    return sorted(Path("photos").glob("*/*"))


@both_ways
@pytest.mark.parametrize("settings", [{"size": [12, 9], "smallest_crop": 0.1}, {"size": 8, "channels": 1}])
def test_the_manuals_preparation_of_images(settings, normalize):
    files, names = photos(), {}
    exec(manual.code(manual.ROOT / "docs/serving.md", "python")[0], names)
    model = trained({"images": {"folder": "photos", **settings}})
    graph, notes = served(model, predict=True, normalize=normalize)
    batch = np.array([names["prepare"](file, notes["preparation"]) for file in files])
    if normalize:
        assert batch.dtype == np.float32 and (batch % 1 == 0).all() and batch.max() > 100
    else:
        np.testing.assert_array_equal(batch, model.config.data.images._transform(model._info).load(files))
    assert notes["output"] == {"kind": "probabilities"} and notes["classes"] == ["a", "b"]
    close(graph(batch), outputs(model, files), atol=1e-5)
    close(predicted_by_the_command("photos"), outputs(model, files), atol=1e-5)


@both_ways
def test_images_that_were_stored_as_arrays(normalize):
    images = np.random.default_rng(0).integers(256, size=(20, 6, 5, 3), dtype=np.uint8)
    np.savez("d.npz", x=images, y=np.arange(20) % 2)
    model = trained({"npz": {"file": "d.npz"}})
    _, notes = served(model, normalize=normalize)
    assert notes["output"] == {"kind": "logits"} and notes["preparation"]["divide"] == [1 if normalize else 255] * 3
    close(predicted_by_the_command("d.npz"), outputs(model, images), atol=1e-5)
    np.save("one.npy", images[3])
    close(predicted_by_the_command("one.npy"), outputs(model, images[3]), atol=1e-5)


def inputs_of(cell, column):
    """As the steps in the metadata say."""
    if column["type"] == "categorical":
        return [cell == name for name in column["categories"]]
    missing = np.isnan(cell)
    return [0 if missing else (cell - column["mean"]) / column["scale"], missing][: 1 + column["marks_missing"]]


def raw_inputs_of(cell, column):
    if column["type"] == "categorical":
        return [column["categories"].index(cell) if cell in column["categories"] else -1]
    return [cell]


@both_ways
@pytest.mark.filterwarnings("ignore:.*did not occur in training")
def test_a_table(normalize):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 10, (40, 3)), columns=["size", "age", "price"])
    frame.insert(0, "colour", rng.choice(["red", "blue", "NA"], 40))
    frame.loc[::7, "size"] = np.nan
    model = trained({"csv": {"target": "price"}}, frame)
    frame.loc[1, ["colour", "age"]] = "green", np.nan
    graph, notes = served(model, normalize=normalize)
    encode, columns = raw_inputs_of if normalize else inputs_of, notes["preparation"]["columns"]
    batch = [[x for one in columns for x in encode(row[one["name"]], one)] for _, row in frame.iterrows()]
    assert (notes["output"]["multiply"] == 1) is normalize
    close(graph(batch) * notes["output"]["multiply"] + notes["output"]["add"], outputs(model, frame), 1e-5)
    np.save("x.npy", np.float32(batch))
    close(predicted_by_the_command("x.npy"), outputs(model, frame), 1e-5)


def test_plain_arrays_have_nothing_to_normalise():
    np.savez("d.npz", x=np.eye(4), y=np.arange(4) % 2)
    model = trained({"npz": {"file": "d.npz"}})
    assert served(model)[1]["preparation"] == {"kind": "array"}
    with pytest.raises(ArgumentError, match="nothing to normalise"):
        model.export("other.onnx", normalize=True)
    assert not Path("other.onnx").exists()
