"""Registration with the core. Nothing compiled is imported until a kernel is needed."""

from collections.abc import Callable

import singacpp
from singa.engine import Engine, hookimpl

__all__ = ["register_engines"]

_EPILOGUES = ("", "+relu", "+merge", "+merge+relu", "+relu+pooling")

# For each module of this package: the kinds that it implements, and the name of each one's class.
_KERNELS: dict[str, dict[str, str]] = {
    "_convolution": {
        **{f"convolution{rest}": "Convolution" for rest in _EPILOGUES},
        **{f"convolution+batchnorm{rest}": "FoldedConvolution" for rest in _EPILOGUES},
        "convtranspose": "ConvTranspose",
    },
    "_resize": {"resize": "Resize"},
    "_dense": {**dict.fromkeys(("dense", "dense+relu", "dense+gelu"), "Dense"), "matmul": "Matmul"},
    "_activation": {
        **dict.fromkeys(("relu", "sigmoid", "tanh"), "Activation"),
        "prelu": "PReLU",
        "gelu": "GELU",
        "dropout": "Dropout",
        "dropout+merge": "DropoutMerge",
        "merge": "Merge",
        "merge+relu": "MergeReLU",
    },
    "_batchnorm": {
        **dict.fromkeys(("batchnorm", "batchnorm+relu", "batchnorm+merge", "batchnorm+merge+relu"), "BatchNorm"),
        "batchnorm+relu+pooling": "BatchNormReLUPooling",
        **dict.fromkeys(("groupnorm", "groupnorm+relu"), "GroupNorm"),
    },
    "_pooling": {"pooling": "Pooling", "relu+pooling": "ReLUPooling"},
    "_normalization": {
        "softmax": "Softmax",
        "l2norm": "L2Norm",
        "layernorm": "LayerNorm",
        **dict.fromkeys(("merge+layernorm", "dropout+merge+layernorm"), "ResidualNorm"),
        "lrn": "LRN",
    },
    "_attention": {"attention": "Attention"},
    "_recurrent": {"rnn": "Recurrent"},
    "_losses": {
        "softmaxcrossentropy": "SoftmaxCrossEntropy",
        "dense+softmaxcrossentropy": "DenseCrossEntropy",
        **dict.fromkeys(("sigmoidcrossentropy", "squarederror"), "PointwiseLoss"),
        "accuracy": "Accuracy",
        "topk": "TopK",
    },
    "_tensor": {
        name.lower(): name for name in ("Elementwise", "Reduce", "Transpose", "Copy", "Random", "Scatter", "Embedding")
    },
    "_map": {"map": "Map"},
    "_arrays": {name.lower(): name for name in ("ReduceAxes", "BatchedMatmul", "StridedCopy")},
    "_update": {"update": "Update", "updates": "Updates"},
}


def _describe() -> str:
    threads = singacpp.get_num_threads()
    return f"{singacpp.instruction_set()}, {threads} thread{'s' if threads > 1 else ''}"


@hookimpl
def register_engines(register: Callable[[Engine], None]) -> None:
    """Register the engine ``singacpp``."""
    kernels = {kind: f"singacpp.{module}:{name}" for module, table in _KERNELS.items() for kind, name in table.items()}
    register(Engine("singacpp", contract=1, kernels=kernels, priority=20, probe=_describe))
