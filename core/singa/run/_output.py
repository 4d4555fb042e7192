"""Predictions as a CSV file, beside the rows that they are for."""

import codecs
import csv
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import formats
from singa.datasets.internal import Sheet, loosely
from singa.errors import ArgumentError, ShapeError
from singa.formats.internal import inert

ENDINGS = ".csv", ".tsv"


class Prediction(NamedTuple):
    """A net's output for the sample called `name`. For a table's regression, it is in the target's own units."""

    name: str
    output: NDArray[Any]
    ranking: list[tuple[str, float]] | None
    """For a classifier, the likeliest classes with their probabilities, best first."""


def write_rows(path: str, predictions: Iterator[Prediction], sheets: Sequence[Sheet]) -> int:
    """Write a row for each prediction, and count them. With no `sheets`, a row starts with its sample's name.

    The file is written in the manner of the first sheet, so that it opens in the program that made that.
    """
    like = sheets[0] if sheets else Sheet(["name"], [], [])
    if others := [sheet for sheet in sheets if list(map(loosely, sheet.names)) != list(map(loosely, like.names))]:
        raise ArgumentError(
            f"{like.origin} and {others[0].origin} differ in their columns, so they cannot share {path}."
        )
    separator = "\t" if path.lower().endswith(".tsv") else ";" if like.separator == ";" else ","
    rows = (row for sheet in sheets for row in zip(*map(sheet.text, range(len(sheet.names))), strict=True))
    count, headings = 0, list[str]()
    with formats.atomic_write(path) as file:
        file.write(codecs.BOM_UTF8 if like.has_byte_order_mark else b"")
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=separator)
        for count, prediction in enumerate(predictions, 1):
            answers = dict(_answers(prediction, like.notation.decimal_mark))
            if count == 1:
                headings = list(answers)
                writer.writerow(map(inert, [*like.names, *(_unused(name, like.names) for name in headings)]))
            if list(answers) != headings:
                raise ShapeError(
                    f"The output for {prediction.name} is NaN or unlike the first, so {path} is not written."
                )
            writer.writerow(map(inert, [*(next(rows) if sheets else [prediction.name]), *answers.values()]))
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
    """How many are worth printing. A quantity that was scaled back may have a mean far above its spread."""
    return 10 if output.dtype == np.float64 else 6


def _unused(heading: str, taken: Sequence[str]) -> str:
    while heading in map(loosely, taken):
        heading = f"new_{heading}"
    return heading
