"""The ``singa`` command.

Each command is a module with ``add_parser(commands) -> parser`` and ``run(arguments) -> exit status or None``. All of
these modules are imported at every start, so each imports the library only inside `run`.
"""

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

import singa
from singa.cli._common import CommandParser
from singa.errors import SingaError

__all__ = ["main"]

# In the order of the help text.
_COMMANDS = (
    "_demo",
    "_train",
    "_evaluate",
    "_predict",
    "_generate",
    "_export",
    "_engines",
    "_layers",
    "_check",
    "_bench",
    "_new_engine",
)
# The statuses that a shell reports for SIGINT and SIGPIPE. The latter is written as 13, since Windows lacks it.
_INTERRUPTED = 128 + signal.SIGINT
_PIPE_CLOSED = 128 + 13


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal's encoding lacks
    usual_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *origin: f"warning: {message}\n"
    try:
        try:
            return _run(argv)
        finally:
            warnings.formatwarning = usual_format
            sys.stdout.flush()  # so that a closed pipe raises here, not at exit
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return _PIPE_CLOSED
    except (SingaError, OSError, MemoryError) as error:
        print("error:", " ".join(_cause(error).splitlines()), file=sys.stderr)
        return 1


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(prog="singa", description="Train and run nets, and manage the engines under them.")
    parser.add_argument("--version", action="version", version=f"singa {singa.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", parser_class=CommandParser)
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        module.add_parser(commands).set_defaults(_run=module.run)
    parser.set_defaults(_run=lambda arguments: parser.print_help())
    arguments = parser.parse_args(argv)
    return arguments._run(arguments) or 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__
