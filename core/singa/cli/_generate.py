"""``singa generate``."""

import argparse

from singa.cli import _runs
from singa.cli._common import Commands, add_command

_KEPT_CONTROLS = "\n\t"


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(commands, "generate", "let a model of text continue a prompt")
    _runs.add_target(parser)
    parser.add_argument("prompt", metavar="PROMPT", help="the start of the text")
    parser.add_argument("--length", metavar="N", type=int, default=200, help="the most tokens to add (default: 200)")
    parser.add_argument(
        "--temperature",
        metavar="T",
        type=float,
        default=1.0,
        help="lower is more cautious; 0 takes the likeliest token",
    )
    parser.add_argument("--top-k", metavar="K", type=int, help="draw among the K likeliest tokens only")
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="another seed gives another text (default: 0)")
    return parser


def run(arguments: argparse.Namespace) -> None:
    import itertools
    import sys

    from singa import distributed

    if distributed.rank():
        return
    sampling = {"temperature": arguments.temperature, "top_k": arguments.top_k, "seed": arguments.seed}
    pieces = _runs.trained_model(arguments).generate(arguments.prompt, arguments.length, **sampling)
    for piece in itertools.chain([arguments.prompt], pieces, "\n"):
        print("".join(map(_escaped, piece)) if sys.stdout.isatty() else piece, end="", flush=True)


def _escaped(character: str) -> str:
    """Escape a control character, which a terminal would take for a command."""
    is_control = character < " " or "\x7f" <= character <= "\x9f"
    return repr(character)[1:-1] if is_control and character not in _KEPT_CONTROLS else character
