"""The `csv` source of a run file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from singa import _checks, _foreign, tensor
from singa._blame import warn
from singa.datasets import Dataset, LabelledTexts, Table, internal
from singa.datasets.internal import Rows, Schema, Sheet
from singa.errors import ArgumentError, ArgumentTypeError
from singa.net import FeedForwardNet
from singa.run._data_info import DataInfo
from singa.run._output import CSV_SUFFIXES
from singa.run._sources import FileSource, NamedBatches
from singa.run._text_models import tokenizer_and_limit


class CsvSource(FileSource):
    """See `datasets.csv`. A DataFrame may stand for the file."""

    target: str | None = None
    text: str | None = None
    max_length: int | None = None
    columns: list[str] | None = None
    drop: list[str] = field(default_factory=list)
    types: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    weight: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    _required: ClassVar[tuple[str, ...]] = ("target",)

    def _validate(self, path: str) -> None:
        super()._validate(path)
        if self.text is None and self.max_length is not None:
            raise ArgumentError(f"{path}max_length is that of the texts, so it needs {path}text.")
        if self.text is not None and (self.columns or self.drop or self.types):
            raise ArgumentError(f"With {path}text, that column is the only input. Leave out columns, drop and types.")

    def _load(self, known: DataInfo) -> Sequence[Dataset | None]:
        if self.file is None:
            raise ArgumentError("data.csv.file is needed, unless a DataFrame is given as the data.")
        return self._load_from(Path(self.file), known)

    def _load_from(self, given: Any, known: DataInfo) -> Sequence[Dataset | None]:
        target = known.table.target.name if known.table else str(self.target)
        if self.text is not None:
            sheet = self._sheet(given, [target, self.text])
            if known.table:
                return [self._weighted(internal.texts_with_schema(sheet, self.text, known.table), sheet, known)]
            return [self._weighted(LabelledTexts(sheet, self.text, target, task=self.task), sheet, known)]
        sheet = self._sheet(given, [target, *(self.columns or ()), *self.drop, *self.types])
        if known.table:
            return [self._weighted(internal.table_with_schema(sheet, known.table), sheet, known)]
        options: Any = {"columns": self.columns, "drop": self.drop, "types": self.types, "weight": self.weight}
        return [Table(sheet, target, task=self.task, **options)]

    def _weighted(self, rows: Rows, sheet: Sheet, known: DataInfo) -> Rows:
        """Add the sample weights. Rows that a trained model is scored on may lack that column."""
        if self.weight is None:
            return rows
        if known.table and internal.name_key(self.weight) not in map(internal.name_key, sheet.names):
            warn(f"{sheet.origin} has no column {self.weight!r}, so its cost is not weighted.")
        else:
            internal.weigh(rows, sheet, self.weight)
        return rows

    def _inputs(self, given: Any, name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        sheet = self._new_rows(given, info)
        inputs = _schema_in(info).inputs(sheet)
        for start in range(0, len(sheet), batch_size):
            rows = range(start, min(start + batch_size, len(sheet)))
            yield _names(sheet, name, rows), inputs.take(np.array(rows))

    def _predict(self, net: FeedForwardNet, given: Any, name: str, info: DataInfo, batch_size: int) -> NamedBatches:
        if self.text is None:
            yield from super()._predict(net, given, name, info, batch_size)
            return
        sheet, (tokenizer, most) = self._new_rows(given, info), tokenizer_and_limit(net, self.max_length)
        ids, cut = internal.ids_of(list(sheet.text(sheet.find(self.text))), tokenizer, most)
        if cut:
            warn(f"{name}: {cut} of {len(ids)} texts were cut to {most} tokens.")
        order = np.argsort(list(map(len, ids)), kind="stable")  # so that little of a batch is padding
        batches = np.split(order, range(batch_size, len(order), batch_size))
        outputs = [np.array(net.predict(tensor.from_sequences([ids[row] for row in rows]))) for rows in batches]
        yield _names(sheet, name, range(len(ids))), np.concatenate(outputs)[np.argsort(order)]

    def _as_rows(self, inputs: Any) -> Any:
        """For a model of texts, turn a string, or a list or Series of strings, into a sheet. Pass on anything else."""
        is_series = _foreign.is_instance(inputs, "pandas", "Series")
        if self.text is None or (is_series and self.text in inputs.index):
            return inputs
        if not is_series and not isinstance(inputs, str | list | tuple | np.ndarray | Iterator):
            return inputs
        texts = [inputs] if isinstance(inputs, str) else list(inputs)
        if not is_series and not (texts and all(isinstance(text, str) and not _names_a_table(text) for text in texts)):
            return inputs if isinstance(inputs, str) else texts
        return Sheet.of(internal.pandas().DataFrame({self.text: texts}))

    def _new_rows(self, given: Any, info: DataInfo) -> Sheet:
        """The rows to predict for. They need no target column."""
        return self._sheet(given, [self.text] if self.text else [column.name for column in _schema_in(info).columns])

    def _sheet(self, given: Any, expected: Sequence[str]) -> Sheet:
        if isinstance(given, Path):
            return internal.read_sheet(given, expected, decimal=self.decimal, encoding=self.encoding)
        if isinstance(given, Mapping) or _foreign.is_instance(given, "pandas", "Series"):
            given = internal.pandas().DataFrame([given])
        if not isinstance(given, Sheet) and not _foreign.is_instance(given, "pandas", "DataFrame"):
            raise ArgumentTypeError(
                "This model finds its columns by name, in a CSV file, a DataFrame, or a dict for one row. "
                f"It got {_checks.kind_of(given)}."
            )
        return Sheet.of(given, self.decimal)


def _names(sheet: Sheet, name: str, rows: range) -> list[str]:
    return [f"{name}:{sheet.places[row]}" if sheet.file else f"{name}[{row}]" for row in rows]


def _names_a_table(text: str) -> bool:
    """Whether a string is the path of a CSV file, and not a text to classify that happens to end like one."""
    return text.lower().endswith(CSV_SUFFIXES) and (len(text.split()) == 1 or os.path.isfile(text))


def _schema_in(info: DataInfo) -> Schema:
    if info.table is None:
        raise ArgumentError("This model was not trained on a table, so it cannot tell what the columns mean.")
    return info.table
