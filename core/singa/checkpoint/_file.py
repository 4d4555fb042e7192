"""The checkpoint file.

Weights are stored under their own names, and all other arrays under a prefix. Everything else is JSON in one metadata
entry. A second entry holds a checksum of the whole; a file may lack it.
"""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa import _checks, distributed, formats
from singa._blame import prefixed, warn
from singa.checkpoint import _description, _folder
from singa.checkpoint._model import Model, parameters_of, require_model
from singa.checkpoint._random import GlobalGenerators, Streams
from singa.errors import (
    ArgumentError,
    ArgumentTypeError,
    EngineError,
    FormatError,
    MissingFileError,
    NonFiniteError,
    ShapeError,
    UnsupportedError,
)
from singa.formats.internal import CHECKSUM, PathLike, checksum, path_text
from singa.graph import Parameter
from singa.optimizer import Optimizer

VERSION = 1
_ENTRY = "singa.checkpoint"
_OPTIMIZER, _FIGURES, _FILES = _PREFIXES = "__optimizer__/", "__figures__/", "__files__/"
_AVERAGE = "average/"

Arrays = dict[str, NDArray[Any]]


class RunState(NamedTuple):
    """The state of a run, apart from its weights."""

    training: Any = None
    """The state of a trainer, as JSON."""
    loop: Any = None
    """The state of a hand-written loop, as JSON."""
    optimizer_arrays: Arrays = {}  # noqa: RUF012 - it is never changed
    figure_arrays: Arrays = {}  # noqa: RUF012
    """The metrics' running totals for the pass that is under way."""


@dataclass(eq=False, repr=False)
class Checkpoint:
    """The contents of a checkpoint file, as `load` returns them.

    The `net` that its methods take may also be a Module, or a list of nets and Modules.
    """

    path: Path
    step: int
    """The global step at which it was saved."""
    metadata: dict[str, Any]
    """Whatever the writer added, such as class names."""
    weights: dict[str, NDArray[Any]]
    _net: dict[str, Any] = field(init=False, default_factory=dict)
    _files: Arrays = field(init=False, default_factory=dict)
    _contents: RunState = field(init=False, default=RunState())

    @property
    def describes_net(self) -> bool:
        """Whether `build_net` can work. The layers must be built in or from a plugin, and the loss built in."""
        return "layers" in self._net or "module" in self._net

    def build_net(self, *, averaged: bool = True) -> Any:
        """Build the net or Module, with its loss, metrics and weights, on the current `layer.engine`.

        `averaged` is as in `load_weights`.
        """
        if not self.describes_net:
            raise UnsupportedError(
                f"{self.path} does not describe its net: {self._net.get('obstacle')} "
                "Build the net in code, and pass it to load_weights."
            )
        files = {name: array.tobytes() for name, array in self._files.items()}
        with parsing(self.path):
            net = _description.build(self._net, files, [array.shape for array in self.weights.values()])
        self.load_weights(net, averaged=averaged)
        return net

    def load_weights(self, net: Model, *, averaged: bool = True) -> None:
        """Copy the weights into a net with the same parameters.

        With `averaged`, a parameter gets its moving average instead, if the run kept one.
        """
        arrays, loop = self._contents.optimizer_arrays, self._contents.loop
        prefixes = []
        if averaged:
            with parsing(self.path):
                prefixes = [f"{name}/{_AVERAGE}" for name in loop["optimizers"]] if loop else [_AVERAGE]
        for each in self._matching_parameters("load_weights", net):
            averages = [arrays.get(prefix + each.name) for prefix in prefixes]
            fitting = [array for array in averages if array is not None and array.size == each.tensor.size()]
            each.tensor.copy_from_numpy(fitting[0] if fitting else self.weights[each.name])

    def restore(self, net: Model, optimizers: Mapping[str, Optimizer]) -> None:
        """Restore what `save` stored of a hand-written loop: the weights, the optimizers and all random state.

        If the file does not fit, nothing changes.
        """
        loop, optimizers = self._contents.loop, _checked_optimizers("restore", optimizers)
        if loop is None:
            advice = "Use the trainer's restore." if self._contents.training else "Give checkpoint.save the optimizers."
            raise ArgumentError(f"{self.path} holds no hand-written loop. {advice}")
        self._matching_parameters("restore", net)
        with parsing(self.path):
            streams, generators = Streams.from_json(loop), GlobalGenerators.from_json(loop["generators"])
            states = {
                name: (_section(self._contents.optimizer_arrays, f"{name}/"), settings)
                for name, settings in loop["optimizers"].items()
            }
        if states.keys() != optimizers.keys():
            raise ArgumentError(f"{self.path} has the optimizers {list(states)}, but got {list(optimizers)}.")
        for name, optimizer in optimizers.items():  # on copies first, so that an error changes none of them
            with prefixed(f"{self.path}, optimizer {name!r}: "):
                copy.copy(optimizer).load_state_dict(*states[name])
        for name, optimizer in optimizers.items():
            optimizer.load_state_dict(*states[name])
        self.load_weights(net, averaged=False)
        streams.restore(net)
        generators.restore()

    def __repr__(self) -> str:
        return f"Checkpoint({str(self.path)!r}, step={self.step})"

    def _matching_parameters(self, what: str, net: Model) -> list[Parameter]:
        require_model(what, net)
        parameters = parameters_of(net)
        require_same_parameters(str(self.path), self.weights, parameters)
        return parameters


