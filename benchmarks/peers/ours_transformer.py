"""A Transformer as a user's own Module, trained by AdamW with no `compile`."""

import numpy as np
from transformer_sizes import LEARNING_RATE, TRANSFORMERS, WEIGHT_DECAY, Sizes

from peers import Job, Runner
from singa import layer, ops, optimizer


class Block(layer.Module):
    def __init__(self, name: str, sizes: Sizes) -> None:
        super().__init__(name)
        self.norm1, self.norm2 = layer.LayerNorm("norm1"), layer.LayerNorm("norm2")
        self.attention = layer.MultiHeadAttention(
            "attention", sizes.heads, causal=not sizes.classes, dropout=sizes.dropout
        )
        self.up, self.down = layer.Dense("up", 4 * sizes.width), layer.Dense("down", sizes.width)
        self.drop = layer.Dropout("drop", sizes.dropout)

    def call(self, x: ops.Array) -> ops.Array:
        x = x + self.drop(self.attention(self.norm1(x)))
        return x + self.drop(self.down(ops.gelu(self.up(self.norm2(x)))))


class Transformer(layer.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__("net")
        self.pools = sizes.classes is not None
        self.tokens = layer.Embedding("tokens", sizes.tokens, sizes.width)
        self.positions = self.add_parameter("positions", (sizes.steps, sizes.width))
        self.blocks = [Block(f"block{number}", sizes) for number in range(sizes.blocks)]
        self.norm, self.head = layer.LayerNorm("norm"), layer.Dense("head", sizes.classes or sizes.tokens)

    def call(self, ids: ops.Array) -> ops.Array:
        x = self.tokens(ids) + self.positions
        for block in self.blocks:
            x = block(x)
        x = self.norm(x)
        return self.head(ops.pool_steps(x) if self.pools else x)


def prepare(job: Job) -> Runner:
    model = Transformer(TRANSFORMERS[job.workload])
    scores, values = np.asarray(model(job.x[:2])), model.named_parameters()
    adamw = optimizer.AdamW(lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    step = ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), values)

    def train() -> object:
        cost, gradients = step(job.x, job.y)
        adamw.update(values, gradients)
        return float(cost)

    return Runner(scores[:, -1] if scores.ndim == 3 else scores, train)
