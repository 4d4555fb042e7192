"""Finding the operations that exporters spell out, and that we have kernels for.

A pattern is a tuple ``(operator, *inputs)``, a list of alternatives, a number for a constant of that value, or a name
that captures a value. A name that starts with '#' captures only a weight, and one with '=' only a value that follows
from constants and shapes. A fused step may decline its inputs' shapes by returning None.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa import ops
from singa.graph import Array
from singa.onnx._operators.arithmetic import log_softmax
from singa.onnx._operators.layers import gemm
from singa.onnx._operators.signature import Known, Operator
from singa.onnx._reading.steps import Graph, Instruction

_COMMUTING = "Add", "Mul"
_HIDING = -1e30  # a score this low has the effect of -inf, and adding to it changes nothing


class Match(NamedTuple):
    captured: dict[str, str]
    steps: tuple[Instruction, ...]

    def attributes(self, kind: str, name: str, default: Any) -> list[Any]:
        return [step.attributes.get(name, default) for step in self.steps if step.kind == kind]


def _product(a: Any, b: Any, c: Any) -> Any:
    return [("Mul", ("Mul", a, b), c), ("Mul", ("Mul", a, c), b), ("Mul", ("Mul", b, c), a)]


def _gelu(cdf: Any) -> Any:
    return _product("x", ("Add", cdf, 1.0), 0.5)


def _square(x: Any) -> Any:
    return [("Pow", x, 2.0), ("Mul", x, x)]


def _normalized(x: Any, axes: str) -> Any:
    root = "Sqrt", ("Add", ("ReduceMean", _square(x), axes), "=epsilon")
    plain = [("Div", x, root), ("Mul", x, [("Reciprocal", root), ("Div", 1.0, root)])]
    return [("Add", ("Mul", plain, "#scale"), "#bias"), ("Mul", plain, "#scale"), plain]


def _optional(kind: str, x: Any, other: str) -> Any:
    return [(kind, x, other), x]


_CUBE = [("Pow", "x", 3.0), ("Mul", "x", _square("x"))]
_ERF = "Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]
_TANH = "Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))
_SHIFTED = "Sub", "x", ("ReduceMax", "x", "=max_axes")
_SCORES: Any = "MatMul", _optional("Mul", "q", "=q_factor"), _optional("Mul", [("Transpose", "k"), "k"], "=k_factor")
_SCORES = [("Div", _SCORES, "=divisor"), ("Mul", _SCORES, "=factor"), _SCORES]
_SCORES = [("Where", "seen", _SCORES, "=filler"), ("Where", "hidden", "=filler", _SCORES), _SCORES]
_SCORES = _optional("Add", _SCORES, "mask")
# The second is what the version converter makes of a Softmax before opset 13.
_WEIGHTS: Any = [("Softmax", _SCORES), ("Reshape", ("Softmax", ("Flatten", _SCORES)), ("Shape", _SCORES))]
_WEIGHTS = [("Where", ("IsNaN", _WEIGHTS), 0.0, _WEIGHTS), _WEIGHTS]


def _norm(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    epsilon: Known,
    axes: Known,
    mean_axes: Known | None,
    *,
    match: Match,
) -> Array | None:
    is_last = all(each.tolist() in ([-1], [x.ndim - 1]) for each in (axes, mean_axes) if each is not None)
    fits = all(each.shape == x.shape[-1:] for each in (scale, bias) if each is not None)
    is_number = epsilon.size == 1 and epsilon.ndim <= x.ndim and epsilon.item() > 0
    if not (
        is_last and fits and is_number and x.dtype.kind == "f" and all(match.attributes("ReduceMean", "keepdims", 1))
    ):
        return None
    if mean_axes is not None:
        return ops.layer_norm(x, scale, bias, epsilon=epsilon.item())
    y = ops.rms_norm(x, scale, epsilon=epsilon.item())
    return y if bias is None else y + bias


def _dense(x: Array, w: Array, bias: Array, *, match: Match) -> Array | None:
    orders = match.attributes("Transpose", "perm", [1, 0])
    return gemm(x, w, bias, transB=len(orders)) if w.ndim == 2 and orders in ([], [[1, 0]]) else None


def _log_softmax(x: Array, axes: Known, max_axes: Known, *, match: Match) -> Array | None:
    keeps_axes = all(match.attributes("ReduceMax", "keepdims", 1) + match.attributes("ReduceSum", "keepdims", 1))
    return (
        log_softmax(x, axis=axes.item()) if keeps_axes and axes.size == 1 and np.array_equal(axes, max_axes) else None
    )


def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    seen: Array | None,
    hidden: Array | None,
    filler: Known | None,
    divisor: Known | None,
    *factors: Known | None,
    match: Match,
) -> Array | None:
    numbers = [each for each in (filler, divisor, *factors) if each is not None]
    is_last = {*match.attributes("Softmax", "axis", -1), *match.attributes("Flatten", "axis", 1)} <= {-1, q.ndim - 1}
    if not (is_last and q.ndim == k.ndim == v.ndim in (3, 4) and q.dtype.kind == "f" and q.size and k.size):
        return None
    (order,) = match.attributes("Transpose", "perm", range(k.ndim)[::-1]) or [range(k.ndim)]
    k = k.transpose(*order[:-2], order[-1], order[-2])
    scores = (*q.shape[:-1], k.shape[-2])
    masks = [each for each in (mask, seen, hidden) if each is not None]
    if k.shape != v.shape or (*q.shape[:-2], q.shape[-1]) != (*k.shape[:-2], k.shape[-1]):
        return None
    if any(each.size != 1 or each.ndim > q.ndim for each in numbers) or not all(_fits(m.shape, scores) for m in masks):
        return None
    if filler is not None:
        if not filler.item() <= _HIDING:
            return None
        hiding = ops.where(seen, 0.0, filler.item()) if hidden is None else ops.where(hidden, filler.item(), 0.0)
        mask = hiding if mask is None else hiding + mask
    scale = math.prod([each.item() for each in factors if each is not None]) / (
        1 if divisor is None else divisor.item()
    )
    if q.ndim == 3:
        return ops.attention(q[None], k[None], v[None], mask=mask, scale=scale).reshape(q.shape)
    return ops.attention(q, k, v, mask=mask, scale=scale)


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


class Pattern(NamedTuple):
    kind: str
    pattern: Any
    inputs: str
    """The captured values that `function` takes. It gets None for one that the match lacks."""
    function: Callable[..., Array | None]


_NORM_INPUTS = "x #scale #bias =epsilon =axes =mean_axes"
_FUSIONS = [
    Pattern(
        "attention",
        ("MatMul", _WEIGHTS, "v"),
        "q k v mask seen hidden =filler =divisor =factor =q_factor =k_factor",
        _attention,
    ),
    Pattern("layer norm", _normalized(("Sub", "x", ("ReduceMean", "x", "=mean_axes")), "=axes"), _NORM_INPUTS, _norm),
    Pattern("RMS norm", _normalized("x", "=axes"), _NORM_INPUTS, _norm),
    Pattern("GELU", _gelu(_ERF), "x", lambda x, *, match: ops.gelu(x)),
    Pattern("GELU", _gelu(_TANH), "x", lambda x, *, match: ops.gelu(x, approximate="tanh")),
    Pattern(
        "log softmax",
        ("Sub", _SHIFTED, ("Log", ("ReduceSum", ("Exp", _SHIFTED), "=axes"))),
        "x =axes =max_axes",
        _log_softmax,
    ),
    Pattern("SiLU", ("Mul", "x", ("Sigmoid", "x")), "x", lambda x, *, match: ops.silu(x)),
    Pattern("dense", ("Add", ("MatMul", "x", [("Transpose", "w"), "w"]), "#bias"), "x w #bias", _dense),
]


def fused(graph: Graph, static: set[str]) -> list[Instruction]:
    """The graph's steps, with each match as one. `static` has the values that follow from constants and shapes."""
    matcher, steps, absorbed = _Matcher(graph, static), [], set[Instruction]()
    for step in reversed(graph.steps):  # from the end, so that the longest form is found
        if step in absorbed:
            continue
        fusion, match = matcher.first_at(step)
        if fusion and match:
            absorbed.update(match.steps)
            inputs = [match.captured.get(name, "") for name in fusion.inputs.split()]
            parts = sorted(match.steps, key=matcher.places.__getitem__)
            step = Instruction(
                fusion.kind, step.name, Operator(fusion.function), inputs, step.outputs, {"match": match}, parts
            )
        steps.append(step)
    return steps[::-1]


