"""What a run file holds, and how it is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from singa import _checks, loss
from singa._blame import prefixed
from singa.callback.internal import MODES
from singa.config import Config, OptimizationConfig, override_params_dict
from singa.config.internal import assignments, unselected_settings
from singa.engine.specs import PRECISIONS
from singa.errors import ArgumentError, FormatError
from singa.formats.internal import PathLike, path_text
from singa.net import FeedForwardNet
from singa.run import _metrics
from singa.run._data import DataConfig
from singa.run._data_info import DataInfo
from singa.run._model import ModelConfig
from singa.run._paths import PathMap, anchored, moved

VERSION = 1
CONFIG = "config.yaml"  # the resolved settings, in a run's folder
_MOST_STEPS = 2**63 - 1


class CheckpointsConfig(Config):
    every: int | None = None
    keep: int | None = 3
    best: str | None = None
    mode: str = "auto"


class ValidationConfig(Config):
    every: int | None = None


class EarlyStoppingConfig(Config):
    monitor: str = "val_cost"
    patience: int = 3
    min_delta: float = 0.0
    mode: str = "auto"


class LogsConfig(Config):
    every: int = 1
    tensorboard: bool = False
    plot: bool = True


class RunConfig(Config):
    """The settings of a run. Its fields are the keys of a run file."""

    version: int = VERSION
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optimization: OptimizationConfig = field(default_factory=OptimizationConfig)
    epochs: int | None = None
    max_steps: int | None = None
    batch_size: int = 64
    seed: int = 0
    engine: str | None = None
    precision: str | None = None
    folder: str | None = None
    checkpoints: CheckpointsConfig = field(default_factory=CheckpointsConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    early_stopping: EarlyStoppingConfig | None = None
    logs: LogsConfig = field(default_factory=LogsConfig)
    accumulate: int = 1
    metrics: list[str] = field(default_factory=list)
    written_in: str | None = None
    """Where the run's folder was when its config.yaml was written. With it, `load` follows a project that has moved."""

    def _merge(self, settings: Any, path: str, strict: bool) -> None:
        # Check the version first, or the keys of a later version would be reported as misspellings.
        if isinstance(settings, Mapping) and settings.get("version", VERSION) != VERSION:
            raise FormatError(f"version is {settings['version']!r:.20}, but this release reads run files of version 1.")
        super()._merge(settings, path, strict)

    def _validate(self, path: str) -> None:
        self.data._source()
        counts = {
            "epochs": self.epochs,
            "max_steps": self.max_steps,
            "batch_size": self.batch_size,
            "accumulate": self.accumulate,
            "checkpoints.every": self.checkpoints.every,
            "checkpoints.keep": self.checkpoints.keep,
            "validation.every": self.validation.every,
            "logs.every": self.logs.every,
            "early_stopping.patience": self.early_stopping.patience if self.early_stopping else None,
        }
        for name, count in counts.items():
            if count is not None:
                _checks.integer(name, count, 1, _MOST_STEPS)
        _metrics.checked_names(self.metrics)
        if self.precision is not None:
            _checks.choice("precision", self.precision, PRECISIONS)
        _checks.choice("checkpoints.mode", self.checkpoints.mode, MODES)
        if self.early_stopping:
            _checks.choice("early_stopping.mode", self.early_stopping.mode, MODES)
        for name, chosen, unused in unselected_settings(self.optimization):
            if chosen is None:
                raise ArgumentError(f"optimization.{name}.{unused} has no effect without `type: {unused}` beside it.")
        # The optimization is validated later, since its decay_steps may depend on the size of the data.
        self.model._validate(f"{path}model.")
        self.data._validate(f"{path}data.")
        name = str(self.model.name)
        if self.data.csv and self.data.csv.text and ":" not in name and name.lower() != "bert":
            raise ArgumentError(f"data.csv.text needs `model: bert`, or a net of your own with a zoo.bert; got {name}.")

    def _effective(self) -> dict[str, Any]:
        return {key: value for key, value in self._entries().items() if key != "written_in"}

    def _build_net(self, info: DataInfo) -> FeedForwardNet:
        net = self.model._build(info)
        if (ignored := getattr(self.data._source(), "ignore_index", None)) is not None:
            if not isinstance(net.loss, loss.SoftmaxCrossEntropy) or net.loss.ignore_index not in (None, ignored):
                raise ArgumentError(f"The data's ignore_index, {ignored}, needs a softmax loss that ignores no other.")
            net.loss.ignore_index = ignored
        _metrics.add_for_training(net, self.metrics, info)
        return net

    def _map_paths(self, change: PathMap) -> None:
        self.model._map_paths(change)
        self.data._map_paths(change)

    def _anchor(self, folder: Path) -> None:
        """Make paths absolute, reading relative ones from `folder`."""
        self._map_paths(lambda path: anchored(path, folder))
        if self.folder is not None:
            self.folder = anchored(self.folder, folder)

    def _follow_move(self, written_in: object, folder: Path) -> None:
        if isinstance(written_in, str):
            self._map_paths(lambda path: moved(path, anchored(written_in, Path()), folder))


def load(path: PathLike, overrides: Sequence[str | Mapping[str, Any]] = ()) -> RunConfig:
    """Read a run file, and apply `overrides`: dicts, or assignments such as ``'optimization.optimizer.type=sgd'``.

    Relative paths in the file start at the file's folder, and those in an override at the working directory. The run's
    `folder` defaults to ``runs/NAME`` in the working directory, for a file called ``NAME.yaml``. If `path` is a run's
    folder, its ``config.yaml`` is read.

    >>> _ = Path("small.yaml").write_text("{model: mlp, data: {fashion_mnist: {}}, epochs: 2}")
    >>> config = load("small.yaml", ["batch_size=32"])
    >>> config.epochs, config.batch_size, Path(config.folder).parts[-2:]
    (2, 32, ('runs', 'small'))
    """
    if os.path.isfile(resolved := Path(path_text("load: path", path), CONFIG)):
        path = resolved
    config = RunConfig.from_yaml(path)
    with prefixed(f"{path}: "):
        config._anchor(Path(path).parent)
        config._follow_move(config.written_in, Path(path).parent)
    config.written_in = None
    apply(config, overrides)
    if config.folder is None:
        config.folder = anchored(Path(path).stem, Path("runs"))
    with prefixed(f"{path}: "):
        config.validate()
    return config


def apply(config: RunConfig, overrides: Sequence[str | Mapping[str, Any]]) -> None:
    for override in [overrides] if isinstance(overrides, str | Mapping) else overrides:
        if isinstance(override, str) and assignments(override) is None:
            raise ArgumentError(f"An override must have the form a.b=c, got {override!r}.")
        override_params_dict(config, override)
    config._anchor(Path())
