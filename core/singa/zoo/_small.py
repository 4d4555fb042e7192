"""Nets that are a plain chain of layers."""

from collections.abc import Sequence

from singa import _checks, layer
from singa.net import FeedForwardNet
from singa.zoo._parts import add_conv_norm, classifier, sizes


def mlp(
    *, classes: int = 10, input_shape: Sequence[int] = (784,), hidden: Sequence[int] = (512, 512)
) -> FeedForwardNet:
    """Dense layers with relu between them. Samples that are not vectors are flattened first.

    >>> mlp(classes=3, input_shape=(4,), hidden=[8])
    <FeedForwardNet: 3 layers, 67 parameters>
    """
    net, hidden = classifier(), sizes("hidden", hidden, may_be_empty=True)
    if len(_checks.items("input_shape", input_shape)) > 1:
        net.add(layer.Flatten("flat", input_sample_shape=input_shape))
    elif not len(input_shape):
        net.add(layer.Reshape("flat", (1,), input_sample_shape=()))
    for number, width in enumerate([*hidden, classes], 1):
        net.add(layer.Dense(f"fc{number}", width, input_sample_shape=None if net.layers else input_shape))
        if number <= len(hidden):
            net.add(layer.Activation(f"relu{number}"))
    return net


def convnet(*, classes: int = 10, input_shape: Sequence[int] = (1, 28, 28)) -> FeedForwardNet:
    """Two 5x5 convolutions of 32 and 64 filters, each with relu and max pooling; then dense 1024, and dropout 0.4."""
    net = classifier()
    for number, filters in (1, 32), (2, 64):
        net.add(
            layer.Conv2D(f"conv{number}", filters, 5, pad=2, input_sample_shape=None if net.layers else input_shape)
        )
        net.add(layer.Activation(f"relu{number}"))
        net.add(layer.MaxPooling2D(f"pool{number}", 2, 2))
    net.add(layer.Flatten("flat"))
    net.add(layer.Dense("fc1", 1024))
    net.add(layer.Activation("relu3"))
    net.add(layer.Dropout("drop", 0.4))
    net.add(layer.Dense("fc2", classes))
    return net


def vgg(
    *, classes: int = 10, input_shape: Sequence[int] = (3, 32, 32), widths: Sequence[int] = (64, 128, 256)
) -> FeedForwardNet:
    """For each width, two 3x3 convolutions with batch norm and relu, and max pooling; then one dense layer."""
    net = classifier()
    for stage, filters in enumerate(sizes("widths", widths), 1):
        for name in f"{stage}a", f"{stage}b":
            add_conv_norm(
                net, (f"conv{name}", f"bn{name}"), filters, 3, input_shape=None if net.layers else input_shape
            )
            net.add(layer.Activation(f"relu{name}"))
        net.add(layer.MaxPooling2D(f"pool{stage}", 2, 2))
    net.add(layer.Flatten("flat"))
    net.add(layer.Dense("fc", classes))
    return net


def lstm(
    *, classes: int = 10, input_shape: Sequence[int | None] = (None, 96), hidden: int = 256, stacks: int = 2
) -> FeedForwardNet:
    """Stacked LSTMs over samples ``(steps, features)``, and a dense layer on the last step."""
    net = classifier()
    net.add(layer.LSTM("lstm", hidden, num_stacks=stacks, input_sample_shape=input_shape, return_sequences=False))
    net.add(layer.Dense("fc", classes))
    return net
