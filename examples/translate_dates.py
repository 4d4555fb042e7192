"""Train an encoder-decoder Transformer on the Noam schedule to rewrite dates: 'March 7, 1985' becomes '1985-03-07'.

python examples/translate_dates.py [--steps N]
"""

import argparse
import datetime
import math
import random
import string
from typing import Any

import numpy as np

from singa import callback, layer, ops, optimizer, parameters, reader, schedule, tensor, trainer

START, ALPHABET = "^", string.printable
STYLES = "{0:%B} {0.day}, {0.year}", "{0.day} {0:%b} {0.year}", "{0.day}.{0.month}.{0.year}", "{0:%a} {0:%m/%d/%Y}"
WIDTH, HEADS, BATCH = 64, 4, 32
LONGEST, ANSWER_LENGTH = 20, len("1985-03-07")


class Block(layer.Module):
    """A decoder's block is causal, and also reads the encoder's `memory`."""

    def __init__(self, name: str, decodes: bool) -> None:
        super().__init__(name)
        self.attention = layer.MultiHeadAttention("attention", HEADS, causal=decodes)
        self.cross = layer.MultiHeadAttention("cross", HEADS) if decodes else None
        self.up, self.down = layer.Dense("up", 4 * WIDTH), layer.Dense("down", WIDTH)
        self.norms = [layer.LayerNorm(f"norm{number}") for number in range(3 if decodes else 2)]

    def call(self, x: ops.Array, memory: ops.Array | None = None, cache: layer.AttentionCache | None = None) -> Any:
        x = x + self.attention(self.norms[0](x), cache=cache)
        if self.cross:
            x = x + self.cross(self.norms[2](x), memory, cache=cache)
        return x + self.down(ops.gelu(self.up(self.norms[1](x))))


class Translator(layer.Module):
    def __init__(self, blocks: int) -> None:
        super().__init__("translator")
        self.characters = layer.Embedding("characters", len(ALPHABET), WIDTH)
        self.positions = self.add_parameter("positions", (LONGEST, WIDTH), {"init": "gaussian", "mean": 0, "std": 1})
        self.encoder = [Block(f"encoder{number}", decodes=False) for number in range(blocks)]
        self.decoder = [Block(f"decoder{number}", decodes=True) for number in range(blocks)]
        self.memory_norm, self.norm = layer.LayerNorm("memory_norm"), layer.LayerNorm("norm")
        self.head = layer.Dense("head", len(ALPHABET))

    def encode(self, source: Any) -> Any:
        x = self.characters(source) + self.positions[: source.shape[1]]
        for block in self.encoder:
            x = block(x)
        return self.memory_norm(x)

    def decode(self, written: Any, memory: ops.Array, cache: layer.AttentionCache | None = None) -> Any:
        start = cache.steps if cache else 0
        x = self.characters(written) + self.positions[start : start + written.shape[1]]
        for block in self.decoder:
            x = block(x, memory, cache)
        return self.head(self.norm(x))

    def call(self, source: ops.Array, target: ops.Array) -> Any:
        """The cost of predicting each character of `target` from those before it."""
        return ops.cross_entropy(self.decode(target[:, :-1], self.encode(source)), target[:, 1:], label_smoothing=0.1)

    def translate(self, texts: list[str]) -> list[str]:
        memory, cache = self.encode(tensor.from_sequences(map(ids_of, texts))), layer.AttentionCache()
        written = [np.tile(ids_of(START), (len(texts), 1))]
        for _ in range(ANSWER_LENGTH):
            written.append(np.asarray(self.decode(written[-1], memory, cache).argmax(axis=2)))
        return ["".join(ALPHABET[number] for number in row) for row in np.hstack(written[1:])]


def ids_of(text: str) -> list[int]:
    return list(map(ALPHABET.index, text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--blocks", type=int, default=2)
    arguments = parser.parse_args()

    draw = random.Random(0)
    days = [datetime.date(1900, 1, 1) + datetime.timedelta(day) for day in draw.sample(range(70_000), 20_000)]
    pairs = [(draw.choice(STYLES).format(day), day.isoformat()) for day in days]
    held_out, samples = pairs[:200], [(ids_of(text), ids_of(START + answer)) for text, answer in pairs[200:]]

    model = Translator(arguments.blocks)
    rate = schedule.NoamSchedule({"dmodel": WIDTH, "warmup_steps": 100, "initial_factor": 0.5})
    sgd = trainer.SGD(model, parameters.create(model), optimizer.Adam(0.9, 0.98, 1e-9, lr=rate))
    batches, passes = reader.batch(lambda: samples, BATCH), math.ceil(arguments.steps * BATCH / len(samples))
    sgd.train(batches, passes, max_steps=arguments.steps, callbacks=[callback.ProgressBar()])

    texts, answers = map(list, zip(*held_out, strict=True))
    written = model.translate(texts)
    for text, answer in zip(texts[:5], written, strict=False):
        print(f"{text:>{LONGEST}} -> {answer}")
    print(f"exactly right: {np.mean(np.array(written) == answers):.3f}")


if __name__ == "__main__":
    main()
