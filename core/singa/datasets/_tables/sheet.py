"""A table's raw cells, from a file or a DataFrame, with the lookup of columns by name."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign
from singa.datasets._labels import nfc
from singa.datasets._tables import cells
from singa.datasets._tables.cells import TEXT, Categories, Notation, Numbers
from singa.errors import ArgumentError, ArgumentTypeError, FormatError

_MOST_LISTED = 30


def name_key(name: str) -> str:
    """A column's name in a form that ignores case, extra spaces and the encoding of accents."""
    return str(nfc(" ".join(name.split()).casefold()))


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (", ..." if len(names) > _MOST_LISTED else "")


@dataclass
class Sheet:
    """A table's cells. Each of `columns` is an array of text, or of numbers if a DataFrame had them."""

    names: list[str]
    columns: list[NDArray[Any]]
    places: Sequence[Any] | NDArray[Any]
    """Each row's line in the file, or its label in the DataFrame's index."""
    file: str | None = None
    separator: str = ","
    has_byte_order_mark: bool = False
    decimal: str | None = None
    """The decimal mark, if the user has stated it."""
    categorical: frozenset[int] = frozenset()
    """The columns whose dtype in the DataFrame was ``category``."""

    @classmethod
    def of(cls, table: Any, decimal: str | None = None) -> Self:
        """The sheet of a DataFrame. A sheet is returned as it is."""
        if isinstance(table, cls):
            return table
        if not _foreign.is_instance(table, "pandas", "DataFrame"):
            raise ArgumentTypeError(f"A table must be a pandas DataFrame, got {_checks.kind_of(table)}.")
        if table.empty:
            raise ArgumentError(f"The DataFrame is empty: its shape is {table.shape}.")
        found = [column for _, column in table.items()]
        categorical = frozenset(index for index, column in enumerate(found) if column.dtype == "category")
        names, columns = list(map(str, table.columns)), list(map(_cells_of, found))
        return cls(names, columns, table.index, decimal=decimal, categorical=categorical)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def origin(self) -> str:
        return self.file or "The DataFrame"

    def matching(self, name: str) -> list[int]:
        """The indices of the columns called `name`. Without an exact match, case and spaces are ignored."""
        for spell in str.strip, name_key:
            if found := self._by_spelling[spell].get(spell(_checks.text("A column's name", name))):
                return found
        hint = _checks.suggestion(name, self.names) or f" It has {listed(self.names)}."
        raise ArgumentError(f"{self.origin} has no column {name!r}.{hint}")

    def find(self, name: str) -> int:
        """The index of the only column called `name`."""
        first, *others = self.matching(name)
        if others:
            raise FormatError(f"{self.origin} has {len(others) + 1} columns called {name!r}. Rename all but one.")
        return first

    def text(self, column: int) -> NDArray[Any]:
        """The cells as they were written. A missing value is the empty string."""
        values = self.columns[column]
        return values if values.dtype == TEXT else np.where(np.isnan(values), "", values.astype(TEXT))

    def numbers(self, column: int) -> Numbers:
        values = self.columns[column]
        return cells.numbers(values, self.notation) if values.dtype == TEXT else cells.from_numeric(values)

    def categories(self, column: int) -> Categories:
        return cells.categories(self.text(column))

    @functools.cached_property
    def notation(self) -> Notation:
        """How the numbers are written. All columns of a table share one notation."""
        mark = self.decimal or cells.evident_decimal_mark([one for one in self.columns if one.dtype == TEXT])
        return Notation(mark or ("," if self.separator == ";" else "."), is_certain=bool(mark))

    def where(self, row: int, column: int) -> str:
        """The file, line and column of a cell, for the start of a message."""
        return f"{self.origin}, {'line' if self.file else 'row'} {self.places[row]}, column {self.names[column]!r}"

    @functools.cached_property
    def _by_spelling(self) -> dict[Any, dict[str, list[int]]]:
        found: dict[Any, dict[str, list[int]]] = {str.strip: {}, name_key: {}}
        for spell, columns in found.items():
            for index, name in enumerate(self.names):
                columns.setdefault(spell(name), []).append(index)
        return found


def _cells_of(column: Any) -> NDArray[Any]:
    values: NDArray[Any]
    if column.dtype.kind == "f":
        values = column.to_numpy(np.float64, na_value=np.nan)
    elif column.dtype.kind in "iu" and not column.hasnans:
        values = column.to_numpy()
    else:
        values = np.where(sys.modules["pandas"].isna(column), "", column.to_numpy(object).astype(TEXT))
    return values
