"""The fully connected layer."""

from __future__ import annotations

import math
from typing import Any

from singa import _checks
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ShapeError
from singa.graph import Array
from singa.layer._kernel_layer import KernelLayer
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape


class Dense(KernelLayer):
    """``x·W + b`` over the last axis of ``(N, inputs)`` or of sequences ``(N, T, inputs)``.

    A call takes any number of leading axes. The weight is ``(inputs, num_output)``, or its transpose with
    `W_transpose`.

    >>> import numpy as np
    >>> dense = Dense("fc", 5)
    >>> dense(np.zeros((4, 3))).shape, dense.named_parameters()["fc/weight"].shape
    ((4, 5), (3, 5))
    """

    _kind = "dense"
    _stepwise = True

    def __init__(
        self,
        name: str,
        num_output: int,
        use_bias: bool = True,
        W_specs: SpecDict | None = None,
        b_specs: SpecDict | None = None,
        W_transpose: bool = False,
        input_sample_shape: Any = None,
        *,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        conf = self.conf.dense_conf
        self._outputs = conf.num_output = _checks.integer(f"{name}: num_output", num_output)
        self._transposed = conf.transpose = _checks.boolean(f"{name}: W_transpose", W_transpose)
        self._declare_weight_and_bias(conf, use_bias, W_specs, b_specs, param_attr, bias_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Dense:
        return specs.Dense(shape[0], shape[1], self._outputs, self._has_bias, self._transposed)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        if len(sample) not in (1, 2) or sample[-1] is None:
            raise ShapeError(
                f"{self.name}: expected samples of shape (features,) or (steps, features), got {sample}. "
                "Put a Flatten layer before it."
            )
        return *sample[:-1], self._outputs

    def create_parameters(self, sample: SampleShape) -> None:
        spec = self.spec((1, sample[-1]), False)
        self._allocate(0, spec.weight_shape, (spec.inputs, spec.outputs))
        if spec.bias:
            self._allocate(1, (spec.outputs,))

    def _sample_of(self, x: Array) -> SampleShape:
        return x.shape[-1:]

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        return sample[-1:]

    def _result_shape(self, shape: Shape) -> Shape:
        return *shape[:-1], self._outputs

    def _view_shape(self, shape: Shape) -> Shape:
        return math.prod(shape[:-1]), shape[-1]
