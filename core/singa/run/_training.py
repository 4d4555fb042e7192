"""Building a run from its settings, and training it."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import singa
from singa import _checks, callback, distributed, layer, loss, parameters, trainer
from singa._blame import prefixed, warn
from singa.callback.internal import metric_names
from singa.config import OptimizerFactory
from singa.config.internal import DecayConfig
from singa.datasets import Dataset, internal
from singa.distributed.internal import Topic, world
from singa.engine import registry, selection
from singa.errors import ArgumentError, MissingDependencyError, NonFiniteError, ShapeError
from singa.layer.internal import takes_channels_first
from singa.net import FeedForwardNet
from singa.optimizer import Optimizer
from singa.run import _metrics, _plot, _serving, _text_models
from singa.run._data_info import DataInfo
from singa.run._folder import CHECKPOINTS, LOG, PLOT, TENSORBOARD, RunFolder
from singa.run._report import Score
from singa.run._resume import require_same_run
from singa.run._scoring import feeding, measured
from singa.run._settings import RunConfig
from singa.run._warnings import setting_warnings


class Run:
    """A run that is ready to train: its data is loaded, and its net is built from the seed. Nothing is written yet.

    With `resume`, it is restored from the latest checkpoint in its folder, if there is one. `data` is a pandas
    DataFrame to use in place of the file of the `csv` source.

    >>> settings = {"model": "mlp", "data": {"fashion_mnist": {}}, "optimization": {"optimizer": {"type": "adam"}}}
    >>> run = Run(RunConfig(settings, folder="runs/small", max_steps=2, logs={"plot": False}))
    >>> run.train()
    >>> run.trainer.step, run.score().part
    (2, 'test')
    """

    config: RunConfig
    """The resolved settings."""

    def __init__(self, config: RunConfig, *, resume: bool = False, data: Any = None) -> None:
        self.config = config = RunConfig(config)
        config.validate()
        if config.folder is None:
            raise ArgumentError("The run needs a folder.")
        self.folder = Path(config.folder)
        if (engine := config.engine or layer.engine).lower() != selection.AUTO:
            registry.installed().usable(engine)  # before the data, which may take long to load
        self._folder = None if distributed.rank() else RunFolder(self.folder, resume=resume)
        saved = self._folder.saved_metadata() if self._folder else None
        if resume:
            saved = world().broadcast(Topic.RESTORING, saved)
        with prefixed(f"{self.folder}: "):
            stored = DataInfo.from_metadata(saved or {})
        self._data = config.data._load(DataInfo(pixels=stored.pixels, table=stored.table), data)
        config.model._fill_in_sizes(self._data.info, config.data._text_length())
        with using(config):
            self.net = self._net_for_the_labels(saved)
        if config.model._is_from_scratch("bert"):
            _text_models.give_vocabulary(self.net, self._data.training)
        self._data = config.data._tokenized(self._data, self.net)
        self._batches = self._data.training.batches(config.batch_size, training=True)
        optimizer = self._optimizer()
        for message in setting_warnings(config, self._total_steps()):
            warn(message)
        _serving.warn_of_other_scaling(self.net, config.data._source(), self._data.info)
        if config.model.arguments.get("weights") and not saved:
            _text_models.warn_of_a_high_rate(self.net, optimizer, self._total_steps())
        with using(config):
            self.trainer = trainer.SGD(
                self.net,
                parameters.create(self.net),
                optimizer,
                metadata=self._metadata(),
                accumulate=config.accumulate,
            )
            self._callbacks = self._own_callbacks()
            self._check_before_training()
            if saved and self._folder:
                require_same_run(self.folder, saved, self.trainer.metadata)
            if resume:
                self.trainer.restore(self.folder / CHECKPOINTS, missing_ok=True)
        config.lock()

    @property
    def training_set(self) -> Dataset:
        """The training samples, without the validation split."""
        return self._data.training

    def train(self, callbacks: Sequence[callback.Callback] = ()) -> None:
        """Train to the end, with `callbacks` beside those that the settings ask for."""
        config, everything = self.config, [*self._callbacks, *callbacks]
        with contextlib.ExitStack() as stack:
            if self._folder:
                stack.enter_context(self._folder.writing(config, self.trainer, from_the_start=not self.trainer.step))
                stack.callback(self._draw_curves)
            with using(config):
                self.trainer.train(
                    self._batches,
                    self._passes(),
                    feeding=feeding(self.net, self._data.training),
                    callbacks=everything,
                    max_steps=config.max_steps,
                )

    def score(self) -> Score:
        """Measure the net on the test set, else on the validation split, else on the training set."""
        name, part = self._data.for_scoring()
        metrics = _metrics.for_scoring(self.net, (), self._data.info)
        with using(self.config):
            result = measured(self.trainer.test, self.net, metrics, part, self.config.batch_size)
        return Score(name, len(part), result.cost, dict(result.evaluator))

    def _draw_curves(self) -> None:
        if self.config.logs.plot and (self.folder / LOG).is_file():
            try:
                _plot.draw(self.folder / LOG, self.folder / PLOT)
            except (MissingDependencyError, OSError) as error:  # this must not hide the run's own result or error
                warn(f"There is no {PLOT}. {error}")

    def _net_for_the_labels(self, saved: Mapping[str, Any] | None) -> FeedForwardNet:
        """Build the net, and build it again if the label that its loss ignores changes the number of classes."""
        assumed, net = self._data.training.classes, self._build()
        ignored = getattr(net.loss, "ignore_index", None)
        if saved and "pixels" not in saved and not getattr(self.config.data._source(), "classes", None):
            ignored = None  # checkpoints without "pixels" counted the ignored label as a class
        self._data.resolve_classes(ignored, with_warning=isinstance(net.loss, loss.SoftmaxCrossEntropy) and not saved)
        return net if self._data.training.classes == assumed else self._build()

    def _build(self) -> FeedForwardNet:
        """Build the net. If float inputs seem to be images, errors and warnings point to `data.npz.images`."""
        singa.seed(self.config.seed)
        info, npz = self._data.info, self.config.data.npz
        shape = info.input_shape or ()
        unlike_nchw = len(shape) == 2 or (len(shape) == 3 and internal.clearly_channels_last(shape))
        if not npz or npz.images is not None or info.images or not unlike_nchw:
            return self.config._build_net(info)
        hint = "If the inputs are images, set data.npz.images to true."
        try:
            net = self.config._build_net(info)
        except ShapeError as error:
            raise ShapeError(f"{error} {hint}") from None
        for first in net.layers[:1]:
            if len(shape) == 3 and takes_channels_first(first):
                warn(f"{first.name} takes samples of shape {shape} as {shape[0]} channels. {hint}")
        return net

    def _steps_in_a_pass(self) -> int:
        return -(-len(self._batches) // self.config.accumulate)

    def _passes(self) -> int:
        return self.config.epochs or -(-(self.config.max_steps or 1) // self._steps_in_a_pass())

    def _total_steps(self) -> int:
        """The length of the run in steps. With `epochs`, `max_steps` only pauses the run, and does not count."""
        config = self.config
        return config.max_steps if config.max_steps and not config.epochs else self._passes() * self._steps_in_a_pass()

    def _optimizer(self) -> Optimizer:
        curve = self.config.optimization.learning_rate.get()
        if isinstance(curve, DecayConfig) and curve.decay_steps is None:
            curve.decay_steps = self._total_steps() - curve.offset
        with prefixed("optimization."):
            return OptimizerFactory(self.config.optimization).build_optimizer()

    def _own_callbacks(self) -> list[callback.Callback]:
        config, folder = self.config, self.folder
        held_out = self._data.validation or self._data.test
        best = config.checkpoints.best or ("val_cost" if held_out else None)
        kept = config.checkpoints
        found: list[callback.Callback] = [
            callback.Checkpointer(folder / CHECKPOINTS, kept.every, kept.keep, best, mode=kept.mode),
            callback.JsonLinesLogger(folder / LOG, config.logs.every),
        ]
        if held_out:
            batches = held_out.batches(config.batch_size)
            found.append(callback.Validator(batches, config.validation.every, feeding=feeding(self.net, held_out)))
        if config.early_stopping:
            found.append(callback.EarlyStopping(**config.early_stopping.as_dict()))
        if config.logs.tensorboard:
            found.append(callback.TensorBoardLogger(folder / TENSORBOARD, config.logs.every))
        return found

    def _check_before_training(self) -> None:
        """Check that the net, the data and the monitored metrics fit together, before anything is written."""
        config = self.config
        for name, part in self._data._asdict().items():
            if part is not None:
                self._check_part(name, part)
        names = ["cost", *metric_names(self.net)]
        monitored = {
            "checkpoints.best": config.checkpoints.best,
            "early_stopping.monitor": config.early_stopping.monitor if config.early_stopping else None,
        }
        for key, chosen in monitored.items():
            if chosen is not None:
                if chosen not in (known := names + [f"val_{name}" for name in names]):
                    hint = _checks.suggestion(chosen.lower(), known)
                    raise ArgumentError(f"{key} must be one of {', '.join(known)}, got {chosen!r}.{hint}")
                if chosen not in names and not (self._data.validation or self._data.test):
                    raise ArgumentError(f"{key}: there is no {chosen} without a test set or a data.validation_split.")

    def _check_part(self, name: str, part: Dataset) -> None:
        info, hint = self._data.info, ""
        is_unclear = not info.classes and not info.targets and hasattr(self.config.data._source(), "task")
        if is_unclear and isinstance(self.net.loss, loss.SoftmaxCrossEntropy):
            hint = ", whose labels are not class numbers (for quantities, set task to regression)"
        with prefixed(f"The model does not fit the data{hint}. "):
            self.net.evaluate(*internal.batch_of(part, internal.extreme_rows(part)))
            bad_rows = internal.rows_not_finite(part)
            # The user's own layers may treat NaN as a missing value, so only a cost that is not finite is an error.
            cost = self.net.evaluate(*internal.batch_of(part, bad_rows[:1]))[0] if bad_rows else None
        if not math.isfinite(cost or 0):
            raise NonFiniteError(
                f"The {name} set has NaN or infinity in {len(bad_rows)} of its samples, "
                f"first in row {bad_rows[0]} of the file."
            )

    def _metadata(self) -> dict[str, Any]:
        how_it_runs = ("engine", "precision", "folder")
        settings = {key: value for key, value in self.config.as_dict().items() if key not in how_it_runs}
        own = {"run": settings, "written_in": os.path.abspath(self.folder), "samples": len(self._data.training)}
        return own | self._data.info.to_metadata()


@contextlib.contextmanager
def using(config: RunConfig) -> Iterator[None]:
    """Use the run's engine and precision in the block, where its settings name them."""
    rounding = singa.precision(config.precision) if config.precision else contextlib.nullcontext()
    with rounding, layer.using(config.engine or layer.engine):
        yield
