"""The `csv` source of a run file."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from singa import _checks, _foreign
from singa.datasets import Dataset, Table, internal
from singa.datasets.internal import Schema, Sheet
from singa.errors import ArgumentError, ArgumentTypeError
from singa.run._facts import Facts
from singa.run._sources import InFile, Inputs


class Csv(InFile):
    """See `datasets.csv`. A DataFrame may stand for the file."""

    target: str | None = None
    columns: list[str] | None = None
    drop: list[str] = field(default_factory=list)
    types: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    _needed: ClassVar[tuple[str, ...]] = ("target",)

    def _load(self, known: Facts) -> Sequence[Dataset | None]:
        if self.file is None:
            raise ArgumentError("data.csv.file is needed, unless a DataFrame is given as the data.")
        return self._load_from(Path(self.file), known)

    def _load_from(self, given: Any, known: Facts) -> Sequence[Dataset | None]:
        target = known.table.target.name if known.table else str(self.target)
        sheet = self._sheet(given, [target, *(self.columns or ()), *self.drop, *self.types])
        if known.table:
            return [internal.known_table(sheet, known.table)]
        return [Table(sheet, target, columns=self.columns, drop=self.drop, types=self.types, task=self.task)]

    def _inputs(self, given: Any, name: str, facts: Facts, batch_size: int) -> Inputs:
        sheet = self._new_rows(given, facts)
        inputs = _schema_in(facts).inputs(sheet)
        for start in range(0, len(sheet), batch_size):
            rows = range(start, min(start + batch_size, len(sheet)))
            names = [f"{name}:{sheet.places[row]}" if sheet.file else f"{name}[{row}]" for row in rows]
            yield names, inputs.take(np.array(rows))

    def _new_rows(self, given: Any, facts: Facts) -> Sheet:
        """Rows to predict for, which need no target."""
        return self._sheet(given, [column.name for column in _schema_in(facts).columns])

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


def _schema_in(facts: Facts) -> Schema:
    if facts.table is None:
        raise ArgumentError("This model was not trained on a table, so it cannot tell what the columns mean.")
    return facts.table
