"""Recording a kernel's call, or the formula that computes the same result from primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from singa.engine import dispatch, selection, specs
from singa.engine.device import HOST
from singa.errors import EngineError
from singa.graph import _trace
from singa.graph._array import Array, record
from singa.graph._functions import move, reshape
from singa.graph._kernels import KernelCall
from singa.graph._value import Value

Decomposition = Callable[..., Array]
_decompositions: dict[str, tuple[Decomposition, bool]] = {}


def decomposition_of(kind: str, *, composite: bool = False) -> Callable[[Decomposition], Decomposition]:
    """Register ``formula(call, *inputs)``, which computes a kind of kernel from primitives.

    The formula replaces the kernel where a second derivative may be taken. For a `composite` kind, it also replaces a
    kernel that would have to fall back to another device.
    """

    def register(formula: Decomposition) -> Decomposition:
        _decompositions[kind] = formula, composite
        return formula

    return register


def decomposition(spec: specs.Spec) -> Decomposition | None:
    """The formula that is registered for the spec's kind, or that a plugin's spec brings."""
    if spec.kind in _decompositions:
        return _decompositions[spec.kind][0]
    return _plugin_formula if isinstance(spec, specs.Composite) else None


def _plugin_formula(call: KernelCall, x: Array, *parameters: Array | None) -> Array:
    spec = call.spec
    assert isinstance(spec, specs.Composite)
    with selection.using(call.engine.name):
        y = spec.formula(x if call.view is None else reshape(x, call.view), *parameters)
    if not isinstance(y, Array) or y.size != math.prod(call.shape):
        found = f"shape {y.shape}" if isinstance(y, Array) else type(y).__name__
        raise EngineError(f"{type(spec).__name__}.formula must return an ops.Array of shape {call.shape}, got {found}.")
    return reshape(move(y, call.device, call.dtype), call.shape)


def kernel(call: KernelCall, *inputs: Array | None, precision: str | None = None) -> list[Array]:
    """Record a kernel's call. Returns its results, followed by the new values of the arguments that it writes.

    A matrix product runs at `precision`, by default the current one.
    """
    call = call.with_precision(precision)
    if call.has_backward and call.name in _decompositions:
        formula, composite = _decompositions[call.name]
        leaves_device = composite and call.device is not HOST and call.resolved.engine.device_kind != call.device.kind
        if leaves_device or len(_trace.current().watches) > 1:
            return [formula(call, *inputs)]
    elif isinstance(call.spec, specs.Composite) and not _can_use_kernel(call, inputs):
        return [_plugin_formula(call, *inputs)]  # type: ignore[arg-type]
    outputs = [Value(shape, call.dtype, call.device) for shape in call.shapes]
    for position in call.writes:
        outputs.append(Value(inputs[position].shape, call.dtype, call.device))  # type: ignore[union-attr]
    record(call, inputs, outputs)
    return [Array(y) for y in outputs]


def _can_use_kernel(call: KernelCall, inputs: Sequence[Array | None]) -> bool:
    """Whether no second derivative is being taken, and the device has the kernel, with a backward pass if needed."""
    watches = _trace.current().watches
    is_taped = any(x is not None and x._value in watch.values for watch in watches for x in inputs)
    spec = (call.for_training if is_taped else call).spec
    return len(watches) < 2 and dispatch.has_kernel(spec, call.engine, call.device)
