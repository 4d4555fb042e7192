"""Tables as datasets."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.datasets._dataset import Batch, Dataset, Indices, fixed_order
from singa.datasets._labels import FEW_CLASSES, checked_task
from singa.datasets._tables import columns as encoding
from singa.datasets._tables.columns import Column, EncodedRows, Numeric, Values
from singa.datasets._tables.csv_file import read_sheet
from singa.datasets._tables.sheet import Sheet
from singa.datasets._tables.target import Target
from singa.errors import ArgumentError, ArgumentTypeError, FormatError
from singa.formats.internal import PathLike


class Schema(NamedTuple):
    """How a model reads a table."""

    target: Target
    columns: Sequence[Column] = ()
    """The input columns, in the order in which the net takes them."""

    def to_record(self) -> dict[str, Any]:
        return {"target": vars(self.target), "columns": list(map(encoding.to_record, self.columns))}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(Target(**record["target"]), list(map(encoding.from_record, record["columns"])))

    def inputs(self, sheet: Sheet) -> EncodedRows:
        return EncodedRows.of(self.columns, encoding.read_as(sheet, self.columns))


class Rows(Dataset):
    """The rows of a sheet, labelled by its target column. A subclass makes the inputs.

    `known` is the schema of a trained model. With it, no statistics are fitted to these rows.
    """

    def __init__(self, sheet: Sheet, target: str, task: str | None, known: Schema | None) -> None:
        self._schema = known or Schema(Target.found_in(sheet, target, checked_task(task)))
        self._is_known, self._targets = known is not None, self._schema.target.values_in(sheet)
        self._labels = self._schema.target.labels(self._targets)
        super().__init__(len(sheet), (), self._schema.target.classes)

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The remaining rows, and a held-out `fraction` of each class. Both use the statistics of the first part."""
        rest, part = super().split(fraction)
        if not self._is_known:
            rest._fit()
            vars(part).update(vars(rest), _members=part._members, _is_known=True)
        return rest, part

    def _weigh(self, sheet: Sheet, name: str) -> None:
        """Take each row's weight in the loss from the column `name`."""
        weights = np.asarray(encoding.read(sheet, column := sheet.find(name), encoding.NUMERIC))
        if not (valid := (weights >= 0) & (weights <= np.finfo(np.float32).max)).all():
            row = int(valid.argmin())
            found = str(sheet.text(column)[row])
            raise FormatError(f"{sheet.where(row, column)}: a weight must be a number from 0 up, got {found!r}.")
        self._weights = weights.astype(np.float32)

    def _fit(self) -> None:
        """Take the statistics from this part's rows."""
        target = self._schema.target.fitted(self._targets[self._members])
        self._schema, self._labels = self._schema._replace(target=target), target.labels(self._targets)

    def _held_out(self, fraction: float) -> NDArray[np.bool_]:
        if not self.classes:
            return super()._held_out(fraction)
        labels, order = self._targets[self._members], fixed_order(len(self))
        order = order[np.argsort(labels[order], kind="stable")]
        counts = np.bincount(labels)
        # Rounding the running total spreads the held-out rows over small classes. Each class keeps a training row.
        quotas = np.minimum(np.diff(np.round(fraction * counts.cumsum()), prepend=0), counts - 1)
        place_in_class = np.arange(len(self)) - np.repeat(counts.cumsum() - counts, counts)
        return np.isin(np.arange(len(self)), order[place_in_class < np.repeat(quotas, counts)])

    def _extremes(self) -> Indices:
        targets = self._targets[self._members]
        return self._members[[targets.argmin(), targets.argmax()]]


