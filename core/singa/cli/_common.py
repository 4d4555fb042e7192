"""What the commands share."""

import argparse
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[CommandParser]"


class CommandParser(argparse.ArgumentParser):
    """Reports an unknown argument with the command's own usage, where argparse would give that of ``singa``."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            hint = ". Give each setting as --set a.b=c" if hasattr(arguments, "set") else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return arguments, unknown


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    """A parser for ``singa NAME``. `summary` is a phrase in lower case."""
    # With abbreviations, any new option could break a user's script.
    return commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
    )
