"""Scoring, predicting and exporting with a run's checkpoint."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, checkpoint, loss, trainer
from singa._blame import warn
from singa.checkpoint.internal import parsing
from singa.datasets.internal import is_content
from singa.errors import ArgumentError, MissingFileError, NonFiniteError, UnsupportedError
from singa.formats.internal import PathLike, path_text
from singa.run import _metrics, _output, _serving, _settings, _text_models
from singa.run._csv import CsvSource
from singa.run._data_info import DataInfo
from singa.run._folder import CHECKPOINTS
from singa.run._output import Prediction
from singa.run._paths import anchored
from singa.run._report import OutputCollector, Report, Score
from singa.run._scoring import measured
from singa.run._settings import RunConfig
from singa.run._sources import DataSource, TextSource
from singa.run._training import using

T = TypeVar("T")
_RUN_FILES = ".yaml", ".yml", ".json"
_COLLECTOR = "(collector)"  # its name among the net's metrics


class TrainedModel:
    """The net in a checkpoint, with the settings of the run that made it.

    `target` is a checkpoint, a run's folder or a run file. Of a run, the latest checkpoint is loaded, unless
    `checkpoint_file` names another: a path, or one of the run's own, such as ``'best'``. A net with layers of your own
    needs the run file, since a checkpoint never runs code. `overrides` are as in `load`.
    """

    def __init__(
        self,
        target: PathLike,
        overrides: Sequence[str | Mapping[str, Any]] = (),
        *,
        checkpoint_file: PathLike | None = None,
    ) -> None:
        path = Path(path_text("target", target))
        if path.suffix.lower() == ".onnx":
            raise ArgumentError(f"{path} is no checkpoint. Run it with singa predict, or with singa.onnx.load.")
        given = _settings.load(path, overrides) if path.suffix.lower() in _RUN_FILES and not path.is_dir() else None
        location = Path(str(given.folder)) if given else path
        self.checkpoint = saved = checkpoint.load(_checkpoint_path(location, checkpoint_file))
        with parsing(saved.path):
            self._info = DataInfo.from_metadata(saved.metadata)
            self.config = given or RunConfig(saved.metadata.get("run"))
        if not given:
            self.config._follow_move(saved.metadata.get("written_in"), Path(os.path.abspath(saved.path)).parent.parent)
            _settings.apply(self.config, overrides)
        if with_nan := [name for name, values in saved.weights.items() if np.isnan(values).any()]:
            raise NonFiniteError(f"{saved.path} cannot predict: its parameter {with_nan[0]} holds NaN.")
        with using(self.config):
            if saved.describes_net:
                self.net = saved.build_net()
            elif given:
                self.net = given._build_net(self._info)
                saved.load_weights(self.net)
            else:
                raise UnsupportedError(f"{saved.path} has a net with code of your own. Name its run file instead.")

    @property
    def classes(self) -> Sequence[str] | None:
        """The name of each class, if the checkpoint has them."""
        return self._info.classes

    def score(self, data: Any = None) -> Score:
        """Measure the net on the run's test set, else on its validation split, else on its training set.

        `data` names another file or folder of the same kind. Its test set is used if it has one, and otherwise all of
        it. For a model of a table, `data` may be a DataFrame.
        """
        return self._score(data, {})

    def report(self, data: Any = None) -> Report:
        """The `score`, with the results for each class, or with a regression's predictions."""
        is_regression = _metrics.is_regression(self.net, self._info)
        collector = OutputCollector(self._info, self.net.loss, is_regression=is_regression)
        score = self._score(data, {_COLLECTOR: collector})
        del score.metrics[_COLLECTOR]
        return collector.report(score)

    def _score(self, data: Any, further_metrics: Mapping[str, Any]) -> Score:
        settings = self.config.data.replace()
        if not settings._sources():
            raise ArgumentError(f"{self.checkpoint.path} names no data. Name some, as in --set data.npz.file=test.npz.")
        frame = data if _foreign.is_instance(data, "pandas", "DataFrame") else None
        if data is not None:
            settings.validation_split = 0.0
        if data is not frame:
            source = settings._source()
            setattr(source, source._paths[0], anchored(path_text("data", data), Path()))
        settings.validate()
        known = self._info
        if isinstance(self.net.loss, loss.SquaredError) and all(map(str.isdigit, self.classes or ())):
            known = known._replace(classes=None)  # whole targets of a regression may exceed those of training
        parts = settings._tokenized(settings._load(known, frame), self.net)
        parts.resolve_classes(getattr(self.net.loss, "ignore_index", None), with_warning=False)
        name, part = parts.for_scoring()
        metrics = {**_metrics.for_scoring(self.net, self.config.metrics, self._info), **further_metrics}
        with using(self.config):
            test = functools.partial(trainer.evaluate, self.net)
            result = measured(test, self.net, metrics, part, self.config.batch_size)
        return Score(name if data is None else "test", len(part), result.cost, dict(result.evaluator))

    def predict(self, paths: Any, top: int = 1) -> Iterator[Prediction]:
        """Yield a `Prediction` for each sample in `paths`, prepared as in the run's validation.

        `paths` is one input or a list of them. A classifier's ranking has the `top` likeliest classes.

        A model of images or arrays takes image files, folders of them, their bytes and Pillow images; ``.npy``,
        ``.npz`` and IDX files; and arrays of any library.

        A model of text takes text files, and strings that name no file. It predicts the character after each line or
        string.

        A model of a table takes CSV files, DataFrames, and single rows as dicts or Series, and finds the columns by
        name. If it reads a column of texts, a string is a text too, unless it is the name of a ``.csv`` or ``.tsv``
        file.
        """
        yield from self._predictions(self._named_inputs(paths), _checks.integer("top", top))

    def write_predictions(self, paths: Any, output: PathLike, top: int = 1) -> int:
        """Write the predictions to a ``.csv`` or ``.tsv`` file, beside a table's own cells. Return the row count."""
        file, inputs, source = path_text("output", output), self._named_inputs(paths), self._source()
        if not file.lower().endswith(_output.CSV_SUFFIXES):
            raise ArgumentError(f"output must end in {' or '.join(_output.CSV_SUFFIXES)}, got {file}.")
        if os.path.exists(file) and any(isinstance(given, Path) and given.samefile(file) for _, given in inputs):
            raise ArgumentError(f"The output would write over the input {file}.")
        sheets = []
        if isinstance(source, CsvSource):
            sheets = [source._new_rows(given, self._info) for _, given in inputs]
            inputs = [(name, sheet) for (name, _), sheet in zip(inputs, sheets, strict=True)]
        return _output.write_rows(file, self._predictions(inputs, _checks.integer("top", top)), sheets)

    def export(self, path: PathLike, *, predict: bool = False, lengths: bool = False, normalize: bool = False) -> Any:
        """As `singa.onnx.export`, with metadata that says how to prepare the input, and what the output means.

        With `normalize`, the graph takes pixels from 0 to 255 or a table's own numbers, and gives a regression's
        target in its own units.
        """
        options = {"predict": predict, "lengths": lengths, "normalize": _checks.boolean("normalize", normalize)}
        return _serving.export(self.net, self._source(), self._info, path, **options)

    def generate(
        self, prompt: str, length: int = 200, *, temperature: float = 1.0, top_k: int | None = None, seed: int = 0
    ) -> Iterator[str]:
        """Yield the text that follows `prompt` in pieces, up to `length` tokens or characters.

        Each token is drawn from ``softmax(logits / temperature)`` over the `top_k` likeliest. A `temperature` of 0
        always takes the likeliest.
        """
        prompt, length = _checks.text("prompt", prompt), _checks.integer("length", length, 0)
        window = self.config.data._text_length()
        sampling = {"temperature": temperature, "top_k": top_k, "seed": seed}
        return self._on_engine(_text_models.continuation(self.net, prompt, self.classes, window, length, **sampling))

    def _source(self) -> DataSource:
        return self.config.data._source() if self.config.data._sources() else DataSource()

    def _named_inputs(self, inputs: Any) -> list[tuple[str, Any]]:
        source = self._source()
        inputs = source._as_rows(inputs) if isinstance(source, CsvSource) else inputs
        return _named_inputs(inputs, takes_text=isinstance(source, TextSource))

    def _on_engine(self, items: Iterator[T]) -> Iterator[T]:
        """Advance `items` on the run's engine, but leave the caller's engine in force between the items."""
        while True:
            with using(self.config):
                item = next(items, None)
            if item is None:
                return
            yield item

    def _predictions(self, inputs: Sequence[tuple[str, Any]], top: int) -> Iterator[Prediction]:
        source, batch_size = self._source(), _checks.integer("batch_size", self.config.batch_size)
        for file, given in inputs:
            for names, outputs in self._on_engine(source._predict(self.net, given, file, self._info, batch_size)):
                if self._info.table:
                    outputs = self._info.table.target.in_own_units(outputs)
                for name, output in zip(names, outputs, strict=True):
                    if np.isnan(output).any():
                        warn(f"The net's output for {name} is NaN. Look for gaps in that input.")
                    yield Prediction(name, output, self._ranking(output, top))

    def _ranking(self, output: NDArray[Any], top: int) -> list[tuple[str, float]] | None:
        if output.ndim != 1 or np.isnan(output).any() or not isinstance(self.net.loss, loss.SoftmaxCrossEntropy | None):
            return None
        names = self.classes or ()
        ranking = _output.top_classes(output, names, top)
        if not names and (model := _text_models.text_model_in(self.net)) and model.tokenizer and self.config.data.text:
            return [(model.tokenizer.decode([int(token)]), probability) for token, probability in ranking]
        return ranking


