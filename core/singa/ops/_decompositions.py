"""The layers' kernels as formulas, for second derivatives: a kernel's backward pass cannot be differentiated."""

import copy
from typing import Any

from singa import graph
from singa.graph import Array
from singa.ops import _kernels
from singa.ops._elementwise import exp, relu, sigmoid, sqrt, tanh, where

# `call` is a `graph.KernelCall`, whose spec is of the registered kind.


@graph.decomposition_of("dense")
def _dense(call: Any, x: Array, weight: Array, bias: Array | None) -> Array:
    spec = call.spec
    y = _kernels.product(graph.reshape(x, (spec.rows, spec.inputs)), weight, False, spec.transposed)
    return graph.reshape(y if bias is None else y + bias, call.shape)


@graph.decomposition_of("relu")
def _relu(call: Any, x: Array) -> Array:
    slope = call.spec.negative_slope
    return graph.reshape(where(x <= 0, slope * x, x) if slope else relu(x), call.shape)


@graph.decomposition_of("sigmoid")
def _sigmoid(call: Any, x: Array) -> Array:
    return graph.reshape(sigmoid(x), call.shape)


@graph.decomposition_of("tanh")
def _tanh(call: Any, x: Array) -> Array:
    return graph.reshape(tanh(x), call.shape)


@graph.decomposition_of("prelu")
def _prelu(call: Any, x: Array, slope: Array) -> Array:
    x = graph.reshape(x, call.spec.shape)
    slope = graph.reshape(slope, (slope.size, *[1] * (x.ndim - 2)))
    return graph.reshape(where(x <= 0, slope * x, x), call.shape)


@graph.decomposition_of("softmax")
def _softmax(call: Any, x: Array) -> Array:
    x = graph.reshape(x, call.spec.shape)
    powers = exp(x - _kernels.reduce("max", graph.stop_gradient(x), [1]))
    return graph.reshape(powers / _kernels.reduce("sum", powers, [1]), call.shape)


@graph.decomposition_of("l2norm")
def _l2norm(call: Any, x: Array) -> Array:
    x = graph.reshape(x, call.spec.shape)
    return graph.reshape(x / sqrt(_kernels.reduce("sum", x * x, [1]) + call.spec.epsilon), call.shape)


@graph.decomposition_of("dropout")
def _dropout(call: Any, x: Array, draw: Array) -> Array:
    masking = copy.copy(call)
    masking.has_backward = False
    (mask,) = graph.kernel(masking, graph.full(x.shape, 1.0, x.dtype, x.device), draw)
    return graph.reshape(x, call.shape) * mask


@graph.decomposition_of("embedding")
def _embedding(call: Any, ids: Array, table: Array) -> Array:
    return graph.reshape(_kernels.gather(graph.reshape(ids, (ids.size,)), table, has_backward=False), call.shape)
