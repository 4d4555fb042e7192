"""``singa predict``."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from singa.cli import _runs
from singa.cli._common import Commands, add_command

if TYPE_CHECKING:
    from singa.run import Prediction


class _Top(argparse.Action):
    """Records whether --top was given. For an ONNX file without class names, only that says to rank the outputs."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        namespace.top = namespace.stated_top = value


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "predict", "print a trained model's answer for each sample, separated by tabs")
    _runs.add_target(parser, "a checkpoint, a run's folder, a run file or an .onnx file")
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="an image, a folder, or a CSV, .npy, .npz, IDX or text file"
    )
    parser.add_argument(
        "--top", metavar="K", type=int, default=1, action=_Top, help="how many classes to print (default: 1)"
    )
    parser.add_argument(
        "--output", metavar="FILE", help="FILE.csv: write the answers beside the rows; FILE.npy: also save the outputs"
    )
    parser.set_defaults(stated_top=None)
    return parser


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from singa import distributed, formats
    from singa.errors import ArgumentError, ShapeError
    from singa.run.internal import CSV_SUFFIXES, digits_of, write_rows

    if distributed.rank():
        return
    if arguments.output and os.path.realpath(arguments.output) in map(os.path.realpath, arguments.inputs):
        raise ArgumentError(f"--output would write over the input {arguments.output}.")
    if arguments.output and not arguments.output.lower().endswith((".npy", *CSV_SUFFIXES)):
        raise ArgumentError(f"--output must end in .csv, .tsv or .npy, got {arguments.output}.")
    as_rows, outputs = arguments.output and arguments.output.lower().endswith(CSV_SUFFIXES), []
    if arguments.target.lower().endswith(".onnx"):
        predictions = _onnx_predictions(arguments)
        count = write_rows(arguments.output, predictions, []) if as_rows else None
    else:
        model, top = _runs.trained_model(arguments), arguments.top
        table = model.config.data.csv
        are_texts = table and table.text and not any(map(os.path.exists, arguments.inputs))
        inputs = arguments.inputs if are_texts else list(map(Path, arguments.inputs))
        predictions = model.predict(inputs, top)
        count = model.write_predictions(inputs, arguments.output, top) if as_rows else None
    if as_rows:
        print(f"wrote {count} rows to {arguments.output}")
        return
    for name, output, ranking in predictions:
        if ranking is None:
            cells = [f"{value:.{digits_of(output)}g}" for value in output.ravel().tolist()]
        else:
            cells = [f"{_runs.visible(label)}\t{probability:.4f}" for label, probability in ranking]
        print(_runs.visible(name), *cells, sep="\t")
        if arguments.output:
            outputs.append(output)
    if arguments.output:
        if len({output.shape for output in outputs}) > 1:
            raise ShapeError(f"The outputs differ in shape, so they cannot share {arguments.output}.")
        with formats.atomic_write(arguments.output) as file:
            np.save(file, np.array(outputs))


def _onnx_predictions(arguments: argparse.Namespace) -> Iterator["Prediction"]:
    from singa import layer
    from singa.errors import ArgumentError
    from singa.run import RunConfig
    from singa.run.internal import predictions_of_onnx

    if arguments.set or arguments.checkpoint:
        raise ArgumentError(
            "--set and --checkpoint are for runs, and an ONNX file has neither settings nor checkpoints."
        )
    with layer.using(arguments.engine or layer.engine):
        paths = list(map(Path, arguments.inputs))
        yield from predictions_of_onnx(arguments.target, paths, arguments.stated_top, RunConfig.batch_size)
