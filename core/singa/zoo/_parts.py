"""Pieces that several nets have."""

from typing import Any

from singa import _checks, layer, loss, metric
from singa.errors import ArgumentError
from singa.net import FeedForwardNet


def classifier() -> FeedForwardNet:
    return FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())


def sizes(what: str, value: Any, *, may_be_empty: bool = False) -> list[int]:
    """`value`, checked to be a list of layer widths."""
    found = [_checks.integer(f"each of {what}", size) for size in _checks.items(what, value)]
    if not found and not may_be_empty:
        raise ArgumentError(f"{what} needs at least one number.")
    return found


def add_conv_norm(
    net: FeedForwardNet,
    names: tuple[str, str],
    filters: int,
    kernel: int,
    stride: int = 1,
    src: layer.Layer | None = None,
    input_shape: Any = None,
) -> layer.Layer:
    """Add a convolution without a bias and a batch norm, and return the batch norm."""
    options: dict[str, Any] = {"use_bias": False, "W_specs": {"init": "msra"}, "input_sample_shape": input_shape}
    net.add(layer.Conv2D(names[0], filters, kernel, stride, **options), src)
    return net.add(layer.BatchNormalization(names[1]))
