"""``singa train``."""

import argparse

from singa.cli import _runs
from singa.cli._common import Commands, add_command


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "train", "train the model that a run file describes")
    parser.add_argument("file", metavar="RUN.yaml", help="the run file, in YAML or JSON, or the folder of a run")
    parser.add_argument("--resume", action="store_true", help="go on from the run's latest checkpoint, if it has one")
    parser.add_argument("--profile", action="store_true", help="time each layer, and write profile.json for Perfetto")
    _runs.add_settings(parser)
    return parser


def run(arguments: argparse.Namespace) -> None:
    from singa.run import load

    _runs.train(load(arguments.file, _runs.overrides(arguments)), resume=arguments.resume, profile=arguments.profile)
