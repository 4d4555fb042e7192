"""Loading GPT-2, BERT and DistilBERT as the transformers package saves them: a config.json and named arrays."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import prefixed
from singa._weights import listed
from singa.errors import ArgumentError, ShapeError, UnsupportedError
from singa.zoo._bert import BERT
from singa.zoo._gpt import GPT
from singa.zoo._hub import SavedModel
from singa.zoo._transformer import TextModel

Arrays = dict[str, NDArray[Any]]
M = TypeVar("M", bound=TextModel)


class Family(NamedTuple):
    """How one architecture's config keys and array names map to ours."""

    prefix: str
    """The start of the body's array names, in a file that also has a head."""
    settings: Mapping[str, tuple[str, Any]]
    """For each of our settings, its key in config.json and its default."""
    fixed: Mapping[str, Any]
    """Keys of config.json for which only one value is supported, with that value."""
    block: str
    """The name of the list of blocks in the file."""
    in_block: Mapping[str, str]
    """For each of a block's layers, its name in the file."""
    names: Mapping[str, str]
    """Likewise for the layers outside the blocks."""


_GPT2 = Family(
    "transformer.",
    {
        "tokens": ("vocab_size", 50257),
        "positions": ("n_positions", 1024),
        "width": ("n_embd", 768),
        "heads": ("n_head", 12),
        "blocks": ("n_layer", 12),
        "hidden": ("n_inner", None),
        "dropout": ("resid_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "activation": ("activation_function", "gelu_new"),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "tied": ("tie_word_embeddings", True),
        "end": ("eos_token_id", None),
    },
    {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    "h",
    {
        **{f"attention/{part}": f"attn.{part}" for part in ("query", "key", "value")},
        "attention/output": "attn.c_proj",
        "norm1": "ln_1",
        "norm2": "ln_2",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
    },
    {"embedding/tokens": "wte", "embedding": "wpe", "norm": "ln_f", "head": "lm_head"},
)
_EMBEDDINGS = {
    "embedding/tokens": "embeddings.word_embeddings",
    "embedding": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "classifier": "classifier",
}
_BERT = Family(
    "bert.",
    {
        "tokens": ("vocab_size", 30522),
        "positions": ("max_position_embeddings", 512),
        "width": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "blocks": ("num_hidden_layers", 12),
        "hidden": ("intermediate_size", 3072),
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "activation": ("hidden_act", "gelu"),
        "epsilon": ("layer_norm_eps", 1e-12),
        "types": ("type_vocab_size", 2),
    },
    {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    "encoder.layer",
    {
        **{f"attention/{part}": f"attention.self.{part}" for part in ("query", "key", "value")},
        "attention/output": "attention.output.dense",
        "norm1": "attention.output.LayerNorm",
        "norm2": "output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
    },
    _EMBEDDINGS | {"pooler": "pooler.dense"},
)
_DISTILBERT = Family(
    "distilbert.",
    {
        "tokens": ("vocab_size", 30522),
        "positions": ("max_position_embeddings", 512),
        "width": ("dim", 768),
        "heads": ("n_heads", 12),
        "blocks": ("n_layers", 6),
        "hidden": ("hidden_dim", 3072),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
        "activation": ("activation", "gelu"),
        "epsilon": ("", 1e-12),
    },
    {},
    "transformer.layer",
    {
        **{f"attention/{part}": f"attention.{part[0]}_lin" for part in ("query", "key", "value")},
        "attention/output": "attention.out_lin",
        "norm1": "sa_layer_norm",
        "norm2": "output_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
    },
    _EMBEDDINGS | {"pooler": "pre_classifier"},
)
_FAMILIES = {"gpt": {"gpt2": _GPT2}, "bert": {"bert": _BERT, "distilbert": _DISTILBERT}}
_ACTIVATIONS = {name: name for name in ("gelu", "relu", "silu")} | {"swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh")
_ROLES = {"gamma": "weight", "beta": "bias", "positions": "weight"}


def load_gpt(saved: SavedModel, changes: dict[str, Any]) -> GPT:
    family, settings = _read_config(saved, "gpt")
    if "For" in (architecture := _architecture(saved)):
        raise UnsupportedError(f"{saved.name} is a {architecture}, and zoo.gpt takes models of the next token.")
    arrays = _read_arrays(saved, family)
    for name in [name for name in arrays if ".c_attn." in name]:  # GPT-2 joins the three projections
        parts = zip(("query", "key", "value"), np.array_split(np.atleast_1d(arrays.pop(name)), 3, -1), strict=True)
        arrays |= {name.replace("c_attn", part): array for part, array in parts}
    return _build(GPT, saved, family, settings | changes, arrays)


def load_bert(saved: SavedModel, changes: dict[str, Any], classes: int | None) -> BERT:
    family, settings = _read_config(saved, "bert")
    arrays = {name.replace("qa_outputs", "classifier"): array for name, array in _read_arrays(saved, family).items()}
    if classes is not None or "classifier.bias" not in arrays:
        return _build(BERT, saved, family, settings | changes | {"classes": classes}, arrays, new="classifier")
    architecture, count = _architecture(saved), arrays["classifier.bias"].size
    if architecture.endswith(("ForTokenClassification", "ForQuestionAnswering")):
        head = "tokens"
    elif architecture.endswith("ForSequenceClassification"):
        head = "tanh" if family is _BERT else "relu"
    else:
        raise UnsupportedError(f"{saved.name} has the head of {architecture!r}, which is not known. Give classes=.")
    names = saved.config.get("id2label")
    labels = [str(names.get(str(label), label)) for label in range(count)] if isinstance(names, dict) else None
    return _build(BERT, saved, family, settings | changes | {"classes": count, "head": head, "labels": labels}, arrays)


def _architecture(saved: SavedModel) -> str:
    names = saved.config.get("architectures")
    return str(names[0]) if names and isinstance(names, list) else ""


def _read_config(saved: SavedModel, function: str) -> tuple[Family, dict[str, Any]]:
    config, kind, known = saved.config, str(saved.config.get("model_type")), _FAMILIES[function]
    if kind not in known:
        hint = "".join(f" Use zoo.{other}." for other, families in _FAMILIES.items() if kind in families)
        raise UnsupportedError(
            f"{saved.name} has the model_type {kind}; zoo.{function} takes {' and '.join(known)}.{hint}"
        )
    family = known[kind]
    for key, value in family.fixed.items():
        if config.get(key) not in (None, value):
            raise UnsupportedError(f"{saved.name} has {key}: {config[key]!r}, and zoo.{function} has only {value!r}.")
    settings = {
        ours: default if config.get(key) is None else config[key] for ours, (key, default) in family.settings.items()
    }
    with prefixed(f"{saved.name}: config.json: "):
        for name in "tokens", "positions", "width", "heads", "blocks":
            _checks.integer(family.settings[name][0], settings[name])
        settings["hidden"] = _checks.integer(family.settings["hidden"][0], settings["hidden"] or 4 * settings["width"])
        settings["activation"] = _ACTIVATIONS[_checks.choice("its activation", settings["activation"], _ACTIVATIONS)]
    return family, settings


def _read_arrays(saved: SavedModel, family: Family) -> Arrays:
    """The file's arrays, by names without the family's prefix. The early BERTs' gamma and beta are renamed."""
    parts = ((name.removeprefix(family.prefix).rpartition("."), array) for name, array in saved.arrays().items())
    return {f"{owner}.{_ROLES.get(role, role)}": array for (owner, _, role), array in parts}


def _build(
    kind: type[M], saved: SavedModel, family: Family, settings: dict[str, Any], arrays: Arrays, new: str | None = None
) -> M:
    """Build the model and load the file's arrays into it. The layer called `new` keeps its initial values."""
    # Estimate the size first, so that a wrong config.json cannot exhaust the memory.
    rows = settings["tokens"] + settings["positions"] + settings["blocks"] * (settings["hidden"] + settings["width"])
    if rows * settings["width"] > 2 * sum(array.size for array in arrays.values()):
        raise ShapeError(f"{saved.name}: its config.json describes a far larger model than its weights hold.")
    with prefixed(f"{saved.name}: "):
        model = kind(kind.__name__.lower(), **settings)
    model.tokenizer = saved.tokenizer()
    values = {_name_in_file(family, name): (name, value) for name, value in model.named_parameters().items()}
    values = {theirs: pair for theirs, pair in values.items() if theirs.partition(".")[0] != new}
    if missing := [theirs for theirs in values if theirs not in arrays]:
        raise ArgumentError(f"{saved.name} does not fit its config.json: its weights have no {listed(missing)}.")
    if any(name.startswith(f"{family.block}.{settings['blocks']}.") for name in arrays):
        raise ArgumentError(f"{saved.name} does not fit its config.json: it has more than {settings['blocks']} blocks.")
    for theirs, (ours, value) in values.items():
        # GPT-2 stores a dense weight as we do, and the others store its transpose.
        is_transposed = family is not _GPT2 and ours.endswith("/weight") and not theirs.startswith("embeddings.")
        array = arrays[theirs].T if is_transposed else arrays[theirs]
        if array.shape != value.shape:
            raise ShapeError(
                f"{saved.name} does not fit its config.json: its {theirs} has shape {arrays[theirs].shape}."
            )
        value.copy_from_numpy(array)
    return model


def _name_in_file(family: Family, name: str) -> str:
    owner, _, role = name.partition("/")[2].removeprefix("encoder/").rpartition("/")
    inside = re.fullmatch(r"block(\d+)/(.*)", owner)
    theirs = f"{family.block}.{inside[1]}.{family.in_block[inside[2]]}" if inside else family.names[owner]
    return f"{theirs}.{_ROLES.get(role, role)}"
