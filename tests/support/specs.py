"""Hypothesis strategies for the specs of everything but matrix products and convolution, by family."""

import dataclasses
import math

from hypothesis import strategies as st

from singa.engine import specs
from singa.testing._table.arrays import random_map

flags = st.booleans()
# Sizes around the SIMD vector widths, and a few that are much larger than a kernel's block.
widths = st.one_of(st.integers(1, 35), st.sampled_from([48, 64, 100, 129, 520]))
images = st.tuples(st.integers(1, 5), st.integers(1, 35) | st.just(64), st.integers(1, 20), st.integers(1, 20))
matrices = st.tuples(widths, widths)
shapes = images | matrices
arrays = shapes | st.lists(st.integers(1, 6), max_size=6).map(tuple)
batches = st.lists(st.integers(1, 4), max_size=3).map(tuple)
slopes = st.sampled_from([0.0, 0.1, 2.0])


def batchnorms(shape):
    # Avoid batch statistics over two values. Those normalize to ±1, so their gradient cancels except for a term in
    # epsilon, and float32 cannot compute that to a relative tolerance.
    return st.builds(specs.BatchNorm, st.just(shape), st.just(False) if math.prod(shape) == 2 * shape[1] else flags)


@st.composite
def group_norms(draw):
    shape = draw(images.filter(lambda shape: math.prod(shape[2:]) > 2))  # see `batchnorms`
    return specs.GroupNorm(shape, draw(st.sampled_from([n for n in range(1, 65) if shape[1] % n == 0])))


@st.composite
def poolings(draw, shape=None, mode=None):
    shape = shape or draw(images)
    if draw(flags):  # windows that do not overlap have their own path
        kernel = stride = tuple(draw(st.sampled_from([min(2, n), min(3, n), n])) for n in shape[2:])
        pad = 0, 0
    else:
        kernel = tuple(draw(st.integers(1, n + 2)) for n in shape[2:])
        stride = draw(st.integers(1, 4)), draw(st.integers(1, 4))
        pad = tuple(draw(st.integers(int(k > n), k - 1)) for n, k in zip(shape[2:], kernel, strict=True))
    mode = mode or draw(st.sampled_from(["max", "average"]))
    return specs.Pooling(shape, mode, kernel, stride, pad, draw(flags), draw(flags))


@st.composite
def fused_runs(draw):
    kinds = draw(
        st.sampled_from(
            [
                "batchnorm+relu",
                "batchnorm+merge",
                "batchnorm+merge+relu",
                "batchnorm+relu+pooling",
                "merge+relu",
                "relu+pooling",
            ]
        )
    )
    shape = draw(images if "pooling" in kinds else shapes)
    members = {
        "batchnorm": batchnorms(shape),
        "merge": st.builds(specs.Merge, st.just(shape), st.integers(2, 4)),
        "relu": st.builds(specs.Activation, st.just(shape), st.just("relu"), slopes),
        "pooling": poolings(shape, "max"),
    }
    return specs.Fused(tuple(draw(members[kind]) for kind in kinds.split("+")))


@st.composite
def recurrents(draw):
    hidden, skip = draw(st.integers(1, 20) | st.sampled_from([33, 64, 70, 150])), draw(flags)
    sizes = (
        draw(st.integers(1, 15) | st.just(53)),
        draw(st.integers(1, 6)),
        hidden if skip else draw(st.integers(1, 40)),
    )
    return specs.Recurrent(*sizes, hidden, draw(st.sampled_from(["lstm", "gru", "tanh", "relu"])), draw(flags), skip)


@st.composite
def attentions(draw):
    batch, key_heads, group = (draw(st.integers(1, 3)) for _ in range(3))
    steps = st.integers(1, 35) | st.sampled_from([1, 64, 97, 260])
    scores = batch, key_heads * group, draw(steps), draw(steps)
    width = draw(st.integers(1, 35) | st.sampled_from([64, 100]))
    mask_shape = tuple(size if draw(flags) else 1 for size in scores) if draw(flags) else None
    options = draw(flags), mask_shape, draw(st.sampled_from([0.0, 0.3]))
    return specs.Attention(*scores[:2], key_heads, *scores[2:], width, width**-0.5, *options)


@st.composite
def residual_norms(draw):
    shape = draw(shapes)
    dropout = [specs.Dropout(shape, draw(st.sampled_from([0.0, 0.3])))] * draw(flags)
    norm = specs.LayerNorm((math.prod(shape[:-1]), shape[-1]), 0.01, draw(flags))
    return specs.Fused((*dropout, specs.Merge(shape), norm))


@st.composite
def elementwises(draw):
    op = draw(st.sampled_from(specs.Elementwise.UNARY + specs.Elementwise.BINARY))
    operands = ["full", "single", "row", "column", *["number"] * (op != "axpby")]
    operand = "none" if op in specs.Elementwise.UNARY else draw(st.sampled_from(operands))
    return specs.Elementwise(draw(matrices if operand in ("row", "column") else shapes), op, operand)


@st.composite
def copies(draw):
    source = draw(shapes)
    axis = draw(st.integers(0, len(source) - 1))
    length = draw(st.integers(1, source[axis]))
    return specs.Copy((*source[:axis], length + draw(st.integers(0, 5)), *source[axis + 1 :]), source, axis, length)


