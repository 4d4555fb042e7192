"""A table's columns as the inputs of a net. Their types come from all rows, their statistics from the training part."""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa._blame import warn
from singa.datasets._dataset import Indices
from singa.datasets._labels import FEW_CLASSES
from singa.datasets._tables import cells
from singa.datasets._tables.cells import Categories, Numbers
from singa.datasets._tables.sheet import Sheet
from singa.errors import FormatError

TYPES = NUMERIC, CATEGORICAL = "numeric", "categorical"
MOST_CATEGORIES = 1000

Values: TypeAlias = NDArray[np.float64] | Categories


@dataclass(frozen=True)
class Numeric:
    """The input ``(x - mean) / scale``, or 0 for a missing value. `marks_missing` adds an input that is then 1."""

    name: str
    mean: float
    scale: float
    marks_missing: bool

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def __str__(self) -> str:
        gaps = ", missing values filled and marked" if self.marks_missing else ""
        return f"numeric, mean {self.mean:.4g}, scale {self.scale:.4g}{gaps}"


@dataclass(frozen=True)
class Categorical:
    """A one-hot input over `categories`. Any other value gives all zeros."""

    name: str
    categories: Sequence[str]
    has_others: bool
    """Whether the training part had further values, which were too rare to get an input."""

    @property
    def width(self) -> int:
        return len(self.categories)

    def __str__(self) -> str:
        return f"categorical, {counted(self.categories, 'values')}" + (", and rare ones" if self.has_others else "")


Column: TypeAlias = Numeric | Categorical


def counted(names: Sequence[str], noun: str) -> str:
    """Such as ``2 values ('a', 'b')``."""
    shown = ", ".join(repr(name if len(name) <= 28 else f"{name[:25]}...") for name in names[:5])
    return f"{len(names)} {noun} ({shown}{', ...' if len(names) > 5 else ''})"


def to_record(column: Column) -> dict[str, Any]:
    return {"type": NUMERIC if isinstance(column, Numeric) else CATEGORICAL} | dataclasses.asdict(column)


def from_record(record: Mapping[str, Any]) -> Column:
    fields = dict(record)
    kinds: dict[str, type[Column]] = {NUMERIC: Numeric, CATEGORICAL: Categorical}
    return kinds[fields.pop("type")](**fields)


def read(sheet: Sheet, column: int, kind: str | None, hint: str = "") -> Values:
    """The values of a column as the type `kind`, or with None, as the type that its cells suggest.

    `hint` ends the error for an invalid cell in a column whose type was inferred.
    """
    if kind == CATEGORICAL or (kind is None and column in sheet.categorical):
        return sheet.categories(column)
    found = sheet.numbers(column)
    if kind is None and (not found.is_mostly_numeric or cells.has_codes(sheet.columns[column], found)):
        return sheet.categories(column)
    _require_valid_numbers(sheet, column, found, "" if kind else hint)
    return found.values


def read_as(sheet: Sheet, columns: Sequence[Column]) -> list[Values]:
    """The values of a trained model's `columns` in `sheet`. Unseen categories get a warning."""
    found = [sheet.find(column.name) for column in columns]
    values = [read(sheet, place, to_record(column)["type"]) for place, column in zip(found, columns, strict=True)]
    for place, column, own in zip(found, columns, values, strict=True):
        if isinstance(column, Categorical) and isinstance(own, Categories) and not column.has_others:
            _warn_of_unseen(sheet, place, column, own)
    return values


def fitted(name: str, values: Values, rows: Indices) -> Column | str:
    """The encoding of a column, fitted to the training `rows`. For a useless column, the reason as a string."""
    if isinstance(values, Categories):
        return _fitted_categories(name, values, rows)
    known = (own := values[rows])[~np.isnan(own)]
    if not len(known):
        return "it is empty"
    has_gaps, is_constant = len(known) < len(rows), known.min() == known.max()
    if is_constant and not has_gaps:
        return "it has one value only"
    return Numeric(name, *mean_and_scale(known), has_gaps)


def mean_and_scale(values: NDArray[np.float64]) -> tuple[float, float]:
    """The mean and the standard deviation. The latter is replaced by 1 if all values are equal."""
    if values.min() == values.max():
        return float(values[0]), 1.0
    size = np.abs(values).max()  # squares could overflow
    return float((values / size).mean() * size), float((values / size).std() * size)


