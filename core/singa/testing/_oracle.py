"""The expected results, from the reference engine in float64. A fused run is computed one member at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from singa.engine import Array, Kernel, RowSparse, dispatch, registry
from singa.engine.device import HOST
from singa.engine.specs import PRECISIONS, Composite, Fused, LayerNorm, Product, SoftmaxCrossEntropy, Spec
from singa.testing._formula import Formula
from singa.testing._source import InputSource
from singa.testing._table import Arguments, entry_of

# A kink is a point where the gradient jumps, as relu's does at 0. Within this distance, rounding may cross it.
_KINK_MARGIN = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}


def members(spec: Spec) -> tuple[Spec, ...]:
    """The members of a fused run, or else the spec alone."""
    return spec.members if isinstance(spec, Fused) else (spec,)


def precision_of(spec: Spec) -> str:
    """The coarsest precision that any member of `spec` permits."""
    permitted = (member.precision for member in members(spec) if isinstance(member, Product))
    return max(permitted, key=PRECISIONS.index, default="float32")


def is_floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def map_floating(change: Callable[[Array], Any], value: Any) -> Any:
    """`value`, or a plain tuple of values, with `change` applied to each floating-point array."""
    if type(value) is tuple:
        return tuple(map_floating(change, item) for item in value)
    return change(value) if is_floating(value) else value


def _cast(value: Any, dtype: str) -> Any:
    return map_floating(lambda array: array.astype(dtype, copy=False), value)


@dataclasses.dataclass(frozen=True)
class Problem:
    """The inputs of one kernel call, as host arrays. `parameters` names the arguments that `derived` may cache."""

    spec: Spec
    arguments: Arguments
    parameters: tuple[str, ...]
    dy: Any = None


def draw_arguments(spec: Spec, source: InputSource) -> Problem:
    """A problem with random arguments for `forward`, and no `dy`."""
    arguments: Arguments = {}
    parameters: list[str] = []
    for index, member in enumerate(members(spec)):
        entry = entry_of(member)
        drawn = list(entry.draw_arguments(member, source.ordinary() if index else source).items())
        for name, value in drawn[1:] if index else drawn:
            label = f"{name} (member {index + 1})" if index else name
            arguments[label] = value
            parameters += [label] * (name in entry.parameters and value is not None)
    return Problem(spec, arguments, tuple(parameters))


def draw_problem(spec: Spec, source: InputSource) -> Problem:
    """A problem with random arguments, and with a `dy` if the spec has a backward pass."""
    problem, entry = draw_arguments(spec, source), entry_of(members(spec)[-1])
    arguments = problem.arguments
    if not spec.training or entry.gradient is None:
        return problem
    marked = Solution(problem, mark_kinks=True).output
    if isinstance(spec, Fused) and spec.gives_sum:
        absent = source.rng.integers(4)
        pair = [None if index == absent else source.normal(result.shape) for index, result in enumerate(marked)]
        return dataclasses.replace(problem, dy=tuple(pair))
    dy = entry.gradient(source, arguments, marked)
    if isinstance(spec, Fused) and isinstance(dy, float) and source.rng.integers(2):
        dy = source.normal(marked.shape)  # a scale for each row
    if isinstance(spec, Fused) and is_floating(dy) and np.isnan(marked).any():
        # Zero dy where the output depends on a kink, since either side's gradient would be right there.
        finite_inputs = all(np.isfinite(value).all() for value in arguments.values() if is_floating(value))
        dy[np.isnan(marked) & (finite_inputs or ~np.isnan(Solution(problem).output))] = 0
    return dataclasses.replace(problem, dy=dy)


def _reference(spec: Spec) -> Kernel[Any]:
    if isinstance(spec, Composite):
        return Formula(spec, HOST, registry.REFERENCE)
    return dispatch.kernel_class(registry.installed().find(registry.REFERENCE), spec.kind)(spec, HOST)


class Solution:
    """The expected `output`, written `arguments` and `gradients` of a problem.

    `perturb` is applied to every array that goes into a member. With `mark_kinks`, each member after the first outputs
    NaN where its input is near a kink. That NaN propagates, and so marks all outputs that depend on the kink.
    """

    def __init__(
        self, problem: Problem, perturb: Callable[[Array], Array] = lambda array: array, mark_kinks: bool = False
    ) -> None:
        self._perturb = perturb
        self._tape: list[tuple[Kernel[Any], Any]] = []
        self.arguments = [map_floating(self._prepare, value) for value in problem.arguments.values()]
        self.output, start = self.arguments[0], 1
        for index, member in enumerate(members(problem.spec)):
            dtype = member.dtype if entry_of(member).rounds_each_step else "float64"
            kernel = _reference(dataclasses.replace(member, dtype=dtype, training=problem.spec.training))
            x = self._prepare(self.output) if index else self.output
            first = x.reshape(member.shape) if isinstance(member, LayerNorm) else x
            others = self.arguments[start : start + member.arity - 1]
            output, saved = kernel.forward(*_cast((first, *others), dtype))
            self.output = _cast(output, "float64")
            if mark_kinks and index and (near_kink := entry_of(member).near_kink):
                self.output[near_kink(member, x, self.output, _KINK_MARGIN[precision_of(problem.spec)])] = np.nan
            self._tape.append((kernel, saved))
            start += member.arity - 1
        if isinstance(problem.spec, Fused) and problem.spec.gives_sum:
            self.output = self.output.reshape(x.shape), x
        self.gradients = () if problem.dy is None else self._backward(problem.spec, problem.dy)

    def _prepare(self, array: Array) -> Array:
        return self._perturb(array.astype(np.float64))

    def _backward(self, spec: Spec, dy: Any) -> tuple[Any, ...]:
        last = members(spec)[-1]
        if isinstance(spec, Fused) and spec.gives_sum:
            dy, dsum = (np.zeros_like(self.output[0]) if part is None else part for part in dy)
            dx, *others = self._member_backward(-1, dy.reshape(-1, dy.shape[-1]))
            dx = dx.reshape(dy.shape) + self._prepare(dsum)
        elif isinstance(last, SoftmaxCrossEntropy) and is_floating(dy):
            dx, *others = self._member_backward(-1, 1.0)
            dx = dx * self._prepare(dy)[:, None]
        else:
            dx, *others = self._member_backward(-1, dy)
        for index in reversed(range(len(self._tape) - 1)):
            dx, *others = *self._member_backward(index, dx), *others
        return dx, *others

    def _member_backward(self, index: int, dy: Any) -> list[Any]:
        """A gradient, or None, for each argument of one member."""
        kernel, saved = self._tape[index]
        gradients = kernel.backward(saved, map_floating(self._prepare, dy), (True,) * kernel.spec.arity)
        return [*gradients, *[None] * (kernel.spec.arity - len(gradients))]


def densified(gradient: RowSparse, rows: int) -> Array:
    dense = np.zeros((rows, *gradient.values.shape[1:]), gradient.values.dtype)
    np.add.at(dense, gradient.rows, gradient.values)
    return dense
