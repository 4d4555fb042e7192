"""Filling a classifier from weights that PyTorch saved."""

import os
from collections.abc import Iterator

from singa import formats, layer
from singa._weights import assign, listed
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ShapeError
from singa.formats.internal import PathLike, path_text, without_wrapper_prefixes
from singa.layer.internal import filter_shape
from singa.net import FeedForwardNet
from singa.tensor import Tensor
from singa.zoo._hub import WEIGHTS, client, is_hub_name

_PYTORCH_NAMES = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "var": "running_var"}


def load_pretrained(net: FeedForwardNet, weights: PathLike) -> None:
    """The file must match all layers but the last exactly. The last is loaded only if the file has it in that size."""
    stored = without_wrapper_prefixes(formats.read_safetensors(_locate(weights))[0], ())
    stored = {name: array for name, array in stored.items() if not name.endswith(".num_batches_tracked")}
    *body, head = net.layers
    wanted = [entry for part in body for entry in _entries(part)]
    head_entries = list(_entries(head))
    if all(name in stored and stored[name].shape == shape for name, shape, _ in head_entries):
        wanted += head_entries
    if missing := [name for name, _, _ in wanted if name not in stored]:
        unused = sorted(stored.keys() - {name for name, _, _ in wanted + head_entries})
        raise ArgumentError(
            f"{weights} is for another net, or lacks PyTorch's names: there is no {listed(missing)}. "
            f"It has {listed(unused or stored) or 'no arrays'}."
        )
    for name, shape, _ in wanted:
        if stored[name].shape != shape:
            raise ShapeError(f"{weights} is for another net: its {name} is {stored[name].shape}, not {shape}.")
    if extra := stored.keys() - {name for name, _, _ in wanted + head_entries}:
        raise ArgumentError(f"{weights} is for a larger net: this one has no place for {listed(sorted(extra))}.")
    assign((value, stored[name]) for name, _, value in wanted)


def _entries(part: layer.Layer) -> Iterator[tuple[str, Shape, Tensor]]:
    """For each parameter, PyTorch's name and shape, and a handle whose elements are in PyTorch's order."""
    for name, value in zip(part.param_names(), part.param_values(), strict=True):
        role, shape = name.rpartition("/")[2], value.shape
        if role == "weight" and isinstance(part, layer.Dense):
            value, shape = value.T(), shape[::-1]
        elif role == "weight" and isinstance(part, layer.Conv2D):
            shape = filter_shape(part)
        yield f"{part.name}.{_PYTORCH_NAMES.get(role, role)}", shape, value


def _locate(weights: PathLike) -> str:
    name = path_text("weights", weights)
    if os.path.isdir(name):
        return os.path.join(name, WEIGHTS)
    if not is_hub_name(weights):
        return name
    with client(name, WEIGHTS) as hub:
        return str(hub.hf_hub_download(name, WEIGHTS))
