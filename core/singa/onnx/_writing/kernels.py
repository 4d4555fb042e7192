"""The kinds of kernel that ONNX has operators for. Any other kind is written through its decomposition.

A writer takes the draft, the spec, and the kernel's arguments. Its result is reshaped to the trace's shape afterwards.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from singa.engine import specs
from singa.engine.specs import Shape
from singa.onnx._writing import images, recurrent
from singa.onnx._writing.draft import FLOAT, INT64, Draft, NodeInput, Term
from singa.onnx._writing.integers import real_steps


def _floats(name: str, shape: Shape) -> Term:
    return Term(name, shape, FLOAT)


def _convolution(draft: Draft, spec: specs.Convolution, x: Term, weight: Term, bias: Term | None) -> Term:
    filters = draft.reshape(weight, (spec.filters, spec.shape[1] // spec.groups, *spec.kernel))
    window = {"kernel_shape": spec.kernel, "strides": spec.stride, "pads": spec.pad * 2, "dilations": spec.dilation}
    y = draft.op("Conv", draft.reshape(x, spec.shape), filters, bias, group=spec.groups, **window)
    return _floats(y, spec.output_shape)


def _pooling(draft: Draft, spec: specs.Pooling, x: Term) -> Term:
    x, kind = draft.reshape(x, spec.shape), spec.mode.title()
    if spec.kernel == spec.shape[2:] and spec.stride == (1, 1) and spec.pad == (0, 0):
        return _floats(draft.op(f"Global{kind}Pool", x), spec.output_shape)
    # Runtimes disagree on ceil_mode, so a last window that overhangs gets padding of its own instead.
    axes = zip(spec.shape[2:], spec.output_shape[2:], spec.kernel, spec.stride, spec.pad, strict=True)
    overhangs = [max((count - 1) * stride + size - length - 2 * pad, 0) for length, count, size, stride, pad in axes]
    ends = [pad + overhang for pad, overhang in zip(spec.pad, overhangs, strict=True)]
    options = {"count_include_pad": int(spec.count_include_pad)} if spec.mode == "average" else {}
    y = draft.op(f"{kind}Pool", x, kernel_shape=spec.kernel, strides=spec.stride, pads=[*spec.pad, *ends], **options)
    if options.get("count_include_pad") and any(overhangs):
        correction = np.ones(spec.output_shape[2:])  # the overhang does not count
        for axis, (size, overhang) in enumerate(zip(spec.kernel, overhangs, strict=True)):
            np.moveaxis(correction, axis, 0)[-1] *= size / (size - overhang)
        y = draft.op("Mul", y, correction)
    return _floats(y, spec.output_shape)


def _batch_norm(draft: Draft, spec: specs.BatchNorm, x: Term, *weights: Term) -> Term:
    y = draft.op("BatchNormalization", draft.reshape(x, spec.shape), *weights, epsilon=float(spec.epsilon))
    return _floats(y, spec.shape)


def _lrn(draft: Draft, spec: specs.LRN, x: Term) -> Term:
    if not spec.alpha or not spec.beta:  # ONNX Runtime refuses these
        return _floats(draft.op("Mul", x, float(spec.k**-spec.beta)), x.shape)
    settings = {"size": spec.size, "alpha": float(spec.alpha), "beta": float(spec.beta), "bias": float(spec.k)}
    return _floats(draft.op("LRN", draft.reshape(x, spec.shape), **settings), spec.shape)


def _activation(draft: Draft, spec: specs.Activation, x: Term) -> Term:
    if spec.negative_slope:
        return _floats(draft.op("LeakyRelu", x, alpha=float(spec.negative_slope)), x.shape)
    return _floats(draft.op(spec.mode.title(), x), x.shape)


def _prelu(draft: Draft, spec: specs.PReLU, x: Term, slope: Term) -> Term:
    slope = draft.reshape(slope, (spec.slopes, *[1] * (len(spec.shape) - 2)))
    return _floats(draft.op("PRelu", draft.reshape(x, spec.shape), slope), spec.shape)


def _dropout(draft: Draft, spec: specs.Dropout, x: Term, draw: object) -> Term:
    return _floats(draft.op("Dropout", x, float(spec.rate), np.array(True)), x.shape)


def _rows(draft: Draft, x: Term, matrix: Shape) -> Term:
    """`x` with a last axis as long as a row of `matrix`. ONNX's operators take any number of axes before it."""
    return x if x.shape[-1:] == matrix[1:] else draft.reshape(x, matrix)


