"""``singa export``."""

import argparse

from singa.cli import _runs
from singa.cli._common import Commands, add_command


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "export", "write a trained model as ONNX, with a free batch axis")
    _runs.add_target(parser)
    parser.add_argument("output", metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--predict", action="store_true", help="end with the loss's softmax or sigmoid, not the scores")
    parser.add_argument("--lengths", action="store_true", help="take the lengths of padded sequences as an input")
    parser.add_argument(
        "--normalize", action="store_true", help="take pixels from 0 to 255, or a table's own numbers and units"
    )
    return parser


def run(arguments: argparse.Namespace) -> None:
    from singa import distributed
    from singa.errors import ArgumentError

    if not arguments.output.lower().endswith(".onnx"):  # otherwise swapped arguments would overwrite a checkpoint
        raise ArgumentError(f"The name of the file to write must end in .onnx, got {arguments.output}.")
    if distributed.rank():
        return
    options = {"predict": arguments.predict, "lengths": arguments.lengths, "normalize": arguments.normalize}
    model = _runs.trained_model(arguments).export(arguments.output, **options)
    print(f"wrote {arguments.output}")
    for role, values in ("takes", model.graph.input), ("gives", model.graph.output):
        for value in values:
            axes = (axis.dim_param or str(axis.dim_value or "?") for axis in value.type.tensor_type.shape.dim)
            print(f"{role} {value.name} ({', '.join(axes)})")