def run_state_of(saved: Checkpoint) -> RunState:
    return saved._contents


def load(path: PathLike) -> Checkpoint:
    """Read a checkpoint. If `path` is a folder, read the `latest` checkpoint in it."""
    file = _folder.latest(path) if Path(path_text("load: path", path)).is_dir() else Path(path)
    if file is None:
        inner = Path(path, "checkpoints")  # where `singa train` keeps them
        hint = f" Did you mean {inner}?" if inner.is_dir() else ""
        raise MissingFileError(f"The folder {path} has no checkpoint.{hint}")
    try:
        return _read(file)
    except FormatError as error:
        whole = next(filter(_is_whole, _folder.others_of_run(file)), None)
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
        weights = {name: array for name, array in arrays.items() if not name.startswith(_PREFIXES)}
        step = _checks.integer("step", record["step"], 0, 2**64)
        found = Checkpoint(file, step, dict(record["metadata"].items()), weights)
        found._net, found._files = dict(record["net"].items()), _section(arrays, _FILES)
        found._contents = RunState(
            record["training"], record.get("loop"), _section(arrays, _OPTIMIZER), _section(arrays, _FIGURES)
        )
        if with_nan := next((name for name, array in weights.items() if np.isnan(array).any()), None):
            if record["training"] and CHECKSUM not in entries:  # a run never writes NaN weights
                raise ValueError(f"its parameter {with_nan} holds NaN")
            warn(f"The parameter {with_nan} in {file} holds NaN.")
    return found


