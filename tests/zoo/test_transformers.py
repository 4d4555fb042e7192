"""zoo.gpt and zoo.bert, with the transformers package as the oracle."""

import json
import pydoc_data.topics
import shutil

import numpy as np
import pytest

from singa import checkpoint, datasets, layer, ops, optimizer, tensor, zoo
from singa.errors import ArgumentError, FormatError, MissingFileError, ShapeError, UnsupportedError
from support.onnx_runtime import assert_same, session_of
from support.oracle import assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "GPT2": {"n_embd": 24, "n_head": 3, "n_layer": 2, "n_positions": 16, "bos_token_id": None, "eos_token_id": None},
    "Bert": {"hidden_size": 24, "num_attention_heads": 3, "num_hidden_layers": 2, "intermediate_size": 40},
    "DistilBert": {"dim": 24, "n_heads": 3, "n_layers": 2, "hidden_dim": 40},
}
IDS, LENGTHS = np.random.default_rng(0).integers(1, 50, size=(3, 9)), [9, 4, 1]
TEXTS = ["Hello, wörld! It's 東京 here.", "Angela flew to New York, and found the film rather dull."]


def saved(folder, architecture, shard="1GB", **changes):
    """A small model of the transformers package with random weights, biases and norms too."""
    torch.manual_seed(0)
    family = next(name for name in SIZES if architecture.startswith(name))
    config = getattr(transformers, f"{family}Config")(**{"vocab_size": 50, **SIZES[family], **changes})
    model = getattr(transformers, architecture)(config).eval()
    for value in model.parameters():
        value.data += 0.1 * torch.randn_like(value)
    model.save_pretrained(folder, max_shard_size=shard)
    return model


def assert_same_outputs(ours, theirs, ids, tolerance):
    """Our padded batch against each of their sequences alone."""
    got = np.asarray(ours(ids))
    for row, length, found in zip(np.asarray(ids), ids.lengths, got, strict=True):
        with torch.no_grad():
            output = theirs(torch.tensor(row[None, :length]).long())
        want = torch.stack(output[:2], -1) if "start_logits" in output else output[0]
        np.testing.assert_allclose(found[:length] if got.ndim == 3 else found, want[0], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("GPT2LMHeadModel", {}),
        ("GPT2LMHeadModel", {"tie_word_embeddings": False, "n_inner": 7, "activation_function": "relu", "shard": 9000}),
        ("BertModel", {"hidden_act": "gelu_new"}),
        ("BertForSequenceClassification", {"num_labels": 3}),
        ("BertForTokenClassification", {}),
        ("DistilBertModel", {"sinusoidal_pos_embds": True}),
        ("DistilBertForSequenceClassification", {}),
        ("DistilBertForQuestionAnswering", {}),
    ],
)
def test_a_folder_gives_the_outputs_of_transformers(tmp_path, host_engine, architecture, options):
    theirs = saved(tmp_path, architecture, **options)
    ours = (zoo.gpt if architecture.startswith("GPT") else zoo.bert)(weights=tmp_path)
    assert_same_outputs(ours, theirs, tensor.from_numpy(IDS, lengths=LENGTHS), 2e-5)


@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", "BertModel", "DistilBertForSequenceClassification"])
def test_a_checkpoint_predicts_and_exports_with_no_other_file(tmp_path, architecture):
    theirs = saved(folder := tmp_path / "model", architecture)
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nhello")
    checkpoint.save(tmp_path / "saved", (zoo.gpt if architecture.startswith("GPT") else zoo.bert)(weights=folder))
    shutil.rmtree(folder)
    ours, padded = checkpoint.load(tmp_path / "saved").build_net(), tensor.from_numpy(IDS, lengths=LENGTHS)
    assert_same_outputs(ours, theirs, padded, 2e-5)
    assert ours.tokenizer.encode(["Hello"]) == [[1, 3, 2]]
    assert_same(session_of(ours), {"input": IDS}, [ours(IDS)])
    assert_same(session_of(ours, lengths=True), {"input": IDS, "lengths": np.array(LENGTHS)}, [ours(padded)])


