"""Running one kernel through one case."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from singa.engine import Array, DeviceArray, Kernel, RowSparse, specs
from singa.engine.device import HOST
from singa.testing._compare import DISTURBANCE, mismatch
from singa.testing._memory import Placed
from singa.testing._oracle import Problem, Solution, densified, members, on_arrays, precision_of
from singa.testing._table import entry_of

Results: TypeAlias = dict[str, Any]
"""What one call returned or wrote, under the names that failure messages use."""

_DISTURBED_RUNS = 3


class Fault(Exception):
    """A kernel broke the contract."""


def rounding_of(kernel: Kernel[Any]) -> str | None:
    """The precision that `kernel` says that it took, or None if it does not round."""
    if kernel.precision not in specs.PRECISIONS[1:]:
        return None
    if specs.PRECISIONS.index(kernel.precision) > specs.PRECISIONS.index(permitted := precision_of(kernel.spec)):
        raise Fault(f"the kernel rounds to {kernel.precision}, but the spec permits only {permitted}")
    return kernel.precision


def _outputs(output: Any) -> Results:
    return (
        {f"output {i}": item for i, item in enumerate(output)} if type(output) in (tuple, list) else {"output": output}
    )


def _gradients(problem: Problem, gradients: Sequence[Any]) -> Results:
    padded = [*gradients, *[None] * len(problem.arguments)]
    return {f"the gradient of {name}": gradient for name, gradient in zip(problem.arguments, padded, strict=False)}


def _written(problem: Problem, arguments: Sequence[Any]) -> Results:
    names = list(problem.arguments)
    return {f"the new {names[i]}": arguments[i] for i in problem.spec.writes if arguments[i] is not None}


class Judge:
    """Knows the right results of a problem."""

    def __init__(self, problem: Problem, exact_inputs: bool, rounded_to: str | None = None) -> None:
        self.problem, self.rounded_to = problem, rounded_to
        self._exact_inputs = exact_inputs  # disturbing them would break their ties
        solution = Solution(problem)
        self.differentiable = tuple(gradient is not None for gradient in solution.gradients)
        self.expected = self._results(solution)

    def compare(self, results: Results, context: str = "") -> None:
        run = members(self.problem.spec)
        accuracy = entry_of(run[0])[0].accuracy if len(run) == 1 else "sum"
        any_non_finite = any(
            isinstance(member, specs.Convolution | specs.ConvTranspose | specs.BatchNorm) for member in run
        )
        for name, actual in results.items():
            if (expected := self.expected[name]) is not None and (
                difference := mismatch(
                    actual,
                    expected,
                    accuracy=accuracy,
                    sensitivity=functools.partial(self._sensitivity, name),
                    excused=self._excused(name, expected),
                    any_non_finite=any_non_finite,
                    rounded_to=self.rounded_to,
                )
            ):
                raise Fault(f"{name}{context}: {difference}")

    def _results(self, solution: Solution) -> Results:
        gradients = [
            densified(gradient, len(argument)) if isinstance(gradient, RowSparse) else gradient
            for gradient, argument in zip(solution.gradients, solution.arguments, strict=False)
        ]
        problem = self.problem
        return _outputs(solution.output) | _written(problem, solution.arguments) | _gradients(problem, gradients)

    def _excused(self, name: str, expected: Array) -> Array:
        """Where a convolution may have spread a non-finite input."""
        run, x = members(self.problem.spec), next(iter(self.problem.arguments.values()))
        if (
            not any(isinstance(member, specs.Convolution | specs.ConvTranspose) for member in run)
            or np.isfinite(x).all()
        ):
            return False
        if len(run) == 1 and name in ("the gradient of x", "the gradient of bias"):
            return False
        return ~np.isfinite(x).all((1, 2, 3), keepdims=True) if expected.ndim == 4 else True

    def _sensitivity(self, name: str) -> Array:
        changes = [abs(results[name] - self.expected[name]) for results in self._disturbed]
        return functools.reduce(np.maximum, changes, 0.0)

    @functools.cached_property
    def _disturbed(self) -> list[Results]:
        rng, rounding = np.random.default_rng(0), DISTURBANCE[self.rounded_to or self.problem.spec.dtype]

        def disturb(array: Array) -> Array:
            return np.asarray(array * (1 + rounding * rng.uniform(-1, 1, array.shape)))

        return [
            self._results(Solution(self.problem, disturb)) for _ in range(0 if self._exact_inputs else _DISTURBED_RUNS)
        ]


class Attempt:
    """One problem's arguments on the kernel's device, and the calls made with them."""

    def __init__(self, kernel: Kernel[Any], problem: Problem, layout: str) -> None:
        self.kernel, self.problem, self.layout = kernel, problem, layout
        self.placed = {
            name: Placed(value, kernel.device, self._layout_of(index, name), parameter=name in problem.parameters)
            for index, (name, value) in enumerate(problem.arguments.items())
            if isinstance(value, np.ndarray)
        }
        self._writable = [name for index, name in enumerate(problem.arguments) if index in problem.spec.writes]
        self._dy = on_arrays(self._place_gradient, problem.dy)

    def _layout_of(self, index: int, name: str) -> str:
        spec = self.problem.spec
        if name in entry_of(members(spec)[0])[0].row_major:
            return "offset" if self.layout == "offset" else "row-major"
        return "row-major" if index in spec.writes and self.layout in ("broadcast", "read-only") else self.layout

    def _place_gradient(self, dy: Array) -> Array:
        placed = self.placed[f"dy ({len(self.placed)})"] = Placed(dy, self.kernel.device, self.layout)
        return placed.array

    def forward(self) -> None:
        """Leaves the kernel's own arrays in `output` and `saved`, and a copy of what it wrote in `written`."""
        values = self.problem.arguments
        arguments = [self.placed[name].array if name in self.placed else value for name, value in values.items()]
        returned = self.kernel.forward(*arguments)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise Fault(f"forward must return (output, saved), and returned {type(returned).__name__}")
        self.output, self.saved = returned
        to_host = self.kernel.device.to_host
        self.written = {name: to_host(array).copy() for name, array in _written(self.problem, arguments).items()}

    def backward(self, wanted: tuple[bool, ...]) -> Results:
        gradients = self.kernel.backward(self.saved, self._dy, wanted)
        if not isinstance(gradients, tuple | list):
            raise Fault(f"backward must return a tuple of gradients, and returned {type(gradients).__name__}")
        named = _gradients(self.problem, gradients).items()
        return {name: gradient for (name, gradient), is_wanted in zip(named, wanted, strict=True) if is_wanted}

    def finish(self) -> None:
        """Check that only `spec.writes` was written, and undo that."""
        for name, placed in self.placed.items():
            if name in self._writable:
                if placed.surroundings_changed():
                    raise Fault(f"the kernel wrote outside {name}")
            elif placed.changed():
                raise Fault(f"the kernel changed its input {'dy' if name.startswith('dy (') else name}")

    def outputs(self, judge: Judge) -> Results:
        outputs, names = _outputs(self.output), [name for name in judge.expected if name.startswith("output")]
        if list(outputs) != names:
            raise Fault(f"forward must give {len(names)} output(s), and gave {len(outputs)}")
        return self.fetch(outputs, judge) | self.written

    def fetch(self, results: Results, judge: Judge) -> Results:
        """Host copies of the kernel's arrays, once their type, shape and ownership are seen to be right."""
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