def _section(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def save(
    path: PathLike,
    net: Model,
    metadata: Mapping[str, Any] | None = None,
    *,
    optimizers: Mapping[str, Optimizer] | None = None,
    step: int = 0,
) -> None:
    """Write a net, a Module or a list of them, atomically, on rank 0. `metadata` is a dict of JSON values.

    With `optimizers`, a dict by names of your choice, the file also holds all that a hand-written loop needs to resume
    exactly. See `Checkpoint.restore`.

    >>> from singa import zoo
    >>> save("mlp.safetensors", zoo.mlp(classes=2), {"classes": ["cat", "dog"]}, step=100)
    >>> saved = load("mlp.safetensors")
    >>> saved.step, saved.metadata, saved.build_net().layers[-1].get_output_sample_shape()
    (100, {'classes': ['cat', 'dog']}, (2,))
    """
    require_model("save", net)
    metadata, step = checked_metadata(metadata), _checks.integer("save: step", step, 0, 2**63)
    contents = RunState() if optimizers is None else _loop_state(net, _checked_optimizers("save", optimizers))
    if not distributed.rank():
        write(path, net, metadata, step, contents)


def _loop_state(net: Model, optimizers: Mapping[str, Optimizer]) -> RunState:
    arrays, settings = Arrays(), {}
    for name, optimizer in optimizers.items():
        own, settings[name] = optimizer.state_dict()
        arrays |= {f"{name}/{key}": array for key, array in own.items()}
    loop = {"optimizers": settings, "generators": GlobalGenerators.capture(), **Streams.capture(net).to_json()}
    return RunState(loop=loop, optimizer_arrays=arrays)


def _checked_optimizers(what: str, given: Any) -> Mapping[str, Optimizer]:
    if not isinstance(given, Mapping) or not all(isinstance(item, Optimizer) for item in given.values()):
        raise ArgumentTypeError(f"{what}: optimizers must be a dict such as {{'adam': adam}}, got {given!r}.")
    for name in given:
        if "/" in _checks.text(f"{what}: an optimizer's name", name):
            raise ArgumentError(f"{what}: an optimizer's name must have no slash, got {name!r}.")
    return given


def write(path: PathLike, net: Model, metadata: Mapping[str, Any], step: int, contents: RunState) -> None:
    parameters = parameters_of(net)
    arrays = {each.name: np.asarray(each.tensor) for each in parameters}
    if contents.training or contents.loop:
        _require_finite(path, parameters, arrays, step)
    description, files = _description.describe(net)
    attached = {name: np.frombuffer(content, np.uint8) for name, content in files.items()}
    for prefix, section in zip(_PREFIXES, (contents.optimizer_arrays, contents.figure_arrays, attached), strict=True):
        arrays |= {prefix + name: array for name, array in section.items()}
    record = {
        "version": VERSION,
        "step": step,
        "metadata": checked_metadata(metadata),
        "net": description,
        "training": contents.training,
        "loop": contents.loop,
    }
    entries = {_ENTRY: _to_json("A callback's state", record, allow_nan=True)}
    formats.write_safetensors(path, arrays, entries | {CHECKSUM: checksum(arrays, entries)})


def checked_metadata(metadata: Any) -> dict[str, Any]:
    """Check that `metadata` is a dict of JSON values, and return it as it will be read back from a file."""
    if not isinstance(metadata, Mapping | None):
        raise ArgumentTypeError(f"metadata must be a dict, got {metadata!r}.")
    return json.loads(_to_json("metadata", dict(metadata or {}), allow_nan=False))  # type: ignore[no-any-return]


def require_same_parameters(source: str, weights: Arrays, parameters: Sequence[Parameter]) -> None:
    values = {each.name: each.tensor for each in parameters}
    for name, value in values.items():
        if name not in weights:
            raise ShapeError(f"{source} has no parameter {name!r}.{_checks.suggestion(name, weights)}")
        if weights[name].shape != value.shape:
            raise ShapeError(f"{source} has {name} of shape {weights[name].shape}, but this net needs {value.shape}.")
    if extra := [name for name in weights if name not in values]:
        raise ShapeError(f"{source} has a parameter {extra[0]!r}, which this net lacks.")


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Within the block, the errors that malformed JSON records cause become a `FormatError` that names the file."""
    try:
        yield
    except (FormatError, EngineError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise FormatError(f"{path} is a damaged checkpoint: {cause:.300}.") from error


def _require_finite(path: PathLike, parameters: Sequence[Parameter], weights: Arrays, step: int) -> None:
    """Refuse to save NaN or infinite weights, which an update can produce a step before the cost shows them.

    A static parameter, such as a mask, may be infinite.
    """
    for each in parameters:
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
