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
    return parser


def run(arguments: argparse.Namespace) -> None:
    import json

    from singa import distributed, onnx
    from singa.errors import ArgumentError
    from singa.run.internal import serving_notes

    if not arguments.output.lower().endswith(".onnx"):  # or swapped arguments would overwrite a checkpoint
        raise ArgumentError(f"The name of the file to write must end in .onnx, got {arguments.output}.")
    if distributed.rank():
        return
    trained = _runs.trained_model(arguments)
    metadata = {"classes": json.dumps(list(trained.classes))} if trained.classes else {}
    metadata |= serving_notes(trained.net, getattr(trained.config.data.csv, "max_length", None))
    options = {"predict": arguments.predict, "lengths": arguments.lengths}
    model = onnx.export(trained.net, arguments.output, metadata=metadata, **options)
    print(f"wrote {arguments.output}")
    for role, values in ("takes", model.graph.input), ("gives", model.graph.output):
        for value in values:
            axes = (axis.dim_param or str(axis.dim_value or "?") for axis in value.type.tensor_type.shape.dim)
            print(f"{role} {value.name} ({', '.join(axes)})")