def test_bert_takes_token_types_and_a_new_head(tmp_path):
    theirs, types = saved(tmp_path, "BertForSequenceClassification", id2label={0: "no", 1: "yes"}), IDS % 2
    assert zoo.bert(weights=tmp_path).labels == ["no", "yes"]
    ours = zoo.bert(weights=tmp_path, classes=5)
    states = theirs.bert(torch.tensor(IDS), token_type_ids=torch.tensor(types))[0]
    assert_close(ours.encoder(IDS, types), states)
    assert_close(ours(IDS, types), ours.classifier(states.detach().mean(1)))
    assert (ours(IDS).shape, ours.labels) == ((3, 5), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
        ("distilbert/distilbert-base-uncased", "AutoModel"),
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    ],
)
def test_hub_models_give_the_outputs_of_transformers(name, twin):
    ours = (zoo.gpt if "gpt" in name else zoo.bert)(weights=name, revision="main")
    assert ours.tokenizer.encode(TEXTS) == transformers.AutoTokenizer.from_pretrained(name)(TEXTS).input_ids
    assert_same_outputs(ours, getattr(transformers, twin).from_pretrained(name).eval(), ours.tokenizer(TEXTS), 1e-3)


def test_a_character_gpt_follows_pytorchs_loss_curve(tmp_path):
    data = datasets.Text(pydoc_data.topics.topics["specialnames"], 16)
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    theirs, ours = saved(tmp_path, "GPT2LMHeadModel", vocab_size=len(data.classes), **rates), zoo.gpt(weights=tmp_path)
    their_adamw = torch.optim.AdamW(theirs.parameters(), 3e-3, weight_decay=0.1)
    adamw, values, curves = optimizer.AdamW(lr=3e-3, weight_decay=0.1), ours.named_parameters(), []
    for _, (x, y) in zip(range(100), data.batches(16, training=True)(), strict=False):
        cost, gradients = ops.value_and_grad(lambda x, y: ops.cross_entropy(ours(x), y), values)(x, y)
        adamw.update(values, gradients)
        their_adamw.zero_grad()
        their_cost = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)).logits.mT, torch.tensor(y).long())
        their_cost.backward()
        their_adamw.step()
        curves.append((float(cost), their_cost.item()))
    np.testing.assert_allclose(*np.transpose(curves), atol=1e-3)
    assert len(curves) == 100 and curves[-1][0] < curves[0][0] - 1


# Generating


@pytest.fixture
def gpt(tmp_path):
    saved(tmp_path, "GPT2LMHeadModel", tie_word_embeddings=False)
    return zoo.gpt(weights=tmp_path)


def test_generating_with_the_cache_equals_generating_without_it(gpt):
    text = [7, 3, 9]
    for _ in range(20):  # past its 16 positions
        text.append(int(gpt(np.array([text[-16:]]))[0, -1].argmax()))
    assert list(gpt.generate(text[:3], 20, temperature=0)) == list(gpt.generate(text[:3], 20, top_k=1)) == text[3:]
    cache = layer.AttentionCache()
    assert_close(ops.concat([gpt(part, cache) for part in np.split(IDS, [4, 5], 1)], axis=1), gpt(IDS))
    gpt.end = text[10]
    assert list(gpt.generate(text[:3], 20, temperature=0)) == text[3 : text.index(gpt.end, 3)]


def test_tokens_are_drawn_by_the_seed_from_the_tempered_top(gpt):
    logits = np.asarray(gpt(np.array([[7]]))[0, 0])
    top = np.argsort(logits)[-3:]
    drawn = [next(gpt.generate([7], 1, temperature=0.2, top_k=3, seed=seed)) for seed in range(400)]
    assert set(drawn) == set(top)
    np.testing.assert_allclose(np.bincount(drawn, minlength=50)[top] / 400, ops.softmax(logits[top] / 0.2), atol=0.07)
    assert list(gpt.generate([7], 9, seed=1)) == list(gpt.generate([7], 9, seed=1)) != list(gpt.generate([7], 9))


