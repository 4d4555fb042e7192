"""Each built-in layer in evaluation mode, as ONNX operators.

A writer takes the graph, the layer and the layer's inputs. It returns the name of the output, or a list of them.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from singa import layer
from singa.engine import specs
from singa.layer import _caffe_only
from singa.layer._window import WindowLayer
from singa.layer.internal import filter_shape
from singa.onnx._builder import Builder, Value
from singa.onnx._recurrent import recurrent


def _parameters(graph: Builder, lyr: layer.Layer, first_shape: tuple[int, ...] | None = None) -> list[str]:
    pairs = enumerate(zip(lyr.param_names(), lyr.param_values(), strict=True))
    return [graph.parameter(name, value, None if index else first_shape) for index, (name, value) in pairs]


def _spec(lyr: layer.KernelLayer, x: Value) -> Any:
    return lyr.spec(lyr._kernel_shape(tuple(size if isinstance(size, int) else 1 for size in x.shape)), False)


def _channels_first(graph: Builder, lyr: layer.KernelLayer, x: Value, apply: Callable[[str], str]) -> str:
    """Run `apply`, which wants the channels on axis 1, wherever the layer has them."""
    last = len(x.shape) - 1
    if last == 1 and isinstance(lyr, WindowLayer):  # a signal with no axis for its one channel
        y = apply(graph.op("Unsqueeze", x.name, graph.integers([1])))
        if isinstance(lyr, layer.Pooling2D):
            return graph.op("Squeeze", y, graph.integers([1]))
        return graph.op("Transpose", y, perm=[0, 2, 1]) if lyr._channels_last else y
    if last == 1 or not lyr._channels_last:
        return apply(x.name)
    y = apply(graph.op("Transpose", x.name, perm=[0, last, *range(1, last)]))
    return graph.op("Transpose", y, perm=[0, *range(2, last + 1), 1])


def _convolution(graph: Builder, lyr: layer.Conv2D, x: Value) -> str:
    spec, axes = _spec(lyr, x), slice(lyr._one_dimensional, None)
    weights = _parameters(graph, lyr, filter_shape(lyr))
    window = {"kernel_shape": spec.kernel[axes], "strides": spec.stride[axes], "pads": spec.pad[axes] * 2}
    options = {"dilations": spec.dilation[axes], "group": spec.groups}
    return _channels_first(graph, lyr, x, lambda x: graph.op("Conv", x, *weights, **window, **options))


def _pooling(graph: Builder, lyr: layer.Pooling2D, x: Value) -> str:
    spec, axes = _spec(lyr, x), slice(lyr._one_dimensional, None)
    if lyr.conf.pooling_conf.global_pooling:
        return _channels_first(graph, lyr, x, lambda x: graph.op(f"Global{spec.mode.title()}Pool", x))
    # Runtimes disagree on ceil_mode, so a last window that overhangs gets padding of its own instead.
    overhangs = _overhangs(spec)[axes]
    ends = [pad + overhang for pad, overhang in zip(spec.pad[axes], overhangs, strict=True)]
    window = {"kernel_shape": spec.kernel[axes], "strides": spec.stride[axes], "pads": [*spec.pad[axes], *ends]}

    def apply(x: str) -> str:
        if spec.mode == "max":
            return graph.op("MaxPool", x, **window)
        y = graph.op("AveragePool", x, count_include_pad=int(spec.count_include_pad), **window)
        if not spec.count_include_pad or not any(overhangs):
            return y
        correction = np.ones(spec.output_shape[2:][axes])  # the overhang does not count
        for axis, (size, overhang) in enumerate(zip(spec.kernel[axes], overhangs, strict=True)):
            np.moveaxis(correction, axis, 0)[-1] *= size / (size - overhang)
        return graph.op("Mul", y, graph.floats(correction))

    return _channels_first(graph, lyr, x, apply)


def _overhangs(spec: specs.Pooling) -> list[int]:
    """By how many cells the last window passes the padding, on each axis."""
    axes = zip(spec.shape[2:], spec.output_shape[2:], spec.kernel, spec.stride, spec.pad, strict=True)
    return [max((count - 1) * stride + size - length - 2 * pad, 0) for length, count, size, stride, pad in axes]


def _batch_norm(graph: Builder, lyr: layer.BatchNormalization, x: Value) -> str:
    weights, epsilon = _parameters(graph, lyr), float(lyr.epsilon)
    return _channels_first(graph, lyr, x, lambda x: graph.op("BatchNormalization", x, *weights, epsilon=epsilon))


def _lrn(graph: Builder, lyr: layer.LRN, x: Value) -> str:
    spec = _spec(lyr, x)
    if not spec.alpha or not spec.beta:  # ONNX Runtime refuses these
        return graph.op("Mul", x.name, graph.floats(spec.k**-spec.beta))
    settings = {"size": spec.size, "alpha": spec.alpha, "beta": spec.beta, "bias": spec.k}
    return _channels_first(graph, lyr, x, lambda x: graph.op("LRN", x, **settings))


def _l2_norm(graph: Builder, lyr: layer.L2Norm, x: Value) -> str:
    squares = graph.op("Mul", x.name, x.name)
    if len(x.shape) > 1:
        squares = graph.op("ReduceSum", squares, graph.integers(range(1, len(x.shape))))
    return graph.op("Div", x.name, graph.op("Sqrt", graph.op("Add", squares, graph.floats(lyr.epsilon))))


def softmax(graph: Builder, x: Value, axis: int) -> str:
    """Over all axes from `axis` on, where ONNX's takes only one."""
    if axis in (-1, len(x.shape) - 1):
        return graph.op("Softmax", x.name, axis=-1)
    rows = graph.op("Softmax", graph.op("Flatten", x.name, axis=axis), axis=-1)
    return graph.op("Reshape", rows, graph.op("Shape", x.name))


