"""What the built-in layers share: sample shapes, the checks of their inputs, and their `layer_attr`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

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
    """The base of built-in layers. A subclass implements `_formula`, and may override the methods after it.

    Its constructor calls this one without a shape, checks its own arguments, and ends with `_set_up_if_given`.
    """

    _is_built_in: ClassVar = True
    _many_inputs: ClassVar = False
    _many_outputs: ClassVar = False
    _needs_setup: ClassVar = True
    """False if `forward` works before `setup`."""
    _reads_ids: ClassVar = False
    """A sample of one axis may be a sequence of ids, and not a vector of features."""
    _stepwise = False
    """The layer treats all steps of a sequence alike, so it takes any number of them and passes their lengths on."""
    _channel_axes: tuple[int, ...] = ()
    """For a layer that takes images of any height and width: the axes of a sample that may hold the channels."""

    _in_shapes: Sequence[SampleShape] = ()
    _built_in_parameters = 0
    """How many of the parameters the formula uses. A user's subclass may add more after them."""

    def __init__(
        self, name: str, input_sample_shape: Any = None, *, layer_attr: ExtraLayerAttribute | None = None
    ) -> None:
        self._kernel_calls: dict[Any, KernelCall] = {}
        super().__init__(name, layer_attr=layer_attr)
        self.conf.type = f"{self._engine.name}_{self._kind}"
        self._set_up_if_given(input_sample_shape)

    def _set_up_if_given(self, input_sample_shape: Any) -> None:
        if input_sample_shape is not None:
            self.setup(input_sample_shape)

    # To override

    def _formula(self, *inputs: Any, **options: Any) -> Any:
        """The output, for batches that are Arrays of the layer's dtype and on its device."""
        raise NotImplementedError

    def _output_shape(self, *samples: SampleShape) -> Any:
        """The sample shape of the output, or a list of them. Raises if the inputs do not suit the layer."""
        return samples[0]

    def _create_parameters(self, sample: SampleShape) -> None:
        """Call `_allocate` for each declared parameter."""

    def _typical_spec(self) -> Spec | None:
        """The spec of a training forward, from which `identifier` finds the kernel. None if the layer has no kernel."""
        return None

    def _takes_steps(self, sample: SampleShape) -> bool:
        """Whether the layer is stepwise for samples of that shape."""
        return self._stepwise

    # Shapes

    def caffe_layer(self) -> None:
        """Do nothing, since this is a built-in layer already."""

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
        self._built_in_parameters = len(self._own)
        self._in_shapes, self._out_shape, self.has_setup = samples, output, True

    def get_output_sample_shape(self) -> Any:
        self._require_setup()
        return copy.copy(self._out_shape)

    def _is_resized(self, given: Shape, sample: SampleShape) -> bool:
        """Whether `given` is an image that differs from `sample` only in a height and width that may vary."""
        axes = self._channel_axes or (_shapes.EITHER_END if self._stepwise else ())
        return len(given) == len(sample) == 3 and any(given[axis] == sample[axis] for axis in axes)

    def _batch_shapes(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        """Check the shapes of `forward`'s inputs. Return them with a batch axis, and whether one had to be added."""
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

    def _record_call(self, *inputs: Any, **options: Any) -> Any:
        if options:
            raise ArgumentTypeError(f"{self.name}: a {type(self).__name__} layer takes no {', '.join(options)}.")
        arrays = self._checked_inputs(inputs[0] if len(inputs) == 1 else inputs, copy=True)
        self._set_up_from(arrays)
        return self._record_batch(arrays)

    def _forward_inputs(self, x: Any) -> Any:
        if self._needs_setup:
            self._require_setup()
        # In training the input is copied, because the caller may write to it before `backward`.
        inputs = self._checked_inputs(x, copy=bool(graph.current().training))
        arrays = [graph.reshape(item, item.shape or (1,)) for item in inputs]
        return arrays if self._many_inputs else arrays[0]

    def _record_forward(self, x: Any) -> Any:
        """Unlike a call, `forward` checks against the sample shapes, and takes one sample with no batch axis."""
        arrays = x if self._many_inputs else [x]
        has_lengths = any(item.lengths is not None for item in arrays)
        shapes, single = self._batch_shapes([item.shape for item in arrays], has_lengths)
        y = self._record_batch(list(map(graph.reshape, arrays, shapes)))
        return graph.map_arrays(_shapes.without_batch_axis, y) if single else y

    def _checked_inputs(self, x: Any, *, copy: bool) -> list[Array]:
        items = x if isinstance(x, list | tuple) else (x,)
        if not items or (len(items) > 1 and not self._many_inputs):
            expected = "a list of tensors" if self._many_inputs else "one Tensor or NumPy array"
            raise ArgumentTypeError(f"{self.name}: the input must be {expected}, got a list of {len(items)}.")
        arrays = [self._as_input(item, copy) for item in items]
        if any(0 in item.shape for item in arrays):
            shapes = ", ".join(str(item.shape) for item in arrays)
            raise ShapeError(f"{self.name}: an input is empty; the shapes are {shapes}.")
        return arrays

    def _as_input(self, x: Any, copy: bool) -> Array:
        array = x if isinstance(x, Array) else graph.as_array(f"{self.name}: the input", x, copy=copy)
        return graph.move(array, self._device, self._dtype)

    def _record_batch(self, inputs: list[Array], **options: Any) -> Any:
        """Record the formula, pass the sequences' lengths on, and apply the `layer_attr`."""
        graph.on_replay(functools.partial(setattr, self._site, "input_shape", inputs[0].shape))
        y, padded = self._formula(*inputs, **options), [x for x in inputs if x.lengths is not None]
        if padded:
            takes_steps = not self.has_setup or self._takes_steps(self._in_shapes[0])
            _shapes.check_padding(self.name, type(self).__name__, padded, takes_steps)
            y = graph.map_arrays(lambda output: _shapes.carrying_lengths(output, padded[0]), y)
        self._site.output_shapes = [item.shape for item in y] if self._many_outputs else [y.shape]
        return y if self._many_outputs else self._apply_layer_attr(y)

    def _apply_layer_attr(self, y: Array) -> Array:
        if self._layer_attr.drop_rate and graph.current().training:
            y = self._apply_dropout(y, self._layer_attr.drop_rate)
        if (limit := self._layer_attr.error_clipping_threshold) and y.dtype.kind == "f":
            (y,) = graph.with_gradient([y], [y], lambda dys, _: [ops.clip(dys[0], -limit, limit)])
        return y

    def _apply_dropout(self, x: Array, rate: float) -> Array:
        x, shape = graph.move(x, self._device, self._dtype), x.shape or (1,)
        key, view = (rate, x.shape), None if x.shape else shape
        call = self._kernel_calls.get(key) or self._cache_kernel_call(
            key, specs.Dropout(shape, rate), x.shape, view=view, is_pointwise=True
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

    def _cache_kernel_call(self, key: Any, spec: Spec, shape: Shape, **options: Any) -> KernelCall:
        """Make the call of `spec` on this layer's engine, and cache it under `key` until the layer changes."""
        if len(self._kernel_calls) >= _MOST_KERNEL_CALLS:
            self._kernel_calls.clear()
        spec = self._completed_spec(spec)
        call = self._kernel_calls[key] = KernelCall(spec, self._engine, self._device, shape, **options)
        return call

    def _completed_spec(self, spec: Spec, *, training: bool = False) -> Spec:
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
        spec = precision.with_precision(self._completed_spec(spec, training=True))
        resolved = dispatch.look_up(spec, self._engine, self._device)
        return resolved.identifier, resolved.notes

    def _invalidate(self) -> None:
        self._kernel_calls = {}
        super()._invalidate()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel_calls": {}}
