"""What GPT and BERT share: their settings, the embedding of a text, and the layers of a block."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from singa import _checks, attr, layer, ops
from singa.checkpoint.internal import Rebuildable, Recipe
from singa.datasets import Tokenizer
from singa.errors import ArgumentError, ShapeError

SMALL_WEIGHTS = attr.ParamAttr(initial_std=0.02)


@dataclasses.dataclass(frozen=True)
class Settings:
    tokens: int
    """The size of the vocabulary."""
    positions: int
    """The most steps that a sequence may have."""
    width: int
    heads: int
    blocks: int
    hidden: int
    """The width inside a block's two Dense layers."""
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation: str = "gelu"
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        for name in "tokens", "positions", "width", "heads", "blocks", "hidden":
            _checks.integer(name, getattr(self, name))
        for name in "dropout", "attention_dropout":
            _checks.real(name, getattr(self, name), 0, below=1)
        if self.width % self.heads:
            raise ArgumentError(f"heads must divide width, got {self.heads} and {self.width}.")

    def dense(self, name: str, outputs: int, inputs: int | None = None) -> layer.Dense:
        return layer.Dense(name, outputs, input_sample_shape=(inputs or self.width,), param_attr=SMALL_WEIGHTS)

    def table(self, name: str, rows: int) -> layer.Embedding:
        return layer.Embedding(name, rows, self.width, input_sample_shape=(None,), param_attr=SMALL_WEIGHTS)

    def norm(self, name: str) -> layer.LayerNorm:
        return layer.LayerNorm(name, epsilon=self.epsilon, input_sample_shape=(self.width,))


class Block(layer.Module):
    """Attention and a feed-forward part, each with a norm and a residual sum. A subclass's `call` orders them."""

    def __init__(self, name: str, settings: Settings, *, causal: bool) -> None:
        super().__init__(name)
        self.attention = layer.MultiHeadAttention(
            "attention",
            settings.heads,
            causal=causal,
            dropout=settings.attention_dropout,
            input_sample_shape=(None, settings.width),
            param_attr=SMALL_WEIGHTS,
        )
        self.norm1, self.norm2 = settings.norm("norm1"), settings.norm("norm2")
        self.up = settings.dense("up", settings.hidden)
        self.activation = layer.Activation("activation", settings.activation)
        self.down = settings.dense("down", settings.width, settings.hidden)
        self.drop = layer.Dropout("drop", settings.dropout)

    def feed_forward(self, x: ops.Array) -> Any:
        return self.down(self.activation(self.up(x)))


class TextEmbedding(layer.Module):
    """Each token's vector plus its position's, counted from `start`."""

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name)
        self.tokens = settings.table("tokens", settings.tokens)
        self.positions = self.add_parameter("positions", (settings.positions, settings.width), attr=SMALL_WEIGHTS)

    def call(self, ids: ops.Array, start: int = 0) -> Any:
        if ids.ndim != 2:
            raise ShapeError(f"The ids must be (batch, steps), got shape {ids.shape}. For one text, use ids[None].")
        end, most = start + ids.shape[1], len(self.positions)
        if end > most:
            raise ShapeError(f"The model has {most} positions, and this sequence has {end} steps. Cut it shorter.")
        return self.tokens(ids) + self.positions[start:end]


class TextModel(Rebuildable):
    """A model of ids ``(batch, steps)``, which may have lengths. A checkpoint holds it whole, with its tokenizer."""

    tokenizer: Tokenizer | None = None
    """The tokenizer that came with the pretrained weights, if any."""

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name)
        self.settings = settings
        self._set_up([(None,)])

    def _own_arguments(self) -> dict[str, Any]:
        """The constructor's arguments other than the `Settings`."""
        raise NotImplementedError

    def _recipe(self) -> Recipe:
        files = {name: text.encode() for name, text in self.tokenizer.files.items()} if self.tokenizer else {}
        return Recipe(dataclasses.asdict(self.settings) | self._own_arguments(), files)

    @classmethod
    def _from_recipe(cls, name: str, recipe: Recipe) -> Self:
        model, files = cls(name, **recipe.arguments), {key: content.decode() for key, content in recipe.files.items()}
        model.tokenizer = Tokenizer(files) if files else None
        return model
