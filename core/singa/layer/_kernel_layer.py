"""Layers that are one kernel."""

from __future__ import annotations

from typing import Any, ClassVar

from singa import _checks, graph
from singa.attr import ExtraLayerAttribute
from singa.engine import dispatch, specs
from singa.engine.specs import Shape, Spec
from singa.errors import ShapeError
from singa.graph import Array, KernelCall, Parameter
from singa.layer import _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._shapes import SampleShape


class KernelLayer(BuiltIn):
    """A layer whose work is one kernel, called as ``forward(x, *parameters)``: how plugins add a kind of layer.

    A subclass gives `spec`. It may also give `output_sample_shape`, and `create_parameters` to call `add_parameter`.
    """

    _channels_last = False
    _is_pointwise: ClassVar = False

    def __init__(
        self, name: str, input_sample_shape: Any = None, *, layer_attr: ExtraLayerAttribute | None = None
    ) -> None:
        super().__init__(name, layer_attr)
        self._start(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> Spec:
        """The operation for a batch of that shape. Leave its `dtype` and `training` fields to the core."""
        raise self._not_overridden("spec")

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        """The output's sample shape; by default, the input's. Raise `ShapeError` for an input that does not suit."""
        return sample

    def create_parameters(self, sample: SampleShape) -> None:
        """Make the parameters, if there are any, for inputs of that sample shape."""

    def _call(self, x: Array) -> Array:  # type: ignore[override]
        training = bool(graph.current().training)
        call = self._kernel_calls.get((x.shape, training)) or self._plan(x.shape, training)
        arguments: list[Array | None] = [*self._parameter_arrays()]
        arguments += [None] * (call.spec.arity - 1 - len(arguments))  # such as an absent bias
        first = graph.permute(graph.reshape(x, self._view(x.shape)), (0, 3, 1, 2)) if self._channels_last else x
        y, *written = graph.kernel(call, first, *arguments)
        for position, new in zip(call.writes, written, strict=True):
            graph.write(self._own[position - 1].tensor, new)
        if self._channels_last:
            return graph.reshape(graph.permute(y, (0, 2, 3, 1)), self._result_shape(x.shape))
        return y

    def _plan(self, shape: Shape, training: bool) -> KernelCall:
        result, key = self._result_shape(shape), (shape, training)
        if self._own and self._width(shape[1:] or shape) != self._width(self._in_shapes[0]):
            raise _shapes.mismatch(self.name, shape, self._in_shapes[0])
        spec = self.spec(self._kernel_shape(shape), training)
        if isinstance(spec, specs.Composite):
            self._require_parameters_of(spec)
        if self._channels_last:
            return self._keep(key, spec, self._kernel_shape(result))
        view = None if self._view(shape) == shape else self._view(shape)
        return self._keep(key, spec, result, view=view, is_pointwise=self._is_pointwise)

    def _require_parameters_of(self, spec: specs.Composite) -> None:
        made = tuple(array.shape for array in self._parameter_arrays())
        if made != tuple(spec.parameter_shapes):
            raise ShapeError(
                f"{self.name}: its parameters have the shapes {made}, but the parameter_shapes of "
                f"{type(spec).__name__} are {spec.parameter_shapes}."
            )

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        spec = self._typed(self._typical_spec(), training=True) if self.has_setup else None
        if isinstance(spec, specs.Composite) and not dispatch.has_kernel(spec, self._engine, self._device):
            return f"{self._engine.name}_{spec.kind}", (f"by its formula: no kernel takes it on {self._device}",)
        return super()._placement()

    def _result_shape(self, shape: Shape) -> Shape:
        return *shape[:1], *self.output_sample_shape(shape[1:])

    def _width(self, sample: SampleShape) -> Any:
        """As much of a sample's shape as the parameters depend on. A call may vary the rest."""
        return sample

    def _view(self, shape: Shape) -> Shape:
        """The input's shape for the kernel, such as a matrix for a layer that works on rows, before any transposing."""
        return shape or (1,)

    def _kernel_shape(self, shape: Shape) -> Shape:
        view = self._view(shape)
        return (view[0], view[3], *view[1:3]) if self._channels_last else view

    def _take_format(self, data_format: str) -> None:
        self._channels_last = _checks.choice(f"{self.name}: data_format", data_format, ("NCHW", "NHWC")) == "NHWC"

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
        written = self._typical_spec().writes  # a plugin's layer declares its state only there
        return [own._replace(is_state=True) if at in written else own for at, own in enumerate(found, 1)]
