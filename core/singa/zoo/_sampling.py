"""Drawing a text from a model, one token after another."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa.engine import random
from singa.errors import ArgumentError, NonFiniteError


def checked_prompt(ids: Any) -> list[int]:
    tokens = _checks.items("The prompt", ids.tolist() if hasattr(ids, "tolist") else ids)
    if not tokens:
        raise ArgumentError("The prompt needs at least one token.")
    return [_checks.integer("Each id of the prompt", token, 0) for token in tokens]


class Sampler:
    def __init__(self, count: int, temperature: float, top_k: int | None, seed: int) -> None:
        self._count = _checks.integer("count", count, 0)
        self._temperature = _checks.real("temperature", temperature, 0)
        self._top_k = None if top_k is None else _checks.integer("top_k", top_k)
        self._stream = random.Stream(_checks.integer("seed", seed, 0, 2**64 - 1), 0)

    def continuation(
        self, prompt: list[int], next_logits: Callable[[list[int]], Any], end: int | None = None
    ) -> Iterator[int]:
        """``next_logits(text)`` scores each token that could follow the ids so far."""
        text = list(prompt)
        for _ in range(self._count):
            if (token := self._drawn(np.asarray(next_logits(text)))) == end:
                return
            text.append(token)
            yield token

    def _drawn(self, logits: NDArray[Any]) -> int:
        if not np.isfinite(highest := logits.max()):
            raise NonFiniteError(f"The model's scores for the next token hold {highest}, so none can be drawn.")
        if not self._temperature:
            return int(logits.argmax())
        tokens = np.arange(len(logits))
        if self._top_k and self._top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            bounds = np.cumsum(np.exp((logits[tokens].astype(np.float64) - highest) / self._temperature))
        (word,) = random.words(self._stream.next_draw(), 1)
        return int(tokens[np.searchsorted(bounds, bounds[-1] * word / 2**32, side="right")])
