"""What nets, checkpoints and the trainer may use of layers, beyond their public methods."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa import graph
from singa._blame import warn as warn
from singa.engine import Engine
from singa.engine.device import Device
from singa.engine.random import Stream
from singa.engine.specs import Shape
from singa.errors import ShapeError, StateError
from singa.graph import Parameter
from singa.layer import _caffe_only, _opaque, _shapes, _summary
from singa.layer._base import Layer, is_training
from singa.layer._base import LayerGroup as LayerGroup
from singa.layer._built_in import BuiltIn
from singa.layer._caffe_only import Absolute as Absolute
from singa.layer._caffe_only import AxisSoftmax as AxisSoftmax
from singa.layer._caffe_only import Crop as Crop
from singa.layer._caffe_only import Gate as Gate
from singa.layer._caffe_only import Maximum as Maximum
from singa.layer._caffe_only import Power as Power
from singa.layer._convolution import Conv2D, Filtering
from singa.layer._from_conf import spec_dict as spec_dict
from singa.layer._from_conf import window as window
from singa.layer._history import History as History
from singa.layer._module import Module
from singa.layer._opaque import counted as counted
from singa.layer._parameter import initializer as initializer
from singa.layer._parameter import named_spec as named_spec
from singa.layer._plugins import plugin_listing as plugin_listing
from singa.layer._shapes import SampleShape
from singa.layer._shapes import axis_of as axis_of
from singa.layer._shapes import parse_sample_shapes as parse_sample_shapes
from singa.layer._shapes import require_rank as require_rank
from singa.layer._sharing import share as share
from singa.layer._traced import TracedLayer
from singa.tensor import Tensor, convert

__all__: list[str] = []

Backward = Callable[[Any], tuple[Any, list[Tensor]]]
"""The backward pass of one forward pass: from the output's gradient to ``(dx, parameter gradients)``."""

CAFFE_ONLY_LAYERS = _caffe_only.LAYERS


# What a layer is


def parameters_of(layer: Layer) -> list[Parameter]:
    return layer._parameters()


def streams_of(layer: Layer) -> list[tuple[str, Stream]]:
    """The random stream of the layer and of each one within it, with its path."""
    within = [(f"{layer.name}/{path}", inner._stream) for path, inner in layer._descendants()]
    return [(layer.name, layer._stream), *within]


def kind_of(layer: Layer) -> str:
    """The kind in a built-in layer's identifier, or ''."""
    return layer._kind


def is_built_in(layer: Layer) -> bool:
    """Whether the layer is built in and has no pass of the user's, so that a net may replay it."""
    return isinstance(layer, BuiltIn) and not layer._has_own_passes()


def sample_shapes(layer: Layer) -> Sequence[SampleShape]:
    """The input sample shapes that a built-in layer was set up for. Empty for any other layer."""
    return layer._in_shapes if isinstance(layer, BuiltIn) else ()


def known_sample_shapes(layer: Layer) -> Sequence[SampleShape]:
    """The input sample shapes of any kind of layer, as far as they are known."""
    stated = layer._stated_shape
    return getattr(layer, "_in_shapes", ()) or (
        () if stated is None else _shapes.parse_sample_shapes(layer.name, stated)
    )


def takes_many_inputs(layer: Layer) -> bool:
    return len(known_sample_shapes(layer)) > 1 or (isinstance(layer, BuiltIn) and layer._many_inputs)


def layers_within(layer: Layer) -> list[Layer]:
    """The layer itself, and its children at any depth."""
    return [layer, *(inner for _, inner in layer._descendants())]


def device_of(layer: Layer) -> Device:
    return layer._device


def dtype_of(layer: Layer) -> graph.DType:
    return layer._dtype


def arguments_of(layer: Layer) -> dict[str, Any]:
    """A built-in layer's constructor arguments by name, updated with any settings that were assigned since."""
    assert isinstance(layer, BuiltIn)
    (args, kwargs), names = layer._arguments, list(inspect.signature(type(layer).__init__).parameters)[1:]
    return dict(zip(names, args, strict=False)) | kwargs | settings_of(layer)


def given_arguments(layer: Layer) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """A plugin layer's ``(args, kwargs)`` as they were passed, or None if it was made before its plugin registered."""
    return vars(layer).get("_arguments")


def settings_of(layer: Layer) -> dict[str, Any]:
    """The layer's numeric attributes that are named after a constructor argument, such as a Dropout's `p`."""
    names = inspect.signature(type(layer).__init__).parameters
    return {name: value for name, value in vars(layer).items() if name in names and isinstance(value, int | float)}


def engine_of(layer: Layer) -> Engine:
    return layer._engine


def takes_channels_first(layer: Layer) -> bool:
    """Whether `layer` is a convolution that reads samples as ``(C, H, W)``."""
    return isinstance(layer, Conv2D) and not layer._channels_last


def filter_shape(layer: Filtering) -> Shape:
    """A convolution's weight shape in other frameworks: ``(nb_kernels, C / groups, kh, kw)``, without kh in 1-D.

    A transposed convolution's is ``(C, nb_kernels / groups, kh, kw)``.
    """
    (rows, columns), window = layer._own[0].tensor.shape, layer._kernel_size[layer._one_dimensional :]
    return rows, columns // math.prod(window), *window


