"""The Transformers that step.py trains: pre-norm blocks, GELU, and a feed-forward layer 4 times as wide."""

from typing import NamedTuple


class Sizes(NamedTuple):
    batch: int
    steps: int
    width: int
    heads: int
    blocks: int
    tokens: int
    classes: int | None = None
    """The classes of a whole sequence. With None, the net is causal and scores the next token at each step."""
    dropout: float = 0.0


TRANSFORMERS = {
    "gpt": Sizes(12, 64, 128, 4, 4, 65),
    "encoder": Sizes(16, 128, 384, 12, 6, 8192, classes=4, dropout=0.1),
    "gpt-odd": Sizes(7, 90, 210, 6, 3, 1000, dropout=0.1),
    "gpt-long": Sizes(2, 1024, 256, 4, 2, 256),
    "gpt-words": Sizes(4, 128, 256, 4, 2, 50257),
}
LEARNING_RATE, WEIGHT_DECAY = 1e-4, 0.01
