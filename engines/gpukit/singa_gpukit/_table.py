"""The kernel table. Its entries are names, so that registering it imports no launch logic."""

from collections.abc import Mapping

_CLASSES = {
    "accuracy": "losses:Accuracy",
    "attention": "attention:Attention",
    "batchedmatmul": "arrays:BatchedMatmul",
    "batchnorm": "normalization:BatchNorm",
    "batchnorm+merge+relu": "normalization:BatchNorm",
    "batchnorm+relu": "normalization:BatchNorm",
    "convolution": "convolution:Convolution",
    "convolution+relu": "convolution:Convolution",
    "copy": "tensor:Copy",
    "dense": "dense:Dense",
    "dense+relu": "dense:Dense",
    "dropout": "random:Dropout",
    "elementwise": "tensor:Elementwise",
    "embedding": "tensor:Embedding",
    "gelu": "pointwise:GELU",
    "l2norm": "normalization:L2Norm",
    "layernorm": "normalization:LayerNorm",
    "lrn": "normalization:LRN",
    "map": "map:Map",
    "matmul": "dense:Matmul",
    "merge": "pointwise:Merge",
    "merge+relu": "pointwise:Merge",
    "pooling": "pooling:Pooling",
    "prelu": "pointwise:PReLU",
    "random": "random:Random",
    "reduce": "tensor:Reduce",
    "reduceaxes": "arrays:ReduceAxes",
    "relu": "pointwise:ReLU",
    "rnn": "recurrent:Recurrent",
    "scatter": "tensor:Scatter",
    "sigmoid": "pointwise:Squash",
    "sigmoidcrossentropy": "losses:PointwiseLoss",
    "softmax": "normalization:Softmax",
    "softmaxcrossentropy": "losses:SoftmaxCrossEntropy",
    "squarederror": "losses:PointwiseLoss",
    "stridedcopy": "arrays:StridedCopy",
    "tanh": "pointwise:Squash",
    "topk": "losses:TopK",
    "transpose": "tensor:Transpose",
    "update": "update:Update",
}

KERNELS: Mapping[str, str] = {kind: f"singa_gpukit._kernels.{name}" for kind, name in _CLASSES.items()}
"""Kernel classes by kind, for `singa.engine.Engine`. They run on any `GpuDevice`."""
