"""``singa evaluate``."""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from singa.cli import _runs
from singa.cli._common import Commands, add_command

if TYPE_CHECKING:
    from singa.run import ClassScore, Report, TrainedModel

_MOST_CLASSES_SHOWN = 40


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "evaluate", "measure a trained model, and show where it errs")
    _runs.add_target(parser)
    parser.add_argument("--data", metavar="PATH", help="other data of the run's kind (default: the run's own)")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    parser.add_argument("--plot", metavar="FILE.png", help="where to draw the errors (default: in the run's folder)")
    return parser


def run(arguments: argparse.Namespace) -> None:
    import json

    from singa import distributed
    from singa.errors import ArgumentError

    if arguments.plot and not arguments.plot.lower().endswith(".png"):
        raise ArgumentError(f"--plot must end in .png, got {arguments.plot}.")
    model = _runs.trained_model(arguments)
    report = model.report(arguments.data)
    if distributed.rank():
        return
    picture = _draw(model, report, arguments.plot)
    if arguments.json:
        print(json.dumps({"checkpoint": str(model.checkpoint.path), **report.as_dict(), "plot": picture}))
        return
    print(f"{model.checkpoint.path}, on {report.score.samples} samples")
    for line in _by_class(report.classes) if report.classes else ():
        print(line)
    if picture:
        print(f"drew {picture}")
    _runs.print_score(report.score)


def _draw(model: "TrainedModel", report: "Report", path: str | None) -> str | None:
    from singa.run.internal import draw_in_folder

    if path:
        report.draw(path)
        return path
    return draw_in_folder(report, model.checkpoint.path) if model.config.logs.plot else None


def _by_class(classes: Sequence["ClassScore"]) -> Iterator[str]:
    from rich.cells import cell_len, set_cell_size

    shown = classes
    if len(classes) > _MOST_CLASSES_SHOWN:
        shown = sorted(classes, key=lambda one: (one.recall - 1) * one.samples)[:_MOST_CLASSES_SHOWN]
        yield f"the {len(shown)} classes with the most errors, of {len(classes)}; --json gives all"
    names = [_runs.visible(one.name) for one in shown]
    width = max(map(cell_len, ["class", *names]))
    yield f"{'class':{width}}  samples  precision  recall     f1  most often taken for"
    for name, one in zip(names, shown, strict=True):
        figures = f"{one.samples:7}  {one.precision:9.3f}  {one.recall:6.3f}  {one.f1:5.3f}"
        mistake = "" if one.taken_for is None else f"  {_runs.visible(one.taken_for)}"
        yield f"{set_cell_size(name, width)}  {figures}{mistake}"
