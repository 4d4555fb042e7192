"""Normalization layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

from singa import _checks
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ShapeError
from singa.layer import _parameter, _shapes
from singa.layer._kernel_layer import KernelLayer
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape


class _ByChannel(KernelLayer):
    """A layer for samples ``(C,)``, ``(C, L)`` or ``(C, H, W)``, whose parameters all have the shape ``(C,)``."""

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        _shapes.require_rank(self.name, sample, (1, 2, 3), "(C,), (C, L) or (C, H, W)")
        return sample

    def create_parameters(self, sample: SampleShape) -> None:
        for index in range(len(self._own)):
            self._allocate(index, (self._fixed_sizes(sample),))

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        return sample[-1 if self._channels_last else 0]

    def _view_shape(self, shape: Shape) -> Shape:
        if self._channels_last:
            return shape[0], *(1,) * (4 - len(shape)), *shape[1:]
        return *shape[:2], *(1,) * (4 - len(shape)), *shape[2:]


class BatchNormalization(_ByChannel):
    """``gamma · (x - mean) / √(var + epsilon) + beta`` by channel, for samples ``(C,)``, ``(C, L)`` or ``(C, H, W)``.

    Training uses the batch's statistics, and updates the running ones that evaluation uses:
    ``running = momentum · running + (1 - momentum) · batch``, with the batch's unbiased variance. With
    `use_running_stats`, training uses the running statistics too, and leaves them unchanged.

    The parameters are gamma, beta, mean and var. The last two get empty gradients. `param_attr` is for gamma, and
    `bias_attr` for beta.

    >>> import numpy as np
    >>> np.asarray(BatchNormalization("bn")(np.array([[10.0], [30.0]]), training=True)).round(3).tolist()
    [[-1.0], [1.0]]
    """

    _kind = "batchnorm"
    _stacks_passes = True

    def __init__(
        self,
        name: str,
        momentum: float = 0.9,
        beta_specs: SpecDict | None = None,
        gamma_specs: SpecDict | None = None,
        input_sample_shape: Any = None,
        *,
        epsilon: float = 1e-5,
        data_format: str = "NCHW",
        use_running_stats: bool = False,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | Literal[True] | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.momentum, self.epsilon, self.use_running_stats = momentum, epsilon, use_running_stats
        self.conf.batchnorm_conf.factor = self.spec((), True).momentum
        self._set_data_format(data_format)
        self._declare("gamma", _parameter.ONES, gamma_specs, param_attr)
        self._declare("beta", _parameter.ZEROS, beta_specs, None if bias_attr is True else bias_attr)
        self._declare("mean", _parameter.ZEROS, is_state=True)
        self._declare("var", _parameter.ONES, is_state=True)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.BatchNorm:
        frozen = _checks.boolean(f"{self.name}: use_running_stats", self.use_running_stats)
        momentum = _checks.real(f"{self.name}: momentum", self.momentum, 0, 1)
        epsilon = _checks.real(f"{self.name}: epsilon", self.epsilon, above=0)
        return specs.BatchNorm(shape, training and not frozen, momentum, epsilon)

    def freeze(self) -> None:
        self.use_running_stats = True
        super().freeze()

    def unfreeze(self) -> None:
        self.use_running_stats = False
        super().unfreeze()

    def _view_shape(self, shape: Shape) -> Shape:
        return shape if len(shape) == 2 and not self._channels_last else super()._view_shape(shape)


class GroupNorm(_ByChannel):
    """``gamma · (x - mean) / √(variance + epsilon) + beta``, for samples ``(C,)``, ``(C, L)`` or ``(C, H, W)``.

    The channels are divided into `groups` contiguous groups, and each group of each sample has its own mean and
    variance. So the batch size does not matter, and training and evaluation agree. One group for each channel gives
    instance normalization. `param_attr` is for gamma and `bias_attr` for beta, which are both ``(C,)``.
    """

    _kind = "groupnorm"

    def __init__(
        self,
        name: str,
        groups: int,
        *,
        epsilon: float = 1e-5,
        data_format: str = "NCHW",
        input_sample_shape: Any = None,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | Literal[True] | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._groups = _checks.integer(f"{name}: groups", groups)
        self.epsilon = _checks.real(f"{name}: epsilon", epsilon, above=0)
        self._set_data_format(data_format)
        self._declare("gamma", _parameter.ONES, None, param_attr)
        self._declare("beta", _parameter.ZEROS, None, None if bias_attr is True else bias_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.GroupNorm:
        return specs.GroupNorm(shape, self._groups, _checks.real(f"{self.name}: epsilon", self.epsilon, above=0))

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        if (channels := self._fixed_sizes(super().output_sample_shape(sample))) % self._groups:
            raise ShapeError(f"{self.name}: {channels} channels do not divide into {self._groups} groups.")
        return sample


class LRN(KernelLayer):
    """Local response normalization: ``x · (k + alpha / size · Σ x²)^-beta``, summed over `size` nearby channels."""

    _kind = "lrn"
    _stacks_passes = True

    def __init__(
        self,
        name: str,
        size: int = 5,
        alpha: float = 1,
        beta: float = 0.75,
        mode: str = "cross_channel",
        k: float = 1,
        input_sample_shape: Any = None,
        *,
        data_format: str = "NCHW",
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.lrn_conf
        conf.local_size = _checks.integer(f"{name}: size", size)
        if not size % 2:
            raise ArgumentError(f"{name}: size must be odd, got {size}.")
        conf.alpha, conf.beta = _checks.real(f"{name}: alpha", alpha, 0), _checks.real(f"{name}: beta", beta, 0)
        conf.k = _checks.real(f"{name}: k", k, above=0)
        _checks.choice(f"{name}: mode", mode, ("cross_channel",))
        self._settings = conf.local_size, conf.alpha, conf.beta, conf.k
        self._set_data_format(data_format)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.LRN:
        return specs.LRN(shape, *self._settings)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        _shapes.require_rank(self.name, sample, (3,), "(H, W, C)" if self._channels_last else "(C, H, W)")
        return sample


class L2Norm(KernelLayer):
    """``x / √(Σ x² + epsilon)``, summed over each whole sample."""

    _kind = "l2norm"
    _channel_axes = _shapes.EITHER_END
    _keywords: ClassVar = {"is_train": "flag"}

    def __init__(
        self,
        name: str,
        input_sample_shape: Any = None,
        epsilon: float = 1e-8,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.epsilon = _checks.real(f"{name}: epsilon", epsilon, 0)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.L2Norm:
        return specs.L2Norm(shape, _checks.real(f"{self.name}: epsilon", self.epsilon, 0))

    def _view_shape(self, shape: Shape) -> Shape:
        return shape[0], math.prod(shape[1:])


class Softmax(KernelLayer):
    """``exp(x) / Σ exp(x)``, summed over `axis` and all later axes. Axis 0 is the batch. For sequences, use -1.

    >>> import numpy as np
    >>> Softmax("softmax")(np.zeros((1, 4))).tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """

    _kind = "softmax"
    _stacks_passes = True

    def __init__(
        self, name: str, axis: int = 1, input_sample_shape: Any = None, *, layer_attr: ExtraLayerAttribute | None = None
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._axis = self.conf.softmax_conf.axis = _checks.integer(f"{name}: axis", axis, -32, 32)
        self._stepwise = self._axis == -1 or self._axis >= 2
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Softmax:
        return specs.Softmax(shape)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        if None in sample[max(_shapes.axis_of(self.name, self._axis, sample) - 1, 0) :]:
            raise ShapeError(f"{self.name}: the axes from {self._axis} on must have a fixed size, got {sample}.")
        return sample

    def _view_shape(self, shape: Shape) -> Shape:
        return math.prod(shape[: self._axis]), math.prod(shape[self._axis :])

    def _unsupported_attributes(self) -> tuple[str, ...]:
        return ("drop_rate",)
