"""Layers that are one kernel."""

from __future__ import annotations

from typing import Any, ClassVar

from singa import _checks, graph
from singa.attr import ParameterAttribute
from singa.engine import dispatch, specs
from singa.engine.specs import Shape, Spec
from singa.errors import ShapeError
from singa.graph import Array, KernelCall, Parameter
from singa.layer import _parameter, _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.proto.model_pb2 import ConvolutionConf, DenseConf


class KernelLayer(BuiltIn):
    """A layer that is one kernel, called as ``forward(x, *parameters)``. Plugins subclass it to add a kind of layer.

    A subclass implements `spec`. It may also override `output_sample_shape`, and `create_parameters` to call
    `add_parameter`.
    """

    _channels_last = False
    _is_pointwise: ClassVar = False

    def spec(self, shape: Shape, training: bool) -> Spec:
        """The operation for a batch of that shape. Leave its `dtype` and `training` fields to the core."""
        raise self._not_overridden("spec")

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        """The output's sample shape; by default, the input's. Raise `ShapeError` for an input that does not suit."""
        return sample

    def create_parameters(self, sample: SampleShape) -> None:
        """Make the parameters, if there are any, for inputs of that sample shape."""

    def _formula(self, x: Array) -> Array:
        training = bool(graph.current().training)
        call = self._kernel_calls.get((x.shape, training)) or self._new_kernel_call(x.shape, training)
        arguments: list[Array | None] = [*self._parameter_arrays()]
        arguments += [None] * (call.spec.arity - 1 - len(arguments))  # for absent parameters, such as a bias
        nchw = graph.permute(graph.reshape(x, self._view_shape(x.shape)), (0, 3, 1, 2)) if self._channels_last else x
        y, *written = graph.kernel(call, nchw, *arguments)
        for position, new in zip(call.writes, written, strict=True):
            graph.write(self._own[position - 1].tensor, new)
        if self._channels_last:
            return graph.reshape(graph.permute(y, (0, 2, 3, 1)), self._result_shape(x.shape))
        return y

    def _new_kernel_call(self, shape: Shape, training: bool) -> KernelCall:
        result, key = self._result_shape(shape), (shape, training)
        if self._own and self._fixed_sizes(shape[1:] or shape) != self._fixed_sizes(self._in_shapes[0]):
            raise _shapes.mismatch(self.name, shape, self._in_shapes[0])
        spec = self.spec(self._kernel_shape(shape), training)
        if isinstance(spec, specs.Composite):
            self._require_parameters_of(spec)
        if self._channels_last:
            return self._cache_kernel_call(key, spec, self._kernel_shape(result))
        view = None if self._view_shape(shape) == shape else self._view_shape(shape)
        return self._cache_kernel_call(key, spec, result, view=view, is_pointwise=self._is_pointwise)

    def _require_parameters_of(self, spec: specs.Composite) -> None:
        made = tuple(array.shape for array in self._parameter_arrays())
        if made != tuple(spec.parameter_shapes):
            raise ShapeError(
                f"{self.name}: its parameters have the shapes {made}, but the parameter_shapes of "
                f"{type(spec).__name__} are {spec.parameter_shapes}."
            )

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        spec = self._completed_spec(self._typical_spec(), training=True) if self.has_setup else None
        if isinstance(spec, specs.Composite) and not dispatch.has_kernel(spec, self._engine, self._device):
            return f"{self._engine.name}_{spec.kind}", (f"by its formula: no kernel takes it on {self._device}",)
        return super()._placement()

    def _result_shape(self, shape: Shape) -> Shape:
        return *shape[:1], *self.output_sample_shape(shape[1:])

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        """The sizes of a sample that the parameters depend on. The other sizes may vary from call to call."""
        return sample

    def _view_shape(self, shape: Shape) -> Shape:
        """The input's shape in the rank that the kernel takes, such as a matrix for Dense. The channels do not move."""
        return shape or (1,)

    def _kernel_shape(self, shape: Shape) -> Shape:
        """`_view_shape`, with the channels first."""
        view = self._view_shape(shape)
        return (view[0], view[3], *view[1:3]) if self._channels_last else view

    def _set_data_format(self, data_format: str) -> None:
        self._channels_last = _checks.choice(f"{self.name}: data_format", data_format, ("NCHW", "NHWC")) == "NHWC"
        self._channel_axes = (-1 if self._channels_last else 0,)

    def _declare_weight_and_bias(
        self,
        conf: ConvolutionConf | DenseConf,
        use_bias: bool,
        W_specs: SpecDict | None,
        b_specs: SpecDict | None,
        param_attr: ParameterAttribute | None,
        bias_attr: ParameterAttribute | bool | None,
    ) -> None:
        conf.weight_filler = self._declare("weight", _parameter.XAVIER, W_specs, param_attr).filler
        use_bias = _checks.boolean(f"{self.name}: use_bias", use_bias)
        self._has_bias = conf.bias_term = use_bias and bias_attr is not False
        if self._has_bias:
            attribute = None if isinstance(bias_attr, bool) else bias_attr
            conf.bias_filler = self._declare("bias", _parameter.ZEROS, b_specs, attribute).filler

    def _output_shape(self, *samples: SampleShape) -> Any:
        return self.output_sample_shape(samples[0])

    def _create_parameters(self, sample: SampleShape) -> None:
        self.create_parameters(sample)

    def _typical_spec(self) -> Spec:
        shape = self._site.input_shape or (1, *(size or 1 for size in self._in_shapes[0]))
        return self.spec(self._kernel_shape(shape), True)

    def _parameters(self) -> list[Parameter]:
        found = super()._parameters()
        if type(self).__module__.startswith("singa.") or not self.has_setup:
            return found
        written = self._typical_spec().writes  # only its spec tells which parameters of a plugin's layer are state
        return [own._replace(is_state=True) if at in written else own for at, own in enumerate(found, 1)]
