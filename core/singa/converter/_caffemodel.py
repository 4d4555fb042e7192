"""Loading a caffemodel's blobs into a net's parameters."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import layer
from singa._blame import warn
from singa._weights import assign, listed, squeezed
from singa.converter import _schema
from singa.converter._assembly import BlobOwner, blob_owners_of
from singa.errors import ArgumentError, FormatError, ShapeError
from singa.layer import internal
from singa.layer.internal import filter_shape
from singa.net import FeedForwardNet
from singa.net.internal import wiring_of

# These layers treat each channel separately, so their output has the colours in the order of their input.
_PER_CHANNEL = (
    layer.Activation,
    layer.BatchNormalization,
    layer.Dropout,
    layer.Dummy,
    layer.Pooling2D,
    layer.PReLU,
    internal.Absolute,
    internal.Power,
)


def fill(net: FeedForwardNet, path: str, model: Any, *, rgb: bool, strict: bool) -> list[str]:
    """Copy the blobs of the caffemodel `model` into `net`. Returns the names of the layers that the model lacks."""
    stored = {proto.name: proto.blobs for proto in (*model.layers, *model.layer) if proto.blobs}
    wanted = [(lyr, owner) for lyr in net.layers for owner in _blob_owners(lyr)]
    missing = [owner.name for _, owner in wanted if owner.name not in stored]
    if missing and (strict or len(missing) == len(wanted)):
        advice = " Pass strict=False to load the rest." if len(missing) < len(wanted) else ""
        raise ArgumentError(f"{path} has no weights for {listed(missing)}.{advice}")
    recoloured, pairs = _layers_to_recolour(net) if rgb else set(), []
    for lyr, owner in wanted:
        if owner.name in stored:
            values = lyr.param_values()
            for position, array in _arrays(f"{path}: {owner.name}", lyr, owner, stored[owner.name]):
                if lyr.name in recoloured:
                    array = _with_colours_reversed(lyr, position, array)
                pairs.append((values[position], array))
    if missing:
        warn(f"{path} has no weights for {listed(missing)}, which keep theirs.")
    assign(pairs)
    return missing


def _blob_owners(lyr: layer.Layer) -> list[BlobOwner]:
    """Like `blob_owners_of`, but a layer that was built by hand takes the blobs stored under its own name."""
    if blob_owners_of(lyr) or not lyr.param_specs:
        return blob_owners_of(lyr)
    if not isinstance(lyr, layer.Conv2D | layer.ConvTranspose2D | layer.Dense | layer.PReLU):
        raise ArgumentError(f"{lyr.name} did not come from create_net, so it is not known which blobs belong in it.")
    transposed = isinstance(lyr, layer.Dense) and not lyr.conf.dense_conf.transpose
    return [BlobOwner(lyr.name, type(lyr).__name__, len(lyr.param_specs), transposed)]


def _arrays(what: str, lyr: layer.Layer, owner: BlobOwner, blobs: Any) -> Iterator[tuple[int, NDArray[Any]]]:
    """The blobs as arrays in our layout, each with its index among the layer's parameters."""
    if len(blobs) != owner.blob_count:
        raise ShapeError(f"{what} has {len(blobs)} blobs, but its definition needs {owner.blob_count}.")
    shapes = [value.shape for value in lyr.param_values()]
    if owner.type == "BatchNorm":  # Caffe keeps running sums, and their total weight
        total = _values(what, blobs[2], (1,)).item()
        for position, blob in (2, blobs[0]), (3, blobs[1]):
            with np.errstate(all="ignore"):
                scaled = _values(what, blob, shapes[position]) * np.float64(1 / total if total else 0)
            yield position, scaled
        return
    first = 1 if owner.type == "Bias" else 0  # a Bias has only beta, our second parameter
    for position, blob in enumerate(blobs, first):
        shape = shapes[position]
        if position == 0 and isinstance(lyr, layer.Conv2D | layer.ConvTranspose2D):
            shape = filter_shape(lyr)
        transposed = position == 0 and owner.transposed
        yield position, _values(what, blob, shape[::-1]).T if transposed else _values(what, blob, shape)


def _values(what: str, blob: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    legacy = blob.num, blob.channels, blob.height, blob.width
    stated = legacy if any(legacy) else tuple(blob.shape.dim)
    if squeezed(stated) != squeezed(shape):
        raise ShapeError(f"{what} has a blob of shape {stated[:8]}, but its definition needs {shape}.")
    packed = _schema.classes()["BlobBytes"].FromString(blob.SerializeToString())
    data = np.frombuffer(packed.double_data, "<f8") if blob.double_data else np.frombuffer(packed.data, "<f4")
    if len(data) != math.prod(shape):
        raise FormatError(f"{what} has a blob of shape {shape} with {len(data)} values.")
    return data.reshape(shape)


def _layers_to_recolour(net: FeedForwardNet) -> set[str]:
    """The names of the layers whose weights must be reordered for the net to take RGB.

    They are the layers from each input of three channels up to and including its first convolutions.
    """
    names: set[str] = set()
    for start in wiring_of(net).inputs:
        sample = next(iter(internal.known_sample_shapes(start.layer)), ())
        if len(sample) != 3 or sample[0] != 3:
            continue
        reached, ends, pending = set(), [], [start.layer]
        while pending:
            lyr = pending.pop()
            reached.add(lyr.name)
            if isinstance(lyr, _PER_CHANNEL) and net.dst_of_layer[lyr.name]:
                pending += [reader for reader in net.dst_of_layer[lyr.name] if not _reads_only_size(net, reader, lyr)]
            else:
                ends.append(lyr)
        others = [lyr.name for lyr in ends if not isinstance(lyr, layer.Conv2D) or lyr.conf.convolution_conf.group > 1]
        if not others:
            names |= reached
        else:
            warn(
                f"{start.layer.name} keeps Caffe's order of colours, since {listed(others)} cannot change it. "
                "Feed it BGR, and pass rgb=False."
            )
    return names


def _reads_only_size(net: FeedForwardNet, reader: layer.Layer, source: layer.Layer) -> bool:
    """Whether `reader` is a Crop that takes only the size of `source`, and not its values."""
    return isinstance(reader, internal.Crop) and net.src_of_layer[reader.name][0] is not source


def _with_colours_reversed(lyr: layer.Layer, position: int, array: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(lyr, layer.Conv2D):
        return array[::-1]
    return array if position else array[:, ::-1]