def is_one_sample(layer: Layer, shape: Shape) -> bool:
    """Whether an input of that shape suits a built-in layer as a sample with no batch axis."""
    if not isinstance(layer, BuiltIn) or not layer._in_shapes:
        return False
    return _shapes.fits(shape, layer._in_shapes[0]) or layer._is_resized(shape, layer._in_shapes[0])


def takes_steps(layer: Layer, sample: SampleShape) -> bool:
    return isinstance(layer, BuiltIn) and layer._takes_steps(sample)


def summary(layers: Sequence[tuple[Layer, Sequence[SampleShape]]], parameters: Sequence[Parameter]) -> str:
    """The table of `layers`, each with its outputs' sample shapes."""
    rows = [row for layer, shapes in layers for row in _summary.rows(layer, layer.name, shapes)]
    return _summary.table(rows, parameters)


def placeholder_for(layer: Layer, shape: tuple[int, ...]) -> graph.Array:
    return graph.placeholder(shape, layer._dtype, layer._device)


# Joining a net


def require_constructed(layer: Layer) -> None:
    layer._require_constructed()


def require_setup(layer: Layer) -> None:
    layer._require_setup()


def lacks_parameters(layer: Layer) -> bool:
    return layer._lacks_parameters()


def require_parameters(layer: Layer) -> None:
    layer._require_parameters()


def set_up(layer: Layer, shapes: list[SampleShape]) -> None:
    """Set the layer up for sources of those sample shapes, or check that it suits them. An input layer has none."""
    if not layer.has_setup:
        if not shapes and layer._stated_shape is None:
            raise StateError(f"{layer.name} takes an input of the net, so it needs an input_sample_shape.")
        if isinstance(layer, Module):
            layer._set_up(shapes or _shapes.parse_sample_shapes(layer.name, layer._stated_shape))
        else:
            layer.setup((shapes[0] if len(shapes) == 1 else shapes) if shapes else layer._stated_shape)
    elif isinstance(layer, Module) and shapes:
        layer._in_shapes, layer._out_shape = shapes, None
    if shapes and isinstance(layer, BuiltIn) and not layer._has_own_passes():
        _require_fit(layer, shapes)


def _require_fit(layer: BuiltIn, shapes: list[SampleShape]) -> None:
    """Check a layer against its sources' sample shapes, since it may have been set up before it joined the net."""
    if len(shapes) > 1 and not layer._many_inputs:
        raise ShapeError(f"{layer.name}: a {type(layer).__name__} layer takes one input, got {len(shapes)}.")
    steps = next((sample[0] for sample in layer._in_shapes if sample and sample[0]), 1)
    batches = [(1, *(size or steps for size in shape)) for shape in shapes]
    # To a recurrent layer, a sample (F,) is one step of a sequence.
    layer._batch_shapes(
        [(1, *batch) if layer._kind == "rnn" and len(batch) == 2 else batch for batch in batches], False
    )
    # Images may change size between calls, but the sizes that a net's layers state must agree.
    for batch, sample in zip(batches, itertools.cycle(layer._in_shapes)):
        if layer._is_resized(batch[1:], sample) and not _shapes.fits(batch[1:], sample):
            raise _shapes.mismatch(layer.name, batch, sample)


# Running in a net


def as_input(layer: Layer, x: Any) -> Any:
    """Check a net's input. Other libraries' arrays become NumPy arrays, in the layer's dtype unless they may be ids."""
    if isinstance(x, list | tuple):
        return [as_input(layer, item) for item in x]
    if isinstance(x, Tensor | graph.Array) or (type(x) is np.ndarray and x.dtype == layer._dtype and x.ndim):
        return x
    values = convert.real_array(f"{layer.name}: the input", x)
    may_be_ids = values.dtype.kind != "f" or layer._kind == "embedding"
    return values if may_be_ids else convert.cast(f"{layer.name}: the input", values, layer._dtype)


def record(layer: Layer, flag: bool | int, x: Any) -> Any:
    """Record what ``layer.forward(flag, x)`` computes, for Arrays."""
    if isinstance(layer, TracedLayer) and not layer._has_own_passes():
        return layer._call_in_scope(is_training(flag), lambda: layer._record_forward(layer._forward_inputs(x)))
    return layer._call_in_scope(is_training(flag), _opaque.record, layer, flag, x)


def forward_by_hand(layer: Layer, flag: bool | int, x: Any) -> tuple[Any, Backward | None]:
    """``layer.forward(flag, x)``, and in training the backward pass that belongs to it."""
    if not isinstance(layer, TracedLayer) or layer._has_own_passes():
        y = layer._call_in_scope(None, _outside_trace, _opaque.forward, layer, flag, x)
        return y, functools.partial(_opaque.backward, layer, flag) if is_training(flag) else None
    y, saved = layer._forward_by_hand(is_training(flag), x)
    if saved:  # the user may call the layer's `backward` instead of the net's
        layer._history = History().after_training(saved)
    return y, saved.backward if saved else None


def _outside_trace(function: Callable[..., Any], *args: Any) -> Any:
    with graph.using(None):
        return function(*args)
