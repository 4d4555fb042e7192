"""A net as JSON, and back. Only the classes listed here are ever built, by their public constructors."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from singa import _checks, attr, layer, loss, metric
from singa.engine.specs import Shape
from singa.errors import UnsupportedError
from singa.layer import _caffe_only, internal
from singa.net import FeedForwardNet
from singa.net._wiring import Node
from singa.net.internal import wiring_of


def _classes(module: Any, base: type, *abstract: str) -> dict[str, Any]:
    public = {name: getattr(module, name) for name in module.__all__ if name not in abstract}
    return {name: item for name, item in public.items() if isinstance(item, type) and issubclass(item, base)}


_LAYERS = _classes(layer, layer.Layer, "KernelLayer", "Layer", "Module") | {
    kind.__name__: kind for kind in _caffe_only.LAYERS
}
_LOSSES = _classes(loss, loss.Loss, "Loss")
_METRICS = _classes(metric, metric.Metric, "Metric")
_ATTRIBUTES = {"ParamAttr": attr.ParamAttr, "ExtraAttr": attr.ExtraAttr}
# `build` sets each layer up from the shapes that it really got, however it came by them.
_SHAPE_ARGUMENTS = "input_sample_shape", "input_sample_shapes"


def describe(net: FeedForwardNet) -> dict[str, Any]:
    """What `build` needs, or the obstacle to that. A metric of the user's own is left out, since no output needs it."""
    try:
        return {
            "layers": [_describe_layer(net, node) for node in wiring_of(net).nodes],
            "loss": net.loss and _describe_measure(net.loss, _LOSSES),
            "metric": _describe_measure(net.metric, _METRICS) if type(net.metric) in _METRICS.values() else None,
        }
    except UnsupportedError as obstacle:
        return {"obstacle": str(obstacle)}


def build(description: Mapping[str, Any], shapes: Mapping[str, Shape]) -> FeedForwardNet:
    """The net, with fresh weights. `shapes` are those of the stored ones, and no others get any memory."""
    measures = (("loss", _LOSSES), ("metric", _METRICS))
    net = FeedForwardNet(
        *(_construct(description[key], known) if description[key] else None for key, known in measures)
    )
    for record in description["layers"]:
        made = _construct(record, _LAYERS)
        internal.set_up_for_weights(made, record["inputs"], shapes)
        made.as_type(record["dtype"])
        for spec in made.param_specs:
            if spec.is_static != (spec.name in record["static"]):
                spec.is_static = not spec.is_static
        net.add(made, [wiring_of(net).node(name, "sources").layer for name in record["sources"]])
    return net


def _describe_layer(net: FeedForwardNet, node: Node) -> dict[str, Any]:
    built = node.layer
    if type(built) not in _LAYERS.values() or not internal.is_built_in(built):
        raise UnsupportedError(f"its layer {built.name} is not built in.")
    arguments = internal.arguments_of(built)
    return {
        "class": type(built).__name__,
        "arguments": {name: _encode(value) for name, value in arguments.items() if name not in _SHAPE_ARGUMENTS},
        "sources": [source.name for source in net.src_of_layer[built.name]],
        "inputs": internal.sample_shapes(built),
        "dtype": internal.dtype_of(built).name,
        "static": [spec.name for spec in built.param_specs if spec.is_static],
    }


def _describe_measure(measure: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    if type(measure) not in known.values():
        raise UnsupportedError(f"its {getattr(measure, '__name__', type(measure).__name__)} is not built in.")
    names = inspect.signature(type(measure)).parameters
    return {"class": type(measure).__name__, "arguments": {name: _encode(getattr(measure, name)) for name in names}}


def _construct(record: Mapping[str, Any], known: Mapping[str, Any]) -> Any:
    if record["class"] not in known:
        raise UnsupportedError(f"{record['class']!r} is not one of the built-in classes")
    arguments = {name: _decode(value) for name, value in record["arguments"].items() if name not in _SHAPE_ARGUMENTS}
    return known[record["class"]](**arguments)


def _encode(value: Any) -> Any:
    """JSON has one kind of object and one of list, so each of ours is an object whose only key says which it is."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, attr.ExtraAttr):
        value = dataclasses.replace(value, device=None)  # where it ran is no part of the net
    for name, kind in _ATTRIBUTES.items():
        if isinstance(value, kind):
            return {name: {field: item for field, item in vars(value).items() if item is not None}}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item) for key, item in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(item) for item in value]}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    raise UnsupportedError(f"an argument of one of its layers is {_checks.kind_of(value)}.")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tuple":
        return tuple(map(_decode, content))
    if kind == "dict":
        return {key: _decode(item) for key, item in content.items()}
    return _ATTRIBUTES[kind](**content)
