"""Settings as people write them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa.config import OptimizationConfig, OptimizerFactory, _text, override_params_dict
from singa.errors import FormatError, MissingFileError
from support import fuzz

SETTINGS = {
    "optimizer": {"type": "adamw", "adamw": {"amsgrad": True, "exclude_from_weight_decay": ["bias", "a,b"]}},
    "learning_rate": {"type": "cosine", "cosine": {"initial_learning_rate": 0.001, "decay_steps": 10000}},
}
YAML = """\
# réglages
optimizer:
  type: adamw
  adamw:
    amsgrad: true
    exclude_from_weight_decay: [bias, "a,b"]
learning_rate:
  type: cosine
  cosine:
    initial_learning_rate: 0.001
    decay_steps: 10000
"""
SPELLINGS = {
    "plain": YAML.encode(),
    "exponent": YAML.replace("0.001", "1e-3").replace("10000", "1E4").encode(),
    "bare point": YAML.replace("0.001", ".001").replace("10000", "10_000").encode(),
    "leading zero": YAML.replace("10000", "010000").encode(),
    "case": YAML.replace("adamw", "AdamW").replace("true", "Yes").encode(),
    "windows": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": YAML.encode("utf-16"),
    "markers": f"---\n{YAML}...\n".encode(),
    "nulls": f"{YAML}    name: CosineDecay\nwarmup:\nema: null\n".encode(),
    "merge": YAML.replace("decay_steps: 10000", "<<: {decay_steps: 10000, initial_learning_rate: 9}").encode(),
    "anchor defined twice": YAML.replace("true", "&a true").replace("0.001", "&a 0.001").encode(),
    "tuple": YAML.replace("[bias", "!!python/tuple [bias").encode(),
    "json": json.dumps(SETTINGS).replace("0.001", "1e-3").encode(),
    "json with tabs": json.dumps(SETTINGS, indent="\t").encode("utf-8-sig"),
    "json with a last comma": (json.dumps(SETTINGS)[:-1] + ",}").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_config(spelling, tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes(SPELLINGS[spelling])
    assert OptimizationConfig.from_yaml(path) == OptimizationConfig.from_json(path) == OptimizationConfig(SETTINGS)


def test_every_kind_of_override(tmp_path):
    path = tmp_path / "lr=0.1.yaml"
    path.write_text(YAML, "utf-8")
    assignments = (
        "optimizer.type=AdamW, optimizer.adamw.exclude_from_weight_decay=[bias,'a,b'],optimizer.adamw.amsgrad=true, "
        "learning_rate.type = 'cosine', learning_rate.cosine={initial_learning_rate: 1e-3, decay_steps: 10000}"
    )
    for source in SETTINGS, OptimizationConfig(SETTINGS), assignments, YAML, json.dumps(SETTINGS), path, str(path):
        assert override_params_dict(OptimizationConfig(), source) == OptimizationConfig(SETTINGS)
    for nothing in "", None, {}:
        assert override_params_dict(OptimizationConfig(), nothing) == OptimizationConfig()
    with pytest.raises(ValueError, match="must be a dict"):
        override_params_dict(OptimizationConfig(), 5)
    with pytest.raises(MissingFileError):
        override_params_dict(OptimizationConfig(), "absent.yaml")


def test_an_assignments_unquoted_value_is_a_number_null_or_text():
    found = _text.assignments("a=None, b=C:\\x, y #2, c='1', d=2024-01-01, e=, f.g=-3")
    assert found == {"a": "None", "b": "C:\\x, y #2", "c": "1", "d": "2024-01-01", "e": None, "f": {"g": -3}}


def test_a_section_of_an_experiment_file(tmp_path):
    path = tmp_path / "experiment.json"
    path.write_text(json.dumps({"task": {}, "trainer": {"optimizer_config": SETTINGS}}))
    assert OptimizationConfig.from_yaml(path, section="trainer.optimizer_config") == OptimizationConfig(SETTINGS)
    with pytest.raises(KeyError, match="no section task"):
        OptimizationConfig.from_yaml(path, section="task.optimizer")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 28))
REFUSED = {
    "optimizer.adamw.amsgrad is given twice": YAML.replace("amsgrad: true", "amsgrad: true\n    amsgrad: no").encode(),
    "warmup.type is given twice": b'{"warmup": {"type": null, "type": "linear"}}',
    "line 2, column 1.*tabs": b"optimizer:\n\ttype: sgd",
    "no-break spaces": "a:\xa01\nb: 2".encode(),
    "line 1 is not UTF-8": YAML.encode("latin-1"),
    "the tag .* is not allowed": b"a: !!python/name:os.getcwd ''",
    "several YAML documents": b"a: 1\n---\nb: 2",
    "expected lines": b"- 1",
    "has no anchor": b"a: *b",
    "more than 100000 values": LAUGHS.encode(),
    "line 1: settings may be nested": b"[" * 100_000,
    "a.0.0.*nested 32 deep": b"a: &a [*a]",
    "bytes at most": b"#" * (2**20 + 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_files(message, tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes(REFUSED[message])
    with pytest.raises(FormatError, match=f"settings.yaml: .*{message}"):
        OptimizationConfig.from_yaml(path)


TEXT = st.text() | st.sampled_from(["1e3", "no", "null", "010", "1_0", ".inf", "a: b", " x", "<<", "0x10", "1:30"])
SCALARS = TEXT | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()


@given(st.dictionaries(st.text("abc_1", min_size=1), SCALARS | st.lists(SCALARS)))
def test_what_is_written_reads_back(settings):
    assert repr(_text.parse(_text.dump(settings), "dump")) == repr(settings)


@pytest.mark.parametrize("spelling", ["merge", "json"])
def test_fuzz(spelling, tmp_path):
    def read(path):
        OptimizerFactory(OptimizationConfig.from_yaml(path)).build_optimizer().current_rate()

    words = b"&a ", b"*a", b"? ", b"!!str ", b"null", b"1e999", b"9" * 500, b"[", b"{", b'"\\U', b"%YAML ", b"-1"
    accepted, refused = fuzz.outcomes(read, tmp_path / "f.yaml", fuzz.damaged(SPELLINGS[spelling], 200, words=words))
    assert refused > accepted