class _Matcher:
    def __init__(self, graph: Graph, static: set[str]) -> None:
        self._graph, self._static = graph, static
        self._makers = {step.outputs[0]: step for step in graph.steps}
        self._readers = Counter([*graph.outputs, *(name for step in graph.steps for name in step.inputs)])
        self.places = {step: place for place, step in enumerate(graph.steps)}

    def first_at(self, last: Instruction) -> tuple[Pattern | None, Match | None]:
        """A match that ends in `last`, and whose inner values nothing else reads."""
        for fusion in _FUSIONS if last.outputs[0] not in self._static else ():
            for match in self._matches(fusion.pattern, last.outputs[0], Match({}, ())):
                inner = [step.outputs[0] for step in match.steps if step is not last]
                reads = Counter(name for step in match.steps for name in step.inputs)
                is_closed = all(reads[name] == self._readers[name] for name in inner)
                kinds = [step.kind for step in match.steps]
                if is_closed and set(inner).isdisjoint(match.captured.values()) and kinds.count("Transpose") < 2:
                    return fusion, match
        return None, None

    def _matches(self, pattern: Any, value: str, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, list):
            for alternative in pattern:
                yield from self._matches(alternative, value, so_far)
        elif isinstance(pattern, float):
            constant = self._graph.constants.get(value)
            if (
                constant is not None
                and constant.shape in ((), (1,))
                and math.isclose(constant.item(), pattern, rel_tol=1e-6)
            ):
                yield so_far
        elif isinstance(pattern, str):
            among = {"#": self._graph.weights, "=": self._static}.get(pattern[0], (value,))
            if value and value in among and so_far.captured.get(pattern, value) == value:
                yield so_far._replace(captured=so_far.captured | {pattern: value})
        elif (step := self._makers.get(value)) and step.kind == pattern[0] and len(step.inputs) == len(pattern) - 1:
            so_far = so_far if step in so_far.steps else so_far._replace(steps=(*so_far.steps, step))
            for inputs in [step.inputs, step.inputs[::-1]] if step.kind in _COMMUTING else [step.inputs]:
                yield from self._all(pattern[1:], inputs, so_far)

    def _all(self, patterns: Sequence[Any], values: Sequence[str], so_far: Match) -> Iterator[Match]:
        if not patterns:
            yield so_far
            return
        for match in self._matches(patterns[0], values[0], so_far):
            yield from self._all(patterns[1:], values[1:], match)
