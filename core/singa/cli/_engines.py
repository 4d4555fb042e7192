"""``singa engines``."""

import argparse

from singa.cli._common import Commands, add_command


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    return add_command(
        commands, "engines", "list each engine with its device, or with the reason why it is faulty or unusable"
    )


def run(arguments: argparse.Namespace) -> None:
    from singa.engine import registry

    installed = registry.installed()
    statuses = installed.statuses()
    width = max(len(status.name) for status in statuses)
    for status in statuses:
        faults = installed.faults(installed.find(status.name)) if status.usable else []
        state = "faulty" if faults else "ready" if status.usable else "unusable"
        print(f"{status.name:{width}}  {state:8}  {' '.join('. '.join([status.detail, *faults[:1]]).split())}")
