"""Identifiers: which exist, and the layer that each one builds."""

import functools
from collections.abc import Callable
from typing import Any

from singa import _checks
from singa.engine import plugin, registry
from singa.errors import ArgumentError
from singa.layer import (
    _activation,
    _branching,
    _convolution,
    _dense,
    _embedding,
    _normalization,
    _pooling,
    _recurrent,
    _reshaping,
    _resizing,
    _transformer,
)
from singa.layer._activation import MODES, Activation
from singa.layer._base import Layer


def _with_mode(mode: str, name: str, input_sample_shape: Any = None, **options: Any) -> Layer:
    return Activation(name, mode, input_sample_shape, **options)


@functools.cache
def _built_in_layers() -> dict[str, Callable[..., Layer]]:
    """The builder of each built-in kind: every class that sets `_kind`, and an `Activation` for each mode."""
    modules = (
        _activation,
        _branching,
        _convolution,
        _dense,
        _embedding,
        _normalization,
        _pooling,
        _recurrent,
        _reshaping,
        _resizing,
        _transformer,
    )
    items = [item for module in modules for item in vars(module).values()]
    classes = [item for item in items if isinstance(item, type) and vars(item).get("_kind")]
    builders: dict[str, Callable[..., Layer]] = {vars(item)["_kind"]: item for item in classes}
    return builders | {mode: functools.partial(_with_mode, mode) for mode in MODES if mode != "gelu_tanh"}


def _plugin_layers() -> dict[str, Any]:
    return {kind: item for engine in registry.installed().engines.values() for kind, item in engine.layers.items()}


def get_layer_list() -> list[str]:
    """The sorted identifiers that the installed engines register, such as ``'singacpp_dense'``. It opens no device."""
    engines = registry.installed()
    layer_kinds = _built_in_layers().keys() | _plugin_layers().keys()
    # Kinds with no kernel of their own, such as 'concat', run on any engine that has the `copy` primitive.
    from_primitives = _built_in_layers().keys() - engines.find(registry.REFERENCE).kernels.keys()
    identifiers = []
    for engine in engines.engines.values():
        kinds = (layer_kinds & engine.kernels.keys()) | engine.layers.keys()
        if "copy" in engine.kernels:
            kinds |= from_primitives
        identifiers += [f"{engine.name}_{kind}" for kind in kinds]
    return sorted(identifiers)


def parse(identifier: str) -> tuple[str, Callable[..., Layer]]:
    """An identifier's engine name, and the builder of its kind of layer."""
    engine, underscore, kind = _checks.text("identifier", identifier).lower().partition("_")
    builders = _plugin_layers() | _built_in_layers()
    if not underscore or kind not in builders:
        raise ArgumentError(
            f"Unknown identifier {identifier!r}.{_checks.suggestion(identifier.lower(), get_layer_list())} "
            f"It is <engine>_<kind>, and the kinds are {', '.join(sorted(builders))}."
        )
    return engine, plugin.load(builders[kind])