class EncodedRows(NamedTuple):
    """A table's rows as inputs. To save memory, categories are expanded to one-hot only batch by batch."""

    numbers: NDArray[np.float32]
    ones: NDArray[np.int32]
    """For each row and categorical column, the index of the input that is 1, or -1 if there is none."""
    width: int

    @classmethod
    def of(cls, columns: Sequence[Column], values: Sequence[Values]) -> Self:
        """Encode the `values` of each of `columns`. The numeric columns must come first."""
        numbers: list[NDArray[Any]] = []
        ones, width = [], 0
        for column, own in zip(columns, values, strict=True):
            if isinstance(column, Categorical) and isinstance(own, Categories):
                ones.append(indices_in(column.categories, own, start=width))
            elif isinstance(column, Numeric) and not isinstance(own, Categories):
                with np.errstate(over="ignore"):
                    numbers.append(np.where(np.isnan(own), 0, (own - column.mean) / column.scale).astype(np.float32))
                numbers += [np.isnan(own)] if column.marks_missing else []
            width += column.width
        nothing = np.zeros((len((numbers or ones)[0]), 0), np.int8)
        return cls(
            np.column_stack([nothing, *numbers]).astype(np.float32, copy=False),
            np.column_stack([nothing, *ones]).astype(np.int32, copy=False),
            width,
        )

    def take(self, rows: Indices) -> NDArray[np.float32]:
        numbers = self.numbers.take(rows, axis=0)
        if not self.ones.size:
            return numbers
        batch, ones = np.zeros((len(rows), self.width), np.float32), self.ones.take(rows, axis=0)
        batch[:, : numbers.shape[1]] = numbers
        known = ones >= 0
        batch[known.nonzero()[0], ones[known]] = 1
        return batch


def indices_in(names: Sequence[str], found: Categories, start: int = 0) -> NDArray[np.int32]:
    """For each row, `start` plus its category's index in `names`, or -1. Without an exact match, case is ignored."""
    places = {spell(name): place for spell in (str.casefold, str) for place, name in enumerate(names, start)}
    own = [places.get(name, places.get(name.casefold(), -1)) for name in found.names]
    return np.array(own, np.int32)[found.codes]


def warn_of_near_duplicates(what: str, names: Sequence[str], noun: str) -> None:
    """Warn of two names that differ only in case, width, invisible characters or a final full stop."""
    first_spelling: dict[str, str] = {}
    for name in filter(None, names):
        visible = name if name.isprintable() else "".join(filter(str.isprintable, name))
        plain = unicodedata.normalize("NFKC", visible).casefold().removesuffix(".")
        if (other := first_spelling.setdefault(plain, name)) != name:
            warn(f"{what} has both {other!r} and {name!r}, which count as two {noun}.")
            return


def _fitted_categories(name: str, values: Categories, rows: Indices) -> Categorical | str:
    counts = np.bincount(values.codes[rows], minlength=len(values.names))
    seen = np.count_nonzero(counts)
    if seen == 1:
        return "it has one value only" if values.names[counts.argmax()] else "it is empty"
    frequent = np.flatnonzero(counts > (seen > FEW_CLASSES)).tolist()
    if not frequent:
        return "no two rows have the same value"
    kept = sorted(frequent, key=lambda code: (-counts[code], values.names[code]))[:MOST_CATEGORIES]
    return Categorical(name, sorted(values.names[code] for code in kept), bool(len(kept) < seen))


def _require_valid_numbers(sheet: Sheet, column: int, found: Numbers, hint: str) -> None:
    if count := len(found.invalid):
        row = int(found.invalid[0])
        fault = cells.fault_of(sheet.text(column)[row].strip(), sheet.notation)
        more = f" The column has {count} such cells." if count > 1 else ""
        raise FormatError(f"{sheet.where(row, column)}: {fault}{more} {hint}".strip())


def _warn_of_unseen(sheet: Sheet, place: int, column: Categorical, values: Categories) -> None:
    if len(rows := np.flatnonzero(indices_in(column.categories, values) < 0)):
        value = values.names[values.codes[rows[0]]]
        more = f" That holds for {len(rows)} rows." if len(rows) > 1 else ""
        message = f"{value!r:.80} did not occur in training, and counts as none of the categories.{more}"
        warn(f"{sheet.where(int(rows[0]), place)}: {message}")
