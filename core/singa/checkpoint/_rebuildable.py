"""The Module classes of this project that a checkpoint can build again, with no code from the file."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from singa.layer import Module

_PACKAGES = "zoo", "onnx"
_CLASSES: dict[str, type["Rebuildable"]] = {}


class Recipe(NamedTuple):
    """All that a Module is made from, apart from its name and its weights."""

    arguments: Mapping[str, Any]
    """JSON values. Tuples stay tuples."""
    files: Mapping[str, bytes] = {}
    """Data of any size, such as a tokenizer or an ONNX graph."""


class Rebuildable(Module):
    """A subclass in `singa.zoo` or `singa.onnx` is stored as its `Recipe`, alone or as a layer of a net.

    Importing that package must define the class, whose name is part of the file format. A user's subclass of it has
    code that no checkpoint holds, so it is stored as weights alone.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        root, package, *_ = [*cls.__module__.split("."), ""]
        if root == "singa" and package in _PACKAGES:
            _CLASSES[f"{package}.{cls.__name__}"] = cls

    def _recipe(self) -> Recipe:
        """The recipe for this module. Raises `UnsupportedError`, with the cause, if it cannot be described."""
        raise NotImplementedError

    @classmethod
    def _from_recipe(cls, name: str, recipe: Recipe) -> Self:
        """Build the module with all its parameters, whose values do not matter.

        The recipe comes from a file, so nothing in it may be used as code to run, or as a path or an address to read.
        """
        raise NotImplementedError


def stored_name(kind: type) -> str | None:
    """The name under which checkpoints store the class, such as ``onnx.Model``. None if it is not rebuildable."""
    return next((name for name, known in _CLASSES.items() if known is kind), None)


def find(name: str) -> type[Rebuildable] | None:
    """The class with that stored name, or None."""
    if (package := name.partition(".")[0]) in _PACKAGES:
        importlib.import_module(f"singa.{package}")
    return _CLASSES.get(name)