@st.composite
def maps(draw):
    length = draw(st.integers(1, specs.Map.MOST_INSTRUCTIONS))
    counts = draw(st.integers(0, 5)), draw(st.integers(1, 3)), length, draw(st.integers(1, min(length, 4)))
    return random_map(draw(st.integers(0, 1000)), draw(arrays), *counts)


@st.composite
def reductions(draw):
    shape = draw(arrays)
    axes = tuple(axis for axis in range(len(shape)) if draw(flags))
    return specs.ReduceAxes(shape, draw(st.sampled_from(["sum", "max", "min"])), axes)


@st.composite
def strided_copies(draw):
    shape = draw(arrays)
    target_strides, extent = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape)))):
        target_strides[axis] = extent * draw(st.sampled_from([1, 1, 1, -1, 2]))
        extent = abs(target_strides[axis]) * shape[axis]
    source_strides = [draw(st.sampled_from([0, 1, -1]) | st.integers(-40, 40)) for _ in shape]
    return specs.StridedCopy(shape, tuple(target_strides), tuple(source_strides))


@st.composite
def updates(draw):
    options = {
        "decay": [],
        "sgd": ["momentum", "nesterov"],
        "adagrad": [],
        "rmsprop": ["momentum", "centered", "epsilon_inside"],
        "adam": ["amsgrad"],
        "lamb": ["trust_ratio"],
    }
    rule, (rows, width) = draw(st.sampled_from(list(options))), draw(matrices)
    touched = draw(st.none() | st.integers(1, rows))
    return specs.Update(rows, width, rule, touched, **{name: draw(flags) for name in options[rule]})


DIFFERENTIABLE = {
    "activation": st.builds(specs.Activation, shapes, st.sampled_from(["sigmoid", "tanh"]))
    | st.builds(specs.Activation, shapes, st.just("relu"), slopes),
    "prelu": shapes.flatmap(lambda shape: st.builds(specs.PReLU, st.just(shape), st.sampled_from([1, shape[1]]))),
    "dropout": st.builds(specs.Dropout, shapes, st.sampled_from([0.0, 0.3, 0.99])),
    "merge": st.builds(specs.Merge, shapes, st.integers(2, 5)),
    "pooling": poolings(),
    "batchnorm": shapes.flatmap(batchnorms),
    "fused": fused_runs(),
    "lrn": st.builds(
        specs.LRN, images, st.sampled_from([1, 3, 5, 41]), st.just(0.5), st.sampled_from([0, 0.6, 0.75]), st.just(2.0)
    ),
    "softmax": st.builds(specs.Softmax, matrices),
    "l2norm": st.builds(specs.L2Norm, matrices, st.just(0.01)),
    "embedding": st.builds(specs.Embedding, widths, widths, widths),
    "rnn": recurrents(),
    "attention": attentions(),
    "layernorm": st.builds(specs.LayerNorm, matrices, st.just(0.01), flags),
    "groupnorm": group_norms(),
    "resize": st.sampled_from([("nearest", False), ("bilinear", False), ("bilinear", True), ("area", False)]).flatmap(
        lambda way: st.builds(specs.Resize, images, st.tuples(*[st.integers(1, 30)] * 2), *map(st.just, way))
    ),
    "gelu": st.builds(specs.GELU, shapes, flags),
    "softmaxcrossentropy": st.builds(specs.SoftmaxCrossEntropy, widths, widths, flags, st.sampled_from([0.0, 0.1])),
    "sigmoidcrossentropy": st.builds(specs.SigmoidCrossEntropy, widths, widths),
    "squarederror": st.builds(specs.SquaredError, widths, widths),
}
FORWARD_ONLY = {
    "accuracy": st.builds(specs.Accuracy, widths, widths),
    "topk": widths.flatmap(lambda columns: st.builds(specs.TopK, widths, st.just(columns), st.integers(1, columns))),
    "elementwise": elementwises(),
    "reduce": st.builds(
        specs.Reduce, matrices, st.sampled_from(["sum", "abs_sum", "square_sum"]), st.sampled_from([None, 0, 1])
    ),
    "transpose": shapes.flatmap(
        lambda shape: st.builds(specs.Transpose, st.just(shape), st.permutations(range(len(shape))).map(tuple))
    ),
    "copy": copies(),
    "scatter": st.builds(specs.Scatter, widths, widths, widths),
    "random": st.builds(specs.Random, st.integers(1, 40_000), st.sampled_from(["uniform", "bernoulli", "gaussian"])),
    "update": updates(),
    "map": maps(),
    "reduceaxes": reductions(),
    "batchedmatmul": st.builds(specs.BatchedMatmul, batches, widths, widths, widths, flags, flags),
    "stridedcopy": strided_copies(),
}


def in_training(spec):
    if isinstance(spec, specs.Fused):
        return specs.Fused(tuple(map(in_training, spec.members)), training=True)
    return dataclasses.replace(spec, training=True)


FAMILIES = {name: strategy.map(in_training) for name, strategy in DIFFERENTIABLE.items()} | FORWARD_ONLY
