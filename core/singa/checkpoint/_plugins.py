"""Plugins' layers in checkpoints. One is stored as its identifier, and looked up only among the installed engines."""

import re
from typing import Any

from singa.engine import registry
from singa.errors import MissingDependencyError
from singa.layer import Layer, internal

_DISTRIBUTION = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def origin(built: Layer) -> dict[str, Any] | None:
    """The entries of a layer's record that name its class and its plugin. None if no plugin registers the class."""
    if (found := internal.plugin_listing(type(built))) is None:
        return None
    engine, kind = found
    return {"class": f"{engine.name}_{kind}", "distribution": registry.installed().distributions.get(engine.name)}


def find(identifier: str, distribution: Any) -> type[Layer]:
    """The layer class with that identifier. If it is missing, the error names the `distribution` to install."""
    name, _, kind = identifier.partition("_")
    installed = registry.installed()
    if (engine := installed.engines.get(name)) and kind in engine.layers:
        found: type[Layer] = registry.load_class(engine, f"{kind} layer", engine.layers[kind], Layer)
        return found
    is_named = isinstance(distribution, str) and _DISTRIBUTION.fullmatch(distribution)
    source = f"the distribution {distribution}" if is_named else f"the plugin that registers the engine {name!r}"
    if engine:
        cause = f"The installed version has no such layer. Install the version of {source} that wrote it."
    elif broken := [status.detail for status in installed.broken if status.name.lower() == name]:
        cause = f"It comes from {source}, but {broken[0]}"
    else:
        cause = f"Install {source}."
    raise MissingDependencyError(f"The checkpoint's net has a layer {identifier!r} from a plugin. {cause}")