class Table(Rows):
    """The rows of a pandas DataFrame, to predict its column `target` from the others.

    A numeric column becomes ``(x - mean) / std``. A missing value becomes 0, and is marked by a further input. A
    categorical column becomes one-hot. `columns` lists the inputs to take, `drop` those to leave out, and `types` maps
    names to 'numeric' or 'categorical'. The column `weight` is no input, but gives each row's sample weight.

    A target of names or of a few whole numbers makes a classification. Any other makes a regression, and is
    standardised too. `task`, which is 'classification' or 'regression', overrides that choice.

    >>> import pandas
    >>> table = Table(pandas.DataFrame({"size": [1, 3], "colour": ["red", "blue"], "kind": ["a", "b"]}), "kind")
    >>> table.encode(pandas.DataFrame({"colour": ["red"], "size": [4]}))
    array([[2., 0., 1.]], dtype=float32)
    """

    def __init__(
        self,
        frame: Any,
        target: str,
        *,
        columns: Sequence[str] | None = None,
        drop: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        task: str | None = None,
        weight: str | None = None,
    ) -> None:
        sheet = Sheet.of(frame)
        super().__init__(sheet, target, task, None)
        self._origin, self._names = sheet.origin, [name.strip() for name in sheet.names]
        self._target_column = sheet.find(target)
        self._left_out = _left_out(sheet, self._target_column, columns, drop)
        self._weight_column = None if weight is None else sheet.find(weight)
        if weight is not None:
            self._weigh(sheet, weight)
        no_inputs = {self._target_column, self._weight_column, *self._left_out}
        chosen = [place for place in range(len(sheet.names)) if place not in no_inputs]
        kinds = _stated_types(sheet, chosen, types or {})
        self._values = {place: _read(sheet, place, kinds.get(place)) for place in chosen}
        self._fit()

    @classmethod
    def _with_schema(cls, sheet: Sheet, known: Schema) -> Self:
        table = cls.__new__(cls)
        Rows.__init__(table, sheet, known.target.name, None, known)
        table._inputs = known.inputs(sheet)
        table._notes = [(column.name, str(column)) for column in (*known.columns, known.target)]
        table.input_shape = (table._inputs.width,)
        return table

    def summary(self) -> str:
        """A line for each column that says how it is read."""
        notes = [(name if name.isprintable() else repr(name), note) for name, note in self._notes]
        width = max(len(name) for name, _ in notes)
        return "\n".join(f"{name:{min(width, 30)}}  {note}" for name, note in notes)

    def encode(self, frame: Any) -> NDArray[np.float32]:
        """The net's inputs for the rows of another DataFrame, whose columns are found by name."""
        sheet = Sheet.of(frame)
        return self._schema.inputs(sheet).take(np.arange(len(sheet)))

    def decode(self, outputs: Any) -> NDArray[Any]:
        """For each row of the net's outputs, the name of the best class, or the quantity in the target's own units."""
        rows = np.asarray(outputs).reshape(-1, len(self.classes) if self.classes else 1)
        if self.classes:
            return np.asarray(np.array(self.classes, object)[rows.argmax(axis=1)])
        return self._schema.target.in_own_units(rows[:, 0])

    def _fit(self) -> None:
        super()._fit()
        found = {place: encoding.fitted(self._names[place], own, self._members) for place, own in self._values.items()}
        useless = {place: reason for place, reason in found.items() if isinstance(reason, str)}
        notes = {place: f"left out: {reason}" for place, reason in (self._left_out | useless).items()}
        used = {place: column for place, column in found.items() if not isinstance(column, str)}
        notes |= {place: str(one) for place, one in (*used.items(), (self._target_column, self._schema.target))}
        if self._weight_column is not None and self._weight_column != self._target_column:
            notes[self._weight_column] = "the sample weights"
        self._notes = [(name, notes[place]) for place, name in enumerate(self._names)]
        if not used:
            reasons = "".join(f" {self._names[place]!r}: {reason}." for place, reason in list(useless.items())[:5])
            raise ArgumentError(f"{self._origin} has no column to predict the target from.{reasons}")
        order = sorted(used, key=lambda place: not isinstance(used[place], Numeric))
        self._schema = self._schema._replace(columns=[used[place] for place in order])
        self._inputs = EncodedRows.of(self._schema.columns, [self._values[place] for place in order])
        self.input_shape = (self._inputs.width,)

    def _load(self, samples: Indices, draws: NDArray[np.float64] | None) -> Batch:
        return self._inputs.take(samples), self._labels[samples]


def csv(
    path: PathLike, target: str, *, decimal: str | None = None, encoding: str = "utf-8", **options: Any
) -> tuple[Table, None]:
    """A CSV file as a `Table`, with no test set. `options` are the keywords of `Table`.

    The header is the line that has the name `target`, and it decides the separator. `decimal` is '.' or ',', and by
    default the mark that the numbers show.
    """
    sheet = read_sheet(path, [_checks.text("target", target)], decimal=decimal, encoding=encoding)
    return Table(sheet, target, **options), None


def _left_out(sheet: Sheet, target: int, columns: Sequence[str] | None, drop: Sequence[str]) -> dict[int, str]:
    """The columns that are no inputs, each with the reason."""
    reasons = {place: "it has no name" for place, name in enumerate(sheet.names) if not name.strip()}
    if columns is not None:
        chosen = {sheet.find(name) for name in _checks.items("columns", columns)}
        reasons = {place: "not among the columns" for place in range(len(sheet.names)) if place not in chosen}
    dropped = {place: "dropped" for name in _checks.items("drop", drop) for place in sheet.matching(name)}
    if target in dropped:
        raise ArgumentError(f"The target {sheet.names[target]!r} cannot be dropped. It is never an input.")
    return {place: reason for place, reason in (reasons | dropped).items() if place != target}


def _stated_types(sheet: Sheet, chosen: Sequence[int], types: Mapping[str, str]) -> dict[int, str]:
    if not isinstance(types, Mapping):
        raise ArgumentTypeError(f"types must map names to 'numeric' or 'categorical', got {types!r:.80}.")
    kinds = {}
    for name, kind in types.items():
        if (place := sheet.find(name)) not in chosen:
            raise ArgumentError(f"types: {name!r} is no input. For the target, set task.")
        kinds[place] = _checks.choice(f"types: the type of {name!r}", kind, encoding.TYPES)
    return kinds


def _read(sheet: Sheet, place: int, kind: str | None) -> Values:
    name = sheet.names[place].strip()
    sheet.find(name)  # refuses a duplicate name, since a trained model finds its columns by name
    values = encoding.read(sheet, place, kind, f"If these are categories, set types to {{{name!r}: categorical}}.")
    if not isinstance(values, np.ndarray):
        encoding.warn_of_near_duplicates(f"{sheet.origin}: the column {name!r}", values.names, "categories")
    if not kind and isinstance(values, np.ndarray) and len(values) > FEW_CLASSES and (np.diff(values) == 1).all():
        message = (
            f"{sheet.origin}: the column {name!r} only counts the rows. Drop it, or if it is meant, give its type."
        )
        warn(message)
    return values
