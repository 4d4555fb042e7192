"""``singa new-engine``."""

import argparse

from singa.cli._common import Commands, add_command
from singa.errors import ArgumentError

_FILES = {
    "pyproject.toml": "pyproject.toml.template",
    "README.md": "README.md.template",
    "src/{name}/__init__.py": "plugin.py.template",
    "src/{name}/kernels.py": "kernels.py.template",
    "tests/test_{name}.py": "test.py.template",
}


def add_parser(commands: Commands) -> argparse.ArgumentParser:
    parser = add_command(
        commands, "new-engine", "write an installable engine with one working kernel into a new folder"
    )
    parser.add_argument("name", metavar="NAME", help="of the engine, its package and the folder: letters and digits")
    return parser


def run(arguments: argparse.Namespace) -> None:
    import shutil
    import string
    from importlib import resources
    from pathlib import Path

    name, folder = arguments.name, Path(arguments.name)
    _check_name(name)
    folder.mkdir()
    try:
        for target, template in _FILES.items():
            text = (resources.files("singa.cli") / "templates" / template).read_text(encoding="utf-8")
            path = folder / target.format(name=name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(string.Template(text).substitute(name=name), encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
    print(f"Wrote the engine {name} into {folder}/. Next:\n\n    pip install -e ./{name}\n    singa check {name}")


def _check_name(name: str) -> None:
    import keyword
    import os
    import sys
    from importlib import metadata, util

    from singa.engine import registry

    if problem := registry.name_problem(name):
        raise ArgumentError(f"{problem}.")
    if os.path.lexists(name):
        raise ArgumentError(f"{name} exists already. Choose another name, or run this in another folder.")
    if name in registry.installed().taken_names():
        raise ArgumentError(f"There is already an engine called {name!r}. Choose another name.")
    if keyword.iskeyword(name):
        raise ArgumentError(f"{name!r} is a Python keyword, and so cannot name a package. Choose another name.")
    if name in sys.stdlib_module_names or util.find_spec(name) or any(metadata.distributions(name=name)):
        raise ArgumentError(f"A package called {name!r} would hide or replace one of that name. Choose another name.")
