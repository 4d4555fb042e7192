"""The column that a net is to predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa._blame import warn
from singa.datasets._labels import CLASSIFICATION, FEW_CLASSES, REGRESSION
from singa.datasets._tables import columns
from singa.datasets._tables.cells import Categories
from singa.datasets._tables.sheet import Sheet
from singa.errors import ArgumentError, FormatError

_TYPE_FOR = {CLASSIFICATION: columns.CATEGORICAL, REGRESSION: columns.NUMERIC, None: None}


@dataclass(frozen=True)
class Target:
    """The target column. If it has no `classes`, it is a quantity, which the net learns as ``(y - mean) / scale``."""

    name: str
    classes: Sequence[str] | None = None
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def found_in(cls, sheet: Sheet, name: str, task: str | None) -> Self:
        """The column `name` as a target, not yet `fitted`. Names, or a few whole numbers that recur, are classes."""
        column = sheet.find(name)
        name = sheet.names[column].strip()
        values = _read(sheet, column, _TYPE_FOR[task])
        if not isinstance(values, Categories):
            distinct = np.unique(values)
            if task or (distinct % 1).any() or len(distinct) > max(2, min(FEW_CLASSES, len(values) // 2)):
                _warn_of_a_total(sheet, column, values)
                return cls(name)
            return cls(name, _checked(sheet, column, [str(int(number)) for number in distinct]))
        if not task and len(values.names) > max(FEW_CLASSES, len(sheet) // 2):
            raise ArgumentError(
                f"{sheet.origin}: the target {name!r} has {columns.counted(values.names, 'classes')} in {len(sheet)} "
                "rows. If that is meant, set task to classification."
            )
        return cls(name, _checked(sheet, column, sorted(values.names, key=_numbers_by_size)))

    def values_in(self, sheet: Sheet) -> NDArray[Any]:
        """Each row's class number, or its quantity."""
        column = sheet.find(self.name)
        values = _read(sheet, column, columns.CATEGORICAL if self.classes else columns.NUMERIC)
        if not isinstance(values, Categories):
            return values
        labels = columns.indices_in(self.classes or (), values)
        if labels.min() < 0:
            row = int(labels.argmin())
            known = columns.counted(self.classes or (), "classes")
            raise FormatError(
                f"{sheet.where(row, column)}: {values.names[values.codes[row]]!r} is none of the {known}."
            )
        return labels

    def fitted(self, values: NDArray[Any]) -> Self:
        if self.classes:
            return self
        mean, scale = columns.mean_and_scale(values)
        return replace(self, mean=mean, scale=scale)

    def labels(self, values: NDArray[Any]) -> NDArray[Any]:
        """`values` as the net's loss takes them: class numbers, or standardised quantities."""
        return values if self.classes else ((values - self.mean) / self.scale).astype(np.float32)[:, None]

    def in_own_units(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `labels`."""
        return outputs if self.classes else outputs.astype(np.float64) * self.scale + self.mean

    def __str__(self) -> str:
        if self.classes:
            return f"target of a classification, {columns.counted(self.classes, 'classes')}"
        return f"target of a regression, mean {self.mean:.4g}, scale {self.scale:.4g}"


def _read(sheet: Sheet, column: int, kind: str | None) -> columns.Values:
    values = columns.read(sheet, column, kind, "If these are classes, set task to classification.")
    if isinstance(values, Categories):
        missing = np.flatnonzero(np.array([not name for name in values.names])[values.codes])
    else:
        missing = np.flatnonzero(np.isnan(values))
    if len(missing):
        rows = f"those {len(missing)} rows" if len(missing) > 1 else "the row"
        raise FormatError(
            f"{sheet.where(int(missing[0]), column)}: the target is missing. Fill it in, or remove {rows}."
        )
    return values


def _checked(sheet: Sheet, column: int, classes: list[str]) -> list[str]:
    what = f"{sheet.origin}: the target {sheet.names[column]!r}"
    if len(classes) == 1:
        raise ArgumentError(f"{what} is {classes[0]!r} in every row, so there is nothing to learn.")
    columns.warn_of_near_duplicates(what, classes, "classes")
    return classes


def _warn_of_a_total(sheet: Sheet, column: int, values: NDArray[Any]) -> None:
    if len(values) > 5 and values[-1] > values[:-1].max() and np.isclose(values[-1], values[:-1].sum(), 1e-4, 0):
        message = "this is the sum of the rows above. If the row is a total, remove it."
        warn(f"{sheet.where(len(values) - 1, column)}: {message}")


def _numbers_by_size(name: str) -> tuple[float, str]:
    """A sort key that puts whole numbers first, in numeric order."""
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf), name