def examine(kernel: Kernel[Any], judge: Judge, layout: str, other: Problem | None = None) -> None:
    """Check one call. With `other`, a second problem for the same spec, also check how calls affect each other."""
    call = Attempt(kernel, judge.problem, layout)
    call.forward()
    results = call.outputs(judge)
    judge.compare(results)
    raw = call.backward(judge.differentiable) if judge.differentiable else {}
    gradients = call.fetch(raw, judge)
    judge.compare(gradients)
    _expect_same(results, call.outputs(judge), "was changed by backward")
    call.finish()
    if other is None:
        return

    rival = Attempt(kernel, other, layout)
    rival.forward()
    if judge.differentiable:
        rival.backward(judge.differentiable)
    _expect_same(results | gradients, call.outputs(judge) | call.fetch(raw, judge), "was overwritten by a later call")
    repeatable = all(getattr(member, "prefer", None) != "autotune" for member in members(kernel.spec))
    if judge.differentiable:
        again = call.fetch(call.backward(judge.differentiable), judge)
        judge.compare(again, ", in a second backward that followed another call")
        _expect_same(gradients if repeatable else {}, again, "has other bits in a second backward")
    for wanted in _subsets(judge.differentiable):
        judge.compare(call.fetch(call.backward(wanted), judge), f", with wanted={wanted}")
    call.forward()
    _expect_same(results if repeatable else {}, call.outputs(judge), "has other bits when the call is repeated")
    call.finish()
    _rewrite_parameters(call, rival)


def _expect_same(before: Results, after: Results, complaint: str) -> None:
    for name, array in before.items():
        if array.tobytes() != after[name].tobytes():
            raise Fault(f"{name} {complaint}")


def _subsets(differentiable: tuple[bool, ...]) -> Iterator[tuple[bool, ...]]:
    """Each gradient alone, and all but the first."""
    positions = [index for index, flag in enumerate(differentiable) if flag]
    subsets = [[position] for position in positions] * (len(positions) > 1) + [positions[1:]] * (len(positions) > 2)
    return (tuple(index in subset for index in range(len(differentiable))) for subset in subsets)


def _rewrite_parameters(call: Attempt, rival: Attempt) -> None:
    """Give the rival the first call's parameter arrays, and write its own values into them one at a time."""
    goal, names = rival.problem, rival.problem.parameters
    rival.placed |= {name: call.placed[name] for name in names}
    for name in names:
        rival.placed[name].write(goal.arguments[name])
        current = goal.arguments | {name: rival.placed[name].values for name in names}
        rival.problem = goal if name == names[-1] else dataclasses.replace(goal, arguments=current, dy=None)
        judge = Judge(rival.problem, exact_inputs=False, rounded_to=rounding_of(rival.kernel))
        context = f", after {name} was written (a stale cache?)"
        rival.finish()
        rival.forward()
        judge.compare(rival.outputs(judge), context)
        if judge.differentiable:
            judge.compare(rival.fetch(rival.backward(judge.differentiable), judge), context)
