"""From a run's settings to the one training loop, and the folder that it fills."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import singa
from singa import _checks, callback, distributed, layer, loss, parameters, trainer
from singa._blame import prefixed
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
from singa.run import _metrics, _plot, _text_models
from singa.run._facts import Facts
from singa.run._folder import CHECKPOINTS, LOG, PLOT, TENSORBOARD, RunFolder, require_same_run
from singa.run._idle import idle_settings
from singa.run._report import Score
from singa.run._scoring import feeding, measured
from singa.run._settings import RunConfig


class Run:
    """A run that is ready to train: its data is loaded, and its net is built from the seed. Nothing is written yet.

    With `resume`, it stands where the latest checkpoint in its folder does, if there is one. `data` is a pandas
    DataFrame that stands for the file of the `csv` source.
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
            decided = Facts.from_metadata(saved or {})
        self._data = config.data._load(Facts(pixels=decided.pixels, table=decided.table), data)
        config.model._suit(self._data.facts, config.data._text_length())
        with using(config):
            self.net = self._net_for_the_labels(saved)
        if config.model._is_from_scratch("bert"):
            _text_models.give_vocabulary(self.net, self._data.training)
        self._data = config.data._tokenized(self._data, self.net)
        self._batches = self._data.training.batches(config.batch_size, training=True)
        optimizer = self._optimizer()
        for message in idle_settings(config, self._length()):
            warnings.warn(message, stacklevel=2)
        if config.model.arguments.get("weights") and not saved:
            _text_models.warn_of_a_high_rate(self.net, optimizer, self._length())
        with using(config):
            self.trainer = trainer.SGD(
                self.net,
                parameters.create(self.net),
                optimizer,
                metadata=self._metadata(),
                accumulate=config.accumulate,
            )
            self._callbacks = self._own_callbacks()
            self._rehearse()
            if saved and self._folder:
                require_same_run(self.folder, saved, self.trainer.metadata)
            if resume:
                self.trainer.restore(self.folder / CHECKPOINTS, missing_ok=True)
        config.lock()

    @property
    def training_set(self) -> Dataset:
        """Without the validation split."""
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
        metrics = _metrics.for_scoring(self.net, (), self._data.facts)
        with using(self.config):
            result = measured(self.trainer.test, self.net, metrics, part, self.config.batch_size)
        return Score(name, len(part), result.cost, dict(result.evaluator))

    def _draw_curves(self) -> None:
        if self.config.logs.plot and (self.folder / LOG).is_file():
            try:
                _plot.draw(self.folder / LOG, self.folder / PLOT)
            except (MissingDependencyError, OSError) as error:  # neither is worth hiding the run's own outcome
                warnings.warn(f"There is no {PLOT}. {error}", stacklevel=2)

    def _net_for_the_labels(self, saved: Mapping[str, Any] | None) -> FeedForwardNet:
        """The net needs the number of classes, and that depends on the label that the net's loss ignores."""
        supposed, net = self._data.training.classes, self._build()
        ignored = getattr(net.loss, "ignore_index", None)
        if saved and "pixels" not in saved and not getattr(self.config.data._source(), "classes", None):
            ignored = None  # the earliest runs counted that label as a class, and resume as they began
        self._data.settle_classes(ignored, warn=isinstance(net.loss, loss.SoftmaxCrossEntropy) and not saved)
        return net if self._data.training.classes == supposed else self._build()

    def _build(self) -> FeedForwardNet:
        """Floats are not taken for images unasked, so say how to ask wherever they seem to be."""
        singa.seed(self.config.seed)
        facts, npz = self._data.facts, self.config.data.npz
        shape = facts.input_shape or ()
        unlike_nchw = len(shape) == 2 or (len(shape) == 3 and internal.plainly_channels_last(shape))
        if not npz or npz.images is not None or facts.images or not unlike_nchw:
            return self.config._build_net(facts)
        cure = "If the inputs are images, set data.npz.images to true."
        try:
            net = self.config._build_net(facts)
        except ShapeError as error:
            raise ShapeError(f"{error} {cure}") from None
        for first in net.layers[:1]:
            if len(shape) == 3 and takes_channels_first(first):
                warnings.warn(
                    f"{first.name} takes samples of shape {shape} as {shape[0]} channels. {cure}", stacklevel=3
                )
        return net

    def _steps_in_a_pass(self) -> int:
        return -(-len(self._batches) // self.config.accumulate)

    def _passes(self) -> int:
        return self.config.epochs or -(-(self.config.max_steps or 1) // self._steps_in_a_pass())

    def _length(self) -> int:
        """In steps. `max_steps` only pauses a run of `epochs`."""
        config = self.config
        return config.max_steps if config.max_steps and not config.epochs else self._passes() * self._steps_in_a_pass()

    def _optimizer(self) -> Optimizer:
        curve = self.config.optimization.learning_rate.get()
        if isinstance(curve, DecayConfig) and curve.decay_steps is None:
            curve.decay_steps = self._length() - curve.offset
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

    def _rehearse(self) -> None:
        """Find what does not fit together before anything is written."""
        config = self.config
        for name, part in self._data._asdict().items():
            if part is not None:
                self._try_out(name, part)
        figures = ["cost", *metric_names(self.net)]
        followed = {
            "checkpoints.best": config.checkpoints.best,
            "early_stopping.monitor": config.early_stopping.monitor if config.early_stopping else None,
        }
        for key, figure in followed.items():
            if figure is not None:
                if figure not in (known := figures + [f"val_{name}" for name in figures]):
                    hint = _checks.suggestion(figure.lower(), known)
                    raise ArgumentError(f"{key} must be one of {', '.join(known)}, got {figure!r}.{hint}")
                if figure not in figures and not (self._data.validation or self._data.test):
                    raise ArgumentError(f"{key}: there is no {figure} without a test set or a data.validation_split.")

    def _try_out(self, name: str, part: Dataset) -> None:
        with prefixed("The model does not fit the data. "):
            self.net.evaluate(*internal.batch_of(part, internal.extreme_rows(part)))
            gaps = internal.rows_not_finite(part)
            # Layers of the user's own may take NaN for a missing value.
            copes = not gaps or math.isfinite(self.net.evaluate(*internal.batch_of(part, gaps[:1]))[0] or 0)
        if not copes:
            raise NonFiniteError(
                f"The {name} set has NaN or infinity in {len(gaps)} of its samples, first in row {gaps[0]} of the file."
            )

    def _metadata(self) -> dict[str, Any]:
        how_it_runs = ("engine", "precision", "folder")
        settings = {key: value for key, value in self.config.as_dict().items() if key not in how_it_runs}
        own = {"run": settings, "written_in": os.path.abspath(self.folder), "samples": len(self._data.training)}
        return own | self._data.facts.to_metadata()


@contextlib.contextmanager
def using(config: RunConfig) -> Iterator[None]:
    """The run's engine and precision, where it names them."""
    rounding = singa.precision(config.precision) if config.precision else contextlib.nullcontext()
    with rounding, layer.using(config.engine or layer.engine):
        yield
