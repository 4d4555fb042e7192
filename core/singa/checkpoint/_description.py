"""Describing a model as JSON, and building it again.

A description can name only singa's own classes, and the layers that installed plugins have registered.
"""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, attr, layer, loss, metric
from singa.checkpoint import _plugins, _rebuildable
from singa.checkpoint._rebuildable import Rebuildable, Recipe
from singa.engine.specs import Shape
from singa.errors import ShapeError, UnsupportedError
from singa.layer import internal
from singa.metric.internal import by_name
from singa.net import FeedForwardNet
from singa.net.internal import Node, wiring_of


def _public_subclasses(module: Any, base: type, *abstract: str) -> dict[str, Any]:
    public = {name: getattr(module, name) for name in module.__all__ if name not in abstract}
    return {name: item for name, item in public.items() if isinstance(item, type) and issubclass(item, base)}


_LAYERS = _public_subclasses(layer, layer.Layer, "KernelLayer", "Layer", "Module") | {
    kind.__name__: kind for kind in internal.CAFFE_ONLY_LAYERS
}
_LOSSES = _public_subclasses(loss, loss.Loss, "Loss")
_METRICS = _public_subclasses(metric, metric.Metric, "Metric")
_ATTRIBUTES = {"ParamAttr": attr.ParamAttr, "ExtraAttr": attr.ExtraAttr}
# These arguments are not stored, since `build` sets each layer up from its recorded input shapes.
_SHAPE_ARGUMENTS = "input_sample_shape", "input_sample_shapes"


