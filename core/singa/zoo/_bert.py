"""BERT (Devlin et al., 2019): it reads a whole text in both directions, and classifies it or each of its tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from singa import _checks, layer, ops
from singa.errors import ArgumentError, ShapeError
from singa.zoo._transformer import Block, Settings, TextEmbedding, TextModel

HEADS = "mean", "tanh", "relu", "tokens"


class EncoderBlock(Block):
    def call(self, x: ops.Array) -> Any:
        x = self.norm1(x + self.drop(self.attention(x)))
        return self.norm2(x + self.drop(self.feed_forward(x)))


class Encoder(layer.Module):
    """From ids to a vector for each step. `types` tells the first text of a pair from the second, by 0s and 1s."""

    def __init__(self, name: str, settings: Settings, types: int) -> None:
        super().__init__(name)
        self.embedding = TextEmbedding("embedding", settings)
        self.types = settings.table("types", types) if types else None
        self.norm = settings.norm("norm")
        self.drop = layer.Dropout("drop", settings.dropout)
        self.blocks = [EncoderBlock(f"block{number}", settings, causal=False) for number in range(settings.blocks)]

    def call(self, ids: ops.Array, types: ops.Array | None = None) -> Any:
        x = self.embedding(ids)
        if types is None:
            x = x if self.types is None else x + self.types(ops.zeros(1, dtype=ops.int32))
        elif self.types is None:
            raise ArgumentError("This model has no token types. Give it the ids alone.")
        elif types.shape != ids.shape:
            raise ShapeError(f"The token types must have the shape of the ids, {ids.shape}; got {types.shape}.")
        else:
            x = x + self.types(types)
        x = self.drop(self.norm(x))
        for block in self.blocks:
            x = block(x)
        return x


class BERT(TextModel):
    """``model(ids, types=None)`` gives logits. With no `classes`, it gives the encoder's output.

    `head` says what the classifier reads:

    * 'mean': the mean of the real steps.
    * 'tanh' or 'relu': the first step, after a Dense layer and that activation.
    * 'tokens': each step.
    """

    def __init__(
        self,
        name: str,
        *,
        classes: int | None = None,
        head: str = "mean",
        types: int = 0,
        labels: Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, sizes := Settings(**settings))
        self.classes = None if classes is None else _checks.integer("classes", classes)
        self.head = _checks.choice("head", head, HEADS)
        self.labels = labels
        """The name of each class, if the head came with the weights."""
        self.type_count = _checks.integer("types", types, 0)
        self.encoder = Encoder("encoder", sizes, types)
        if self.head in ("tanh", "relu"):
            self.pooler, self.activation = sizes.dense("pooler", sizes.width), layer.Activation("activation", head)
        if self.classes:
            self.drop, self.classifier = layer.Dropout("drop", sizes.dropout), sizes.dense("classifier", self.classes)

    def call(self, ids: ops.Array, types: ops.Array | None = None) -> Any:
        x = self.encoder(ids, types)
        if not self.classes:
            return x
        if self.head == "mean":
            x = ops.pool_steps(x, "mean")
        elif self.head != "tokens":
            x = self.activation(self.pooler(ops.pool_steps(x, "first")))
        return self.classifier(self.drop(x))

    def get_output_sample_shape(self) -> Any:
        if self.classes and self.head != "tokens":
            return (self.classes,)
        return None, self.classes or self.settings.width

    def _own_arguments(self) -> dict[str, Any]:
        return {"classes": self.classes, "head": self.head, "types": self.type_count, "labels": self.labels}
