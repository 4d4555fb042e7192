"""What a run learns from its training data, and keeps in each checkpoint."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from singa.datasets.internal import PixelFormat, Schema

_STORED_OF_PIXELS = "float_white", "integers_are_bytes", "channels_last"  # the rest is in the settings and the shape


class DataInfo(NamedTuple):
    """What building a net, and later predicting with it, needs to know of the training data. None means unknown."""

    input_shape: Sequence[int | None] | None = None
    classes: Sequence[str] | None = None
    images: bool | None = None
    """Whether stored arrays are images, which become numbers from 0 to 1."""
    pixels: PixelFormat | None = None
    targets: int | None = None
    """How many numbers a regression predicts."""
    table: Schema | None = None

    def to_metadata(self) -> dict[str, Any]:
        pixels = self.pixels and {name: getattr(self.pixels, name) for name in _STORED_OF_PIXELS}
        return self._asdict() | {"pixels": pixels, "table": self.table and self.table.to_record()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Values of the wrong type are ignored: a checkpoint that no run file made may use these keys otherwise."""

        def stored(name: str, kind: type) -> Any:
            return metadata[name] if isinstance(metadata.get(name), kind) else None

        shape, classes, images = stored("input_shape", list), stored("classes", list), stored("images", bool)
        pixels = None
        if images:
            fitted = PixelFormat(**stored("pixels", dict) or {"integers_are_bytes": True})
            pixels = dataclasses.replace(fitted, shape=tuple(shape) if shape and len(shape) == 3 else None)
        return cls(
            None if shape is None else tuple(shape),
            None if classes is None else [str(name) for name in classes],
            images,
            pixels,
            stored("targets", int),
            Schema.from_record(metadata["table"]) if stored("run", dict) and stored("table", dict) else None,
        )
