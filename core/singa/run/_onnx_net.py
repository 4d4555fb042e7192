"""`model: onnx`: an ONNX graph as the body of a net to train."""

from collections.abc import Sequence

from singa import _checks, layer, onnx
from singa.errors import ArgumentError, ShapeError
from singa.net import FeedForwardNet
from singa.onnx.internal import head_input, logits_behind_softmax
from singa.zoo.internal import classifier


def onnx_net(
    *, file: str, classes: int, input_shape: Sequence[int | None], features: str | None = None, freeze: bool = False
) -> FeedForwardNet:
    """The net for `model: onnx`. With `features`, the graph is cut at the value of that name, and gets a new head."""
    _checks.boolean("freeze", freeze)
    body = onnx.load(_checks.text("file", file), outputs=None if features is None else [features])
    if features is None and (logits := logits_behind_softmax(body)):  # the loss applies the softmax
        body = onnx.load(file, outputs=[logits])
    _require_one_input_like(body, file, input_shape)
    net = classifier()
    net.add(layer.Dummy("samples", input_shape))
    shape = net.add(body).get_output_sample_shape()
    if features is None:
        if freeze or shape != (classes,):
            cause = "freeze leaves nothing to train" if freeze else f"it gives {shape}, and the data needs ({classes},)"
            hint = f", such as {found!r}" if (found := head_input(body)) else ""
            raise ArgumentError(f"{file}: {cause}. For a new head, set features to the value to put it on{hint}.")
        return net
    if freeze:
        body.freeze()
    if len(shape) == 3:
        net.add(layer.AvgPooling2D("new_head_pool", shape[1:], 1, border_mode="valid"))
    if len(shape) == 2:
        net.add(layer.SequencePooling("new_head_pool", "mean"))
    elif len(shape) != 1:
        net.add(layer.Flatten("new_head_flatten"))
    net.add(layer.Dense("new_head", classes))
    return net


def _require_one_input_like(body: onnx.Model, file: str, sample: Sequence[int | None]) -> None:
    if len(body.inputs) != 1:
        raise ArgumentError(f"A run gives a model one input, and {file} takes {', '.join(body.inputs) or 'none'}.")
    ((shape, _),) = body.inputs.values()
    sizes = zip(shape[1:], sample, strict=False)
    if len(shape) != len(sample) + 1 or any(isinstance(own, int) and own != given for own, given in sizes):
        hint = " For a folder of images, set data.images.size and data.images.channels." if len(sample) == 3 else ""
        raise ShapeError(f"{file} takes samples of shape {shape[1:]}, and the data has {tuple(sample)}.{hint}")
    if isinstance(shape[0], int) and shape[0] != 1:
        raise ShapeError(f"{file} takes only batches of {shape[0]}. Export it with a free batch axis, or for 1 sample.")
