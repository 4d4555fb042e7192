"""Naming the results of a kernel call, and comparing them with the expected ones."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from singa.engine import Array, Kernel, RowSparse, specs
from singa.testing._compare import PERTURBATION, mismatch
from singa.testing._oracle import Problem, Solution, densified, members, precision_of
from singa.testing._table import entry_of

Results: TypeAlias = dict[str, Any]
"""The arrays that one call returned or wrote, by the names that failure messages use."""

_CONVOLUTIONS = specs.Convolution | specs.ConvTranspose
_PERTURBED_RUNS = 3


class Fault(Exception):
    """A kernel broke the contract."""


def rounding_of(kernel: Kernel[Any]) -> str | None:
    """The precision to which `kernel` says that it rounds, or None if it does not round."""
    if kernel.precision not in specs.PRECISIONS[1:]:
        return None
    if specs.PRECISIONS.index(kernel.precision) > specs.PRECISIONS.index(permitted := precision_of(kernel.spec)):
        raise Fault(f"the kernel rounds to {kernel.precision}, but the spec permits only {permitted}")
    return kernel.precision


def named_outputs(output: Any) -> Results:
    if type(output) in (tuple, list):
        return {f"output {i}": item for i, item in enumerate(output)}
    return {"output": output}


def named_gradients(problem: Problem, gradients: Sequence[Any]) -> Results:
    padded = [*gradients, *[None] * len(problem.arguments)]
    return {f"the gradient of {name}": gradient for name, gradient in zip(problem.arguments, padded, strict=False)}


def named_writes(problem: Problem, arguments: Sequence[Any]) -> Results:
    names = list(problem.arguments)
    return {f"the new {names[i]}": arguments[i] for i in problem.spec.writes if arguments[i] is not None}


class Judge:
    """Compares a kernel's results with the expected results of one problem."""

    def __init__(self, problem: Problem, exact_inputs: bool, rounded_to: str | None = None) -> None:
        self.problem, self.rounded_to = problem, rounded_to
        self._exact_inputs = exact_inputs  # perturbing such inputs would break their ties
        solution = Solution(problem)
        self.differentiable = tuple(gradient is not None for gradient in solution.gradients)
        self.expected = self._results(solution)

    def compare(self, results: Results, context: str = "") -> None:
        """Raise a `Fault` for the first wrong result. In its message, `context` follows the result's name."""
        run = members(self.problem.spec)
        accuracy = entry_of(run[0]).accuracy if len(run) == 1 else "sum"
        any_non_finite = any(isinstance(member, _CONVOLUTIONS | specs.BatchNorm) for member in run)
        for name, actual in results.items():
            if (expected := self.expected[name]) is None:
                continue
            difference = mismatch(
                actual,
                expected,
                accuracy=accuracy,
                sensitivity=functools.partial(self._sensitivity, name),
                excused=self._excused(name, expected),
                any_non_finite=any_non_finite,
                rounded_to=self.rounded_to,
            )
            if difference:
                raise Fault(f"{name}{context}: {difference}")

    def _results(self, solution: Solution) -> Results:
        gradients = [
            densified(gradient, len(argument)) if isinstance(gradient, RowSparse) else gradient
            for gradient, argument in zip(solution.gradients, solution.arguments, strict=False)
        ]
        problem = self.problem
        return (
            named_outputs(solution.output)
            | named_writes(problem, solution.arguments)
            | named_gradients(problem, gradients)
        )

    def _excused(self, name: str, expected: Array) -> Array:
        """A mask of the elements to which a convolution is allowed to spread a non-finite input."""
        run, x = members(self.problem.spec), next(iter(self.problem.arguments.values()))
        if not any(isinstance(member, _CONVOLUTIONS) for member in run) or np.isfinite(x).all():
            return False
        if len(run) == 1 and name in ("the gradient of x", "the gradient of bias"):
            return False
        return ~np.isfinite(x).all((1, 2, 3), keepdims=True) if expected.ndim == 4 else True

    def _sensitivity(self, name: str) -> Array:
        """How far each element of a result moves when the inputs are perturbed by one rounding."""
        changes = [abs(results[name] - self.expected[name]) for results in self._perturbed]
        return functools.reduce(np.maximum, changes, 0.0)

    @functools.cached_property
    def _perturbed(self) -> list[Results]:
        rng, rounding = np.random.default_rng(0), PERTURBATION[self.rounded_to or self.problem.spec.dtype]

        def perturb(array: Array) -> Array:
            return np.asarray(array * (1 + rounding * rng.uniform(-1, 1, array.shape)))

        return [
            self._results(Solution(self.problem, perturb)) for _ in range(0 if self._exact_inputs else _PERTURBED_RUNS)
        ]
