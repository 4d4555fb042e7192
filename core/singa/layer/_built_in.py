"""What the built-in layers share: sample shapes, the checks of their inputs, and their `layer_attr`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from singa import graph, ops
from singa.attr import ExtraLayerAttribute
from singa.engine import dispatch, precision, selection, specs
from singa.engine.specs import Shape, Spec
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import Array, KernelCall, Parameter
from singa.layer import _shapes
from singa.layer._shapes import SampleShape
from singa.layer._traced import TracedLayer, with_documented_keywords
from singa.tensor import compute

_MOST_KERNEL_CALLS = 256


class BuiltIn(TracedLayer):
    """A subclass gives `_call`, and `_output_shape` and `_create_parameters` if it changes shapes or has parameters."""

    _many_inputs: ClassVar = False
    _many_outputs: ClassVar = False
    _needs_setup: ClassVar = True
    _reads_ids: ClassVar = False
    """A sample of one axis may be a sequence of ids, and not a vector of features."""
    _stepwise = False
    """It treats each step of a sequence alike. So it takes any number of steps, and passes their lengths on."""

    _is_built_in: ClassVar = True
    _kernel_calls: dict[Any, KernelCall]
    _in_shapes: Sequence[SampleShape] = ()
    _built_in_parameters = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        vars(layer)["_kernel_calls"] = {}
        return layer

    def __init__(self, name: str, layer_attr: ExtraLayerAttribute | None = None) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.conf.type = f"{self._engine.name}_{self._kind}"

    def _start(self, input_sample_shape: Any) -> None:
        """End the constructor."""
        if input_sample_shape is not None:
            self.setup(input_sample_shape)

    # To override

    def _call(self, *inputs: Array) -> Any:
        """The layer's formula, on batches of its dtype and on its device."""
        raise NotImplementedError

    def _output_shape(self, *samples: SampleShape) -> Any:
        """The sample shape of the output, or a list of them. Raises if the inputs do not suit the layer."""
        return samples[0]

    def _create_parameters(self, sample: SampleShape) -> None:
        """Call `_allocate` for each declared parameter."""

    def _typical_spec(self) -> Spec | None:
        """The operation of a training forward, by which `identifier` finds what runs. None if there is no kernel."""
        return None

    def _takes_steps(self, sample: SampleShape) -> bool:
        return self._stepwise

    def _channel_axes(self) -> tuple[int, ...]:
        """If the layer takes images of any height and width: the axes of a sample that may be its channels."""
        return _shapes.EITHER_END if self._stepwise else ()

    # Shapes

    def caffe_layer(self) -> None:
        """It is a built-in layer already."""

    @with_documented_keywords
    def setup(self, in_shapes: Any) -> None:
        if self.has_setup:
            return
        samples = _shapes.parse_sample_shapes(self.name, in_shapes)
        if len(samples) > 1 and not self._many_inputs:
            raise ShapeError(f"{self.name}: a {type(self).__name__} layer takes one input, got {len(samples)}.")
        if any(None in sample for sample in samples) and not self._takes_steps(samples[0]):
            raise ShapeError(f"{self.name}: a {type(self).__name__} layer needs a fixed shape, got {in_shapes}.")
        output = self._output_shape(*samples)
        self._create_parameters(samples[0])
        self._built_in_parameters = len(self._own)  # a subclass may add more, for its own use
        self._in_shapes, self._out_shape, self.has_setup = samples, output, True

    def get_output_sample_shape(self) -> Any:
        self._require_setup()
        return copy.copy(self._out_shape)

    def _is_resized(self, given: Shape, sample: SampleShape) -> bool:
        """Whether `given` is an image that the layer takes in place of one like `sample`."""
        return len(given) == len(sample) == 3 and any(given[axis] == sample[axis] for axis in self._channel_axes())

    def _batched(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        """The inputs' shapes with a batch axis, and whether they came without one. Raises if they do not fit."""
        if not self.has_setup:
            return list(given), False
        samples = self._in_shapes if len(self._in_shapes) > 1 else [self._in_shapes[0]] * len(given)
        if len(given) != len(samples):
            raise ShapeError(f"{self.name}: it was set up for {len(samples)} inputs, got {len(given)}.")
        single = len(given[0]) == len(samples[0]) and not has_lengths
        shapes = [(1, *shape) if single else shape for shape in given]
        for shape, original, sample in zip(shapes, given, samples, strict=True):
            accepted = sample
            if self._takes_steps(sample) and len(sample) == 1 and len(shape) == 3:
                accepted = (None, *sample)
            elif self._takes_steps(sample) and has_lengths and sample:
                accepted = (None, *sample[1:]) if len(sample) > 1 or self._reads_ids else sample
            if not _shapes.fits(shape[1:], accepted) and not self._is_resized(shape[1:], sample):
                raise _shapes.mismatch(self.name, original, sample)
        return shapes, single

    # Running

    def _compute(self, *inputs: Any, **options: Any) -> Any:
        if options:
            raise ArgumentTypeError(f"{self.name}: a {type(self).__name__} layer takes no {', '.join(options)}.")
        arrays = self._taken(inputs[0] if len(inputs) == 1 else inputs, copy=True)
        self._set_up_from(arrays)
        return self._call_with_extras(arrays)

    def _take(self, x: Any) -> Any:
        if self._needs_setup:
            self._require_setup()
        taken = self._taken(x, copy=bool(graph.current().training))  # the caller may write to it before `backward`
        arrays = [graph.reshape(item, item.shape or (1,)) for item in taken]
        return arrays if self._many_inputs else arrays[0]

    def _compute_forward(self, x: Any) -> Any:
        """Unlike a call, `forward` checks against the sample shapes, and takes one sample with no batch axis."""
        arrays = x if self._many_inputs else [x]
        shapes, single = self._batched(
            [item.shape for item in arrays], any(item.lengths is not None for item in arrays)
        )
        y = self._call_with_extras(list(map(graph.reshape, arrays, shapes)))
        return graph.map_arrays(_shapes.without_batch_axis, y) if single else y

    def _taken(self, x: Any, *, copy: bool) -> list[Array]:
        items = x if isinstance(x, list | tuple) else (x,)
        if not items or (len(items) > 1 and not self._many_inputs):
            expected = "a list of tensors" if self._many_inputs else "one Tensor or NumPy array"
            raise ArgumentTypeError(f"{self.name}: the input must be {expected}, got a list of {len(items)}.")
        arrays = [self._bring(item, copy) for item in items]
        if any(0 in item.shape for item in arrays):
            shapes = ", ".join(str(item.shape) for item in arrays)
            raise ShapeError(f"{self.name}: an input is empty; the shapes are {shapes}.")
        return arrays

    def _bring(self, x: Any, copy: bool) -> Array:
        array = x if isinstance(x, Array) else graph.as_array(f"{self.name}: the input", x, copy=copy)
        return graph.move(array, self._device, self._dtype)

    def _call_with_extras(self, inputs: list[Array], **options: Any) -> Any:
        graph.note(functools.partial(setattr, self._site, "input_shape", inputs[0].shape))
        y, padded = self._call(*inputs, **options), [x for x in inputs if x.lengths is not None]
        if padded:
            takes_steps = not self.has_setup or self._takes_steps(self._in_shapes[0])
            _shapes.check_padding(self.name, type(self).__name__, padded, takes_steps)
            y = graph.map_arrays(lambda output: _shapes.carrying_lengths(output, padded[0]), y)
        self._site.output_shapes = [item.shape for item in y] if self._many_outputs else [y.shape]
        return y if self._many_outputs else self._with_extras(y)

    def _with_extras(self, y: Array) -> Array:
        if self._extra.drop_rate and graph.current().training:
            y = self._drop(y, self._extra.drop_rate)
        if (limit := self._extra.error_clipping_threshold) and y.dtype.kind == "f":
            (y,) = graph.with_gradient([y], [y], lambda dys, _: [ops.clip(dys[0], -limit, limit)])
        return y

    def _drop(self, x: Array, rate: float) -> Array:
        x, shape = graph.move(x, self._device, self._dtype), x.shape or (1,)
        call = self._kernel_calls.get((rate, x.shape)) or self._keep(
            (rate, x.shape), specs.Dropout(shape, rate), x.shape, view=None if x.shape else shape, is_pointwise=True
        )
        return graph.with_lengths(graph.kernel(call, x, graph.draw(self._stream, math.prod(shape[1:])))[0], x.lengths)

    @contextlib.contextmanager
    def _own_engine_and_stream(self) -> Iterator[None]:
        """Within the block, `singa.ops` runs on this layer's engine and draws from its stream."""
        trace = graph.current()
        outer, trace.stream = trace.stream, self._stream
        try:
            with selection.using(self._engine.name):
                yield
        finally:
            trace.stream = outer

    def _keep(self, key: Any, spec: Spec, shape: Shape, **options: Any) -> KernelCall:
        """The call of `spec` on this layer's engine. It is kept under `key` until the layer changes."""
        if len(self._kernel_calls) >= _MOST_KERNEL_CALLS:
            self._kernel_calls.clear()
        call = self._kernel_calls[key] = KernelCall(self._typed(spec), self._engine, self._device, shape, **options)
        return call

    def _typed(self, spec: Spec, *, training: bool = False) -> Spec:
        return dataclasses.replace(spec, dtype=compute.NAMES[self._dtype], training=training)

    def _parameter_arrays(self) -> list[Array]:
        return [graph.from_tensor(own.tensor) for own in self._own[: self._built_in_parameters]]

    def _differentiable(self) -> list[Parameter]:
        return self._own[: self._built_in_parameters]

    def _unsupported_attributes(self) -> tuple[str, ...]:
        return super()._unsupported_attributes() if self._many_outputs else ()

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        spec = self._typical_spec() if self.has_setup or not self._needs_setup else None
        if spec is None:
            return super()._placement()
        resolved = dispatch.look_up(precision.permitting(self._typed(spec, training=True)), self._engine, self._device)
        return resolved.identifier, resolved.notes

    def _changed(self) -> None:
        self._kernel_calls = {}
        super()._changed()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel_calls": {}}
