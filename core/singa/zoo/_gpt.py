"""GPT-2 (Radford et al., 2019): it scores the next token at every step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from singa import layer, ops
from singa.errors import ShapeError
from singa.zoo._sampling import Sampler, checked_prompt
from singa.zoo._transformer import Block, Settings, TextEmbedding, TextModel


class CausalBlock(Block):
    def call(self, x: ops.Array, cache: layer.AttentionCache | None = None) -> Any:
        x = x + self.drop(self.attention(self.norm1(x), cache=cache))
        return x + self.drop(self.feed_forward(self.norm2(x)))


class GPT(TextModel):
    """``model(ids)`` gives logits ``(batch, steps, tokens)``. If `tied`, the head's weight is the token embedding."""

    def __init__(self, name: str, *, tied: bool = True, end: int | None = None, **settings: Any) -> None:
        super().__init__(name, sizes := Settings(**settings))
        self.end = end
        """The token that ends a text, if there is one."""
        self.embedding = TextEmbedding("embedding", sizes)
        self.drop = layer.Dropout("drop", sizes.dropout)
        self.blocks = [CausalBlock(f"block{number}", sizes, causal=True) for number in range(sizes.blocks)]
        self.norm = sizes.norm("norm")
        self.head = self.embedding.tokens if tied else sizes.table("head", sizes.tokens)

    def call(self, ids: ops.Array, cache: layer.AttentionCache | None = None, *, last: bool = False) -> Any:
        """With a `cache`, `ids` follow those of the earlier calls. With `last`, only the last step is scored."""
        x = self.drop(self.embedding(ids, start=0 if cache is None else cache.steps))
        for block in self.blocks:
            x = block(x, cache=cache)
        (table,) = self.head.param_values()
        return ops.linear(self.norm(ops.pool_steps(x, "last") if last else x), table, transposed=True)

    def get_output_sample_shape(self) -> Any:
        return None, self.settings.tokens

    def generate(
        self, ids: Sequence[int], count: int, *, temperature: float = 1.0, top_k: int | None = None, seed: int = 0
    ) -> Iterator[int]:
        """Yield up to `count` tokens that follow `ids`, each as soon as it is drawn. It stops early at the token `end`.

        Tokens are drawn from ``softmax(logits / temperature)`` over the `top_k` likeliest. A temperature of 0 takes the
        likeliest. Once the text is longer than the model's `positions`, the model reads only that many of its last
        tokens.
        """
        prompt, sampler, most = checked_prompt(ids), Sampler(count, temperature, top_k, seed), self.settings.positions
        if len(prompt) > most:
            raise ShapeError(
                f"The model has {most} positions, and the prompt has {len(prompt)} tokens. Cut it shorter."
            )
        cache = layer.AttentionCache()

        def next_logits(text: list[int]) -> Any:
            if len(text) > most:  # every token has moved to another position, so the cache is stale
                return self(ops.asarray([text[-most:]]), last=True)[0]
            return self(ops.asarray([text[cache.steps :]]), cache, last=True)[0]

        return sampler.continuation(prompt, next_logits, self.end)

    def _own_arguments(self) -> dict[str, Any]:
        return {"tied": self.head is self.embedding.tokens, "end": self.end}
