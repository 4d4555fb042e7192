"""Transformers from run files: classifying a column of texts, and generating."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from singa import checkpoint, datasets, reader, run, zoo
from singa.errors import StateError
from support.onnx_runtime import runtime

pandas = pytest.importorskip("pandas")

GOOD, BAD, FILLERS = ["fine", "great", "lovely"], ["dull", "awful", "poor"], ["the", "film", "was", "and", "so", ","]
CLASSIFY = """\
model: {name: bert, arguments: {width: 16, heads: 2, blocks: 1, tokens: 64, positions: 12, dropout: 0.1}}
data: {csv: {file: reviews.csv, text: review, target: mood}, validation_split: 0.2}
optimization: {optimizer: {type: adam, adam: {learning_rate: 1e-2}}}
epochs: 5
batch_size: 16
logs: {plot: false}
"""
WRITE = """\
model: {name: gpt, arguments: {width: 16, heads: 2, blocks: 1}}
data: {text: {file: song.txt, length: 7}, validation_split: 0.1}
optimization: {optimizer: {type: adam, adam: {learning_rate: 1e-2}}}
epochs: 6
batch_size: 8
logs: {plot: false}
"""


def reviews(count=200):
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        words = [rng.choice((GOOD, BAD)[number % 2]), *rng.choice(FILLERS, 30 if number < 3 else rng.integers(8))]
        rows.append((" ".join(words).capitalize(), ("good", "bad")[number % 2]))
    return pandas.DataFrame(rows, columns=["Review", "mood"])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews().to_csv("reviews.csv", index=False)
    (tmp_path / "song.txt").write_text("abcé, " * 300, "utf-8")
    (tmp_path / "classify.yaml").write_text(CLASSIFY)
    (tmp_path / "write.yaml").write_text(WRITE)


def weights(folder):
    return np.concatenate([array.ravel() for array in checkpoint.load(f"{folder}/checkpoints").weights.values()])


def test_texts_are_classified_by_the_checkpoint_alone(singa, tmp_path):
    printed = singa("train", "classify.yaml")
    assert "Review  text, " in printed and " of 160 cut to 12 tokens" in printed
    assert "accuracy: 1.0000" in printed and "accuracy: 1.0000" in singa("evaluate", "runs/classify")
    shutil.copy(checkpoint.latest("runs/classify/checkpoints"), "alone.safetensors")
    shutil.rmtree("runs")
    model, texts = (
        run.TrainedModel("alone.safetensors"),
        ["Great, and so the film was", "awful", "Dull was reviews.csv"],
    )
    answers = list(model.predict(texts))
    assert [answer.ranking[0][0] for answer in answers] == ["good", "bad", "bad"]
    for same in pandas.Series(texts), pandas.DataFrame({"review": texts}), [{"review": text} for text in texts]:
        np.testing.assert_allclose([one.output for one in model.predict(same)], [one.output for one in answers], 1e-4)
    assert singa("predict", "alone.safetensors", "Poor, so so").split("\t")[1] == "bad"
    assert "no file missing.csv" in singa("predict", "alone.safetensors", "missing.csv", status=1)
    with pytest.warns(UserWarning, match="3 of 200 texts were cut to 12 tokens"):
        singa("predict", "alone.safetensors", "reviews.csv", "--output", "out.csv")
    written = pandas.read_csv("out.csv")
    assert written["prediction"].tolist() == written["mood"].tolist() == reviews()["mood"].tolist()

    singa("export", "alone.safetensors", "model.onnx", "--predict", "--lengths")
    session = runtime("model.onnx")
    notes = session.get_modelmeta().custom_metadata_map
    ids = datasets.Tokenizer({"tokenizer.json": notes["tokenizer"]})(texts, json.loads(notes["max_length"]))
    (found,) = session.run(None, {"input": np.array(ids, np.int64), "lengths": ids.lengths.astype(np.int64)})
    np.testing.assert_allclose(found, [answer.output for answer in answers], atol=1e-5)


def test_a_paused_run_resumes_with_the_same_bits(singa):
    singa("train", "classify.yaml", "--set", "epochs=2")
    singa("train", "classify.yaml", "--set", "epochs=2", "--set", "folder=paused", "--set", "max_steps=13")
    singa("train", "classify.yaml", "--set", "epochs=2", "--set", "folder=paused", "--resume")
    np.testing.assert_array_equal(weights("paused"), weights("runs/classify"))


@pytest.mark.slow
def test_two_ranks_train_what_one_does(singa):
    settings = "--set", "epochs=1", "--set", "optimization.optimizer={type: sgd, sgd: {learning_rate: 0.1}}"
    singa("train", "classify.yaml", *settings)
    ranks = ["mpiexec", "-n", "2", "singa", "train", "classify.yaml", *settings, "--set", "folder=two"]
    subprocess.run(ranks, check=True, timeout=120, capture_output=True)
    np.testing.assert_allclose(weights("two"), weights("runs/classify"), atol=1e-5)


def test_batches_hold_each_text_once_among_others_of_similar_length():
    texts = datasets.LabelledTexts(reviews(), "review", "mood")
    with pytest.raises(StateError, match="tokenized"):
        next(texts.batches(8)())
    tokenizer = datasets.internal.learn_vocabulary(texts.texts, 64)
    source = texts.tokenized(tokenizer, 10).batches(8, training=True)
    passes = [list(source.read(reader.Pass(0, number))) for number in (0, 1)]
    for batches in passes:
        found = [
            row[:length].tolist() for x, _ in batches for row, length in zip(np.asarray(x), x.lengths, strict=True)
        ]
        assert sorted(found) == sorted(tokenizer.encode(texts.texts, 10))
        assert sum(x.size() for x, _ in batches) < 1.05 * sum(map(len, found))
    widths = [[x.shape[1] for x, _ in batches] for batches in passes]
    assert widths[0] not in (widths[1], sorted(widths[0]))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("model={name: mlp, arguments: null}", "needs `model: bert`"),
        ("data.csv.max_length=13", "max_length must be at most 12"),
        ("data.csv.text=mood", "both the text and the target"),
        ("data.csv.text=reveiw", "Did you mean 'Review'"),
        ("data.csv.drop=[mood]", "the only input"),
    ],
)
def test_mistakes_in_the_run_file(singa, setting, words):
    assert words in singa("train", "classify.yaml", "--set", setting, status=1)


def test_a_quantity_is_predicted_from_texts_in_its_own_units(singa):
    reviews().replace({"good": 100.5, "bad": 20.5}).to_csv("reviews.csv", index=False)
    singa("train", "classify.yaml")
    found = [answer.output[0] for answer in run.TrainedModel("runs/classify").predict(["Great film", "Dull film"])]
    np.testing.assert_allclose(found, [100.5, 20.5], atol=12)


def test_a_version_of_tokenizers_with_another_api_is_named(singa, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    assert "1.0.1 is installed. Run: pip install 'tokenizers<1'" in singa("train", "classify.yaml", status=1)


# Generating


@pytest.mark.parametrize("model", ["model.name=gpt", "model={name: char_lstm, arguments: null}"])
def test_a_model_of_characters_generates(singa, model):
    singa("train", "write.yaml", "--set", model, "--set", "epochs=3")
    assert singa("generate", "runs/write", "ab", "--length", "16", "--temperature", "0") == "abcé, " * 3 + "\n"
    hot = [
        singa("generate", "runs/write", "a", "--temperature", "5", "--seed", seed, "--length", "30") for seed in "112"
    ]
    assert hot[0] == hot[1] != hot[2]
    assert singa("generate", "runs/write", "é", "--temperature", "5", "--top-k", "1", "--length", "3") == "é, a\n"
    assert "'z' was not in the text" in singa("generate", "runs/write", "z", status=1)
    assert "at least one token" in singa("generate", "runs/write", "", status=1)


def test_a_classifier_does_not_generate(singa):
    singa("train", "classify.yaml", "--set", "max_steps=1")
    assert "writes no text" in singa("generate", "runs/classify", "The", status=1)


def test_a_pretrained_gpt_is_tuned_on_its_own_tokens(singa, tmp_path):
    vocabulary, rng = ["a", "b", "c", "Ã", "©", ",", "Ġ", "ab", "Ġab"], np.random.default_rng(0)
    (folder := tmp_path / "small").mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(vocabulary)}))
    (folder / "merges.txt").write_text("a b\nĠ ab\n", "utf-8")
    sizes = {"vocab_size": 9, "n_positions": 8, "n_embd": 16, "n_head": 2, "n_layer": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    arrays = {f"{name}.weight": rng.normal(0, 0.1, (rows, 16)) for name, rows in (("wte", 9), ("wpe", 8))}
    products = {"attn.c_attn": (16, 48), "attn.c_proj": (16, 16), "mlp.c_fc": (16, 64), "mlp.c_proj": (64, 16)}
    for name, shape in products.items():
        arrays |= {f"h.0.{name}.weight": rng.normal(0, 0.1, shape), f"h.0.{name}.bias": np.zeros(shape[1])}
    for name in "h.0.ln_1", "h.0.ln_2", "ln_f":
        arrays |= {f"{name}.weight": np.ones(16), f"{name}.bias": np.zeros(16)}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    assert zoo.gpt(weights=folder).tokenizer.encode([" abcé,"]) == [[8, 2, 3, 4, 5]]

    with pytest.warns(UserWarning, match="rate of 0.01 is likely to undo"):
        singa("train", "write.yaml", "--set", "model.arguments=null", "--set", "model.arguments.weights=small")
    shutil.rmtree(folder)
    assert singa("generate", "runs/write", " ab", "--length", "14", "--temperature", "0") == " abcé," * 3 + "\n"
    assert next(run.TrainedModel("runs/write").predict(" abcé,")).ranking[0][0] == " ab"
    assert next(run.TrainedModel("runs/write").predict(" abcé," * 4)).ranking[0][0] == " ab"  # 20 tokens, 8 positions
    assert float(singa("evaluate", "runs/write").split("accuracy: ")[1].split()[0]) > 0.99
    assert "(batch, steps, 9)" in singa("export", "runs/write", "model.onnx")