def describe(model: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The description for `build`, and the files that the model's recipes hold.

    If the model cannot be described, the description is ``{"obstacle": reason}``.
    """
    files: dict[str, bytes] = {}
    try:
        if isinstance(model, layer.Module):
            return {"module": _describe_layer(model, files)}, files
        if not isinstance(model, FeedForwardNet):
            raise UnsupportedError("it is not one net or Module.")
        return {
            "layers": [_describe_node(model, node, files) for node in wiring_of(model).nodes],
            "loss": model.loss and _describe_loss_or_metric(model.loss, _LOSSES),
            **_describe_metrics(model.metric),
        }, files
    except UnsupportedError as obstacle:
        return {"obstacle": str(obstacle)}, {}


def build(description: Mapping[str, Any], files: Mapping[str, bytes], shapes: Collection[Shape]) -> Any:
    """Build the described model, with weights of zero. `shapes` are the shapes of the stored weights."""
    if "module" in description:
        with _allocating_only(shapes):
            return _build_layer(description["module"], files, description["module"].get("inputs"))
    net = FeedForwardNet(
        _construct(description["loss"], _LOSSES) if description["loss"] else None,
        _construct(description["metric"], _METRICS) if description["metric"] else None,
    )
    if "metrics" in description:
        net.metric = {name: _construct(record, _METRICS) for name, record in description["metrics"].items()}
    for record in description["layers"]:
        with _allocating_only(shapes):
            made = _build_layer(record, files, record["inputs"])
            net.add(made, [wiring_of(net).node(name, "sources").layer for name in record["sources"]])
        _restore_frozen(made, record)  # a plugin's layer may have made its parameters only now
    return net


@contextlib.contextmanager
def _allocating_only(shapes: Collection[Shape]) -> Iterator[None]:
    """Within the block, new parameters start at zero and must have one of `shapes`.

    Otherwise a damaged description could ask for any amount of memory.
    """
    known, budget = set(shapes), 2 * sum(map(math.prod, shapes))  # a tied parameter may be made twice

    def zeros(name: str, shape: Shape) -> NDArray[np.float32]:
        nonlocal budget
        budget -= math.prod(shape)
        if tuple(shape) not in known or budget < 0:
            raise ShapeError(f"its net needs {name} of shape {shape}, which it does not hold.")
        return np.zeros(shape, np.float32)

    token = internal.initializer.set(zeros)
    try:
        yield
    finally:
        internal.initializer.reset(token)


def _describe_node(net: FeedForwardNet, node: Node, files: dict[str, bytes]) -> dict[str, Any]:
    return _describe_layer(node.layer, files) | {
        "sources": [source.name for source in net.src_of_layer[node.layer.name]],
        "inputs": internal.known_sample_shapes(node.layer),
    }


def _describe_layer(built: layer.Layer, files: dict[str, bytes]) -> dict[str, Any]:
    record: dict[str, Any]
    if isinstance(built, Rebuildable) and (stored_name := _rebuildable.stored_name(type(built))):
        arguments, own_files = built._recipe()
        files.update({f"{built.name}/{name}": content for name, content in own_files.items()})
        record = {"class": stored_name, "name": built.name, "files": list(own_files)}
    elif type(built) in _LAYERS.values() and internal.is_built_in(built):
        arguments = {key: value for key, value in internal.arguments_of(built).items() if key not in _SHAPE_ARGUMENTS}
        record = {"class": type(built).__name__}
    elif (origin := _plugins.origin(built)) and (given := internal.given_arguments(built)):
        positional, arguments = given
        record = origin | {
            "positional": _encode(positional),
            "settings": internal.settings_of(built),
            "inputs": internal.known_sample_shapes(built),
        }
    else:
        raise UnsupportedError(f"its layer {built.name} is not built in.")
    return record | {
        "arguments": {name: _encode(value) for name, value in arguments.items()},
        "dtype": internal.dtype_of(built).name,
        "static": [spec.name for spec in built.param_specs if spec.is_static],
    }


def _build_layer(record: Mapping[str, Any], files: Mapping[str, bytes], inputs: Any) -> layer.Layer:
    made: layer.Layer
    if "distribution" in record:
        made, inputs = _build_plugin_layer(record, inputs), None
    elif kind := _rebuildable.find(record["class"]):
        arguments = {name: _decode(value) for name, value in record["arguments"].items()}
        own_files = {name: files[f"{record['name']}/{name}"] for name in record["files"]}
        made = kind._from_recipe(record["name"], Recipe(arguments, own_files))
    else:
        made = _construct(record, _LAYERS)
    if inputs is not None:
        made.setup(inputs)
    made.as_type(record["dtype"])
    _restore_frozen(made, record)
    return made


def _build_plugin_layer(record: Mapping[str, Any], inputs: Any) -> layer.Layer:
    arguments = {name: _decode(value) for name, value in record["arguments"].items()}
    made = _plugins.find(record["class"], record["distribution"])(*_decode(record["positional"]), **arguments)
    for name in internal.settings_of(made).keys() & record["settings"].keys():
        setattr(made, name, record["settings"][name])
    if inputs and not made.has_setup:
        needs_a_call = isinstance(made, layer.Module) and internal.lacks_parameters(made)
        internal.set_up(made, [tuple(shape) for shape in inputs])
        if needs_a_call:
            made.get_output_sample_shape()  # this calls the Module on zeros, which sets its children up
    return made


def _restore_frozen(made: layer.Layer, record: Mapping[str, Any]) -> None:
    """Freeze the parameters that the record lists as static, and unfreeze the others."""
    static = set(record["static"])
    for spec in made.param_specs:
        if spec.is_static != (spec.name in static):
            spec.is_static = not spec.is_static


def _describe_metrics(given: Any) -> dict[str, Any]:
    """Describe the built-in metrics. A user's own metric is left out, since the net can predict without it."""
    built_in = {name: each for name, each in by_name(given).items() if type(each) in _METRICS.values()}
    records = {name: _describe_loss_or_metric(each, _METRICS) for name, each in built_in.items()}
    if isinstance(given, list | tuple | Mapping):
        return {"metric": None, "metrics": records}
    return {"metric": next(iter(records.values()), None)}


def _describe_loss_or_metric(measure: Any, known: Mapping[str, Any]) -> dict[str, Any]:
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
    """An argument as JSON. Tuples, dicts and attributes become objects whose only key names the type."""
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
