"""What every layer has: a name, an engine, a device and parameters."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from singa import _checks
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import dispatch, random, registry, selection
from singa.engine.device import HOST, Array, Device
from singa.engine.plugin import Engine
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, EngineError, StateError, UnsupportedError
from singa.layer import _parameter
from singa.layer._parameter import SpecDict
from singa.proto.model_pb2 import FillerConf, LayerConf, ParamSpec, kEval, kTrain
from singa.tensor import Tensor, _convert
from singa.tensor._tensor import wrap


def is_training(flag: Any) -> bool:
    """Whether `flag`, which is True, False, `kTrain` or `kEval`, means training. Beware that `kEval` is truthy."""
    if not isinstance(flag, int | np.integer | np.bool_) or flag not in (0, 1, kTrain, kEval):
        raise ArgumentError(f"The flag must be True, False, model_pb2.kTrain or model_pb2.kEval, got {flag!r}.")
    return flag in (1, kTrain)


class Layer:
    """The base of all layers. A layer takes `layer.engine` when it is made, and lives on that engine's device.

    For a layer of your own, override `setup` (and set `has_setup` there), `get_output_sample_shape`, `forward` and
    `backward`. Parameters from `add_parameter` train, move and save like any other.
    """

    # Raised by any change that may alter which kernels run, so that nets know to plan again.
    _revision: ClassVar[int] = 0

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
        self._values: list[Tensor] = []
        self._default_fillers: list[FillerConf] = []
        self._dtype = _convert.FLOAT32
        self._extra = self._checked_attribute(layer_attr)
        self._engine_name = selection.current().lower()
        self._device = self._first_device()
        if type(self) is Layer and self.conf.type:
            self.caffe_layer()  # the layer that it becomes brings the stream
            if kwargs.get("input_sample_shape") is not None:
                self.setup(kwargs["input_sample_shape"])
        else:
            self._stream = random.new_stream()

    def caffe_layer(self) -> None:
        """Become the built-in layer that `conf` describes, such as a `Dense` for Caffe's type 'InnerProduct'.

        ``Layer(name, conf)`` does so by itself. A built-in layer stays as it is.
        """
        from singa.layer import _from_conf, _standard

        if type(self) is Layer:
            built = _from_conf.build(self.name, self.conf, layer_attr=self._extra)
            self.__class__, self.__dict__ = type(built), vars(built)
        elif not isinstance(self, _standard.StandardLayer):
            raise UnsupportedError(f"{self.name}: only a plain Layer can become another, not a {type(self).__name__}.")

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
        """Make the parameter ``<layer>/<name>``, and return a handle that follows it across devices and loads.

        It starts as `specs` or `attr` say; by default, a matrix by Xavier's rule and a vector at 0. `backward` returns
        the gradients in the order of these calls.
        """
        sizes = _convert.shape(f"{self.name}/{name}: shape", shape)
        if not sizes or 0 in sizes:
            raise ArgumentError(f"{self.name}/{name}: a parameter needs at least one element, got shape {sizes}.")
        if len(self._values) != len(self.param_specs):
            raise StateError(f"{self.name}: add parameters once the base class has made its own, in setup.")
        self._declare(name, _parameter.XAVIER if len(sizes) > 1 else _parameter.ZEROS, specs, attr)
        return self._allocate(sizes)

    def param_names(self) -> list[str]:
        """The parameters' names, in the order of `param_values`."""
        return [spec.name for spec in self.param_specs]

    def param_values(self) -> list[Tensor]:
        """Handles on the parameters. Writing through one changes the layer."""
        return [value.copy() for value in self._values]

    def freeze(self) -> None:
        """Make all parameters static. Batch norm then keeps, and uses, its running statistics."""
        for inner in self._inner_layers():
            inner.freeze()
        for spec in self.param_specs:
            spec.is_static = True
        self._changed()

    # Placement

    @property
    def identifier(self) -> str:
        """What really runs, such as ``'singacpp_convolution'``."""
        return self._placement()[0]

    def to_device(self, device: Device) -> None:
        """Move the layer. It keeps its engine if that serves `device`, and otherwise takes the best one that does."""
        _convert.device(f"{self.name}: device", device)
        engine = dispatch.engine_for(self._engine_name, device.kind)
        if self._engine_name not in (selection.AUTO, engine.name):
            dispatch.complain(f"Engine {self._engine_name} does not serve {device}, so {engine.name} takes over.")
        self._move(device, self._dtype)

    def as_type(self, dtype: Any) -> None:
        """Convert to `tensor.float32` or `tensor.float64`. Inputs are converted to match."""
        element = _convert.dtype(f"{self.name}: dtype", dtype)
        if element == _convert.INT32:
            raise ArgumentError(f"{self.name}: a layer computes in float32 or float64, not int32.")
        self._move(self._device, element)

    def __copy__(self) -> Self:
        """A layer of its own, on the same parameters."""
        twin = type(self).__new__(type(self))
        state: Any = self.__getstate__()
        vars(twin).update({name: list(value) if type(value) is list else value for name, value in state.items()})
        twin._stream = copy.copy(self._stream)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    # For the rest of the core

    @property
    def _engine(self) -> Engine:
        if self._engine_name != selection.AUTO:
            registry.installed().find(self._engine_name)  # a pickle may name one that is not installed here
        return dispatch.engine_for(self._engine_name, self._device.kind)

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        """The identifier, and why the engines before that one were passed over."""
        return f"{self._engine.name}_{type(self).__name__.lower()}", ()

    def _parameter_arrays(self) -> list[Array]:
        """The parameters' arrays. One that was moved away through a handle comes back."""
        arrays = []
        for value in self._values:
            storage = value._storage
            if storage.device is not self._device or storage.array.dtype != self._dtype:
                value._move_storage(self._device, self._dtype)
            arrays.append(storage.array)
        return arrays

    def _inner_layers(self) -> list["Layer"]:
        """The layers inside a user's layer that lists their parameters. They move, convert and freeze with it."""
        if type(self).param_values is Layer.param_values:
            return []
        held = [value if isinstance(value, list | tuple) else [value] for value in vars(self).values()]
        return [item for items in held for item in items if isinstance(item, Layer) and item is not self]

    def _running_state(self) -> list[Tensor]:
        """The parameters that a training forward writes."""
        return []

    def _changed(self) -> None:
        Layer._revision += 1

    def _declare(
        self, suffix: str, filler: FillerConf, specs: SpecDict | None, attribute: ParameterAttribute | None
    ) -> ParamSpec:
        spec = _parameter.parameter_spec(f"{self.name}/{suffix}", filler, specs, attribute)
        if spec.name in (other.name for other in self.param_specs):
            raise ArgumentError(f"{self.name}: two of its parameters are called {spec.name!r}.")
        self.param_specs.append(spec)
        self.conf.param.append(spec)
        self._default_fillers.append(filler)
        return spec

    def _allocate(self, shape: Shape, fans: tuple[int, int] | None = None) -> Tensor:
        """Fill the next declared parameter. `fans` is its fan-in and fan-out."""
        index = len(self._values)
        fillers = self.param_specs[index].filler, self._default_fillers[index]
        draw = self._stream.initial_draw(index)
        value = wrap(_parameter.initial_values(*fillers, shape, fans or (shape[0], shape[-1]), draw), HOST)
        value._move_storage(self._device, self._dtype)
        value._storage.mark_parameter(self.param_specs[index])
        self._values.append(value)
        return value

    def _move(self, device: Device, dtype: Any) -> None:
        for inner in self._inner_layers():
            inner._move(device, dtype)
        for value in self.param_values():
            value._move_storage(device, dtype)
        self._device, self._dtype = device, dtype
        self._changed()

    def _checked_attribute(self, layer_attr: ExtraLayerAttribute | None) -> ExtraLayerAttribute:
        if layer_attr is None:
            return ExtraLayerAttribute()
        if not isinstance(layer_attr, ExtraLayerAttribute):
            raise ArgumentTypeError(f"{self.name}: layer_attr must be an ExtraAttr, got {layer_attr!r}.")
        for field in self._unsupported_attributes():
            if getattr(layer_attr, field):
                raise UnsupportedError(f"{self.name}: a {type(self).__name__} layer does not support {field}.")
        return ExtraLayerAttribute(**vars(layer_attr))

    def _unsupported_attributes(self) -> tuple[str, ...]:
        return "drop_rate", "error_clipping_threshold"

    def _first_device(self) -> Device:
        engines, wanted = registry.installed(), self._extra.device
        auto = self._engine_name == selection.AUTO
        kind = (dispatch.best_engine(HOST.kind) if auto else engines.usable(self._engine_name)).device_kind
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
        raise EngineError(f"{self.name}: its layer_attr asks for GPU {wanted}. {' '.join(causes)}")

    def _require_setup(self) -> None:
        if not self.has_setup:
            raise StateError(f"{self.name} is not set up. Give it input_sample_shape, call setup, or add it to a net.")

    def _not_overridden(self, method: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name}: {type(self).__name__} must override {method}.")
