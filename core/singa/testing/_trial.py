"""Running one kernel through one case."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from singa.engine import Array, DeviceArray, Kernel, RowSparse, specs
from singa.engine.device import HOST
from singa.testing._judge import Fault, Judge, Results, named_gradients, named_outputs, named_writes, rounding_of
from singa.testing._memory import PlacedArray
from singa.testing._oracle import Problem, densified, map_floating, members
from singa.testing._table import entry_of


class KernelCall:
    """One problem's arguments, placed on the kernel's device, and the passes that run on them."""

    def __init__(self, kernel: Kernel[Any], problem: Problem, layout: str) -> None:
        self.kernel, self.problem, self.layout = kernel, problem, layout
        self.placed = {
            name: PlacedArray(value, kernel.device, self._layout_of(index, name), parameter=name in problem.parameters)
            for index, (name, value) in enumerate(problem.arguments.items())
            if isinstance(value, np.ndarray)
        }
        self._writable = [name for index, name in enumerate(problem.arguments) if index in problem.spec.writes]
        self._dy = map_floating(self._place_gradient, problem.dy)

    def _layout_of(self, index: int, name: str) -> str:
        spec = self.problem.spec
        if name in entry_of(members(spec)[0]).row_major:
            return "offset" if self.layout == "offset" else "row-major"
        return "row-major" if index in spec.writes and self.layout in ("broadcast", "read-only") else self.layout

    def _place_gradient(self, dy: Array) -> Array:
        placed = self.placed[f"dy ({len(self.placed)})"] = PlacedArray(dy, self.kernel.device, self.layout)
        return placed.array

    def forward(self) -> None:
        """Run the forward pass. This sets `output` and `saved`, and `written` to host copies of what it wrote."""
        values = self.problem.arguments
        arguments = [self.placed[name].array if name in self.placed else value for name, value in values.items()]
        returned = self.kernel.forward(*arguments)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise Fault(f"forward must return (output, saved), and returned {type(returned).__name__}")
        self.output, self.saved = returned
        to_host = self.kernel.device.to_host
        self.written = {name: to_host(array).copy() for name, array in named_writes(self.problem, arguments).items()}

    def backward(self, wanted: tuple[bool, ...]) -> Results:
        """Run the backward pass, and return the kernel's own arrays for the wanted gradients."""
        gradients = self.kernel.backward(self.saved, self._dy, wanted)
        if not isinstance(gradients, tuple | list):
            raise Fault(f"backward must return a tuple of gradients, and returned {type(gradients).__name__}")
        named = named_gradients(self.problem, gradients).items()
        return {name: gradient for (name, gradient), is_wanted in zip(named, wanted, strict=True) if is_wanted}

    def check_writes(self) -> None:
        """Check that the kernel wrote only to the arguments in `spec.writes`, and restore their values."""
        for name, placed in self.placed.items():
            if name in self._writable:
                if placed.surroundings_changed():
                    raise Fault(f"the kernel wrote outside {name}")
            elif placed.changed():
                raise Fault(f"the kernel changed its input {'dy' if name.startswith('dy (') else name}")

    def outputs(self, judge: Judge) -> Results:
        """Host copies of the outputs and the written arguments of the last forward pass."""
        outputs, names = named_outputs(self.output), [name for name in judge.expected if name.startswith("output")]
        if list(outputs) != names:
            raise Fault(f"forward must give {len(names)} output(s), and gave {len(outputs)}")
        return self.fetch(outputs, judge) | self.written

    def fetch(self, results: Results, judge: Judge) -> Results:
        """Check the type, shape and ownership of the kernel's arrays, and return host copies of them."""
        fetched = {}
        for name, array in results.items():
            expected = judge.expected[name]
            if expected is None:
                if array is not None:
                    raise Fault(f"{name} must be None")
            elif isinstance(array, RowSparse):
                if not isinstance(array.rows, np.ndarray) or array.rows.dtype != np.int32:
                    raise Fault(f"the rows of {name} must be an int32 NumPy array")
                values = self._to_host(name, array.values, (len(array.rows), *expected.shape[1:]))
                fetched[name] = densified(RowSparse(array.rows, values), len(expected))
            else:
                fetched[name] = self._to_host(name, array, expected.shape)
                self._check_ownership(name, array)
        return fetched

    def _to_host(self, name: str, array: Any, shape: specs.Shape) -> Array:
        device, spec = self.kernel.device, self.problem.spec
        array_type = np.ndarray if device is HOST else DeviceArray
        if not isinstance(array, array_type):
            raise Fault(f"{name} must be a {array_type.__name__}, and is {type(array).__name__}")
        found: Array = array
        if (found.shape, found.dtype) != (shape, spec.dtype):
            raise Fault(f"{name} must be {spec.dtype} of shape {shape}, and is {found.dtype} of shape {found.shape}")
        if isinstance(spec, specs.Transpose) and device is HOST and not found.flags.c_contiguous:
            raise Fault(f"{name} must be row-major")
        return device.to_host(array).copy()

    def _check_ownership(self, name: str, array: Array) -> None:
        if name.startswith("output") or name.removeprefix("the gradient of ") in self.problem.parameters:
            for other in (placed.array for placed in self.placed.values() if placed.device is self.kernel.device):
                if np.may_share_memory(array, other) if self.kernel.device is HOST else array.buffer is other.buffer:
                    raise Fault(f"{name} shares memory with an input")


