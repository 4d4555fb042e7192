"""Layers, and the choice of the engine that runs them.

Most layers take these arguments:

* `input_sample_shape`: an input's shape without the batch axis. It sets the layer up at once.
* `W_specs`, `b_specs` and the like: spec dicts, which name, initialize and regularize a parameter.
* `param_attr` and `bias_attr`: the same, as an `attr.ParamAttr`. `layer_attr` is an `attr.ExtraAttr`.
* `data_format`: 'NCHW' for channels first, or 'NHWC' for channels last.

>>> from singa import layer
>>> with layer.using("singa"):
...     conv = layer.Conv2D("conv", 32, 3, input_sample_shape=(3, 32, 32))
>>> conv.identifier, conv.get_output_sample_shape()
('singa_convolution', (32, 32, 32))
"""

import sys
import types
from typing import Any

from singa.engine import selection as _selection
from singa.engine.selection import using
from singa.layer import _catalog, _from_conf  # noqa: F401 - importing _from_conf sets Layer._from_conf
from singa.layer._activation import Activation, Dropout, PReLU
from singa.layer._base import Layer, is_training
from singa.layer._branching import Concat, Dummy, Merge, Product, Slice, Split
from singa.layer._catalog import get_layer_list
from singa.layer._convolution import Conv1D, Conv2D, ConvTranspose2D
from singa.layer._dense import Dense
from singa.layer._embedding import Embedding
from singa.layer._kernel_layer import KernelLayer
from singa.layer._module import Module
from singa.layer._normalization import LRN, BatchNormalization, GroupNorm, L2Norm, Softmax
from singa.layer._pooling import AvgPooling1D, AvgPooling2D, MaxPooling1D, MaxPooling2D, Pooling2D
from singa.layer._recurrent import GRU, LSTM, RNN
from singa.layer._reshaping import Flatten, Reshape
from singa.layer._resizing import AdaptiveAvgPooling2D, Upsample
from singa.layer._transformer import LayerNorm, MultiHeadAttention, RMSNorm, SequencePooling
from singa.ops.sequences import AttentionCache

__all__ = [
    "GRU",
    "LRN",
    "LSTM",
    "RNN",
    "Activation",
    "AdaptiveAvgPooling2D",
    "AttentionCache",
    "AvgPooling1D",
    "AvgPooling2D",
    "BatchNormalization",
    "Concat",
    "Conv1D",
    "Conv2D",
    "ConvTranspose2D",
    "Dense",
    "Dropout",
    "Dummy",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "KernelLayer",
    "L2Norm",
    "Layer",
    "LayerNorm",
    "MaxPooling1D",
    "MaxPooling2D",
    "Merge",
    "Module",
    "MultiHeadAttention",
    "PReLU",
    "Pooling2D",
    "Product",
    "RMSNorm",
    "Reshape",
    "SequencePooling",
    "Slice",
    "Softmax",
    "Split",
    "Upsample",
    "create",
    "engine",
    "get_layer_list",
    "is_training",
    "using",
]

engine: str = _selection.current()
"""The engine of the layers made from now on. Case is ignored. 'auto' is the best engine for each layer's device."""

cudnn_version: int
"""`singa_wrap.CUDNN_VERSION`. Reading it loads the library, which is why ``import *`` leaves it out."""


class _WithEngine(types.ModuleType):
    """Makes `layer.engine` a property of this module."""

    engine = property(lambda _: _selection.current(), lambda _, name: _selection.assign(name))


sys.modules[__name__].__class__ = _WithEngine


def create(identifier: str, name: str, *args: Any, **kwargs: Any) -> Layer:
    """Build a layer from an identifier such as ``'singacpp_convolution'``. The other arguments are its class's."""
    engine_name, build = _catalog.parse(identifier)
    with using(engine_name):
        return build(name, *args, **kwargs)


def __getattr__(name: str) -> int:
    if name != "cudnn_version":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from singa import singa_wrap

    return singa_wrap.CUDNN_VERSION
