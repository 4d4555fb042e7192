"""Text, for models that predict the next character."""

import contextlib
import copy
import unicodedata
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import prefixed
from singa.config.internal import decode
from singa.datasets._dataset import Batch, Dataset, Indices
from singa.datasets._tokenizer import Tokenizer
from singa.errors import ArgumentError
from singa.formats.internal import PathLike, read_bytes


class Text(Dataset):
    """A text cut into windows of `length` characters. An input holds their ids, and each label is the next id.

    `classes` is the alphabet, by default the sorted characters of `content`. `split` holds out the end of the text.

    >>> data = Text("abcab", length=4)
    >>> inputs, labels = next(data.batches(1)())
    >>> data.classes, inputs.tolist(), labels.tolist()
    (['a', 'b', 'c'], [[0, 1, 2, 0]], [[1, 2, 0, 1]])
    """

    def __init__(self, content: str, length: int = 64, *, classes: Sequence[str] | None = None) -> None:
        self._length = _checks.integer("Text: length", length)
        _checks.text("Text: content", content)
        self._alphabet = sorted(set(content)) if classes is None else list(classes)
        self._ids = self.encode(content)
        if len(self._ids) <= length:
            raise ArgumentError(f"A text needs more than length={length} characters, got {len(self._ids)}.")
        super().__init__((len(self._ids) - 1) // length, (None,), self._alphabet)

    def encode(self, content: str) -> NDArray[np.int32]:
        """The id of each character."""
        return encode(content, self._alphabet)

    def tokenized(self, tokenizer: Tokenizer) -> Self:
        """The same text in windows of `length` tokens instead of characters. The result has no `classes`."""
        first, end = self._members[0] * self._length, (self._members[-1] + 1) * self._length + 1
        characters = self._ids[first : end if end + self._length <= len(self._ids) else None]
        (ids,) = tokenizer.encode(["".join(map(self._alphabet.__getitem__, characters.tolist()))])
        if len(ids) <= self._length:
            raise ArgumentError(f"Each part of a text needs more than length={self._length} tokens, got {len(ids)}.")
        result = copy.copy(self)
        result._ids, result.classes = np.array(ids, np.int32), None
        result._members = np.arange((len(ids) - 1) // self._length)
        return result

    def _held_out(self, fraction: float) -> NDArray[np.bool_]:
        return np.arange(len(self)) >= len(self) - round(fraction * len(self))

    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        places = samples[:, None] * self._length + np.arange(self._length)
        return self._ids[places], self._ids[places + 1]


def text(path: PathLike, length: int = 64, *, classes: Sequence[str] | None = None) -> tuple[Text, None]:
    """A file in UTF-8, UTF-16 or UTF-32 as a `Text`, with no test set. Every kind of line end becomes a line feed."""
    content = read_text(path)
    with prefixed(f"{path}: "):
        return Text(content, length, classes=classes), None


def read_text(path: PathLike) -> str:
    return decode(read_bytes(path), path).replace("\r\n", "\n").replace("\r", "\n")


def encode(content: str, alphabet: Sequence[str]) -> NDArray[np.int32]:
    """Each character's index in `alphabet`. Accents are composed or decomposed to match the alphabet."""
    ids = {character: number for number, character in enumerate(alphabet)}
    with contextlib.suppress(KeyError):
        return np.fromiter(map(ids.__getitem__, content), np.int32, len(content))
    content = unicodedata.normalize("NFC", content)
    apart = {one: unicodedata.normalize("NFD", one) for one in dict.fromkeys(content) if one not in ids}
    for character, parts in apart.items():
        if not ids.keys() >= set(parts):
            raise ArgumentError(f"The character {character!r} was not in the text that the model was made for.")
    return encode(content.translate(str.maketrans(apart)), alphabet)
