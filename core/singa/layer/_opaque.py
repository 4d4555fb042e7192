"""Opaque layers: those with a `forward` and a `backward` of the user's. The graph sees each call as one operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from singa import graph
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.layer import _shapes
from singa.tensor import Tensor, compute, convert
from singa.tensor.internal import as_tensor, copy_on_write, data_of, empty_tensor, reshaped, storage_of

if TYPE_CHECKING:
    from singa.layer._base import Layer


def forward(layer: Layer, flag: bool | int, x: Any) -> Any:
    """What the layer's `forward` gives. Outputs that keep the input's steps get its lengths."""
    y = layer.forward(flag, _as_argument(layer, x))
    if y is None:
        raise ArgumentTypeError(f"{layer.name}: forward must return its output, got None.")
    source = next((item for item in graph.arrays_in(x) if getattr(item, "lengths", None) is not None), None)

    def with_lengths(output: Any) -> Any:
        if source is not None and isinstance(output, Tensor) and _shapes.keeps_steps(output, source):
            output = output.copy()
            output.lengths = source.lengths
        return output

    return graph.map_arrays(with_lengths, y)


def backward(layer: Layer, flag: bool | int, dy: Any) -> tuple[Any, list[Tensor]]:
    """What the layer's `backward` gives, checked and in the parameters' shapes. A static one's gradient is empty."""
    name, parameters = layer.name, layer._parameters()
    result = layer.backward(flag, _as_argument(layer, dy))
    dx, found = counted(layer, "results of backward, (dx, parameter gradients)", result, 2)
    gradients = []
    for given, parameter in zip(counted(layer, "parameter gradients", found, len(parameters)), parameters, strict=True):
        value = parameter.tensor
        gradient = empty_tensor() if parameter.spec.is_static else as_tensor(f"{name}: a parameter gradient", given)
        if gradient.size() not in (0, value.size()):
            raise ShapeError(f"{name}: backward gave a gradient {gradient.shape} for a parameter {value.shape}.")
        gradients.append(
            reshaped(gradient, value.shape) if gradient.size() and gradient.shape != value.shape else gradient
        )
    return dx, gradients


def record(layer: Layer, flag: bool | int, x: Any) -> Any:
    """Run the layer now, since only its output tells its shape, and put it on the tapes as one operation."""
    graph.require_eager(f"{layer.name} has a forward pass of its own")
    inputs: list[Array] = graph.arrays_in(x)
    tensors = graph.map_arrays(_as_tensor, x)
    with graph.using(None):
        y = forward(layer, flag, tensors)
        results = graph.map_arrays(lambda item: graph.argument_array(f"{layer.name}: the output", item), y)
    if not graph.current().watches:
        return results
    outputs: list[Array] = graph.arrays_in(results)
    floats = [item for item in outputs if item.dtype.kind == "f"]
    with_saved_attributes = _saved_attributes(layer)
    parameters = [graph.from_tensor(parameter.tensor) for parameter in layer._parameters()]

    def input_gradients(dys: list[Array | None], wanted: list[bool]) -> list[Array | None]:
        if any(map(graph.is_differentiated, [*inputs, *parameters])):
            raise graph.no_second_derivative(f"{layer.name}: its own backward pass")
        arriving = iter(dys)
        found = [next(arriving) if item.dtype.kind == "f" else None for item in outputs]
        filled = (Tensor(item.shape) if dy is None else _as_tensor(dy) for item, dy in zip(outputs, found, strict=True))
        dy = graph.with_arrays(results, filled)
        with graph.using(None):
            dx, gradients = with_saved_attributes(lambda: backward(layer, flag, dy))
        if dx is None and any(wanted[: len(inputs)]):
            raise ArgumentTypeError(
                f"{layer.name}: backward gave None for dx. To stop the gradient there, give Tensor()."
            )
        several = isinstance(x, list | tuple) and dx is not None
        dxs = counted(layer, "input gradients", dx, len(inputs)) if several else [dx] * len(inputs)
        triples = zip([*dxs, *gradients], [*inputs, *parameters], wanted, strict=True)
        return [_as_gradient(layer, given, of) if is_wanted else None for given, of, is_wanted in triples]

    attached = iter(graph.with_gradient(floats, [*inputs, *parameters], input_gradients))
    return graph.with_arrays(results, (next(attached) if item.dtype.kind == "f" else item for item in outputs))


def counted(layer: Layer, what: str, items: Any, count: int) -> Sequence[Any]:
    """`items`, which the layer returned, after checking that it is a list of that length."""
    if not isinstance(items, list | tuple) or len(items) != count:
        found = len(items) if isinstance(items, list | tuple) else f"a {type(items).__name__}"
        raise ShapeError(f"{layer.name} must return {count} {what}, got {found}.")
    return items


def _as_tensor(x: Array) -> Tensor:
    tensor: Tensor = graph.to_plain(graph.stop_gradient(x))
    return tensor


def _as_gradient(layer: Layer, given: Any, of: Array) -> Array | None:
    if given is None or (isinstance(given, Tensor) and given.is_empty()):
        return None
    gradient = graph.argument_array(f"{layer.name}: a gradient", given)
    if gradient.size != of.size:
        raise ShapeError(f"{layer.name}: backward gave a gradient {gradient.shape} for an input {of.shape}.")
    return graph.reshape(graph.move(gradient, of.device, of.dtype), of.shape)


def _as_argument(layer: Layer, value: Any) -> Any:
    """`value` as tensors on the layer's device, which the layer may change in place without harm to other layers."""
    if isinstance(value, list | tuple):
        return [_as_argument(layer, item) for item in value]
    tensor = as_tensor(f"{layer.name}: the input", value, layer._dtype if convert.is_floating(value) else None)
    if tensor.is_empty():
        return empty_tensor()
    data, device = data_of(tensor), tensor.device
    if not layer._kind and not _places_itself(layer):
        dtype = convert.INT32 if storage_of(tensor).array.dtype == convert.INT32 else layer._dtype
        data, device = compute.moved(data, device, layer._device, dtype), layer._device
    return copy_on_write(data, device, tensor.lengths)


def _places_itself(layer: Layer) -> bool:
    """Whether the user has overridden `to_device`, so that the layer's real device is unknown here."""
    return type(layer).to_device.__module__ != "singa.layer._base"


def _saved_attributes(layer: Layer) -> Callable[[Callable[[], Any]], Any]:
    """Save the layer's attributes, and return a wrapper that runs a function with them restored.

    An opaque layer keeps what its backward pass needs in its attributes. If it is called twice in a step, the backward
    pass of the first call must still see the attributes of that call.
    """
    layers = [layer, *(inner for _, inner in layer._descendants())]
    states, site = [dict(vars(item)) for item in layers], layer._site
    site.calls = this_call = site.calls + 1

    def with_saved_attributes(function: Callable[[], Any]) -> Any:
        if site.calls == this_call:
            return function()
        latest = [vars(item) for item in layers]
        for item, state in zip(layers, states, strict=True):
            item.__dict__ = state
        try:
            return function()
        finally:
            for item, state in zip(layers, latest, strict=True):
                item.__dict__ = state

    return with_saved_attributes
