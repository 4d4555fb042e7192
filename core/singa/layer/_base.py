"""What every layer has: a name, an engine, a device and parameters."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from singa import _checks, graph
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import dispatch, random, registry, selection
from singa.engine.device import HOST, Device
from singa.engine.plugin import Engine
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, EngineError, StateError, UnsupportedError
from singa.graph import Array, Parameter
from singa.layer import _opaque, _parameter
from singa.layer._parameter import SpecDict
from singa.layer._plugins import KeepsArguments
from singa.proto.model_pb2 import FillerConf, LayerConf, ParamSpec, kEval, kTrain
from singa.tensor import Tensor, convert
from singa.tensor.internal import empty_tensor, move_storage, share_storage, storage_of, wrap


def is_training(flag: Any) -> bool:
    """Whether `flag`, which is True, False, `kTrain` or `kEval`, means training. Note that ``bool(kEval)`` is True."""
    if not isinstance(flag, int | np.integer | np.bool_) or flag not in (0, 1, kTrain, kEval):
        raise ArgumentError(f"The flag must be True, False, model_pb2.kTrain or model_pb2.kEval, got {flag!r}.")
    return flag in (1, kTrain)


class LayerGroup:
    """A container of layers that is not itself a layer, such as a net. In a Module, its layers count as children."""

    layers: list[Layer]


class Layer(KeepsArguments):
    """The base of all layers. A layer takes `layer.engine` when it is made, and lives on that engine's device.

    For a layer of your own, subclass `Module`. To write the backward pass too, subclass this: override `setup` (and set
    `has_setup` there), `get_output_sample_shape`, `forward` and `backward`.
    """

    _from_conf: ClassVar[Callable[..., Layer]]  # set by _from_conf.py, which imports all the built-in layers
    _owns_children: ClassVar = False
    """Whether the layers in its attributes move, convert and freeze with it."""
    _kind = ""
    """A built-in layer's kind, such as 'dense' in the identifier 'singacpp_dense'. Other layers have none."""
    _revision = 0
    """Counts the changes that may alter what the layer records. A replay is dropped when it changes."""

    def __init__(
        self, name: str, conf: LayerConf | None = None, *, layer_attr: ExtraLayerAttribute | None = None, **kwargs: Any
    ) -> None:
        if conf is not None and not isinstance(conf, LayerConf):
            raise ArgumentTypeError(f"{name}: conf must be a model_pb2.LayerConf, got {conf!r}.")
        self.name = _checks.text("A layer's name", conf.name or name if conf else name)
        if not self.name:
            raise ArgumentError("A layer's name must not be empty.")
        self.conf = conf or LayerConf(name=name)
        self.has_setup = False
        self.param_specs: list[ParamSpec] = []
        self.layer: Any = None
        self._own: list[Parameter] = []
        """The parameters that this layer declared, without its children's. Their tensors are empty until `setup`."""
        self._stated_shape = kwargs.get("input_sample_shape")
        self._site = graph.Site(self.name)
        self._dtype = convert.FLOAT32
        self._layer_attr = self._checked_layer_attr(layer_attr)
        self._engine_name = selection.current().lower()
        self._device = _initial_device(self.name, self._engine_name, self._layer_attr.device)
        if type(self) is Layer and self.conf.type:
            self.caffe_layer()  # the built-in layer that replaces this one has made its own random stream
            if kwargs.get("input_sample_shape") is not None:
                self.setup(kwargs["input_sample_shape"])
        else:
            self._stream = random.new_stream()

    def caffe_layer(self) -> None:
        """Become the built-in layer that `conf` describes, such as a `Dense` for Caffe's type 'InnerProduct'.

        ``Layer(name, conf)`` calls this automatically. On a built-in layer it does nothing.
        """
        if type(self) is not Layer:
            raise UnsupportedError(f"{self.name}: only a plain Layer can become another, not a {type(self).__name__}.")
        built = Layer._from_conf(self.name, self.conf, layer_attr=self._layer_attr)
        self.__class__, self.__dict__ = type(built), vars(built)

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """The layer's output, as `ops.Array`, for arrays of any kind. The first call sets the layer up.

        `training` defaults to the phase of the enclosing layer call. With no such call, it is true inside a gradient
        with respect to parameters, and false elsewhere.
        """
        self._require_constructed()
        return self._call_in_scope(None if training is None else is_training(training), self._apply, *inputs, **options)

    # To override

    def setup(self, in_shapes: Any) -> None:
        """Make the parameters for an input's sample shape, or a list of them. A second call does nothing."""
        self.has_setup = True

    def get_output_sample_shape(self) -> Any:
        """The output's shape without the batch axis, or a list of them for several outputs."""
        raise self._not_overridden("get_output_sample_shape")

    def forward(self, flag: bool | int, x: Any) -> Any:
        """The output for `x`. `flag` is True or `kTrain` for training, and False or `kEval` otherwise."""
        raise self._not_overridden("forward")

    def backward(self, flag: bool | int, dy: Any) -> tuple[Any, list[Tensor]]:
        """``(dx, parameter gradients)`` for the latest training forward. The gradients are sums over the batch."""
        raise self._not_overridden("backward")

    # Parameters

    def add_parameter(
        self,
        name: str,
        shape: Sequence[int],
        specs: SpecDict | None = None,
        *,
        attr: ParameterAttribute | None = None,
    ) -> Tensor:
        """Make the parameter ``<layer>/<name>``, and return a handle that stays valid across moves and loads.

        `specs` or `attr` set its initial values. By default a matrix follows Xavier's rule and a vector is 0.
        `backward` must return the gradients in the order in which the parameters were added.
        """
        sizes = convert.shape(f"{self.name}/{name}: shape", shape)
        if not sizes or 0 in sizes:
            raise ArgumentError(f"{self.name}/{name}: a parameter needs at least one element, got shape {sizes}.")
        if any(parameter.tensor.is_empty() for parameter in self._own):
            raise StateError(f"{self.name}: add parameters once the base class has made its own, in setup.")
        self._declare(name, _parameter.XAVIER if len(sizes) > 1 else _parameter.ZEROS, specs, attr)
        return self._allocate(len(self._own) - 1, sizes)

    def param_names(self) -> list[str]:
        """The parameters' names, in the order of `param_values`."""
        return [spec.name for spec in self.param_specs]

    def param_values(self) -> list[Tensor]:
        """Handles on the parameters. Writing through one changes the layer."""
        return [parameter.tensor.copy() for parameter in self._own if not parameter.tensor.is_empty()]

    def named_parameters(self) -> dict[str, Tensor]:
        """`param_values` by name, as `ops.grad` and an optimizer's `update` take them."""
        return {parameter.name: parameter.tensor.copy() for parameter in self._parameters()}

    def freeze(self) -> None:
        """Make all parameters static. Batch norm then keeps, and uses, its running statistics."""
        for inner in self._owned_layers():
            inner.freeze()
        for spec in self.param_specs:
            spec.is_static = True

    def unfreeze(self) -> None:
        """Train all parameters, even those that were declared static. Batch norm updates its statistics again."""
        for inner in self._owned_layers():
            inner.unfreeze()
        for parameter in self._parameters() if self.has_setup else self._own:
            parameter.spec.is_static = parameter.is_state

    # Placement

    @property
    def identifier(self) -> str:
        """The engine and the kind of kernel that run this layer after any fallback, such as ``'singacpp_dense'``."""
        return self._placement()[0]

    def to_device(self, device: Device) -> None:
        """Move the layer. It keeps its engine if that serves `device`, and otherwise takes the best one that does."""
        convert.device(f"{self.name}: device", device)
        engine = dispatch.engine_for(self._engine_name, device.kind)
        if self._engine_name not in (selection.AUTO, engine.name):
            dispatch.warn_of_fallback(
                f"Engine {self._engine_name} does not serve {device}, so {engine.name} takes over."
            )
        self._move(device, self._dtype)

    def as_type(self, dtype: Any) -> None:
        """Convert to `tensor.float32` or `tensor.float64`. Inputs are converted to match."""
        element = convert.dtype(f"{self.name}: dtype", dtype)
        if element == convert.INT32:
            raise ArgumentError(f"{self.name}: a layer computes in float32 or float64, not int32.")
        self._move(self._device, element)

    def __copy__(self) -> Self:
        """A separate layer that shares this one's parameters."""
        twin = type(self).__new__(type(self))
        state: Any = self.__getstate__()
        vars(twin).update({name: list(value) if type(value) is list else value for name, value in state.items()})
        twin._own = [parameter._replace(tensor=parameter.tensor.copy()) for parameter in self._own]
        twin._stream, twin._site = copy.copy(self._stream), copy.copy(self._site)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    # Running on the graph

    @graph.traced
    def _call_in_scope(self, training: bool | None, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Call `function`, and attribute the operations that it records to this layer, for messages and `summary`."""
        trace = graph.current()
        outer_training, outer_site = trace.training, trace.site
        trace.training, trace.site = outer_training if training is None else training, self._site
        self._site.name, self._site.fusion = self.name, None
        if outer_site is not self._site:
            self._site.path = f"{outer_site.path}/{self.name}" if outer_site else self.name
        for parameter in self._own:  # the user may have moved or converted a parameter through its handle
            if parameter.tensor.shape:
                move_storage(parameter.tensor, self._device, self._dtype)
        try:
            result = function(*args, **options)
        finally:
            trace.training, trace.site = outer_training, outer_site
        if trace.replay_info:
            graph.assume(functools.partial(getattr, self, "_revision"))
        return result

    def _apply(self, *inputs: Any) -> Any:
        """Record a call of the layer. A plain Layer records its own `forward`, as one opaque operation."""
        arrays = graph.map_arrays(lambda x: graph.as_array(f"{self.name}: the input", x), inputs)
        self._set_up_from(graph.arrays_in(arrays))
        return _opaque.record(self, bool(graph.current().training), arrays[0] if len(arrays) == 1 else list(arrays))

    def _set_up_from(self, inputs: Sequence[Array]) -> None:
        if not self.has_setup:
            self._set_up([self._sample_of(x) for x in inputs])

    def _set_up(self, samples: list[Any]) -> None:
        with graph.using(None):  # outside the trace, so that `setup` may fill parameters through Tensors
            self.setup(samples[0] if len(samples) == 1 else samples)
        self.has_setup = True

    def _sample_of(self, x: Array) -> tuple[int | None, ...]:
        """The sample shape to set the layer up with, if `x` is its first input."""
        return x.shape[1:]

    def _invalidate(self) -> None:
        """Drop the replays, and any other caches, that were made with the layer's earlier settings."""
        self._revision += 1

    # Parameters and children

    def _parameters(self) -> list[Parameter]:
        """The records behind `param_values`, for the parameters that exist so far."""
        if type(self).param_values is Layer.param_values and type(self).param_names is Layer.param_names:
            return [own._replace(name=own.spec.name) for own in self._own if not own.tensor.is_empty()]
        known = [own for _, inner in [("", self), *self._descendants()] for own in inner._own]
        return _parameter.listed_by_user(self, known)

    def _declare(
        self,
        suffix: str,
        filler: FillerConf,
        specs: SpecDict | None = None,
        attribute: ParameterAttribute | None = None,
        *,
        is_state: bool = False,
    ) -> ParamSpec:
        """Add a parameter that has no shape yet. `is_state` marks one that training writes, such as a running mean."""
        spec = _parameter.parameter_spec(f"{self.name}/{suffix}", filler, specs, attribute)
        if spec.name in (other.spec.name for other in self._own):
            raise ArgumentError(f"{self.name}: two of its parameters are called {spec.name!r}.")
        if is_state:
            spec.is_static = True
        self.param_specs.append(spec)
        self.conf.param.append(spec)
        self._own.append(Parameter(spec.name, spec, empty_tensor(), self.name, is_state, filler))
        return spec

    def _allocate(self, index: int, shape: Shape, fans: tuple[int, int] | None = None) -> Tensor:
        """Give a declared parameter its shape and initial values. `fans` is its fan-in and fan-out."""
        own, draw = self._own[index], self._stream.initial_draw(index)
        values = _parameter.initial_values(own, shape, fans or (shape[0], shape[-1]), draw)
        move_storage(tensor := wrap(values, HOST), self._device, self._dtype)
        storage_of(tensor).mark_parameter(own.spec)
        share_storage(own.tensor, tensor)
        return own.tensor

    def _children(self) -> Iterator[tuple[str, Layer]]:
        """``(prefix, layer)`` for each layer in this one's attributes, lists and dicts.

        The prefix is empty, except for the layers of a net: there it is the path of the net's attribute, and a slash.
        """
        pending = [(name, value) for name, value in reversed(vars(self).items()) if name not in _NOT_CHILDREN]
        seen = {id(self)}
        while pending:
            path, value = pending.pop()
            if not isinstance(value, Layer | LayerGroup | list | tuple | dict) or id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Layer):
                yield "", value
            elif isinstance(value, LayerGroup):
                yield from ((f"{path}/", inner) for inner in value.layers)
            else:
                items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
                pending += [(f"{path}.{key}", item) for key, item in reversed(items)]

    def _descendants(self) -> list[tuple[str, Layer]]:
        """Each layer within this one, at any depth and once only, with its path from here."""
        found: dict[int, tuple[str, Layer]] = {id(self): ("", self)}
        pending = [(f"{prefix}{child.name}", child) for prefix, child in self._children()][::-1]
        while pending:
            path, layer = pending.pop()
            if id(layer) not in found:
                found[id(layer)] = path, layer
                pending += [(f"{path}/{prefix}{child.name}", child) for prefix, child in layer._children()][::-1]
        return list(found.values())[1:]

    def _owned_layers(self) -> list[Layer]:
        """The children that move and freeze with this layer. Overriding `param_values` claims them, too."""
        owns = self._owns_children or type(self).param_values is not Layer.param_values
        return [child for _, child in self._children()] if owns else []

    # Placement

    @property
    def _engine(self) -> Engine:
        if self._engine_name != selection.AUTO:
            registry.installed().find(self._engine_name)  # a pickle may name one that is not installed here
        return dispatch.engine_for(self._engine_name, self._device.kind)

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        """The `identifier`, and notes for `summary`: the precision, and why any preferred engine was passed over."""
        return f"{self._engine.name}_{self._kind or type(self).__name__.lower()}", ()

    def _move(self, device: Device, dtype: Any) -> None:
        for inner in self._owned_layers():
            inner._move(device, dtype)
        for value in self.param_values():
            move_storage(value, device, dtype)
        self._device, self._dtype = device, dtype
        self._invalidate()

    # Checks

    def _checked_layer_attr(self, layer_attr: ExtraLayerAttribute | None) -> ExtraLayerAttribute:
        if layer_attr is None:
            return ExtraLayerAttribute()
        if not isinstance(layer_attr, ExtraLayerAttribute):
            raise ArgumentTypeError(f"{self.name}: layer_attr must be an ExtraAttr, got {layer_attr!r}.")
        for field in self._unsupported_attributes():
            if getattr(layer_attr, field):
                raise UnsupportedError(f"{self.name}: a {type(self).__name__} layer does not support {field}.")
        return ExtraLayerAttribute(**vars(layer_attr))

    def _unsupported_attributes(self) -> tuple[str, ...]:
        """The fields of a `layer_attr` that this layer refuses."""
        return "drop_rate", "error_clipping_threshold"

    def _require_constructed(self) -> None:
        if "_stream" not in vars(self):
            raise StateError(f"The __init__ of {type(self).__name__} must call super().__init__(name).")

    def _lacks_parameters(self) -> bool:
        """Whether the layer has yet to be set up, and will make parameters then."""
        return not self.has_setup and any(own.tensor.is_empty() for own in self._own)

    def _require_parameters(self) -> None:
        if self._lacks_parameters():
            raise StateError(f"{self.name} makes its parameters at its first call. Call it once, on any batch.")

    def _require_setup(self) -> None:
        if not self.has_setup:
            raise StateError(f"{self.name} is not set up. Give it input_sample_shape, call setup, or add it to a net.")

    def _not_overridden(self, method: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name}: {type(self).__name__} must override {method}.")


# Attributes that are not searched for children.
_NOT_CHILDREN = frozenset(("param_specs", "_own", "_arguments", "_in_shapes", "_kernel_calls"))


def _initial_device(name: str, engine_name: str, wanted: int | None) -> Device:
    """The device on which a new layer starts. `wanted` is the `device` of its ExtraAttr."""
    engines, auto = registry.installed(), engine_name == selection.AUTO
    kind = (dispatch.best_engine(HOST.kind) if auto else engines.usable(engine_name)).device_kind
    if wanted is None:
        return engines.device(kind)
    if wanted < 0:
        return HOST
    if kind != HOST.kind:
        return engines.device(kind, wanted)
    causes = []
    for kind in ("cuda", "opencl"):
        try:
            return engines.device(kind, wanted)
        except EngineError as error:
            causes.append(str(error))
    raise EngineError(f"{name}: its layer_attr asks for GPU {wanted}. {' '.join(causes)}")
