"""From a column's text to numbers or to categories."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _optional
from singa.datasets._labels import nfc

TEXT = np.dtypes.StringDType()  # it takes a quarter of the memory of Python's strings
DECIMAL_MARKS = ".", ","

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"})  # among numbers only
_OTHER_MARK = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[-+]?(\d+\{mark}?\d*|\{mark}\d+)([eE][-+]?\d+)?") for mark in DECIMAL_MARKS}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([\s'’{_OTHER_MARK[mark]}]\d{{3}})+(\{mark}\d+)?") for mark in DECIMAL_MARKS
}
_FORMATTED = re.compile(r"[-+(]?[$€£¥]?\s?-?\d[\d.,\s'’]*[%$€£¥]?\)?")  # such as 12%, $1,200 and (3.5)
_WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)[.,]0")
_MOST_CELLS_SAMPLED = 200


def pandas() -> Any:
    return _optional.require("pandas", package="pandas", purpose="Reading a table")


class Notation(NamedTuple):
    """How a table writes its numbers."""

    decimal_mark: str
    is_certain: bool
    """Whether the mark is known. If it is only a default, a cell such as 1,234 is refused as ambiguous."""


class Numbers(NamedTuple):
    """A column read as numbers."""

    values: NDArray[np.float64]
    """NaN for a cell that is missing or is no number."""
    invalid: NDArray[np.intp]
    """The rows whose cell is neither a number nor a missing value."""
    is_mostly_numeric: bool
    """Whether most of the cells, or most of the distinct cells, look like numbers."""


class Categories(NamedTuple):
    """A column read as categories."""

    codes: NDArray[np.intp]
    """For each row, the index of its category in `names`."""
    names: list[str]


def numbers(column: NDArray[Any], notation: Notation) -> Numbers:
    """Parse a column of text. pandas reads the plain numbers, and each distinct cell that is left is parsed once."""
    text = plain = np.strings.strip(column)
    if notation.decimal_mark == ",":
        plain = np.where(np.strings.find(text, ".") < 0, np.strings.replace(text, ",", "."), "")
    values = np.array(pandas().to_numeric(plain.astype(object), errors="coerce"), np.float64)
    rest = np.flatnonzero(~np.isfinite(values))
    codes, distinct = pandas().factorize(text[rest].astype(object))
    values[rest] = np.array([_number(cell, notation) for cell in distinct], np.float64)[codes]
    is_invalid = np.isnan(values[rest]) & np.array([cell.lower() not in _MISSING for cell in distinct], bool)[codes]
    invalid, invalid_codes = rest[is_invalid], codes[is_invalid]
    found = values[~np.isnan(values)]
    if not len(invalid):
        return Numbers(values, invalid, len(found) > 0)
    formatted = np.array([_looks_numeric(cell) for cell in distinct], bool)[invalid_codes]
    words, others = invalid_codes[~formatted], invalid_codes[formatted]
    by_rows = len(found) + len(others) > len(words)
    by_values = len(np.unique(found)) + len(np.unique(others)) > len(np.unique(words))
    return Numbers(values, invalid, by_rows or by_values)


def from_numeric(values: NDArray[Any]) -> Numbers:
    """A DataFrame's numeric column as `Numbers`. An infinity is invalid."""
    infinite = np.isinf(values)
    return Numbers(np.where(infinite, np.nan, values.astype(np.float64)), np.flatnonzero(infinite), True)


def has_codes(column: NDArray[Any], found: Numbers) -> bool:
    """Whether the column has only whole numbers, some with a leading zero, such as 007 or a postal code."""
    if column.dtype != TEXT or (found.values % 1 > 0).any():
        return False
    text = np.strings.strip(column)
    return bool((np.strings.startswith(text, "0") & np.strings.isdigit(text) & (np.strings.str_len(text) > 1)).any())


def categories(column: NDArray[Any]) -> Categories:
    codes, distinct = pandas().factorize(column.astype(object))
    merged, names = pandas().factorize(np.array([_category(cell) for cell in distinct], object))
    return Categories(merged[codes], names.tolist())


def evident_decimal_mark(columns: Sequence[NDArray[Any]]) -> str | None:
    """The commoner decimal mark among the unambiguous numbers, such as 1.5, 0,125 and 1.234,5. None without any."""
    votes = Counter[str]()
    for column in columns:
        marked = np.flatnonzero((np.strings.find(column, ".") >= 0) | (np.strings.find(column, ",") >= 0))
        for cell in np.strings.strip(column[marked[:_MOST_CELLS_SAMPLED]]).tolist():
            if len(fitting := _marks_that_fit(cell)) == 1:
                votes.update(fitting)
    return max(DECIMAL_MARKS, key=votes.__getitem__) if votes else None


def fault_of(cell: str, notation: Notation) -> str:
    """A message that says why `cell` is not a number, and what to do about it."""
    fitting = _marks_that_fit(cell)
    if len(fitting) == 2:
        return f"{cell!r} may have decimals or thousands. Set decimal to '.' or ','."
    if fitting and notation.decimal_mark not in fitting:
        return (
            f"{cell!r} has another decimal mark than the table's {notation.decimal_mark!r}. Write numbers in one way."
        )
    if _looks_numeric(cell):
        return f"{cell!r} is not a plain number. Save the column without its format."
    return f"{cell!r:.80} is not a number. Correct it, or leave the cell empty."


def _number(cell: str, notation: Notation) -> float:
    """Parse a number that may have a typographic minus or grouped digits. Anything else gives NaN."""
    cell, mark = cell.replace("−", "-"), notation.decimal_mark
    if not (_PLAIN[mark].fullmatch(cell) or _GROUPED[mark].fullmatch(cell)):
        return np.nan
    if _OTHER_MARK[mark] in cell and not notation.is_certain:
        return np.nan
    value = float(re.sub(rf"[\s'’{_OTHER_MARK[mark]}]", "", cell).replace(mark, "."))
    return value if np.isfinite(value) else np.nan


def _marks_that_fit(cell: str) -> list[str]:
    return [mark for mark in DECIMAL_MARKS if not np.isnan(_number(cell, Notation(mark, is_certain=True)))]


def _looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number, perhaps formatted like 12% or $1,200. Dates and versions such as 1.2.2024 are not."""
    if _marks_that_fit(cell):
        return True
    return bool(_FORMATTED.fullmatch(cell)) and bool(_marks_that_fit(cell.strip("-+()%$€£¥ \N{NO-BREAK SPACE}")))


def _category(cell: str) -> str:
    """The canonical spelling of a category, so that 3 equals 3.0, and True equals TRUE."""
    cell = str(nfc(" ".join(cell.split())))
    if whole := _WHOLE_WITH_ZEROS.fullmatch(cell):
        return whole[1]
    return cell.capitalize() if cell.lower() in ("true", "false") else cell
