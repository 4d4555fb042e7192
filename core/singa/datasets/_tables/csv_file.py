"""A CSV file as a sheet."""

import contextlib
import csv
import io
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa.datasets._tables.cells import DECIMAL_MARKS, TEXT, pandas
from singa.datasets._tables.sheet import Sheet, listed, name_key
from singa.errors import ArgumentError, FormatError
from singa.formats.internal import PathLike, open_to_read, path_text

_SEPARATORS = ",", ";", "\t", "|"
_HEAD_LINES = 100  # where the header is looked for
_CELLS_AT_ONCE = 500_000
_BYTE_ORDER_MARK = "\ufeff"


class _Header(NamedTuple):
    names: list[str]
    separator: str
    line: int
    """The header's line, counted from 0."""


def read_sheet(
    path: PathLike, expected: Collection[str], *, decimal: str | None = None, encoding: str = "utf-8"
) -> Sheet:
    """Read a CSV file. Its header is the line that has most of the `expected` names, and earlier lines are skipped."""
    name = path_text("The table's path", path)
    decimal = decimal and _checks.choice("decimal", decimal, DECIMAL_MARKS)
    with _opened(name, encoding) as file:
        head = list(itertools.islice(file, _HEAD_LINES))
        header = _header(name, head, expected)
        try:
            columns = _columns(file, header)
        except pandas().errors.ParserError:
            _require_whole_rows(name, file, header)
            columns = _columns(file, header, usecols=range(len(header.names)))  # the further cells are all empty
        lines = _first_lines(columns, header)
        filled = np.logical_or.reduce([np.strings.strip(column) != "" for column in columns])
        filled[0] = False
        if (filled & (columns[-1] == "")).any():  # this may be a short row, which pandas pads silently
            _require_whole_rows(name, file, header)
    if not filled.any():
        raise FormatError(f"{name} has no rows below its header.")
    names = [column[0] for column in columns]
    for index, column in enumerate(columns):
        columns[index] = column[filled]
    while not names[-1].strip() and (np.strings.strip(columns[-1]) == "").all():
        del names[-1], columns[-1]
    return Sheet(names, columns, lines[filled], name, header.separator, head[0].startswith(_BYTE_ORDER_MARK), decimal)


@contextlib.contextmanager
def _opened(name: str, encoding: str) -> Iterator[TextIO]:
    """Open the file as text. pandas is given the open file, since it would download a name that looks like a URL."""
    with open_to_read(name) as binary:
        try:
            file = io.TextIOWrapper(binary, _checks.text("encoding", encoding), newline=None)
        except LookupError:
            raise ArgumentError(f"encoding must be one of Python's, such as cp1252, got {encoding!r}.") from None
        try:
            yield file
        except UnicodeError:
            hint = "Save it as CSV in UTF-8, or set encoding, such as cp1252 or utf-16."
            raise FormatError(f"{name} is not text in {encoding}. {hint}") from None
        except pandas().errors.ParserError as error:
            raise FormatError(f"{name} may have a quotation mark that is never closed. {error}") from None


def _header(name: str, head: list[str], expected: Collection[str]) -> _Header:
    wanted = set(map(name_key, expected))
    head = [text.lstrip(_BYTE_ORDER_MARK) for text in head]
    candidates = []
    for line, separator in itertools.product(range(len(head)), _SEPARATORS):
        with contextlib.suppress(csv.Error):
            candidates.append(_Header(next(_rows(head[line:], separator)), separator, line))

    def likelihood(candidate: _Header) -> tuple[int, int]:
        names = list(filter(None, map(name_key, candidate.names)))
        return len(wanted.intersection(names)), len(names)

    best = max(candidates, key=likelihood, default=None)
    if best is None or not likelihood(best)[1]:
        raise FormatError(f"{name} has no header in its first {_HEAD_LINES} lines.")
    if not likelihood(best)[0]:
        first = next(iter(expected))
        hint = _checks.suggestion(first, best.names) or f" Line {best.line + 1} has {listed(best.names)}."
        raise ArgumentError(f"{name} has no header with the column {first!r}.{hint}")
    return best


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _from_header(file: TextIO, header: _Header) -> TextIO:
    """Move `file` to the start of the header's line."""
    file.seek(0)
    if file.read(1) != _BYTE_ORDER_MARK:
        file.seek(0)
    for _ in range(header.line):
        file.readline()
    return file


def _columns(file: TextIO, header: _Header, **options: Any) -> list[NDArray[Any]]:
    """The cells of each column, starting with the header's. Empty rows are kept, so that lines can be counted."""
    chunks = pandas().read_csv(
        _from_header(file, header),
        sep=header.separator,
        header=None,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        chunksize=-(-_CELLS_AT_ONCE // len(header.names)),
        **options,
    )
    pieces = [[column.to_numpy().astype(TEXT) for _, column in chunk.items()] for chunk in chunks]
    return [np.concatenate([piece.pop(0) for piece in pieces]) for _ in range(len(pieces[0]))]


def _first_lines(columns: list[NDArray[Any]], header: _Header) -> NDArray[np.intp]:
    """The line on which each row starts, counted from 1. A quoted cell may span several."""
    heights = 1 + sum(np.strings.count(column, "\n") for column in columns)
    lines: NDArray[np.intp] = header.line + 1 + np.cumsum(heights) - heights
    return lines


def _require_whole_rows(name: str, file: TextIO, header: _Header) -> None:
    """Refuse a row with too many or too few cells, since any of its values may be in the wrong column."""
    width = max(place for place, cell in enumerate(header.names, 1) if cell.strip())
    rows, line = _rows(_from_header(file, header), header.separator), header.line + 1
    with contextlib.suppress(csv.Error):  # a cell above 128 KiB, which only pandas can read
        for row in rows:
            if "".join(row if len(row) < width else row[len(header.names) :]).strip():
                raise FormatError(
                    f"{name}, line {line} does not fit the header: it has {len(row)} of {width} cells. "
                    f"Look for a {header.separator!r} or a quotation mark too many or too few."
                )
            line = header.line + rows.line_num + 1
