"""A net under construction from Caffe's layers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa import layer
from singa._blame import warn
from singa.converter._wiring import Blob, CaffeLayer
from singa.engine.specs import Shape
from singa.errors import ArgumentError, UnsupportedError
from singa.net import FeedForwardNet

# A caffemodel holds at most 2 GiB, so no trained net has more weights than this.
MOST_WEIGHTS = 1 << 29


class BlobOwner(NamedTuple):
    """A Caffe layer whose blobs of weights are loaded into one of our layers."""

    name: str
    type: str
    blob_count: int
    transposed: bool = False


def blob_owners_of(lyr: layer.Layer) -> list[BlobOwner]:
    """The Caffe layers whose weights `lyr` takes. The list is kept on the layer, so copies of the net have it too."""
    owners: list[BlobOwner] = vars(lyr).setdefault("_caffe_origins", [])
    return owners


class Assembly:
    """The net so far, and which of its layers produces each of Caffe's blobs."""

    def __init__(self, layers: Sequence[CaffeLayer]) -> None:
        self.net = FeedForwardNet()
        self.layer_of: dict[Blob, layer.Layer] = {}
        self.batch: int | None = None
        """The batch size that the definition declares."""
        self.flatten_count = 0
        """The number of Flatten layers put before InnerProducts so far, for their names."""
        self._reserved = {caffe.name for caffe in layers if not caffe.is_input}
        self._suffixes: dict[str, int] = {}
        self._weight_count = 0

    def unique_name(self, wanted: str, *, is_caffe_name: bool = False) -> str:
        """`wanted`, with a number added if that name is taken.

        The names of Caffe's layers are reserved: only a call with `is_caffe_name` gets one, and only the first time.
        """
        name = wanted
        while name in self.net.src_of_layer or (name in self._reserved and not (is_caffe_name and name == wanted)):
            self._suffixes[wanted] = self._suffixes.get(wanted, 1) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def add(self, lyr: layer.Layer, *sources: layer.Layer, weights: int = 0) -> layer.Layer:
        """Add a layer to the net. `weights` is roughly how many it will make, and counts towards `MOST_WEIGHTS`."""
        self._weight_count += weights
        if self._weight_count > MOST_WEIGHTS:
            raise UnsupportedError(f"{lyr.name} takes the net past {MOST_WEIGHTS} weights, the most for a caffemodel.")
        return self.net.add(lyr, sources)

    def add_input(self, blob: Blob, given: Any, is_first: bool) -> None:
        """Add a Dummy layer for an input.

        `given` is the user's `input_sample_shape`: a shape for the first input, or a dict of shapes by blob name.
        """
        name = blob.producer.proto.top[blob.position]
        declared = _declared_shape(blob)
        if declared:
            self.batch = self.batch or declared[0]
        by_name = isinstance(given, Mapping)
        stated = given.get(name) if by_name else given if is_first else None
        sample: Any = declared[1:] if declared and (stated is None or not by_name) else stated
        if stated is not None and sample is not stated and not np.array_equal(stated, sample):
            warn(
                f"The definition's shape for {name!r}, {sample}, wins over input_sample_shape. "
                f"To replace it, pass input_sample_shape={ {name: stated} }."
            )
        if sample is None:
            example = "(C, H, W)" if is_first else f"{{{name!r}: (C, H, W), ...}}"
            raise ArgumentError(f"The definition has no shape for {name!r}. Pass input_sample_shape={example}.")
        self.layer_of[blob] = made = self.add(layer.Dummy(self.unique_name(name or "input"), sample))
        if not all(isinstance(size, int) for size in made.get_output_sample_shape()):
            raise ArgumentError(f"input_sample_shape must be fixed sizes, got {sample}.")


def _declared_shape(blob: Blob) -> Shape:
    """The shape that the definition gives an input, batch axis included. Empty if it gives none."""
    proto = blob.producer.proto
    if proto.type == "MemoryData" and not blob.position:
        is_caffe_name = proto.memory_data_param
        return is_caffe_name.batch_size, is_caffe_name.channels, is_caffe_name.height, is_caffe_name.width
    dummy = proto.dummy_data_param
    shapes = [tuple(shape.dim) for shape in proto.input_param.shape or dummy.shape]
    shapes = shapes or list(zip(dummy.num, dummy.channels, dummy.height, dummy.width, strict=False))
    return shapes[min(blob.position, len(shapes) - 1)] if shapes else ()


def sample_of(lyr: layer.Layer) -> Shape:
    return tuple(lyr.get_output_sample_shape())
