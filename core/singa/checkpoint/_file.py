"""The checkpoint file.

Weights stand under their own names, and the optimizer's arrays under a prefix. The rest is JSON, in the metadata.
A second entry there holds a checksum of all that; the earliest files have none.
"""

import contextlib
import copy
import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, distributed, formats
from singa.checkpoint import _description, _folder
from singa.errors import (
    ArgumentTypeError,
    EngineError,
    FormatError,
    MissingFileError,
    NonFiniteError,
    ShapeError,
    UnsupportedError,
)
from singa.formats._files import PathLike, path_text
from singa.formats._safetensors import CHECKSUM, checksum
from singa.net import FeedForwardNet
from singa.net.internal import wiring_of
from singa.tensor import Tensor

VERSION = 1
_ENTRY = "singa.checkpoint"
_OPTIMIZER = "__optimizer__/"
_AVERAGE = "average/"


@dataclass(eq=False, repr=False)
class Checkpoint:
    """What `load` found in a file."""

    path: Path
    step: int
    """The global step at which it was saved."""
    metadata: dict[str, Any]
    """Whatever the writer added, such as class names."""
    weights: dict[str, NDArray[Any]]
    _optimizer_arrays: dict[str, NDArray[Any]] = field(init=False, default_factory=dict)
    _net: dict[str, Any] = field(init=False, default_factory=dict)
    _training: Any = field(init=False, default=None)

    @property
    def describes_net(self) -> bool:
        """Whether `build_net` can work, which takes built-in layers and a built-in loss."""
        return "layers" in self._net

    def build_net(self, *, averaged: bool = True) -> FeedForwardNet:
        """The net, with its loss, metric and weights, on the current `layer.engine`. See `load_weights`."""
        if not self.describes_net:
            raise UnsupportedError(
                f"{self.path} does not describe its net: {self._net.get('obstacle')} "
                "Build the net in code, and pass it to load_weights."
            )
        with parsing(self.path):
            net = _description.build(self._net, {name: array.shape for name, array in self.weights.items()})
        self.load_weights(net, averaged=averaged)
        return net

    def load_weights(self, net: FeedForwardNet, *, averaged: bool = True) -> None:
        """Copy the weights into a net with the same parameters; if `averaged`, the run's moving averages if any."""
        self._require_fit(net)
        for name, value in net.named_parameters().items():
            average = self._optimizer_arrays.get(_AVERAGE + name) if averaged else None
            fits = average is not None and average.size == value.size()
            value.copy_from_numpy(self._optimizer_arrays[_AVERAGE + name] if fits else self.weights[name])

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, step={self.step})"

    def _require_fit(self, net: FeedForwardNet) -> None:
        require_same_parameters(str(self.path), self.weights, _require_net("load_weights", net).named_parameters())

    def _without_arrays(self) -> "Checkpoint":
        light = copy.copy(self)
        light.weights, light._optimizer_arrays = {}, {}
        return light


def load(path: PathLike) -> Checkpoint:
    """Read a checkpoint, or the latest one in a folder."""
    file = _folder.latest(path) if Path(path_text("load: path", path)).is_dir() else Path(path)
    if file is None:
        inner = Path(path, "checkpoints")  # where a run file's run keeps them
        hint = f" Did you mean {inner}?" if inner.is_dir() else ""
        raise MissingFileError(f"The folder {path} has no checkpoint.{hint}")
    try:
        return _read(file)
    except FormatError as error:
        whole = next(filter(_is_whole, _folder.beside(file)), None)
        if whole is None:
            raise
        raise FormatError(f"{error} The newest whole one is {whole}. Name that, or remove {file.name}.") from error


def _is_whole(file: Path) -> bool:
    try:
        return bool(_read(file))
    except (FormatError, OSError):
        return False


