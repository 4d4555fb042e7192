"""The layer classes that installed plugins list, and the arguments from which a checkpoint builds a layer again."""

import copy
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import Engine, plugin, registry


class KeepsArguments:
    """Built-in layers and plugins' layers keep their constructor's arguments, for checkpoints. Other layers do not."""

    _is_built_in: ClassVar = False
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        if cls._is_built_in or any(_listed_under_its_name(cls)):
            vars(layer)["_arguments"] = (
                tuple(map(_copy_if_mutable, args)),
                {key: _copy_if_mutable(kwargs[key]) for key in kwargs},
            )
        return layer


def plugin_listing(layer_class: type) -> tuple[Engine, str] | None:
    """The engine that lists exactly this class in its `layers`, and the kind that it gives it."""
    listed = _listed_under_its_name(layer_class)
    return next((found for found in listed if plugin.load(found[0].layers[found[1]]) is layer_class), None)


def _listed_under_its_name(layer_class: type) -> Iterator[tuple[Engine, str]]:
    """The listings whose class has this name. Comparing names avoids importing a plugin for an unrelated layer."""
    for engine in registry.installed().engines.values():
        for kind, listed in engine.layers.items():
            if listed is layer_class or str(listed).replace(":", ".").endswith(f".{layer_class.__name__}"):
                yield engine, kind


def _copy_if_mutable(argument: Any) -> Any:
    mutable = isinstance(argument, dict | list | ParameterAttribute | ExtraLayerAttribute)
    return copy.copy(argument) if mutable else argument
