"""Predictions, and writing them as a CSV file beside their input rows."""

import codecs
import csv
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import formats
from singa.datasets.internal import Sheet, name_key
from singa.errors import ArgumentError, ShapeError
from singa.formats.internal import escape_formula

CSV_SUFFIXES = ".csv", ".tsv"


class Prediction(NamedTuple):
    """A net's output for the sample called `name`. For a table's regression, it is in the target's own units."""

    name: str
    output: NDArray[Any]
    ranking: list[tuple[str, float]] | None
    """For a classifier, the likeliest classes with their probabilities, best first."""


def top_classes(scores: NDArray[Any], names: Sequence[str], top: int) -> list[tuple[str, float]]:
    """The `top` highest scores with their class names, best first. A class without a name is shown by its number."""
    best = np.argsort(-scores.astype(np.float64), kind="stable")[:top].tolist()
    return [(names[label] if label < len(names) else str(label), float(scores[label])) for label in best]


def write_rows(path: str, predictions: Iterator[Prediction], sheets: Sequence[Sheet]) -> int:
    """Write a row for each prediction, and return their number. Without `sheets`, a row starts with the sample's name.

    The file has the separator, decimal mark and byte-order mark of the first sheet, so that it opens in the same
    program.
    """
    first = sheets[0] if sheets else Sheet(["name"], [], [])
    if others := [sheet for sheet in sheets if list(map(name_key, sheet.names)) != list(map(name_key, first.names))]:
        raise ArgumentError(
            f"{first.origin} and {others[0].origin} differ in their columns, so they cannot share {path}."
        )
    separator = "\t" if path.lower().endswith(".tsv") else ";" if first.separator == ";" else ","
    rows = (row for sheet in sheets for row in zip(*map(sheet.text, range(len(sheet.names))), strict=True))
    count, headings = 0, list[str]()
    with formats.atomic_write(path) as file:
        file.write(codecs.BOM_UTF8 if first.has_byte_order_mark else b"")
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=separator)
        for count, prediction in enumerate(predictions, 1):
            answers = dict(_answers(prediction, first.notation.decimal_mark))
            if count == 1:
                headings = list(answers)
                writer.writerow(map(escape_formula, [*first.names, *(_unused(name, first.names) for name in headings)]))
            if list(answers) != headings:
                raise ShapeError(
                    f"The output for {prediction.name} is NaN or unlike the first, so {path} is not written."
                )
            writer.writerow(map(escape_formula, [*(next(rows) if sheets else [prediction.name]), *answers.values()]))
    return count


def _answers(prediction: Prediction, decimal_mark: str) -> Iterable[tuple[str, str]]:
    def number(value: float, digits: int) -> str:
        return "" if math.isnan(value) else f"{value:.{digits}g}".replace(".", decimal_mark)

    endings = itertools.chain([""], (f"_{place}" for place in itertools.count(2)))
    if prediction.ranking is None:
        for ending, value in zip(endings, np.ravel(prediction.output).tolist(), strict=False):
            yield f"prediction{ending}", number(value, digits_of(prediction.output))
    for ending, (label, probability) in zip(endings, prediction.ranking or (), strict=False):
        yield f"prediction{ending}", label
        yield f"probability{ending}", number(probability, 6)


def digits_of(output: NDArray[Any]) -> int:
    """The significant digits to print. A regression's float64 target gets more, as its mean may dwarf its spread."""
    return 10 if output.dtype == np.float64 else 6


def _unused(heading: str, taken: Sequence[str]) -> str:
    while heading in map(name_key, taken):
        heading = f"new_{heading}"
    return heading
