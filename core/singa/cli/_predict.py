"""``singa predict``."""

import argparse
import os
from pathlib import Path

from singa.cli import _runs
from singa.cli._common import Commands, add_command


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "predict", "print a trained model's answer for each sample, separated by tabs")
    _runs.add_target(parser)
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="an image, a folder, or a CSV, .npy, .npz, IDX or text file"
    )
    parser.add_argument("--top", metavar="K", type=int, default=1, help="how many classes to print (default: 1)")
    parser.add_argument(
        "--output", metavar="FILE", help="FILE.csv: write the answers beside the rows; FILE.npy: also save the outputs"
    )
    return parser


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from singa import distributed, formats
    from singa.errors import ArgumentError, ShapeError
    from singa.run.internal import ENDINGS, digits_of

    if distributed.rank():
        return
    if arguments.output and os.path.realpath(arguments.output) in map(os.path.realpath, arguments.inputs):
        raise ArgumentError(f"--output would write over the input {arguments.output}.")
    if arguments.output and not arguments.output.lower().endswith((".npy", *ENDINGS)):
        raise ArgumentError(f"--output must end in .csv, .tsv or .npy, got {arguments.output}.")
    model, outputs = _runs.trained_model(arguments), []
    are_texts = model.config.data.csv and model.config.data.csv.text and not any(map(os.path.exists, arguments.inputs))
    inputs = arguments.inputs if are_texts else map(Path, arguments.inputs)
    if arguments.output and arguments.output.lower().endswith(ENDINGS):
        print(f"wrote {model.write_predictions(inputs, arguments.output, arguments.top)} rows to {arguments.output}")
        return
    for name, output, ranking in model.predict(inputs, arguments.top):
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
