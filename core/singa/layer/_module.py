"""Layers that users write as a forward pass alone."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa import graph
from singa.attr import ParameterAttribute
from singa.errors import ArgumentError, ShapeError
from singa.graph import Array, Parameter
from singa.layer import _parameter, _shapes, _summary
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.layer._traced import TracedLayer
from singa.proto.model_pb2 import ParamSpec
from singa.tensor import Tensor
from singa.tensor.internal import storage_of

# For the calls on zeros that find the output's shape. An axis that differs between the two lengths counts steps.
_TRIAL_BATCH, _TRIAL_STEPS = 2, (7, 8)


class Module(TracedLayer):
    """A layer of your own. Override `call`, and the gradients follow from what it computes.

    The layers in its attributes, lists and dicts are its children. They train, move and save with it, and their
    parameters are named by the path of layer names that leads to them.

    >>> from singa import layer, ops
    >>> class Block(Module):
    ...     def __init__(self, name, width):
    ...         super().__init__(name)
    ...         self.up, self.down = layer.Dense("up", 4 * width), layer.Dense("down", width)
    ...
    ...     def call(self, x):
    ...         return x + self.down(ops.gelu(self.up(x)))
    >>> block = Block("block", 16)
    >>> block(ops.ones((2, 16))).shape, list(block.named_parameters())[:2]
    ((2, 16), ['block/up/weight', 'block/up/bias'])
    """

    _owns_children = True
    _in_shapes: Sequence[SampleShape] = ()
    _out_shape: Any = None
    _in_first_call = False
    """While true, `setup` makes no call on zeros, because a real call is about to set the children up."""

    def call(self, *inputs: Any, **options: Any) -> Any:
        """The outputs. Arrays arrive as `ops.Array`: floating-point ones in the module's dtype and on its device."""
        hint = ". A Module's forward pass is its `call`" if self._has_own_passes() else ""
        raise self._not_overridden(f"call{hint}")

    @property
    def training(self) -> bool:
        """Within `call`, whether this is a training pass."""
        trace = graph.active()
        return bool(trace and trace.training)

    def add_parameter(  # type: ignore[override]
        self, name: str, shape: Sequence[int], specs: SpecDict | None = None, *, attr: ParameterAttribute | None = None
    ) -> Array:
        """Make the parameter ``<module>/<name>``, and return an array that always shows its current values.

        `specs` or `attr` set its initial values. By default a matrix follows Xavier's rule and a vector is 0. Add it in
        `__init__`, or in `setup` if its shape depends on the input's. The shape ``()`` gives ``(1,)``.
        """
        return graph.ParameterArray(super().add_parameter(name, (1,) if shape == () else shape, specs, attr=attr))

    def setup(self, in_shapes: Any) -> None:
        """Set the children up, by a call on zeros. To add parameters for an input's sample shape, override this."""
        if not self.has_setup and not self._in_first_call:
            self._in_shapes, self.has_setup = _shapes.parse_sample_shapes(self.name, in_shapes), True
            self.get_output_sample_shape()

    def get_output_sample_shape(self) -> Any:
        """The output's shape without the batch axis, or a list of them. It is found by a call on zeros."""
        self._require_setup()
        if self._out_shape is None:
            steps = _TRIAL_STEPS if any(None in sample for sample in self._in_shapes) else _TRIAL_STEPS[:1]
            trials = [self._call_on_zeros(count) for count in steps]
            shapes = [
                tuple(a if a == b else None for a, b in zip(first.shape[1:], last.shape[1:], strict=True))
                for first, last in zip(graph.arrays_in(trials[0]), graph.arrays_in(trials[-1]), strict=True)
            ]
            self._out_shape = shapes[0] if isinstance(trials[0], Array) else shapes
        return self._out_shape

    @property
    def param_specs(self) -> list[ParamSpec]:
        """The record of each parameter, in the order of `param_values`."""
        return list(map(_parameter.named_spec, self._parameters()))

    @param_specs.setter
    def param_specs(self, _: list[ParamSpec]) -> None:
        """Ignore `Layer.__init__`'s assignment: the list is computed from the children."""

    def param_names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters()]

    def param_values(self) -> list[Tensor]:
        return [parameter.tensor.copy() for parameter in self._parameters()]

    def summary(self) -> str:
        """A table of the layers within the module: their shapes, and which kernel ran each in its latest call."""
        return _summary.table(_summary.rows(self, self.name, None), self._parameters())

    def save(self, f: str | os.PathLike[str]) -> None:
        """Write the parameters, as `FeedForwardNet.save` does."""
        from singa import _weights

        self._require_parameters()
        _weights.save(self.named_parameters(), f, False)

    def load(self, f: str | os.PathLike[str], *, strict: bool = True) -> list[str]:
        """Read the parameters by name, as `FeedForwardNet.load` does."""
        from singa import _weights

        self._require_parameters()
        return _weights.load(self.named_parameters(), f, False, strict)

    def _lacks_parameters(self) -> bool:
        has_own_setup = type(self).setup is not Module.setup
        return not self.has_setup and (has_own_setup or any(child._lacks_parameters() for _, child in self._children()))

    def _apply(self, *inputs: Any, **options: Any) -> Any:
        if type(self).call is Module.call and "call" not in vars(self):
            self.call()  # raises, even if the subclass has overridden `forward` instead
        return super()._apply(*inputs, **options)

    def _record_call(self, *inputs: Any, **options: Any) -> Any:
        inputs, options = graph.map_arrays(self._as_input, (inputs, options))
        arrays: list[Array] = graph.arrays_in(inputs)
        self._set_up_from(arrays)
        trace = graph.current()
        outer, trace.stream = trace.stream, self._stream
        try:
            y = self.call(*inputs, **options)
        finally:
            trace.stream = outer
        if padded := [x for x in arrays if x.lengths is not None]:
            y = graph.map_arrays(functools.partial(_shapes.carrying_lengths, source=padded[0]), y)
        self._site.output_shapes = [item.shape for item in graph.arrays_in(y)]
        return y

    def _forward_inputs(self, x: Any) -> Any:
        return graph.map_arrays(self._as_input, x)

    def _record_forward(self, x: Any) -> Any:
        y = self._record_call(*x) if isinstance(x, list | tuple) else self._record_call(x)
        return graph.map_arrays(self._as_array, list(y) if isinstance(y, tuple) else y)

    def _as_array(self, x: Any) -> Array:
        return graph.as_array(f"{self.name}: an array", x)

    def _as_input(self, x: Any) -> Array:
        array = self._as_array(x)
        return graph.move(array, self._device, self._dtype) if array.dtype.kind == "f" else array

    def _sample_of(self, x: Array) -> SampleShape:
        return x.shape[1:] if x.lengths is None else (None, *x.shape[2:])

    def _set_up(self, samples: list[SampleShape]) -> None:
        """Call a subclass's `setup`, and leave the children to the call that follows."""
        self._in_shapes, self._in_first_call = samples, True
        try:
            super()._set_up(samples)
        finally:
            self._in_first_call = False

    def _call_on_zeros(self, steps: int) -> Any:
        if not self._in_shapes:
            raise ShapeError(f"{self.name}: its input's shape is not known. Call it once, or call super().setup.")
        zeros = [np.zeros((_TRIAL_BATCH, *(size or steps for size in sample))) for sample in self._in_shapes]
        with graph.using(None), graph.Changes() as changes, np.errstate(all="ignore"):
            y = self(*zeros, training=False)
        changes.undo()
        return y

    def _parameters(self) -> list[Parameter]:
        listed = [own._replace(name=own.spec.name) for own in self._own]
        for prefix, child in self._children():
            listed += [each._replace(name=f"{self.name}/{prefix}{each.name}") for each in child._parameters()]
        first_use = {storage_of(each.tensor): each for each in reversed(listed)}
        found = [each for each in listed if first_use[storage_of(each.tensor)] is each]
        names = [each.name for each in found]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ArgumentError(
                f"{self.name}: two parameters are called {twice!r}. Give each child a name of its own. "
                "To share weights, call one layer twice."
            )
        return found
