"""Residual nets (He et al., 2015). Layers have the names that PyTorch's weight files use."""

import os
from collections.abc import Sequence

from singa import _checks, layer
from singa.net import FeedForwardNet
from singa.zoo._parts import add_conv_norm, classifier, sizes
from singa.zoo._pretrained import load_pretrained

_BOTTLENECK_EXPANSION = 4


def resnet20(
    *, classes: int = 10, input_shape: Sequence[int] = (3, 32, 32), widths: Sequence[int] = (16, 32, 64)
) -> FeedForwardNet:
    """For small images: a stage of three basic blocks for each width, with projection shortcuts."""
    net, widths = classifier(), sizes("widths", widths)
    add_conv_norm(net, ("conv1", "bn1"), widths[0], 3, input_shape=input_shape)
    net.add(layer.Activation("relu"))
    return _add_stages_and_head(net, widths, [3] * len(widths), classes, bottleneck=False)


def resnet18(
    *,
    classes: int = 1000,
    input_shape: Sequence[int] = (3, 224, 224),
    weights: str | os.PathLike[str] | None = None,
    freeze: bool = False,
) -> FeedForwardNet:
    """ResNet-18.

    `weights` is a safetensors file with PyTorch's names, a folder that has one as ``model.safetensors``, or a name on
    the Hugging Face hub, such as ``'timm/resnet18.a1_in1k'``. If the weights are for another number of `classes`, the
    head ``fc`` keeps its random initial values. `freeze` makes everything but the head static, the batch norms'
    statistics too.
    """
    return _for_imagenet((2, 2, 2, 2), classes, input_shape, weights, freeze, bottleneck=False)


def resnet50(
    *,
    classes: int = 1000,
    input_shape: Sequence[int] = (3, 224, 224),
    weights: str | os.PathLike[str] | None = None,
    freeze: bool = False,
) -> FeedForwardNet:
    """ResNet-50, with each stride on a block's 3x3 convolution. The arguments are those of `resnet18`."""
    return _for_imagenet((3, 4, 6, 3), classes, input_shape, weights, freeze, bottleneck=True)


def _for_imagenet(
    depths: Sequence[int],
    classes: int,
    input_shape: Sequence[int],
    weights: str | os.PathLike[str] | None,
    freeze: bool,
    *,
    bottleneck: bool,
) -> FeedForwardNet:
    _checks.boolean("freeze", freeze)
    net = classifier()
    add_conv_norm(net, ("conv1", "bn1"), 64, 7, 2, input_shape=input_shape)
    net.add(layer.Activation("relu"))
    net.add(layer.MaxPooling2D("maxpool", 3, 2))
    _add_stages_and_head(net, (64, 128, 256, 512), depths, classes, bottleneck=bottleneck)
    if weights is not None:
        load_pretrained(net, weights)
    if freeze:
        for part in net.layers[:-1]:
            part.freeze()
    return net


def _add_stages_and_head(
    net: FeedForwardNet, widths: Sequence[int], depths: Sequence[int], classes: int, *, bottleneck: bool
) -> FeedForwardNet:
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True), 1):
        for block in range(depth):
            stride = 2 if stage > 1 and block == 0 else 1
            basic = [(width, 3, stride), (width, 3, 1)]
            narrow = [(width, 1, 1), (width, 3, stride), (width * _BOTTLENECK_EXPANSION, 1, 1)]
            _add_block(net, f"layer{stage}.{block}", narrow if bottleneck else basic, stride)
    net.add(layer.AvgPooling2D("avgpool", global_pooling=True))
    net.add(layer.Flatten("flat"))
    net.add(layer.Dense("fc", classes))
    return net


def _add_block(net: FeedForwardNet, name: str, convolutions: Sequence[tuple[int, int, int]], stride: int) -> None:
    """`convolutions` has the filters, kernel and stride of each."""
    entry = shortcut = net.layers[-1]
    for number, window in enumerate(convolutions, 1):
        if number > 1:
            net.add(layer.Activation(f"{name}.relu{number - 1}"))
        residual = add_conv_norm(net, (f"{name}.conv{number}", f"{name}.bn{number}"), *window)
    shape = residual.get_output_sample_shape()
    if stride > 1 or shape != entry.get_output_sample_shape():
        shortcut = add_conv_norm(net, (f"{name}.downsample.0", f"{name}.downsample.1"), shape[0], 1, stride, entry)
    net.add(layer.Merge(f"{name}.add"), [residual, shortcut])
    net.add(layer.Activation(f"{name}.relu"))