def _softmax(draft: Draft, spec: specs.Softmax, x: Term) -> Term:
    x = _rows(draft, x, spec.shape)
    return _floats(draft.op("Softmax", x, axis=-1), x.shape)


def _dense(draft: Draft, spec: specs.Dense, x: Term, weight: Term, bias: Term | None) -> Term:
    x = _rows(draft, x, (spec.rows, spec.inputs))
    if len(x.shape) == 2:
        return _floats(draft.op("Gemm", x, weight, bias, transB=int(spec.transposed)), (spec.rows, spec.outputs))
    y = draft.op("MatMul", x, draft.op("Transpose", weight) if spec.transposed else weight)
    return _floats(draft.op("Add", y, bias) if bias else y, (*x.shape[:-1], spec.outputs))


def _matmul(draft: Draft, spec: specs.Matmul | specs.BatchedMatmul, a: Term, b: Term) -> Term:
    batch = a.shape[:-2]
    swapped = [*range(len(batch)), len(batch) + 1, len(batch)]
    left = draft.op("Transpose", a, perm=swapped) if spec.transpose_a else a
    right = draft.op("Transpose", b, perm=swapped) if spec.transpose_b else b
    return _floats(draft.op("MatMul", left, right), (*batch, spec.m, spec.n))


def _reduce(draft: Draft, spec: specs.ReduceAxes, x: Term) -> Term:
    if spec.op == "sum":
        return _floats(draft.op("ReduceSum", x, spec.axes), spec.output_shape)
    return _floats(draft.op(f"Reduce{spec.op.title()}", x, axes=spec.axes), spec.output_shape)


def _embedding(draft: Draft, spec: specs.Embedding, ids: Term, table: Term) -> Term:
    return _floats(draft.op("Gather", table, ids), (*ids.shape, spec.width))


def _scatter(draft: Draft, spec: specs.Scatter, ids: Term, values: Term) -> Term:
    shape, rows = (spec.rows, spec.width), draft.op("Unsqueeze", draft.cast(ids, INT64), [-1])
    return _floats(draft.op("ScatterND", draft.full(shape), rows, values, reduction="add"), shape)


def _random(draft: Draft, spec: specs.Random, draw: object, a: float, b: float) -> Term:
    like, a, b = draft.full((spec.size,)), float(a), float(b)
    if spec.distribution == "gaussian":
        return _floats(draft.op("RandomNormalLike", like, mean=a, scale=b), (spec.size,))
    return _floats(draft.op("RandomUniformLike", like, low=a, high=b), (spec.size,))


def _layer_norm(draft: Draft, spec: specs.LayerNorm, x: Term, scale: Term | None, bias: Term | None) -> Term:
    x, epsilon = _rows(draft, x, spec.shape), float(spec.epsilon)
    if not spec.rms:
        factors = scale or draft.full(spec.shape[1:], 1.0)
        return _floats(draft.op("LayerNormalization", x, factors, bias, epsilon=epsilon), x.shape)
    mean_square = draft.op("ReduceMean", draft.op("Pow", x, 2.0), axes=[-1])
    y = draft.op("Div", x, draft.op("Sqrt", draft.op("Add", mean_square, epsilon)))
    y = draft.op("Mul", y, scale) if scale else y
    return _floats(draft.op("Add", y, bias) if bias else y, x.shape)


