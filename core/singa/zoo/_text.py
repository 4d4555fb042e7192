"""Nets for text."""

from collections.abc import Sequence
from typing import Any

from singa import _checks, layer
from singa.errors import ArgumentError
from singa.formats.internal import PathLike
from singa.net import FeedForwardNet
from singa.zoo._bert import BERT
from singa.zoo._families import load_bert, load_gpt
from singa.zoo._gpt import GPT
from singa.zoo._hub import SavedModel
from singa.zoo._parts import classifier


def char_lstm(
    *,
    classes: int = 128,
    input_shape: Sequence[int | None] = (None,),
    embedding: int = 64,
    hidden: int = 256,
    stacks: int = 1,
    dropout: float = 0.0,
) -> FeedForwardNet:
    """From a sequence of ids, each below `classes`, to scores for the next id at every step."""
    net = classifier()
    net.add(layer.Embedding("embedding", classes, embedding, input_sample_shape=input_shape))
    net.add(layer.LSTM("lstm", hidden, dropout, stacks))
    net.add(layer.Dense("fc", classes))
    return net


def gpt(
    *,
    weights: PathLike | None = None,
    revision: str | None = None,
    tokens: int | None = None,
    positions: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    blocks: int | None = None,
    dropout: float | None = None,
) -> GPT:
    """A Module from ids ``(batch, steps)`` to logits for the next token at every step. It can also `generate`.

    `weights` is a model of the GPT-2 family: a folder, or a name on the Hugging Face hub, optionally at a `revision`.
    Without it, the sizes default to 256 `tokens`, 256 `positions`, a `width` of 128, 4 `heads` and 4 `blocks`, with no
    `dropout`.

    >>> from singa import ops
    >>> gpt(tokens=65, blocks=1)(ops.asarray([[3, 1, 4]])).shape
    (1, 3, 65)
    """
    sizes = {"tokens": tokens, "positions": positions, "width": width, "heads": heads, "blocks": blocks}
    settings = _settings(weights, revision, sizes, dropout, tokens=256)
    return GPT("gpt", **settings) if weights is None else load_gpt(SavedModel(weights, revision), settings)


def bert(
    *,
    weights: PathLike | None = None,
    revision: str | None = None,
    classes: int | None = None,
    tokens: int | None = None,
    positions: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    blocks: int | None = None,
    dropout: float | None = None,
) -> BERT:
    """A Module from ids ``(batch, steps)`` to logits. ``model.encoder(ids)`` gives the vector of each step.

    `classes` makes a new classification head, on the mean of the real steps. Without `classes`, the model uses the head
    that came with the weights; if there is none, it gives the encoder's output. `weights` is a BERT, MiniLM or
    DistilBERT model. The other arguments are as in `gpt`, except that there are 8,192 `tokens` by default.
    """
    sizes = {"tokens": tokens, "positions": positions, "width": width, "heads": heads, "blocks": blocks}
    settings = _settings(weights, revision, sizes, dropout, tokens=8192)
    if weights is None:
        return BERT("bert", classes=classes, **settings)
    classes = None if classes is None else _checks.integer("classes", classes)
    return load_bert(SavedModel(weights, revision), settings, classes)


def _settings(weights: Any, revision: Any, sizes: dict[str, Any], dropout: Any, tokens: int) -> dict[str, Any]:
    """Without `weights`, all the model's settings. With them, only the dropout rates that override their config."""
    given = {name: _checks.integer(name, size) for name, size in sizes.items() if size is not None}
    rate = None if dropout is None else _checks.real("dropout", dropout, 0, below=1)
    rates = {} if rate is None else {"dropout": rate, "attention_dropout": rate}
    if weights is not None:
        if given:
            raise ArgumentError(f"The weights decide {' and '.join(given)}. Leave that out, or leave out weights.")
        return rates
    if revision is not None:
        raise ArgumentError("revision is that of weights, which are not given.")
    chosen = {"tokens": tokens, "positions": 256, "width": 128, "heads": 4, "blocks": 4} | given
    return chosen | {"hidden": 4 * chosen["width"]} | rates
