"""A net under construction from Caffe's layers."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa import layer
from singa.converter._wiring import Blob, CaffeLayer
from singa.engine.specs import Shape
from singa.errors import ArgumentError, UnsupportedError
from singa.net import FeedForwardNet

# A caffemodel ends at 2 GiB, so no trained net has more.
MOST_WEIGHTS = 1 << 29


class BlobOwner(NamedTuple):
    """One of Caffe's layers, whose blobs belong in one of ours."""

    name: str
    type: str
    blob_count: int
    transposed: bool = False


def origins_of(lyr: layer.Layer) -> list[BlobOwner]:
    """The list lives on the layer, so that it survives copies of the net."""
    origins: list[BlobOwner] = vars(lyr).setdefault("_caffe_origins", [])
    return origins


class Assembly:
    def __init__(self, steps: Sequence[CaffeLayer]) -> None:
        self.net = FeedForwardNet()
        self.made: dict[Blob, layer.Layer] = {}
        self.batch: int | None = None
        """The batch size that the definition declares."""
        self.flattened = 0
        self._reserved = {step.name for step in steps if not step.is_input}
        self._repeats: dict[str, int] = {}
        self._weights = 0

    def name(self, wanted: str, *, own: bool = False) -> str:
        """An unused name. Caffe's layers have the first claim to their `own` names, which may repeat."""
        name = wanted
        while name in self.net.src_of_layer or (name in self._reserved and not (own and name == wanted)):
            self._repeats[wanted] = self._repeats.get(wanted, 1) + 1
            name = f"{wanted}_{self._repeats[wanted]}"
        return name

    def add(self, lyr: layer.Layer, *sources: layer.Layer, weights: int = 0) -> layer.Layer:
        """`weights` is about how many the layer will make."""
        self._weights += weights
        if self._weights > MOST_WEIGHTS:
            raise UnsupportedError(f"{lyr.name} takes the net past {MOST_WEIGHTS} weights, the most for a caffemodel.")
        return self.net.add(lyr, sources)

    def add_input(self, blob: Blob, given: Any, is_first: bool) -> None:
        """`given` is the caller's sample shape, for the first input, or a dict of them by the blob's name."""
        name = blob.step.proto.top[blob.position]
        declared = _declared_shape(blob)
        if declared:
            self.batch = self.batch or declared[0]
        by_name = isinstance(given, Mapping)
        stated = given.get(name) if by_name else given if is_first else None
        sample: Any = declared[1:] if declared and (stated is None or not by_name) else stated
        if stated is not None and sample is not stated and not np.array_equal(stated, sample):
            warnings.warn(
                f"The definition's shape for {name!r}, {sample}, wins over input_sample_shape. "
                f"To replace it, pass input_sample_shape={ {name: stated} }.",
                stacklevel=3,
            )
        if sample is None:
            example = "(C, H, W)" if is_first else f"{{{name!r}: (C, H, W), ...}}"
            raise ArgumentError(f"The definition has no shape for {name!r}. Pass input_sample_shape={example}.")
        self.made[blob] = made = self.add(layer.Dummy(self.name(name or "input"), sample))
        if not all(isinstance(size, int) for size in made.get_output_sample_shape()):
            raise ArgumentError(f"input_sample_shape must be fixed sizes, got {sample}.")


def _declared_shape(blob: Blob) -> Shape:
    """With its batch axis, or empty."""
    proto = blob.step.proto
    if proto.type == "MemoryData" and not blob.position:
        own = proto.memory_data_param
        return own.batch_size, own.channels, own.height, own.width
    dummy = proto.dummy_data_param
    shapes = [tuple(shape.dim) for shape in proto.input_param.shape or dummy.shape]
    shapes = shapes or list(zip(dummy.num, dummy.channels, dummy.height, dummy.width, strict=False))
    return shapes[min(blob.position, len(shapes) - 1)] if shapes else ()


def sample_of(lyr: layer.Layer) -> Shape:
    return tuple(lyr.get_output_sample_shape())