def _named_inputs(inputs: Any, *, takes_text: bool) -> list[tuple[str, Any]]:
    """Each input with its name. A path becomes a `Path`, and has to exist."""
    single = isinstance(inputs, str | bytes | bytearray | memoryview | Mapping) or not isinstance(inputs, Iterable)
    if _foreign.is_array(inputs):  # unless it is an array of paths
        single = np.ndim(inputs) != 1 or not all(isinstance(item, str | os.PathLike) for item in inputs)
    named: list[tuple[str, Any]] = []
    for place, given in enumerate([inputs] if single else inputs):
        is_text = takes_text and isinstance(given, str) and not os.path.isfile(given)
        if isinstance(given, str | bytes | os.PathLike) and not is_text and not is_content(given):
            if not (path := Path(path_text("An input", given))).exists():
                raise MissingFileError(f"There is no file {path}.")
            named.append((str(path), path))
        else:
            named.append(("input" if single else f"input {place}", given))
    return named


def _checkpoint_path(target: Path, chosen: PathLike | None) -> PathLike:
    """The path of the checkpoint to load, or of the folder whose latest checkpoint is meant."""
    folder = target / CHECKPOINTS if (target / CHECKPOINTS).is_dir() else target
    if not chosen:
        return folder
    name = path_text("checkpoint_file", chosen)
    candidates = Path(name), folder / name, folder / f"{name}.safetensors"
    return next((path for path in candidates if os.path.isfile(path)), name)
