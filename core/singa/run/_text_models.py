"""Tokenizing a run's texts, and generating text. The tokenizer belongs to the model, so the net is built first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from singa import _checks, datasets
from singa._blame import warn
from singa.datasets import Dataset, LabelledTexts, internal
from singa.errors import ArgumentError, UnsupportedError
from singa.layer.internal import layers_within
from singa.net import FeedForwardNet
from singa.optimizer import Optimizer
from singa.zoo.internal import BERT, GPT, Sampler, TextModel, checked_prompt

_HIGHEST_RATE_TO_FINE_TUNE = 5e-4


def text_model_in(net: Any) -> TextModel | None:
    outermost = net.layers if isinstance(net, FeedForwardNet) else [net]
    return next((one for layer in outermost for one in layers_within(layer) if isinstance(one, TextModel)), None)


def tokenizer_and_limit(net: FeedForwardNet, max_length: int | None) -> tuple[datasets.Tokenizer, int]:
    """The tokenizer for a column of texts, and the most ids that a text may have."""
    model = text_model_in(net)
    if not isinstance(model, BERT):
        raise ArgumentError("data.csv.text needs a net with a zoo.bert in it.")
    if model.tokenizer is None:
        raise ArgumentError("data.csv.text needs a tokenizer, and the model has none, such as a tokenizer.json.")
    most = model.settings.positions
    return model.tokenizer, most if max_length is None else _checks.integer("data.csv.max_length", max_length, 3, most)


def tokenized(part: Dataset, net: FeedForwardNet, max_length: int | None) -> Dataset:
    if isinstance(part, LabelledTexts):
        return part.tokenized(*tokenizer_and_limit(net, max_length))
    if isinstance(part, datasets.Text) and (model := text_model_in(net)) and model.tokenizer:
        return part.tokenized(model.tokenizer)
    return part


def give_vocabulary(net: FeedForwardNet, training: Dataset) -> None:
    """Give a BERT that starts from scratch a tokenizer, learnt from the training texts."""
    if isinstance(training, LabelledTexts) and isinstance(model := text_model_in(net), BERT):
        model.tokenizer = internal.learn_vocabulary(training.texts, model.settings.tokens)


def warn_of_a_high_rate(net: FeedForwardNet, rule: Optimizer, steps: int) -> None:
    """The default rate suits training from scratch, and makes a pretrained Transformer forget."""
    rate = max(map(rule.lr, range(0, steps, -(-steps // 100)))) if callable(rule.lr) else rule.lr or 0.0
    if text_model_in(net) and rate > _HIGHEST_RATE_TO_FINE_TUNE:
        warn(
            f"A learning rate of {rate:g} is likely to undo what the pretrained model knows. Adam fine-tunes at 2e-5 "
            "to 2e-4, as in --set optimization.optimizer.adam.learning_rate=1e-4."
        )


def continuation(
    net: Any, prompt: str, alphabet: Sequence[str] | None, window: int | None, count: int, **sampling: Any
) -> Iterator[str]:
    """The text after `prompt`, in pieces. A character model sees the last `window` characters, as in training."""
    model = text_model_in(net)
    if isinstance(model, GPT) and (tokenizer := model.tokenizer):
        (ids,) = tokenizer.encode([prompt])
        ids = ids or ([] if model.end is None else [model.end])  # an empty prompt starts from the end-of-text token
        return tokenizer.stream(model.generate(ids, count, **sampling), after=ids)
    if not alphabet or not window:
        raise UnsupportedError("This model writes no text. That takes a run on data.text, or a pretrained zoo.gpt.")

    def next_logits(text: list[int]) -> Any:
        return np.asarray(net.forward(False, np.array([text[-window:]])))[0, -1, : len(alphabet)]

    written = Sampler(count, **sampling).continuation(checked_prompt(internal.encode(prompt, alphabet)), next_logits)
    return map(alphabet.__getitem__, written)