def test_a_sequence_past_the_positions_is_refused(gpt):
    cache = layer.AttentionCache()
    gpt(IDS, cache)
    for action in lambda: gpt(np.ones((1, 18), int)), lambda: gpt(IDS, cache), lambda: gpt.generate([1] * 18, 1):
        with pytest.raises(ShapeError, match=r"has 16 positions, and .* has 18"):
            action()
    assert cache.steps == 9


# Tokenizers


def test_a_vocabulary_serves_as_a_tokenizer(tmp_path):
    saved(tmp_path, "BertModel")
    (tmp_path / "vocab.txt").write_bytes(b"[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\nThe\r\ncat\r\n##s\r\n")
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    tokenizer = zoo.bert(weights=tmp_path).tokenizer
    assert tokenizer.encode(["The cats", "the", ""]) == [[2, 4, 5, 6, 3], [2, 1, 3], [2, 3]]
    assert np.asarray(tokenizer("The cats", most=4)).tolist() == [[2, 4, 5, 3]]
    assert tokenizer.decode([2, 4, 5, 6, 3]) == "The cats"


def test_a_stream_holds_back_half_a_character():
    vocabulary = {"a": 0, "Ã": 1, "©": 2, "Ġ": 3, "Ġa": 4}  # the second and third are the bytes of é
    tokenizer = datasets.Tokenizer({"vocab.json": json.dumps(vocabulary), "merges.txt": "#version: 0.2\nĠ a\n"})
    (ids,) = tokenizer.encode(["aé a"])
    assert (ids, list(tokenizer.stream(ids[1:], after=ids[:1]))) == ([0, 1, 2, 4], ["é", " a"])


# Mistakes


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    saved(folder := tmp_path_factory.mktemp("bert"), "BertForSequenceClassification")
    return folder


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"model_type": "roberta"}, UnsupportedError, "model_type roberta; zoo.bert takes bert and distilbert"),
        ({"model_type": "gpt2"}, UnsupportedError, "Use zoo.gpt"),
        ({"position_embedding_type": "relative_key"}, UnsupportedError, "position_embedding_type: 'relative_key'"),
        ({"architectures": ["BertForMultipleChoice"]}, UnsupportedError, "BertForMultipleChoice"),
        ({"hidden_act": "mish"}, ArgumentError, "activation must be one of .* got 'mish'"),
        ({"num_hidden_layers": 1}, ArgumentError, "more than 1 blocks"),
        ({"num_hidden_layers": 3}, ArgumentError, r"no encoder\.layer\.2\."),
        ({"num_attention_heads": 5}, ArgumentError, "heads must divide width"),
        ({"hidden_size": 0}, ArgumentError, r"config\.json: hidden_size"),
        ({"vocab_size": 51}, ShapeError, r"word_embeddings\.weight has shape \(50, 24\)"),
        ({"vocab_size": 2**31 - 1}, ShapeError, "far larger"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_by_name(bert_folder, tmp_path, changes, error, words):
    config = shutil.copytree(bert_folder, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(error, match=words):
        zoo.bert(weights=config.parent)


def test_other_mistakes_are_named(bert_folder, tmp_path):
    shutil.copy(bert_folder / "config.json", tmp_path)
    for action, error, words in [
        (lambda: zoo.bert(weights=tmp_path), MissingFileError, r"no model\.safetensors"),
        (lambda: zoo.gpt(weights="gpt2"), MissingFileError, "with its owner"),
        (lambda: zoo.bert(weights=bert_folder, revision="v1"), ArgumentError, "is a folder"),
        (lambda: zoo.bert(weights=bert_folder, width=8), ArgumentError, "The weights decide width"),
        (lambda: zoo.gpt(blocks=1)(IDS[0]), ShapeError, r"\(batch, steps\)"),
        (lambda: zoo.gpt(blocks=1).generate([], 1), ArgumentError, "at least one token"),
        (lambda: zoo.bert(blocks=1)(IDS, IDS), ArgumentError, "no token types"),
        (lambda: datasets.Tokenizer({"tokenizer.json": "{"})("a"), FormatError, "cannot be read"),
    ]:
        with pytest.raises(error, match=words):
            action()
