"""The nets that the benchmarks time, and a neutral description of them from which the peers build their own."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from singa import layer, loss, zoo
from singa.net import FeedForwardNet


class Workload(NamedTuple):
    build: Callable[[], FeedForwardNet]
    input_shape: tuple[int, ...]
    inference: bool = False


def _chain(*layers: layer.Layer) -> FeedForwardNet:
    net = FeedForwardNet(loss.SoftmaxCrossEntropy())
    for item in layers:
        net.add(item)
    return net


def _block(name: str, filters: int, kernel: int, stride: int = 1, **options: Any) -> list[layer.Layer]:
    convolution = layer.Conv2D(name, filters, kernel, stride, use_bias=False, **options)
    return [convolution, layer.BatchNormalization(f"{name}.bn"), layer.Activation(f"{name}.relu")]


def _head(classes: int) -> list[layer.Layer]:
    return [layer.AvgPooling2D("pool", global_pooling=True), layer.Flatten("flat"), layer.Dense("fc", classes)]


def _mixed() -> FeedForwardNet:
    stem = [*_block("a", 24, 7, 2, input_sample_shape=(3, 75, 61)), layer.MaxPooling2D("max", 3, 2)]
    return _chain(*stem, *_block("b", 100, 1), *_block("c", 72, 3, 2), *_block("d", 100, 5), *_head(17))


def _mobile() -> FeedForwardNet:
    layers = _block("stem", 32, 3, 2, input_sample_shape=(3, 96, 96))
    for number, (channels, filters, stride) in enumerate([(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)]):
        layers += _block(f"depth{number}", channels, 3, stride, groups=channels) + _block(f"point{number}", filters, 1)
    return _chain(*layers, *_head(100))


def _unet(
    widths: tuple[int, ...], shape: tuple[int, int, int, int], classes: int, *, grouped: bool = False
) -> Workload:
    """A U-Net with batch norm and transposed convolutions, or if `grouped` with group norm and bilinear resizing."""

    def build() -> FeedForwardNet:
        net, skips = FeedForwardNet(loss.SoftmaxCrossEntropy(per_pixel=True)), []

        def two_convolutions(name: str, width: int) -> layer.Layer:
            for part in f"{name}a", f"{name}b":
                net.add(
                    layer.Conv2D(part, width, 3, use_bias=False, input_sample_shape=None if net.layers else shape[1:])
                )
                net.add(layer.GroupNorm(f"{part}.norm", 8) if grouped else layer.BatchNormalization(f"{part}.norm"))
                net.add(layer.Activation(f"{part}.relu"))
            return net.layers[-1]

        for width in widths[:-1]:
            skips.append(two_convolutions(f"down{width}", width))
            net.add(layer.MaxPooling2D(f"pool{width}", 2, 2))
        two_convolutions("bottom", widths[-1])
        for width in widths[-2::-1]:
            name = f"enlarge{width}"
            context = net.add(layer.Upsample(name, 2, "bilinear") if grouped else layer.ConvTranspose2D(name, width))
            net.add(layer.Concat(f"join{width}", 1), [skips.pop(), context])
            two_convolutions(f"up{width}", width)
        net.add(layer.Conv2D("scores", classes, 1))
        return net

    return Workload(build, shape)


def _recurrent(cell: type[layer.RNN], hidden: int, shape: tuple[int, int, int], **options: Any) -> Workload:
    def build() -> FeedForwardNet:
        cells = cell("rnn", hidden, input_sample_shape=(None, shape[2]), return_sequences=False, **options)
        return _chain(cells, layer.Dense("fc", 7))

    return Workload(build, shape)


GROUPS = {
    "headline": {
        "mlp": Workload(zoo.mlp, (64, 784)),
        "convnet": Workload(zoo.convnet, (64, 1, 28, 28)),
        "resnet20": Workload(zoo.resnet20, (64, 3, 32, 32)),
        "vgg": Workload(zoo.vgg, (32, 3, 32, 32)),
        "lstm": Workload(zoo.lstm, (32, 64, 96)),
    },
    "other": {
        "tiny": Workload(functools.partial(zoo.mlp, input_shape=(20,), hidden=(64, 64)), (32, 20)),
        "oddmlp": Workload(functools.partial(zoo.mlp, input_shape=(333,), hidden=(1000, 100, 57)), (37, 333)),
        "oddresnet": Workload(
            functools.partial(zoo.resnet20, input_shape=(3, 29, 27), widths=(24, 50, 100)), (19, 3, 29, 27)
        ),
        "mixed": Workload(_mixed, (23, 3, 75, 61)),
        "mobile": Workload(_mobile, (16, 3, 96, 96)),
        "gru": _recurrent(layer.GRU, 200, (21, 45, 50), bidirectional=True),
    },
    "recurrent": {
        "smalllstm": _recurrent(layer.LSTM, 24, (33, 40, 13)),
        "bilstm": _recurrent(layer.LSTM, 100, (20, 35, 100), bidirectional=True, num_stacks=2),
        "widelstm": _recurrent(layer.LSTM, 650, (20, 35, 650)),
        "lstm-1": _recurrent(layer.LSTM, 300, (1, 100, 77)),
        "deepgru": _recurrent(layer.GRU, 150, (7, 33, 50), num_stacks=3),
    },
    "segmentation": {
        "unet": _unet((16, 32, 64, 128), (8, 3, 64, 64), 4),
        "unet-group": _unet((32, 64, 128), (2, 1, 96, 128), 2, grouped=True),
    },
    "inference": {
        "resnet18-1": Workload(zoo.resnet18, (1, 3, 224, 224), inference=True),
        "resnet18-32": Workload(zoo.resnet18, (32, 3, 224, 224), inference=True),
    },
    "large": {
        "resnet18": Workload(zoo.resnet18, (16, 3, 224, 224)),
        "resnet50": Workload(zoo.resnet50, (128, 3, 224, 224)),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}


def describe(net: FeedForwardNet) -> list[dict[str, Any]]:
    """For each layer: its kind, sources, parameters and settings, as plain data."""
    nodes = []
    for item in net.layers:
        kind, conf = item.identifier.partition("_")[2], item.conf
        sources = [source.name for source in net.src_of_layer[item.name]] or ["x"]
        node: dict[str, Any] = {"name": item.name, "kind": kind, "sources": sources, "parameters": item.param_names()}
        if kind in ("convolution", "convtranspose", "pooling"):
            window = conf.pooling_conf if kind == "pooling" else conf.convolution_conf
            node |= {
                key: (getattr(window, f"{key}_h"), getattr(window, f"{key}_w")) for key in ("kernel", "stride", "pad")
            }
            node |= {"groups": conf.convolution_conf.group, "whole": conf.pooling_conf.global_pooling}
        elif kind == "rnn":
            rnn = conf.rnn_conf
            directions = 2 if rnn.direction == "bidirectional" else 1
            node |= {
                "mode": rnn.rnn_mode,
                "hidden": rnn.hidden_size,
                "stacks": rnn.num_stacks,
                "directions": directions,
            }
        elif isinstance(item, layer.GroupNorm):
            node["groups"] = item.spec((), False).groups
        elif kind == "resize":
            node["size"] = item.get_output_sample_shape()[1:]
        elif kind == "dropout":
            node["rate"] = conf.dropout_conf.dropout_ratio
        nodes.append(node)
    return nodes


def flops(net: FeedForwardNet, workload: Workload) -> float:
    """Count the floating-point operations of one step's products, as if every convolution were computed directly."""
    total = 0
    for item in net.layers:
        if isinstance(item, layer.Conv2D | layer.ConvTranspose2D | layer.Dense | layer.RNN):
            small_side = net.src_of_layer[item.name][0] if isinstance(item, layer.ConvTranspose2D) else item
            pixels = small_side.get_output_sample_shape()[1:]
            uses = workload.input_shape[1] if isinstance(item, layer.RNN) else math.prod(pixels)
            needs_input_gradient = bool(net.src_of_layer[item.name]) or isinstance(item, layer.RNN)
            total += 2 * item.param_values()[0].size() * uses * (1 if workload.inference else 2 + needs_input_gradient)
    return total * workload.input_shape[0]
