"""Layers that work element by element."""

from __future__ import annotations

import math
from typing import Any

from singa import _checks, graph, ops
from singa._blame import warn
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ShapeError, UnsupportedError
from singa.graph import Array
from singa.layer._kernel_layer import KernelLayer
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.proto.model_pb2 import FillerConf

_WITHOUT_KERNEL = "silu", "elu", "relu6", "hard_swish", "softplus"
"""The modes that run as the `singa.ops` function of that name."""
MODES = "relu", "sigmoid", "tanh", "gelu", "gelu_tanh", *_WITHOUT_KERNEL
_ALTERNATIVES = {"leakyrelu": "'relu' with negative_slope=", "prelu": "layer.PReLU", "softmax": "layer.Softmax"}


class Activation(KernelLayer):
    """The element-wise function that `mode` names.

    * 'relu': ``max(x, 0) + negative_slope · min(x, 0)``
    * 'sigmoid': ``σ(x) = 1 / (1 + exp(-x))``
    * 'tanh': ``tanh(x)``
    * 'gelu': ``x · Φ(x)``, where Φ is the normal distribution function
    * 'gelu_tanh': ``½·x · (1 + tanh(√(2/π) · (x + 0.044715·x³)))``
    * 'silu': ``x · σ(x)``
    * 'elu': ``x`` where it is positive, and ``alpha · (exp(x) - 1)`` elsewhere
    * 'relu6': ``min(max(x, 0), 6)``
    * 'hard_swish': ``x · relu6(x + 3) / 6``
    * 'softplus': ``log(1 + exp(x))``

    >>> Activation("leaky", "relu", negative_slope=0.5)(ops.asarray([[-2.0, 3.0]])).tolist()
    [[-1.0, 3.0]]
    """

    _stepwise = True
    _stacks_passes = True
    _is_pointwise = True

    def __init__(
        self,
        name: str,
        mode: str = "relu",
        input_sample_shape: Any = None,
        *,
        negative_slope: float = 0.0,
        alpha: float = 1.0,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        if isinstance(mode, str) and (use := _ALTERNATIVES.get(mode.lower().replace("_", ""))):
            raise ArgumentError(f"{name}: mode must be one of {', '.join(map(repr, MODES))}. For {mode!r}, use {use}.")
        self._kind = _checks.choice(f"{name}: mode", mode, MODES)
        super().__init__(name, layer_attr=layer_attr)
        positional, keywords = self._arguments
        is_mode = name.lower() in MODES and not name.lower().startswith("relu")  # "relu6" may name a net's sixth relu
        if type(self) is Activation and is_mode and len(positional) < 2 and "mode" not in keywords:
            warn(f"{name}: this is a relu, since the first argument is a name. Give mode= too.")
        self._slope = _checks.real(f"{name}: negative_slope", negative_slope, 0)
        if self._kind == "relu":
            self.conf.relu_conf.negative_slope = self._slope
        elif self._slope:
            raise ArgumentError(f"{name}: negative_slope is for 'relu', not {mode!r}.")
        self._alpha = _checks.real(f"{name}: alpha", alpha)
        if self._alpha != 1 and self._kind != "elu":
            raise ArgumentError(f"{name}: alpha is for 'elu', not {mode!r}.")
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Activation | specs.GELU:
        if self._kind in _WITHOUT_KERNEL:
            raise UnsupportedError(f"{self.name}: {self._kind} is a formula, and has no kernel of its own.")
        if self._kind.startswith("gelu"):
            return specs.GELU(shape, self._kind == "gelu_tanh")
        return specs.Activation(shape, self._kind, self._slope)

    def _formula(self, x: Array) -> Array:
        if self._kind not in _WITHOUT_KERNEL:
            return super()._formula(x)
        with self._own_engine_and_stream():
            y: Array = ops.elu(x, alpha=self._alpha) if self._kind == "elu" else getattr(ops, self._kind)(x)
        return y

    def _typical_spec(self) -> Any:
        return None if self._kind in _WITHOUT_KERNEL else super()._typical_spec()


class PReLU(KernelLayer):
    """``max(x, 0) + slope · min(x, 0)``. It learns a slope for each channel, or with `channel_shared` just one.

    The channels of an image ``(C, H, W)`` or a signal ``(C, L)`` come first. With ``data_format='NHWC'`` they come
    last, which also suits sequences. Slopes start at 0.25.
    """

    _kind = "prelu"

    def __init__(
        self,
        name: str,
        input_sample_shape: Any = None,
        *,
        channel_shared: bool = False,
        data_format: str = "NCHW",
        slope_specs: SpecDict | None = None,
        param_attr: ParameterAttribute | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._shared = _checks.boolean(f"{name}: channel_shared", channel_shared)
        self._by_last_axis = _checks.choice(f"{name}: data_format", data_format, ("NCHW", "NHWC")) == "NHWC"
        self._stepwise = self._shared or self._by_last_axis
        self._channel_axes = () if self._shared else (-1 if self._by_last_axis else 0,)
        self._declare("slope", FillerConf(type="constant", value=0.25), slope_specs, param_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.PReLU:
        return specs.PReLU(shape, self._own[0].tensor.size())

    def create_parameters(self, sample: SampleShape) -> None:
        if not sample or sample[-1] is None:
            raise ShapeError(f"{self.name}: expected samples with an axis of channels, got {sample}.")
        self._allocate(0, (self._fixed_sizes(sample),))

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        return 1 if self._shared else sample[-1 if self._by_last_axis else 0]

    def _view_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape[:-1]), shape[-1]) if self._by_last_axis else shape


class Dropout(KernelLayer):
    """In training, ``x · mask / (1 - p)``, where each element of the mask is 0 with probability `p`, and else 1.

    In evaluation the output is `x`.

    >>> sorted(set(Dropout("drop", 0.5)(ops.ones((1, 100)), training=True).tolist()[0]))
    [0.0, 2.0]
    """

    _kind = "dropout"
    _stepwise = True

    def __init__(
        self,
        name: str,
        p: float = 0.5,
        input_sample_shape: Any = None,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.p = p
        self.conf.dropout_conf.dropout_ratio = self._rate()
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Dropout:
        return specs.Dropout(shape, self._rate())

    def _rate(self) -> float:
        return _checks.real(f"{self.name}: p", self.p, 0, below=1)

    def _formula(self, x: Array) -> Array:
        return self._apply_dropout(x, self._rate()) if graph.current().training and self.p != 0 else x
