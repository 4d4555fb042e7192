"""A model's state, whether it is a net, a layer, or a list of them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from singa.engine.random import Stream
from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph import Parameter
from singa.layer import Layer, internal
from singa.net import FeedForwardNet
from singa.net.internal import wiring_of
from singa.tensor.internal import storage_of

Model: TypeAlias = FeedForwardNet | Layer | Sequence[FeedForwardNet | Layer]


def require_model(what: str, model: Any) -> None:
    """Raise unless `model` is a net, a layer or a list of them, and all its parameters have been made."""
    for part in _parts(model):
        if not isinstance(part, FeedForwardNet | Layer):
            raise ArgumentTypeError(f"{what}: net must be a FeedForwardNet, a Module or a list of them, got {part!r}.")
        if isinstance(part, Layer):
            internal.require_parameters(part)


def parameters_of(model: Model) -> list[Parameter]:
    """All parameters of the model. A shared parameter is listed once."""
    found: dict[str, Parameter] = {}
    for part in _parts(model):
        for each in internal.parameters_of(part) if isinstance(part, Layer) else wiring_of(part).parameters():
            if storage_of(found.setdefault(each.name, each).tensor) is not storage_of(each.tensor):
                raise ArgumentError(f"Two of the models have a parameter called {each.name!r}. Rename one's layer.")
    return list(found.values())


def streams_of(model: Model) -> dict[str, Stream]:
    """The random stream of every layer, by path. They are not copies, so they can be restored in place."""
    streams: dict[str, Stream] = {}
    for part in _parts(model):
        for layer in [part] if isinstance(part, Layer) else part.layers:
            for path, stream in internal.streams_of(layer):
                while path in streams:  # layers without parameters may share a name
                    path += "'"
                streams[path] = stream
    return streams


def _parts(model: Any) -> Sequence[Any]:
    return model if isinstance(model, list | tuple) else [model]
