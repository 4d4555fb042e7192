"""A spec is the frozen description of one operation. Its docstring is the contract for that operation's kernels.

Each docstring starts with the kernel's call, such as ``forward(x, weight, bias) -> y``. These conventions hold for all:

* `y` is the output alone. The method returns ``(y, saved)``, as `Kernel.forward` describes.
* An *index array* is an int32 NumPy array, on every device. All other arrays have the spec's `dtype`.
* Unless the docstring says otherwise, a NaN in an input propagates to the output, even through relu or a maximum.
* Layers and losses have a backward pass. Metrics, optimizer updates, and the operations behind `singa.tensor` and
  `singa.ops` have none. Their `saved` is None, except in `Updates`.
"""

from typing import TYPE_CHECKING

from singa.engine.specs._base import PRECISIONS, Fused, Product, Shape, Spec

if TYPE_CHECKING:
    from singa.engine.specs._arrays import BatchedMatmul, Instruction, Map, ReduceAxes, StridedCopy
    from singa.engine.specs._composite import Composite
    from singa.engine.specs._images import ConvTranspose, GroupNorm, Resize
    from singa.engine.specs._layers import (
        LRN,
        Activation,
        BatchNorm,
        Convolution,
        Dense,
        Dropout,
        Embedding,
        L2Norm,
        Merge,
        Pooling,
        PReLU,
        Recurrent,
        Softmax,
    )
    from singa.engine.specs._losses import Accuracy, SigmoidCrossEntropy, SoftmaxCrossEntropy, SquaredError, TopK
    from singa.engine.specs._tensors import Copy, Elementwise, Matmul, Random, Reduce, Scatter, Transpose
    from singa.engine.specs._transformer import GELU, Attention, LayerNorm
    from singa.engine.specs._update import Step, Update, Updates

__all__ = [
    "GELU",
    "LRN",
    "PRECISIONS",
    "Accuracy",
    "Activation",
    "Attention",
    "BatchNorm",
    "BatchedMatmul",
    "Composite",
    "ConvTranspose",
    "Convolution",
    "Copy",
    "Dense",
    "Dropout",
    "Elementwise",
    "Embedding",
    "Fused",
    "GroupNorm",
    "Instruction",
    "L2Norm",
    "LayerNorm",
    "Map",
    "Matmul",
    "Merge",
    "PReLU",
    "Pooling",
    "Product",
    "Random",
    "Recurrent",
    "Reduce",
    "ReduceAxes",
    "Resize",
    "Scatter",
    "Shape",
    "SigmoidCrossEntropy",
    "Softmax",
    "SoftmaxCrossEntropy",
    "Spec",
    "SquaredError",
    "Step",
    "StridedCopy",
    "TopK",
    "Transpose",
    "Update",
    "Updates",
]

if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any name

    def __getattr__(name):
        """Import the classes on first use. Creating them takes as long as the rest of importing `singa.layer`."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from singa.engine.specs import (
            _arrays,
            _composite,
            _images,
            _layers,
            _losses,
            _tensors,
            _transformer,
            _update,
        )

        for family in _arrays, _composite, _images, _layers, _losses, _tensors, _transformer, _update:
            globals().update({key: value for key, value in vars(family).items() if key in __all__})
        return globals()[name]

    def __dir__():
        return list(__all__)