def _dense(graph: Builder, lyr: layer.Dense, x: Value) -> str:
    (weight, *bias), transposed = _parameters(graph, lyr), lyr.conf.dense_conf.transpose
    if len(x.shape) == 2:
        return graph.op("Gemm", x.name, weight, *bias, transB=int(transposed))
    y = graph.op("MatMul", x.name, graph.op("Transpose", weight) if transposed else weight)
    return graph.op("Add", y, *bias) if bias else y


def _embedding(graph: Builder, lyr: layer.Embedding, x: Value) -> str:
    (table,), ids = _parameters(graph, lyr), x.name if x.is_ids else graph.cast(x.name, "int64")
    if x.lengths is None:
        return graph.op("Gather", table, ids)
    zero, one, last_axis = graph.integers(0), graph.integers(1), graph.integers([-1])
    steps = graph.op("Range", zero, graph.op("Gather", graph.op("Shape", ids), one), one)
    real = graph.op("Less", steps, graph.op("Unsqueeze", x.lengths, last_axis))
    rows = graph.op("Gather", table, graph.op("Where", real, ids, zero))
    return graph.op("Mul", rows, graph.op("Unsqueeze", graph.cast(real, "float32"), last_axis))


def _activation(graph: Builder, lyr: layer.Activation, x: Value) -> str:
    spec = _spec(lyr, x)
    if spec.negative_slope:
        return graph.op("LeakyRelu", x.name, alpha=spec.negative_slope)
    return graph.op(spec.mode.title(), x.name)


def _prelu(graph: Builder, lyr: layer.PReLU, x: Value) -> str:
    axes_after_channels = 0 if lyr._by_last_axis else len(x.shape) - 2
    return graph.op("PRelu", x.name, *_parameters(graph, lyr, (-1, *(1,) * axes_after_channels)))


def _flatten(graph: Builder, lyr: layer.Flatten, x: Value) -> str:
    axis = lyr.conf.flatten_conf.axis % len(x.shape)
    return graph.op("Flatten", x.name, axis=axis) if axis else graph.op("Reshape", x.name, graph.integers([-1]))


def _reshape(graph: Builder, lyr: layer.Reshape, x: Value) -> str:
    return graph.op("Reshape", x.name, graph.integers([0, *lyr.get_output_sample_shape()]))


def _slice(graph: Builder, lyr: layer.Slice, x: Value) -> list[str]:
    conf = lyr.conf.slice_conf
    bounds = [graph.integers([point]) for point in (0, *conf.slice_point, np.iinfo(np.int64).max)]
    axis = graph.integers([conf.axis])
    return [graph.op("Slice", x.name, start, end, axis) for start, end in itertools.pairwise(bounds)]


def _power(graph: Builder, lyr: _caffe_only.Power, x: Value) -> str:
    base = graph.op("Add", graph.op("Mul", x.name, graph.floats(lyr.scale)), graph.floats(lyr.shift))
    return base if lyr.power == 1 else graph.op("Pow", base, graph.floats(lyr.power))


def _product(graph: Builder, lyr: _caffe_only.Product, *xs: Value) -> str:
    return functools.reduce(functools.partial(graph.op, "Mul"), (x.name for x in xs))


def _gate(graph: Builder, lyr: _caffe_only.Gate, x: Value, gate: Value) -> str:
    shape = (0, *gate.shape[1:], *(1,) * len(x.shape))[: len(x.shape)]
    return graph.op("Mul", x.name, graph.op("Reshape", gate.name, graph.integers(np.array(shape))))


def _concat(graph: Builder, lyr: layer.Concat, *xs: Value) -> str:
    return graph.op("Concat", *(x.name for x in xs), axis=lyr.conf.concat_conf.axis)


def _unchanged(graph: Builder, lyr: layer.Layer, x: Value) -> str:
    return x.name


WRITERS: dict[type[layer.Layer], Any] = {
    _caffe_only.AxisSoftmax: lambda graph, lyr, x: graph.op("Softmax", x.name, axis=lyr.along),
    _caffe_only.Gate: _gate,
    _caffe_only.Maximum: lambda graph, lyr, *xs: graph.op("Max", *(x.name for x in xs)),
    _caffe_only.Power: _power,
    _caffe_only.Product: _product,
    layer.Activation: _activation,
    layer.BatchNormalization: _batch_norm,
    layer.Concat: _concat,
    layer.Conv2D: _convolution,
    layer.Dense: _dense,
    layer.Dropout: _unchanged,
    layer.Dummy: _unchanged,
    layer.Embedding: _embedding,
    layer.Flatten: _flatten,
    layer.L2Norm: _l2_norm,
    layer.LRN: _lrn,
    layer.Merge: lambda graph, lyr, *xs: graph.op("Sum", *(x.name for x in xs)),
    layer.Pooling2D: _pooling,
    layer.PReLU: _prelu,
    layer.Reshape: _reshape,
    layer.RNN: recurrent,
    layer.Slice: _slice,
    layer.Softmax: lambda graph, lyr, x: softmax(graph, x, lyr.conf.softmax_conf.axis),
    layer.Split: lambda graph, lyr, x: [x.name] * lyr.num_output,
}
