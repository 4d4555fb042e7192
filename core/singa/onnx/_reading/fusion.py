"""Fusing the runs of nodes that exporters write for one operation, such as a layer norm, so that its kernel runs.

A pattern is one of these:

- a tuple ``(operator, *inputs)``, whose inputs are patterns
- a list of alternative patterns
- a float, for a constant of that value
- a name, which captures a value. '#name' captures only a weight, and '=name' only a value that depends on nothing
  but constants and shapes

The function for a pattern may decline its inputs' shapes by returning None. Then the original nodes run.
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
from singa.onnx._operators.signature import OnHost, Operator
from singa.onnx._reading.nodes import ImportedGraph, ImportedNode

_COMMUTING = "Add", "Mul"
_MASKED_SCORE = -1e30  # a score this low acts as -inf, and adding to it changes nothing


class Match(NamedTuple):
    """The values that a pattern's names captured, and the nodes that it covers."""

    captured: dict[str, str]
    nodes: tuple[ImportedNode, ...]

    def attributes(self, kind: str, name: str, default: Any) -> list[Any]:
        """The attribute `name` of each matched node of that kind."""
        return [node.attributes.get(name, default) for node in self.nodes if node.kind == kind]


def _product(a: Any, b: Any, c: Any) -> Any:
    """The pattern ``a · b · c``, with the factors in any order."""
    return [("Mul", ("Mul", a, b), c), ("Mul", ("Mul", a, c), b), ("Mul", ("Mul", b, c), a)]


def _gelu(cdf: Any) -> Any:
    return _product("x", ("Add", cdf, 1.0), 0.5)


def _square(x: Any) -> Any:
    return [("Pow", x, 2.0), ("Mul", x, x)]


def _normalized(x: Any, axes: str) -> Any:
    """The pattern ``x / sqrt(mean(x²) + epsilon)``, with or without a scale and a bias."""
    root = "Sqrt", ("Add", ("ReduceMean", _square(x), axes), "=epsilon")
    plain = [("Div", x, root), ("Mul", x, [("Reciprocal", root), ("Div", 1.0, root)])]
    return [("Add", ("Mul", plain, "#scale"), "#bias"), ("Mul", plain, "#scale"), plain]


def _optional(kind: str, x: Any, other: str) -> Any:
    """The pattern ``kind(x, other)``, or just `x`."""
    return [(kind, x, other), x]


_CUBE = [("Pow", "x", 3.0), ("Mul", "x", _square("x"))]
_ERF = "Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))]
_TANH = "Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))
_SHIFTED = "Sub", "x", ("ReduceMax", "x", "=max_axes")
# Attention's scores are built up in stages: the product, its scale, a boolean mask, and an added mask.
_SCORES: Any = "MatMul", _optional("Mul", "q", "=q_factor"), _optional("Mul", [("Transpose", "k"), "k"], "=k_factor")
_SCORES = [("Div", _SCORES, "=divisor"), ("Mul", _SCORES, "=factor"), _SCORES]
_SCORES = [("Where", "seen", _SCORES, "=filler"), ("Where", "hidden", "=filler", _SCORES), _SCORES]
_SCORES = _optional("Add", _SCORES, "mask")
# The second form is what the opset converter makes of a Softmax from before opset 13.
_PROBABILITIES: Any = [("Softmax", _SCORES), ("Reshape", ("Softmax", ("Flatten", _SCORES)), ("Shape", _SCORES))]
_PROBABILITIES = [("Where", ("IsNaN", _PROBABILITIES), 0.0, _PROBABILITIES), _PROBABILITIES]


def _norm(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    epsilon: OnHost,
    axes: OnHost,
    mean_axes: OnHost | None,
    *,
    match: Match,
) -> Array | None:
    is_last = all(each.tolist() in ([-1], [x.ndim - 1]) for each in (axes, mean_axes) if each is not None)
    fits = all(each.shape == x.shape[-1:] for each in (scale, bias) if each is not None)
    is_number = epsilon.size == 1 and epsilon.ndim <= x.ndim and epsilon.item() > 0
    keeps_axes = all(match.attributes("ReduceMean", "keepdims", 1))
    if not (is_last and fits and is_number and keeps_axes and x.dtype.kind == "f"):
        return None
    if mean_axes is not None:
        return ops.layer_norm(x, scale, bias, epsilon=epsilon.item())
    y = ops.rms_norm(x, scale, epsilon=epsilon.item())
    return y if bias is None else y + bias


def _dense(x: Array, w: Array, bias: Array, *, match: Match) -> Array | None:
    orders = match.attributes("Transpose", "perm", [1, 0])
    return gemm(x, w, bias, transB=len(orders)) if w.ndim == 2 and orders in ([], [[1, 0]]) else None


def _log_softmax(x: Array, axes: OnHost, max_axes: OnHost, *, match: Match) -> Array | None:
    keeps_axes = all(match.attributes("ReduceMax", "keepdims", 1) + match.attributes("ReduceSum", "keepdims", 1))
    has_one_axis = axes.size == 1 and np.array_equal(axes, max_axes)
    return log_softmax(x, axis=axes.item()) if keeps_axes and has_one_axis else None