def _read(file: Path) -> Checkpoint:
    arrays, entries = formats.read_safetensors(file)
    if _ENTRY not in entries:
        raise FormatError(f"{file} holds tensors, but is no checkpoint. For bare weights, use the net's load.")
    with parsing(file):
        record = json.loads(entries[_ENTRY])
        if _checks.integer("version", record["version"]) > VERSION:
            raise FormatError(f"{file} is a checkpoint of version {record['version']}. Upgrade singa-core to read it.")
        weights = {name: array for name, array in arrays.items() if not name.startswith(_OPTIMIZER)}
        step = _checks.integer("step", record["step"], 0, 2**64)
        found = Checkpoint(file, step, dict(record["metadata"].items()), weights)
        found._optimizer_arrays = {
            name.removeprefix(_OPTIMIZER): arrays[name] for name in arrays if name not in weights
        }
        found._net, found._training = dict(record["net"].items()), record["training"]
        if spoiled := next((name for name, array in weights.items() if np.isnan(array).any()), None):
            if found._training and CHECKSUM not in entries:  # a run never writes NaN weights
                raise ValueError(f"its parameter {spoiled} holds NaN")
            warnings.warn(f"The parameter {spoiled} in {file} holds NaN.", stacklevel=3)
    return found


def save(path: PathLike, net: FeedForwardNet, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a net that is not being trained, atomically, on rank 0. `metadata` is a dict of JSON values."""
    net, metadata = _require_net("save", net), checked_metadata(metadata)
    if not distributed.rank():
        write(path, net, metadata, 0, {}, None)


def write(
    path: PathLike,
    net: FeedForwardNet,
    metadata: Mapping[str, Any],
    step: int,
    optimizer_arrays: Mapping[str, NDArray[Any]],
    training: Mapping[str, Any] | None,
) -> None:
    weights = {name: np.asarray(value) for name, value in net.named_parameters().items()}
    arrays = weights | {_OPTIMIZER + name: array for name, array in optimizer_arrays.items()}
    if training:
        _require_finite(path, net, weights, step)
    record = {
        "version": VERSION,
        "step": step,
        "metadata": checked_metadata(metadata),
        "net": _description.describe(net),
        "training": training,
    }
    entries = {_ENTRY: _to_json("A callback's state", record, allow_nan=True)}
    formats.write_safetensors(path, arrays, entries | {CHECKSUM: checksum(arrays, entries)})


def checked_metadata(metadata: Any) -> dict[str, Any]:
    """`metadata` as it will come back from a file."""
    if not isinstance(metadata, Mapping | None):
        raise ArgumentTypeError(f"metadata must be a dict, got {metadata!r}.")
    return json.loads(_to_json("metadata", dict(metadata or {}), allow_nan=False))  # type: ignore[no-any-return]


def require_same_parameters(source: str, weights: Mapping[str, NDArray[Any]], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        if name not in weights:
            raise ShapeError(f"{source} has no parameter {name!r}.{_checks.suggestion(name, weights)}")
        if weights[name].shape != value.shape:
            raise ShapeError(f"{source} has {name} of shape {weights[name].shape}, but this net needs {value.shape}.")
    if extra := [name for name in weights if name not in values]:
        raise ShapeError(f"{source} has a parameter {extra[0]!r}, which this net lacks.")


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """A block that takes the file's JSON apart, and so may trip over any value of the wrong kind."""
    try:
        yield
    except (FormatError, EngineError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FormatError(f"{path} is a damaged checkpoint: {cause:.300}.") from error


def _require_net(what: str, net: Any) -> FeedForwardNet:
    if not isinstance(net, FeedForwardNet):
        raise ArgumentTypeError(f"{what}: net must be a FeedForwardNet, got {net!r}.")
    return net


def _require_finite(path: PathLike, net: FeedForwardNet, weights: Mapping[str, NDArray[Any]], step: int) -> None:
    """An update can ruin the weights a step before the cost shows it. A constant, such as a mask, may be infinite."""
    for each in wiring_of(net).parameters():
        name = each.name
        if (each.is_state or not each.spec.is_static) and not np.isfinite(weights[name]).all():
            raise NonFiniteError(
                f"The weights are not finite after step {step}, so {path} was not written. "
                f"The first layer at fault is {each.layer}, with its parameter {name}."
            )


def _to_json(what: str, value: Any, allow_nan: bool) -> str:
    def plain(item: Any) -> Any:
        if not isinstance(item, np.generic | np.ndarray):
            raise TypeError(f"got {_checks.kind_of(item)}")
        return item.tolist()

    try:
        return json.dumps(value, allow_nan=allow_nan, default=plain, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{what} must be made of JSON values: {error}.") from None