def check_kernel(kernel: Kernel[Any], judge: Judge, layout: str, other: Problem | None = None) -> None:
    """Check one call. With `other`, a second problem for the same spec, also check how calls affect each other."""
    call = KernelCall(kernel, judge.problem, layout)
    call.forward()
    results = call.outputs(judge)
    judge.compare(results)
    returned_gradients = call.backward(judge.differentiable) if judge.differentiable else {}
    gradients = call.fetch(returned_gradients, judge)
    judge.compare(gradients)
    _expect_same(results, call.outputs(judge), "was changed by backward")
    call.check_writes()
    if other is None:
        return

    second = KernelCall(kernel, other, layout)
    second.forward()
    if judge.differentiable:
        second.backward(judge.differentiable)
    after_second = call.outputs(judge) | call.fetch(returned_gradients, judge)
    _expect_same(results | gradients, after_second, "was overwritten by a later call")
    repeatable = all(getattr(member, "prefer", None) != "autotune" for member in members(kernel.spec))
    if judge.differentiable:
        again = call.fetch(call.backward(judge.differentiable), judge)
        judge.compare(again, ", in a second backward that followed another call")
        _expect_same(gradients if repeatable else {}, again, "has other bits in a second backward")
    for wanted in _subsets(judge.differentiable):
        judge.compare(call.fetch(call.backward(wanted), judge), f", with wanted={wanted}")
    call.forward()
    _expect_same(results if repeatable else {}, call.outputs(judge), "has other bits when the call is repeated")
    call.check_writes()
    _check_stale_caches(call, second)


def _expect_same(before: Results, after: Results, symptom: str) -> None:
    for name, array in before.items():
        if array.tobytes() != after[name].tobytes():
            raise Fault(f"{name} {symptom}")


def _subsets(differentiable: tuple[bool, ...]) -> Iterator[tuple[bool, ...]]:
    """Values of `wanted` to try: each gradient alone, and all gradients but the first."""
    positions = [index for index, flag in enumerate(differentiable) if flag]
    subsets = [[position] for position in positions] * (len(positions) > 1) + [positions[1:]] * (len(positions) > 2)
    return (tuple(index in subset for index in range(len(differentiable))) for subset in subsets)


def _check_stale_caches(call: KernelCall, second: KernelCall) -> None:
    """Check that the kernel notices a write to each parameter.

    `second` takes over the parameter arrays of `call`, and writes its own values into them one at a time.
    """
    goal, names = second.problem, second.problem.parameters
    second.placed |= {name: call.placed[name] for name in names}
    for name in names:
        second.placed[name].write(goal.arguments[name])
        current = goal.arguments | {name: second.placed[name].values for name in names}
        second.problem = goal if name == names[-1] else dataclasses.replace(goal, arguments=current, dy=None)
        judge = Judge(second.problem, exact_inputs=False, rounded_to=rounding_of(second.kernel))
        context = f", after {name} was written (a stale cache?)"
        second.check_writes()
        second.forward()
        judge.compare(second.outputs(judge), context)
        if judge.differentiable:
            judge.compare(second.fetch(second.backward(judge.differentiable), judge), context)
