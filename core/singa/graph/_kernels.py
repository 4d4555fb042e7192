"""The primitives that call an engine's kernel: its forward pass, and its backward pass."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa.engine import dispatch, precision
from singa.engine.device import Device
from singa.engine.dispatch import Resolved
from singa.engine.kernel import RowSparse, gradients_of, output_and_saved
from singa.engine.plugin import Engine
from singa.engine.specs import Product, Shape, Spec
from singa.errors import EngineError
from singa.graph._value import Data, Primitive, Run, Value
from singa.tensor import compute


@dataclasses.dataclass(eq=False)
class KernelCall(Primitive):
    """A kernel's forward pass. Its outputs are the results, then the arguments that it writes, then what it saves.

    The kernel writes into copies, so that values never change and a step that fails leaves nothing behind.
    """

    spec: Spec
    engine: Engine
    device: Device
    shape: Shape
    """The shape of the result. The kernel may return it in any shape of that size."""
    view: Shape | None = None
    """The shape in which the kernel takes its first input, if that differs from the input's own."""
    more_shapes: tuple[Shape | None, ...] = ()
    """The shapes of further results, if the kernel returns a tuple. None stands for a result that it leaves out."""
    has_backward: bool = True
    """Whether the gradient comes from the kernel's backward pass. Otherwise it comes from a rule."""
    takes_scale: bool = False
    """Whether the kernel is a loss, whose backward pass takes one number in place of `dy`."""
    is_pointwise: bool = False
    """Whether the spec's `shape` may be replaced by any other of that size."""

    def __post_init__(self) -> None:
        self.name, self.writes, self.dtype = self.spec.kind, self.spec.writes, np.dtype(self.spec.dtype)
        self.shapes = [self.shape, *(shape for shape in self.more_shapes if shape is not None)]
        self._by_precision: dict[str, KernelCall] = {}

    @functools.cached_property
    def resolved(self) -> Resolved:
        return dispatch.look_up(self.spec, self.engine, self.device)

    @property
    def key(self) -> object:
        return self

    @functools.cached_property
    def for_training(self) -> KernelCall:
        """The same call, with a kernel that saves what its backward pass needs."""
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, training=True))

    def with_precision(self, name: str | None) -> KernelCall:
        """This call at the precision `name`, by default the current one. Equal requests return the same object."""
        if not isinstance(self.spec, Product):
            return self
        name = name or precision.current()
        if name == self.spec.precision:
            return self
        if name not in self._by_precision:
            self._by_precision[name] = dataclasses.replace(self, spec=precision.with_precision(self.spec, name))
        return self._by_precision[name]

    def bind(self) -> Run:
        if self.resolved.fallback_reasons:
            dispatch.resolve(self.spec, self.engine, self.device)  # it warns of a fallback, or refuses it
        return self.run

    def run(self, *inputs: Any) -> Sequence[Data]:
        arguments: Any = inputs
        if self.view is not None:
            arguments = compute.reshape(inputs[0], self.view, self.device), *inputs[1:]
        if self.writes:
            returned, written = self._forward_on_copies(list(arguments))
        else:
            returned = self.resolved.kernel.forward(*arguments)
        y, saved = output_and_saved(self.resolved.kernel, returned)
        if self.more_shapes:
            outputs = [self.checked("an output", *pair) for pair in zip(y, self.shapes, strict=False)]
            y = y[0]
        else:
            outputs = [self.checked("an output", y, self.shape)]
        if self.writes:
            outputs += written
        if self.spec.training:
            outputs.append((saved, y.shape))
        return outputs

    def _forward_on_copies(self, arguments: list[Any]) -> tuple[tuple[Any, Any], list[Data]]:
        """The kernel's result, and the new values of the arguments that it writes."""
        kernel, device = self.resolved.kernel, self.device
        if kernel.forward_into:
            written = [device.empty(arguments[at].shape, arguments[at].dtype) for at in self.writes]
            return kernel.forward_into(written, *arguments), written
        for at in self.writes:
            arguments[at] = compute.clone(arguments[at], device)
        return kernel.forward(*arguments), [arguments[at] for at in self.writes]

    def checked(self, what: str, result: Any, shape: Shape) -> Data:
        """`result` in `shape`. A plugin's result of a wrong size or dtype is refused before another kernel reads it."""
        found = getattr(result, "shape", None)
        if found == shape and result.dtype == self.dtype:
            return result
        if found is None or result.dtype != self.dtype or result.size != math.prod(shape):
            given = type(result).__name__ if found is None else f"{result.dtype} {found}"
            raise EngineError(
                f"{self.resolved.identifier} returned {what} of {given}, not {self.dtype} {shape}. "
                f"`singa check {self.resolved.engine.name}` tests an engine's kernels."
            )
        return compute.reshape(result, shape, self.device)


class Update(Primitive):
    """Describes an optimizer's kernel to a profile. It is never part of a trace."""

    def __init__(self, resolved: Resolved) -> None:
        self._resolved = resolved

    @property
    def resolved(self) -> Resolved:
        return self._resolved


class KernelGradient(Primitive):
    """A kernel's backward pass. It takes what was saved and the results' gradients, and gives the wanted gradients."""

    def __init__(self, call: KernelCall, inputs: Sequence[Value | None], wanted: Sequence[bool]) -> None:
        self.call, self.name, self.wanted = call, f"the backward pass of {call.name}", tuple(wanted)
        self.targets = [(at, x.shape, x.sparse_gradient) for at, x in enumerate(inputs) if x is not None and wanted[at]]

    @property
    def resolved(self) -> Resolved:
        return self.call.resolved

    def run(self, from_forward: Any, dy: Any, *more: Any) -> Sequence[Data]:
        call, (saved, kernel_shape) = self.call, from_forward
        if call.more_shapes:
            dy = (dy, *more, *[None] * (len(call.more_shapes) - len(more)))
        elif not call.takes_scale and dy.shape != kernel_shape:
            dy = compute.reshape(dy, kernel_shape, call.device)
        kernel = call.resolved.kernel
        found, gradients = gradients_of(kernel, kernel.backward(saved, dy, self.wanted)), []
        for position, shape, sparse in self.targets:
            gradient = found[position] if position < len(found) else None
            if type(gradient) is RowSparse:
                gradients.append(gradient if sparse else compute.scatter(*gradient, shape[0], call.device))
            else:
                what = "a parameter gradient" if position else "an input gradient"
                gradients.append(call.checked(what, gradient, shape))
        return gradients