def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    seen: Array | None,
    hidden: Array | None,
    filler: OnHost | None,
    divisor: OnHost | None,
    *factors: OnHost | None,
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
    if any(each.size != 1 or each.ndim > q.ndim for each in numbers):
        return None
    if not all(_broadcasts_to(each.shape, scores) for each in masks):
        return None
    if filler is not None:
        if not filler.item() <= _MASKED_SCORE:
            return None
        additive = ops.where(seen, 0.0, filler.item()) if hidden is None else ops.where(hidden, filler.item(), 0.0)
        mask = additive if mask is None else additive + mask
    scale = math.prod([each.item() for each in factors if each is not None])
    if divisor is not None:
        scale /= divisor.item()
    if q.ndim == 3:
        return ops.attention(q[None], k[None], v[None], mask=mask, scale=scale).reshape(q.shape)
    return ops.attention(q, k, v, mask=mask, scale=scale)


def _broadcasts_to(shape: Sequence[int], target: Sequence[int]) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


class Fusion(NamedTuple):
    kind: str
    pattern: Any
    inputs: str
    """The names of the captured values that `function` takes, in order. It gets None for one that the match lacks."""
    function: Callable[..., Array | None]


_NORM_INPUTS = "x #scale #bias =epsilon =axes =mean_axes"
_FUSIONS = [
    Fusion(
        "attention",
        ("MatMul", _PROBABILITIES, "v"),
        "q k v mask seen hidden =filler =divisor =factor =q_factor =k_factor",
        _attention,
    ),
    Fusion("layer norm", _normalized(("Sub", "x", ("ReduceMean", "x", "=mean_axes")), "=axes"), _NORM_INPUTS, _norm),
    Fusion("RMS norm", _normalized("x", "=axes"), _NORM_INPUTS, _norm),
    Fusion("GELU", _gelu(_ERF), "x", lambda x, *, match: ops.gelu(x)),
    Fusion("GELU", _gelu(_TANH), "x", lambda x, *, match: ops.gelu(x, approximate="tanh")),
    Fusion(
        "log softmax",
        ("Sub", _SHIFTED, ("Log", ("ReduceSum", ("Exp", _SHIFTED), "=axes"))),
        "x =axes =max_axes",
        _log_softmax,
    ),
    Fusion("SiLU", ("Mul", "x", ("Sigmoid", "x")), "x", lambda x, *, match: ops.silu(x)),
    Fusion("dense", ("Add", ("MatMul", "x", [("Transpose", "w"), "w"]), "#bias"), "x w #bias", _dense),
]


def fused(graph: ImportedGraph, static: set[str]) -> list[ImportedNode]:
    """The graph's nodes, with each match replaced by one. `static` has the values that '=name' may capture."""
    matcher, nodes, absorbed = _Matcher(graph, static), [], set[ImportedNode]()
    for node in reversed(graph.nodes):  # from the end, so that the longest form is found
        if node in absorbed:
            continue
        fusion, match = matcher.first_at(node)
        if fusion and match:
            absorbed.update(match.nodes)
            inputs = [match.captured.get(name, "") for name in fusion.inputs.split()]
            parts = sorted(match.nodes, key=matcher.positions.__getitem__)
            node = ImportedNode(
                fusion.kind, node.name, Operator(fusion.function), inputs, node.outputs, {"match": match}, parts
            )
        nodes.append(node)
    return nodes[::-1]


class _Matcher:
    def __init__(self, graph: ImportedGraph, static: set[str]) -> None:
        self._graph, self._static = graph, static
        self._producers = {node.outputs[0]: node for node in graph.nodes}
        self._readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
        self.positions = {node: place for place, node in enumerate(graph.nodes)}

    def first_at(self, last: ImportedNode) -> tuple[Fusion | None, Match | None]:
        """The first match that ends in `last` and whose inner values no other node reads."""
        for fusion in _FUSIONS if last.outputs[0] not in self._static else ():
            for match in self._matches(fusion.pattern, last.outputs[0], Match({}, ())):
                inner = [node.outputs[0] for node in match.nodes if node is not last]
                reads = Counter(name for node in match.nodes for name in node.inputs)
                is_closed = all(reads[name] == self._readers[name] for name in inner)
                kinds = [node.kind for node in match.nodes]
                if is_closed and set(inner).isdisjoint(match.captured.values()) and kinds.count("Transpose") < 2:
                    return fusion, match
        return None, None

    def _matches(self, pattern: Any, value: str, so_far: Match) -> Iterator[Match]:
        """Each way to extend `so_far` by matching `pattern` against `value` and the nodes that produce it."""
        if isinstance(pattern, list):
            for alternative in pattern:
                yield from self._matches(alternative, value, so_far)
        elif isinstance(pattern, float):
            constant = self._graph.constants.get(value)
            number = constant.item() if constant is not None and constant.shape in ((), (1,)) else math.nan
            if math.isclose(number, pattern, rel_tol=1e-6):
                yield so_far
        elif isinstance(pattern, str):
            allowed = {"#": self._graph.weights, "=": self._static}.get(pattern[0], (value,))
            if value and value in allowed and so_far.captured.get(pattern, value) == value:
                yield so_far._replace(captured=so_far.captured | {pattern: value})
        elif (node := self._producers.get(value)) and node.kind == pattern[0] and len(node.inputs) == len(pattern) - 1:
            so_far = so_far if node in so_far.nodes else so_far._replace(nodes=(*so_far.nodes, node))
            for inputs in [node.inputs, node.inputs[::-1]] if node.kind in _COMMUTING else [node.inputs]:
                yield from self._all(pattern[1:], inputs, so_far)

    def _all(self, patterns: Sequence[Any], values: Sequence[str], so_far: Match) -> Iterator[Match]:
        if not patterns:
            yield so_far
            return
        for match in self._matches(patterns[0], values[0], so_far):
            yield from self._all(patterns[1:], values[1:], match)
