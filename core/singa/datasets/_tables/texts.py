"""A column of texts, labelled by another."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa import _checks, reader, tensor
from singa.datasets._dataset import Batch, Batches, Indices
from singa.datasets._tables.sheet import Sheet
from singa.datasets._tables.table import Rows, Schema
from singa.datasets._tokenizer import Tokenizer
from singa.errors import ArgumentError, StateError

_BATCHES_SORTED_TOGETHER = 50  # few enough that the batches differ from pass to pass
_TEXTS_AT_ONCE = 10_000  # bounds memory: the library's encoding of a text is far larger than its ids


class LabelledTexts(Rows):
    """The column `text` of a pandas DataFrame, to predict its column `target`, which is read as in a `Table`.

    Build a model for its `classes`, and call `tokenized` with that model's tokenizer before asking for batches. A batch
    holds texts of similar length, so even outside training they do not come in the table's order.
    """

    def __init__(self, frame: Any, text: str, target: str, *, task: str | None = None) -> None:
        self._read(Sheet.of(frame), text, target, task, None)

    @classmethod
    def _with_schema(cls, sheet: Sheet, text: str, known: Schema) -> Self:
        texts = cls.__new__(cls)
        texts._read(sheet, text, known.target.name, None, known)
        return texts

    def _read(self, sheet: Sheet, text: str, target: str, task: str | None, known: Schema | None) -> None:
        if (column := sheet.find(text)) == sheet.find(target):
            raise ArgumentError(f"The column {text!r} cannot be both the text and the target.")
        super().__init__(sheet, target, task, known)
        self._name, self._texts, self.input_shape = sheet.names[column].strip(), sheet.text(column), (None,)
        self._ids: dict[int, NDArray[np.int32]] = {}
        """The ids of each text, by the index of its row in the table."""
        self._max_length = self._cut_count = 0
        if not known:
            self._fit()

    @property
    def texts(self) -> list[str]:
        """The texts of this part's rows."""
        return list(self._texts[self._members])

    def tokenized(self, tokenizer: Tokenizer, max_length: int) -> Self:
        """A copy whose texts are ids, at most `max_length` for each."""
        result = copy.copy(self)
        result._max_length = _checks.integer("max_length", max_length)
        ids, result._cut_count = ids_of(self.texts, tokenizer, max_length)
        result._ids = dict(zip(self._members.tolist(), ids, strict=True))
        return result

    def summary(self) -> str:
        """Two lines that say how the texts and the target are read, and how many texts were cut."""
        target, lengths = self._schema.target, self._lengths()
        empty = sum(not text.strip() for text in self.texts)
        notes = f"text, {lengths.mean():.0f} tokens on average"
        notes += f"; {self._cut_count} of {len(self)} cut to {self._max_length} tokens"
        notes += f"; {empty} empty" if empty else ""
        width = max(len(self._name), len(target.name))
        return f"{self._name:{width}}  {notes}\n{target.name:{width}}  {target}"

    def batches(self, batch_size: int, *, training: bool = False) -> Batches:
        return _BatchesByLength(self, _checks.integer("batch_size", batch_size), _checks.boolean("training", training))

    def _lengths(self) -> NDArray[np.intp]:
        if not self._ids:
            raise StateError("These texts have no ids yet. Use texts.tokenized(model.tokenizer, max_length).")
        return np.array([len(self._ids[row]) for row in self._members.tolist()])

    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        return tensor.from_sequences([self._ids[row] for row in samples.tolist()]), self._labels[samples]


class _BatchesByLength(Batches):
    """Batches of texts of similar length. Every rank loads a whole batch, so that all pad it to the same length."""

    _data: LabelledTexts

    def read(self, current: reader.Pass) -> Iterator[Any]:
        data, size, lengths = self._data, self._size, self._data._lengths()
        if self._training:
            shuffled = current.permutation(len(data))
            order = shuffled[np.lexsort((lengths[shuffled], np.arange(len(data)) // (size * _BATCHES_SORTED_TOGETHER)))]
            numbers = current.permutation(len(self), key=1)
        else:
            order, numbers = np.argsort(lengths, kind="stable"), np.arange(len(self))
        for number in numbers[current.skip :]:
            yield data._batch(data._members[order[number * size : (number + 1) * size]], None)


def ids_of(texts: Sequence[str], tokenizer: Tokenizer, most: int) -> tuple[list[NDArray[np.int32]], int]:
    """At most `most` ids for each text, and how many texts had more."""
    found, cut = [], 0
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        for text, ids in zip(some, tokenizer.encode(some), strict=True):
            cut += len(ids) > most
            found.append(np.array(ids if len(ids) <= most else tokenizer.encode([text], most)[0], np.int32))
    return found, cut
