"""The engine ``singa``: every operation in plain NumPy. It defines what the other engines must compute."""

from collections.abc import Callable

from singa.engine.plugin import Engine, hookimpl

_KERNELS = {
    "accuracy": "losses:Accuracy",
    "attention": "transformer:Attention",
    "batchedmatmul": "arrays:BatchedMatmul",
    "batchnorm": "normalization:BatchNorm",
    "convolution": "windows:Convolution",
    "convtranspose": "images:ConvTranspose",
    "copy": "tensors:Copy",
    "dense": "layers:Dense",
    "dropout": "layers:Dropout",
    "elementwise": "tensors:Elementwise",
    "embedding": "layers:Embedding",
    "gelu": "transformer:GELU",
    "groupnorm": "images:GroupNorm",
    "l2norm": "normalization:L2Norm",
    "layernorm": "transformer:LayerNorm",
    "lrn": "normalization:LRN",
    "map": "arrays:Map",
    "matmul": "tensors:Matmul",
    "merge": "layers:Merge",
    "pooling": "windows:Pooling",
    "prelu": "layers:PReLU",
    "random": "tensors:Random",
    "reduce": "tensors:Reduce",
    "reduceaxes": "arrays:ReduceAxes",
    "relu": "layers:ReLU",
    "resize": "images:Resize",
    "rnn": "recurrent:Recurrent",
    "scatter": "tensors:Scatter",
    "sigmoid": "layers:Sigmoid",
    "sigmoidcrossentropy": "losses:SigmoidCrossEntropy",
    "softmax": "normalization:Softmax",
    "softmaxcrossentropy": "losses:SoftmaxCrossEntropy",
    "squarederror": "losses:SquaredError",
    "stridedcopy": "arrays:StridedCopy",
    "tanh": "layers:Tanh",
    "topk": "losses:TopK",
    "transpose": "tensors:Transpose",
    "update": "update:Update",
    "updates": "update:Updates",
}


@hookimpl
def register_engines(register: Callable[[Engine], None]) -> None:
    kernels = {kind: f"{__name__}.{name}" for kind, name in _KERNELS.items()}
    register(Engine("singa", contract=1, kernels=kernels, priority=10))
