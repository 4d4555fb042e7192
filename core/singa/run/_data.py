"""The `data` section of a run file, and the sets that it gives."""

from typing import Any, NamedTuple

from singa import _checks
from singa.config import Config
from singa.datasets import Arrays, Dataset, internal
from singa.errors import ArgumentError
from singa.net import FeedForwardNet
from singa.run import _text_models
from singa.run._csv import CsvSource
from singa.run._data_info import DataInfo
from singa.run._paths import PathMap
from singa.run._sources import DataSource, FashionMnistSource, IdxSource, ImageSource, NpzSource, TextSource


class Parts(NamedTuple):
    training: Dataset
    validation: Dataset | None
    test: Dataset | None

    @property
    def info(self) -> DataInfo:
        data = self.training
        pixels = internal.pixels_of(data)
        targets, table = internal.regression_targets(data), internal.schema_of(data)
        return DataInfo(data.input_shape, data.classes, pixels is not None, pixels, targets, table)

    def for_scoring(self) -> tuple[str, Dataset]:
        """The name and the samples of the test set, else of the validation set, else of the training set."""
        return next((name, part) for name, part in reversed(self._asdict().items()) if part is not None)

    def resolve_classes(self, ignore_index: int | None, *, with_warning: bool) -> None:
        """Check the labels of arrays, once the net's loss has told which label it ignores."""
        if arrays := [part for part in self if isinstance(part, Arrays)]:
            internal.resolve_classes(arrays, ignore_index, with_warning=with_warning)


class DataConfig(Config):
    """Exactly one source, and the fraction of its training samples to hold out."""

    csv: CsvSource | None = None
    fashion_mnist: FashionMnistSource | None = None
    idx: IdxSource | None = None
    npz: NpzSource | None = None
    text: TextSource | None = None
    images: ImageSource | None = None
    validation_split: float = 0.0

    def _sources(self) -> dict[str, DataSource]:
        return {name: value for name, value in self._entries().items() if isinstance(value, DataSource)}

    def _source(self) -> DataSource:
        if len(sources := self._sources()) != 1:
            raise ArgumentError(
                "data needs exactly one of the sections csv, fashion_mnist, idx, npz, text and images, such as "
                f"`npz: {{file: data.npz}}` or `fashion_mnist: {{}}`. It has {' and '.join(sources) or 'none'}."
            )
        return sources.popitem()[1]

    def _effective(self) -> dict[str, Any]:
        return {name: value for name, value in self._entries().items() if value is not None}

    def _map_paths(self, change: PathMap) -> None:
        for source in self._sources().values():
            for field in source._paths:
                if (path := getattr(source, field)) is not None:
                    setattr(source, field, change(path))

    def _load(self, known: DataInfo, frame: Any = None) -> Parts:
        """Load and split the data. `known` is what a checkpoint fixes, and `frame` a DataFrame in place of the file."""
        fraction = _checks.real("data.validation_split", self.validation_split, 0, below=1)
        source = self._source()
        if frame is None:
            parts = source._load(known)
        elif isinstance(source, CsvSource):
            parts = source._load_from(frame, known)
        else:
            raise ArgumentError("A DataFrame needs the section data.csv, which names its target.")
        training, *held_out = (part for part in parts if part is not None)
        if isinstance(training, Arrays) and training.images:
            source._require_known_scale(getattr(source, source._paths[0]), known)
        test = held_out.pop() if held_out else None
        return Parts(*training.split(fraction), test) if fraction else Parts(training, next(iter(held_out), None), test)

    def _tokenized(self, parts: Parts, net: FeedForwardNet) -> Parts:
        """Turn texts into the ids that `net` reads. Any other data stays as it is."""
        max_length = self.csv.max_length if self.csv else None
        return Parts._make(part and _text_models.tokenized(part, net, max_length) for part in parts)

    def _text_length(self) -> int | None:
        return self.text.length if self.text else None
