"""The pictures of a run: its curves, and its errors."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _optional, formats
from singa.formats.internal import PathLike

_NOT_PLOTTED = "event", "step", "pass", "seconds"
_MOST_POINTS = 5000
_MOST_NAMED, _MOST_NUMBERED = 60, 20  # classes in a confusion matrix
_MAKER = "singa"


def draw(log: Path, picture: Path) -> None:
    """Draw a panel for each metric in a JSON Lines log, with curves for the steps, the passes and the validation."""
    records = [record for line in log.read_bytes().splitlines() if (record := _record(line))]
    steps = [record for record in records if record.get("event") == "step"]
    passes = [record for record in records if record.get("event") == "pass"]
    names = [name for name in next(iter(steps or passes), ()) if name not in _NOT_PLOTTED]
    if not names:
        return
    figure = _figure(4.5 * len(names), 3.5)
    for name, panel in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        curves = (
            ("each step", steps[:: len(steps) // _MOST_POINTS + 1], name, {"alpha": 0.5, "linewidth": 1}),
            ("mean of the pass", passes, name, {"marker": "o"}),
            ("validation", records, f"val_{name}", {"marker": "s"}),
        )
        for label, source, key, style in curves:
            if points := [(record["step"], record[key]) for record in source if record.get(key) is not None]:
                panel.plot(*zip(*points, strict=True), label=label, **style)
        panel.set(xlabel="step", title=name.replace("_", " "))
        if len(panel.lines) > 1:
            panel.legend()
    _save(figure, picture)


def draw_confusion(counts: NDArray[Any], names: Sequence[str], title: str, picture: PathLike) -> None:
    """A cell's shade is its share of the row, so that small classes show too."""
    side = min(4 + 0.25 * len(names), 14)
    figure, shares = _figure(side, side), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    panel = figure.subplots()
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    panel.set(xlabel="predicted", ylabel="target", title=title)
    if len(names) <= _MOST_NAMED:
        labels = [name[:25] if name.isprintable() and name.strip() else repr(name[:25]) for name in names]
        panel.set_xticks(range(len(names)), labels, rotation=45, ha="right", parse_math=False)
        panel.set_yticks(range(len(names)), labels, parse_math=False)
    for row, column in np.argwhere(counts) if len(names) <= _MOST_NUMBERED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        panel.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    _save(figure, picture)


def draw_predictions(targets: NDArray[Any], predictions: NDArray[Any], title: str, picture: PathLike) -> None:
    figure, step = _figure(5, 5), len(targets) // _MOST_POINTS + 1
    panel = figure.subplots()
    panel.scatter(targets[::step], predictions[::step], s=12, alpha=0.5, linewidths=0)
    panel.axline((targets[0], targets[0]), slope=1, color="grey", linewidth=1)
    panel.set(xlabel="target", ylabel="predicted", title=title)
    _save(figure, picture)


def is_ours(picture: Path) -> bool:
    """Whether this module drew `picture`, which may then be overwritten."""
    with picture.open("rb") as file:
        return f"tEXtSoftware\0{_MAKER}".encode() in file.read(200)


def _figure(width: float, height: float) -> Any:
    plotting = _optional.require("matplotlib.figure", package="matplotlib", purpose="Plotting")
    return plotting.Figure(figsize=(width, height), layout="constrained")


def _save(figure: Any, picture: PathLike) -> None:
    with formats.atomic_write(picture) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the picture itself shows which letters are missing
        figure.savefig(file, format="png", dpi=110, metadata={"Software": _MAKER})


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:  # a killed run may leave half a line
        return None
    return record if isinstance(record, dict) and "step" in record else None
