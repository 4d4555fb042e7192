"""What the commands for run files share."""

import argparse
import contextlib
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from singa.run import RunConfig, Score, TrainedModel


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", metavar="E", help="the engine to run on (default: the best one for the CPU)")
    parser.add_argument("--set", action="append", default=[], metavar="a.b=c", help="override a setting; may repeat")


def add_target(parser: argparse.ArgumentParser, kinds: str = "a checkpoint, a run's folder or a run file") -> None:
    parser.add_argument("target", metavar="MODEL", help=kinds)
    parser.add_argument("--checkpoint", metavar="FILE", help="not the run's latest, but this file, or `best`")
    add_settings(parser)


def overrides(arguments: argparse.Namespace) -> list[Any]:
    return [*arguments.set, {"engine": arguments.engine} if arguments.engine else {}]


def trained_model(arguments: argparse.Namespace) -> "TrainedModel":
    from singa.run import TrainedModel

    return TrainedModel(arguments.target, overrides(arguments), checkpoint_file=arguments.checkpoint)


def train(
    config: "RunConfig",
    *,
    resume: bool = False,
    show_folder: bool = True,
    resumable: bool = True,
    profile: bool = False,
) -> None:
    from singa import callback, datasets
    from singa.engine import registry, selection
    from singa.layer.internal import engine_of
    from singa.run import Run

    run = Run(config, resume=resume)
    engine, engines = engine_of(run.net.layers[0]), registry.installed()
    say(f"engine: {engine.name} ({' '.join(engines.status(engine).detail.split())})")
    if engine.name == registry.REFERENCE and (config.engine or selection.current()).lower() == selection.AUTO:
        say("That is slow NumPy. For the fast engine, run this in singa's source: pip install ./engines/singacpp")
    if show_folder:
        say(f"folder: {run.folder}" + (f", resuming after step {run.trainer.step}" if run.trainer.step else ""))
    if isinstance(run.training_set, datasets.Table | datasets.LabelledTexts) and not run.trainer.step:
        say(f"columns, by the {len(run.training_set)} training rows:")
        say(textwrap.indent(run.training_set.summary(), "  "))
    try:
        with _profiled(run.folder) if profile else contextlib.nullcontext():
            run.train([callback.ProgressBar()])
    except KeyboardInterrupt:
        if resumable:
            say("To go on, run the same command with --resume.")
        raise
    print_score(run.score())


@contextlib.contextmanager
def _profiled(folder: Path) -> Iterator[None]:
    """Profile the block. The profile is shown after Ctrl-C too, since a few steps are enough."""
    import singa
    from singa import distributed

    profile = singa.profile()
    try:
        with profile:
            yield
    finally:
        if profile.rows() and distributed.rank() == 0:
            profile.save(path := folder / "profile.json")
            say(f"{profile}\ntrace: {path}")


def print_score(score: "Score") -> None:
    """Print the cost and the metrics. Scripts read the last line: the net's own metric, or else the cost."""
    from singa.run.internal import REGRESSION_METRICS

    first = {name: value for name, value in score.metrics.items() if name in REGRESSION_METRICS}
    for name, value in {**first, "cost": score.cost, **score.metrics}.items():
        say(f"{score.part} {name}: {value:{'.4g' if name != 'cost' and 0 < abs(value) < 0.01 else '.4f'}}")


def say(line: str) -> None:
    """Print on rank 0 only."""
    from singa import distributed

    if not distributed.rank():
        print(line, flush=True)


def visible(text: str) -> str:
    """A name that is safe to print: its repr if it is blank or unprintable, and never a spreadsheet formula."""
    from singa.formats.internal import escape_formula

    return escape_formula(text) if text.isprintable() and text.strip() else repr(text)
