"""The life cycle that the built-in layers share: checking inputs, bringing them over, and remembering the call."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from singa._overrides import is_customised
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import dispatch, specs
from singa.engine.kernel import Kernel
from singa.engine.specs import Shape, Spec
from singa.errors import ArgumentTypeError, ShapeError, StateError
from singa.layer import _lengths, _shapes
from singa.layer._base import Layer, is_training
from singa.layer._shapes import SampleShape
from singa.tensor import Tensor, _arrays
from singa.tensor._tensor import as_tensor, empty_tensor, wrap

Gradients = tuple[Sequence[Tensor | None], Sequence[Tensor | None]]
"""Those of a layer's inputs, and those of its parameters."""

_MOST_PLANS = 256
_HISTORY_BYTES = 16 << 20


@dataclass(slots=True)
class Call:
    """What `backward` needs from one training forward."""

    saved: Any
    input_shapes: list[Shape]
    """As the caller gave them."""
    output_shapes: list[Shape]
    """With a batch axis."""
    single: bool
    """The caller gave one sample, with no batch axis."""
    dropout: Any = None


class StandardLayer(Layer):
    """Subclasses give `_output_shape`, `_forward` and `_backward`. Those see checked batches on the layer's device."""

    _kind: str = ""
    _many_inputs: ClassVar = False
    _many_outputs: ClassVar = False
    _stepwise = False
    """It treats each step of a sequence alike. So it takes any number of steps, and passes their lengths on."""
    _nests: ClassVar = False
    """Several training forwards may be followed by as many backwards, in reverse order."""
    _needs_setup: ClassVar = True

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _in_shapes: Sequence[SampleShape] = ()
    _last_shape: Shape | None = None
    _built_in_parameters = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Keep the constructor's arguments, from which a checkpoint describes the layer."""
        layer = super().__new__(cls)
        arguments = tuple(map(_snapshot, args)), {key: _snapshot(value) for key, value in kwargs.items()}
        vars(layer).update(_arguments=arguments, _plans={}, _calls=[])
        return layer

    def __init__(self, name: str, layer_attr: ExtraLayerAttribute | None = None) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._plans: dict[Any, Any] = {}
        self._calls: list[Call] = []
        self._unanswered = 0  # how many training forwards have had no backward pass yet
        self.conf.type = f"{self._engine.name}_{self._kind}"

    def _start(self, input_sample_shape: Any) -> None:
        """End the constructor."""
        if input_sample_shape is not None:
            self.setup(input_sample_shape)

    # To override

    def _output_shape(self, *samples: SampleShape) -> Any:
        """The sample shape of the output, or a list of them. Raises if the inputs do not suit the layer."""
        return samples[0]

    def _create_parameters(self, sample: SampleShape) -> None:
        """Call `_allocate` for each declared parameter."""

    def _forward(self, inputs: list[Tensor], training: bool, keep: bool) -> tuple[list[Tensor], Any]:
        """``(outputs, saved)``. `keep` says whether `_backward` may follow."""
        raise NotImplementedError

    def _backward(self, saved: Any, dys: list[Tensor], want_dx: bool, wanted: Sequence[bool]) -> Gradients:
        """`wanted` has a bool for each parameter."""
        raise NotImplementedError

    def _plain_spec(self, shape: Shape, count: int, training: bool, keep: bool) -> Spec | None:
        """For `count` inputs of that shape, the kernel that a net may call in the layer's place, if there is one."""
        return None

    def _typical_spec(self) -> Spec | None:
        """The operation of a training forward, by which `identifier` finds what runs. None if there is no kernel."""
        return None

    def _is_view(self, shape: Shape, training: bool) -> bool:
        """Whether the layer only hands on each sample, perhaps in another shape."""
        return False

    # The public life cycle

    def setup(self, in_shapes: Any) -> None:
        if self.has_setup:
            return
        samples = _shapes.parse(self.name, in_shapes)
        if len(samples) > 1 and not self._many_inputs:
            raise ShapeError(f"{self.name}: a {type(self).__name__} layer takes one input, got {len(samples)}.")
        if any(None in sample for sample in samples) and not self._takes_steps(samples[0]):
            raise ShapeError(f"{self.name}: a {type(self).__name__} layer needs a fixed shape, got {in_shapes}.")
        output = self._output_shape(*samples)
        self._values = []  # of an attempt that ran out of memory
        self._create_parameters(samples[0])
        self._built_in_parameters = len(self._values)  # a subclass may add more, for its own use
        self._in_shapes, self._out_shape, self.has_setup = samples, output, True

    def get_output_sample_shape(self) -> Any:
        self._require_setup()
        return copy.copy(self._out_shape)

    def forward(self, flag: bool | int, x: Any) -> Any:
        training = is_training(flag)
        y, call = self._run(x, training, training)
        if training:
            self._remember(call)
        return y

    def backward(self, flag: bool | int, dy: Any) -> tuple[Any, list[Tensor]]:
        is_training(flag)
        if not self._calls:
            cause = "was too long ago" if self._unanswered else "is missing"
            raise StateError(f"{self.name}: backward needs an earlier forward in training mode, and that {cause}.")
        result = self._run_backward(self._calls[-1], dy, True, [not spec.is_static for spec in self.param_specs])
        if self._unanswered > 1:
            self._calls.pop()
        self._unanswered = max(self._unanswered - 1, 0)
        return result

    # The same with explicit state, which is how nets call it

    def _run(self, x: Any, training: bool, keep: bool) -> tuple[Any, Any]:
        if not self.has_setup and self._needs_setup:
            self._require_setup()
        inputs = [self._bring(item) for item in self._items("input", x, self._many_inputs)]
        given = [item._shape for item in inputs]
        has_lengths = any(item._lengths is not None for item in inputs)
        key = *given, has_lengths
        shapes, single = self._plans.get(key) or self._plan(key, self._batched(given, has_lengths))
        if shapes != given:
            inputs = [item._reshaped(shape) for item, shape in zip(inputs, shapes, strict=True)]
        if has_lengths:
            self._check_padding(inputs)
        outputs, saved = self._forward(inputs, training, keep)
        if has_lengths:
            outputs = [_lengths.carried(output, inputs) for output in outputs]
        call = None
        if keep:
            call = Call(saved, given, [output._shape for output in outputs], single)
            for tensor in inputs + outputs:
                tensor._storage.borrowed = not tensor._storage.exported
        if self._extra.drop_rate and training:
            outputs[0], dropout = self._drop(outputs[0], self._extra.drop_rate, keep)
            if call:
                call.dropout = dropout
        if single:
            outputs = [without_batch_axis(output) for output in outputs]
        return (outputs if self._many_outputs else outputs[0]), call

    def _run_backward(self, call: Any, dy: Any, want_dx: bool, wanted: Sequence[bool]) -> tuple[Any, list[Tensor]]:
        items = self._items("gradient", dy, self._many_outputs)
        if len(items) != len(call.output_shapes):
            raise ShapeError(f"{self.name}: expected {len(call.output_shapes)} gradients, got {len(items)}.")
        dys = [self._gradient(item, shape, call.single) for item, shape in zip(items, call.output_shapes, strict=True)]
        dys[0] = self._undo_extras(dys[0], call.dropout)
        found, gradients = self._backward(call.saved, dys, want_dx, wanted)
        dxs = [
            empty_tensor() if dx is None else dx if dx._shape == shape else dx._reshaped(shape)
            for dx, shape in zip(found, call.input_shapes, strict=True)
        ]
        return (dxs if self._many_inputs else dxs[0]), [empty_tensor() if g is None else g for g in gradients]

    # Inputs

    def _items(self, what: str, given: Any, many: bool) -> Sequence[Any]:
        items = given if isinstance(given, list | tuple) else (given,)
        if not items or (len(items) > 1 and not many):
            expected = "a list of tensors" if many else "one Tensor or NumPy array"
            raise ArgumentTypeError(f"{self.name}: the {what} must be {expected}, got a list of {len(items)}.")
        return items

    def _bring(self, value: Any, what: str = "input") -> Tensor:
        """`value` as a tensor with the layer's device and dtype."""
        tensor = value if isinstance(value, Tensor) else as_tensor(f"{self.name}: the {what}", value, self._dtype)
        storage = tensor._storage
        if storage.device is self._device and storage.array.dtype == self._dtype:
            return tensor
        return tensor._like(tensor._on(self._device, self._dtype), self._device)

    def _gradient(self, value: Any, shape: Shape, single: bool = False) -> Tensor:
        dy = self._bring(value, "gradient")
        if dy._shape == shape:
            return dy
        if single and (1, *dy._shape) == shape:
            return dy._reshaped(shape)
        expected = shape[1:] if single else shape
        raise ShapeError(f"{self.name}: the gradient must have the output's shape {expected}, got {dy._shape}.")

    def _check_padding(self, inputs: list[Tensor]) -> None:
        if not self.has_setup or self._takes_steps(self._in_shapes[0]):
            _lengths.common(self.name, inputs)
        elif any(x._lengths is not None and x._lengths.min() < x._shape[1] for x in inputs):
            message = f"{self.name}: {type(self).__name__} ignores lengths, and takes the padding for data."
            warnings.warn(message, stacklevel=1)

    def _takes_steps(self, sample: SampleShape) -> bool:
        return self._stepwise

    def _batched(self, given: Sequence[Any], has_lengths: bool) -> tuple[list[Shape], bool]:
        """The inputs' shapes with a batch axis, and whether they came without one. Raises if they do not fit."""
        if any(not shape or 0 in shape for shape in given):
            raise ShapeError(f"{self.name}: an input is empty; the shapes are {', '.join(map(str, given))}.")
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
                accepted = (None, *sample[1:]) if len(sample) > 1 or self._reads_ids() else sample
            if not _shapes.fits(shape[1:], accepted):
                raise _shapes.mismatch(self.name, original, sample)
        return shapes, single

    def _reads_ids(self) -> bool:
        """Whether a sample of one axis may be a sequence of ids, and not a vector of features."""
        return False

    # What happens around the layer

    def _unsupported_attributes(self) -> tuple[str, ...]:
        return super()._unsupported_attributes() if self._many_outputs else ()

    def _drop(self, y: Tensor, rate: float, keep: bool) -> tuple[Tensor, Any]:
        kernel = self._kernel(specs.Dropout(y._shape, rate, dtype=_arrays.NAMES[self._dtype], training=keep))
        dropped, saved = kernel.forward(
            y._on(self._device, self._dtype), self._stream.next_draw(y.size() // y._shape[0])
        )
        return wrap(dropped, self._device, y._lengths), (kernel, saved)

    def _undrop(self, dy: Tensor, dropout: Any) -> Tensor:
        kernel, saved = dropout
        return wrap(kernel.backward(saved, dy._on(self._device, self._dtype), (True, False))[0], self._device)

    def _undo_extras(self, dy: Tensor, dropout: Any) -> Tensor:
        if limit := self._extra.error_clipping_threshold:
            dy = dy._unary("clamp", -limit, limit)
        return self._undrop(dy, dropout) if dropout else dy

    # Kernels, plans and memory

    def _kernel(self, spec: Spec) -> Kernel[Any]:
        kernel: Kernel[Any] = self._plans.get(spec) or self._plan(
            spec, dispatch.resolve(spec, self._engine, self._device).kernel
        )
        return kernel

    def _plan(self, key: Any, plan: Any) -> Any:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan

    def _remember(self, call: Call) -> None:
        if self._nests and self._unanswered:
            # A loop may run training forwards and never go back, so the history is bounded.
            room = _HISTORY_BYTES // max(math.prod(call.output_shapes[0]) * self._dtype.itemsize, 4096)
            self._calls, self._unanswered = [*self._calls[-max(room, 1) :], call], self._unanswered + 1
        else:
            self._calls, self._unanswered = [call], 1

    def _placement(self) -> tuple[str, tuple[str, ...]]:
        spec = self._typical_spec() if self.has_setup or not self._needs_setup else None
        if spec is None:
            return f"{self._engine.name}_{self._kind}", ()
        resolved = dispatch.look_up(spec, self._engine, self._device)
        return resolved.identifier, resolved.passed_over

    def _changed(self) -> None:
        self._plans = {}
        super()._changed()

    def _move(self, device: Any, dtype: Any) -> None:
        if device is not self._device or dtype != self._dtype:
            self._calls, self._unanswered = [], 0
        super()._move(device, dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        changed = not name.startswith("_") and self._is_new_setting(name, value)
        super().__setattr__(name, value)
        if changed:
            self._changed()

    def _is_new_setting(self, name: str, value: Any) -> bool:
        """Settings such as a dropout rate may be changed between steps, and so may the methods that a net skips."""
        if name in ("forward", "backward"):
            return True
        old = vars(self).get(name, value)
        return old is not value and name != "has_setup" and any(isinstance(v, Real | np.bool_) for v in (old, value))

    def __getstate__(self) -> dict[str, Any]:
        """Copies leave out kernels and saved activations, which belong to one process and one call."""
        return vars(self) | {"_plans": {}, "_calls": [], "_unanswered": 0}


def runs_directly(layer: Layer) -> bool:
    """Whether a net may call `_run` and `_run_backward`, because nobody has replaced the public methods."""
    return isinstance(layer, StandardLayer) and not is_customised(layer, StandardLayer, "forward", "backward")


def _snapshot(argument: Any) -> Any:
    mutable = isinstance(argument, dict | list | ParameterAttribute | ExtraLayerAttribute)
    return copy.copy(argument) if mutable else argument


def without_batch_axis(output: Tensor) -> Tensor:
    return output._reshaped(output._shape[1:]) if len(output._shape) > 1 and output._shape[0] == 1 else output