def _gelu(draft: Draft, spec: specs.GELU, x: Term) -> Term:
    """Opset 17 has no Gelu. Runtimes recognise this form of it."""
    if spec.tanh:
        cubic = draft.op("Add", x, draft.op("Mul", draft.op("Pow", x, 3.0), 0.044715))
        centred = draft.op("Tanh", draft.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        centred = draft.op("Erf", draft.op("Div", x, math.sqrt(2)))
    return _floats(draft.op("Mul", draft.op("Mul", x, draft.op("Add", centred, 1.0)), 0.5), x.shape)


def _attention(
    draft: Draft,
    spec: specs.Attention,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    query_lengths: Term | None,
    key_lengths: Term | None,
    draw: object,
) -> Term:
    def without_padding(x: NodeInput, lengths: Term | None, steps: int) -> NodeInput:
        real = lengths and draft.op("Unsqueeze", real_steps(draft, lengths, steps), [1, 3])
        return draft.op("Where", real, x, 0.0) if real else x

    def for_each_head(x: NodeInput) -> NodeInput:
        shared = np.arange(spec.heads) // (spec.heads // spec.key_heads)
        return x if spec.heads == spec.key_heads else draft.op("Gather", x, shared, axis=1)

    keys = draft.op("Transpose", for_each_head(k), perm=[0, 1, 3, 2])
    scores = draft.op("Mul", draft.op("MatMul", draft.reshape(q, spec.query_shape), keys), float(spec.scale))
    if mask:
        scores = draft.op("Add", scores, mask)
    for seen in _visible_keys(draft, spec, query_lengths, key_lengths):
        scores = draft.op("Where", seen, scores, -math.inf)
    weights = draft.op("Softmax", scores, axis=-1)
    if mask or key_lengths or (spec.causal and (query_lengths or spec.queries != spec.keys)):
        sees_nothing = draft.op("Equal", draft.op("ReduceMax", scores, axes=[-1]), -math.inf)
        weights = draft.op("Where", sees_nothing, 0.0, weights)
    if spec.rate:
        weights = draft.op("Dropout", weights, float(spec.rate), np.array(True))
    y = draft.op("MatMul", weights, for_each_head(without_padding(v, key_lengths, spec.keys)))
    return _floats(draft.name_of(without_padding(y, query_lengths, spec.queries)), spec.query_shape)


def _visible_keys(draft: Draft, spec: specs.Attention, query_lengths: Term | None, key_lengths: Term | None) -> Any:
    """Yield the boolean masks of the keys that each query may see. They broadcast to the scores' shape."""

    def count(lengths: Term | None, steps: int) -> NodeInput:
        return draft.op("Unsqueeze", draft.cast(lengths, INT64), [1, 2, 3]) if lengths else steps

    if key_lengths:
        yield draft.op("Less", draft.arange(spec.keys), count(key_lengths, spec.keys))
    if spec.causal:
        lead = draft.op("Sub", count(key_lengths, spec.keys), count(query_lengths, spec.queries))
        last_seen = draft.op("Add", draft.op("Unsqueeze", draft.arange(spec.queries), [-1]), lead)
        yield draft.op("LessOrEqual", draft.arange(spec.keys), last_seen)


def _with_spec(writer: Callable[..., Any], draft: Draft, op: Any, *inputs: Any) -> Any:
    return writer(draft, op.primitive.spec, *inputs)


_BY_KIND: dict[str, Any] = {
    **dict.fromkeys(("relu", "sigmoid", "tanh"), _activation),
    **dict.fromkeys(("matmul", "batchedmatmul"), _matmul),
    "attention": _attention,
    "batchnorm": _batch_norm,
    "convolution": _convolution,
    "convtranspose": images.conv_transpose,
    "dense": _dense,
    "dropout": _dropout,
    "embedding": _embedding,
    "gelu": _gelu,
    "groupnorm": images.group_norm,
    "layernorm": _layer_norm,
    "lrn": _lrn,
    "merge": lambda draft, spec, *terms: _floats(draft.op("Sum", *terms), spec.shape),
    "pooling": _pooling,
    "prelu": _prelu,
    "random": _random,
    "reduceaxes": _reduce,
    "resize": images.resize,
    "rnn": recurrent.rnn,
    "scatter": _scatter,
    "softmax": _softmax,
}
WRITERS: dict[str, Any] = {kind: functools.partial(_with_spec, writer) for kind, writer in _BY_KIND.items()}
