"""A run's folder: what it holds, and when a run may write to it."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from singa import checkpoint, formats
from singa.config.internal import dump
from singa.errors import MissingDependencyError, StateError
from singa.formats.internal import PathLike, sole_writer
from singa.run import _plot
from singa.run._report import Report
from singa.run._settings import CONFIG, RunConfig

CHECKPOINTS, LOG, TENSORBOARD, PLOT = "checkpoints", "log.jsonl", "tensorboard", "curves.png"
_CSV_FILE_KEYS = frozenset(
    ("file", "decimal", "encoding", "weight")
)  # the other keys decide what the net's inputs mean
_HEADING = b"# The settings of the run in this folder, as singa resolved them.\n"


class RunFolder:
    """Only rank 0 has one. Making it writes nothing."""

    def __init__(self, path: Path, *, resume: bool) -> None:
        self._path, self._checkpoints = path, path / CHECKPOINTS
        if self._checkpoints.is_dir():
            with sole_writer(self._checkpoints, self):
                pass  # to hear of a live run before the data is loaded
        self._latest = checkpoint.latest(self._checkpoints)
        if self._latest and not resume:
            raise StateError(f"{path} holds a run already. Go on with --resume, or use --set folder=ANOTHER.")
        if not self._latest:
            self._require_nothing_to_lose()

    def saved_metadata(self) -> dict[str, Any] | None:
        """That of the checkpoint to resume from."""
        return checkpoint.load(self._latest).metadata if self._latest else None

    @contextlib.contextmanager
    def writing(self, config: RunConfig, writer: object, *, from_the_start: bool) -> Iterator[None]:
        with sole_writer(self._checkpoints, writer):
            if checkpoint.latest(self._checkpoints) != self._latest:
                raise StateError(f"Another run has written to {self._path} since this one was set up. Start it again.")
            place = {"folder": ".", "written_in": os.path.abspath(self._path)}  # so that it may move
            with formats.atomic_write(self._path / CONFIG) as file:
                file.write(_HEADING + dump(config.as_dict() | place).encode())
            if from_the_start:  # an attempt that ended before its first checkpoint may have left one
                (self._path / LOG).unlink(missing_ok=True)
            try:
                yield
            finally:
                self._latest = checkpoint.latest(self._checkpoints)

    def _require_nothing_to_lose(self) -> None:
        """Files in the way must be those of an attempt that ended before its first checkpoint."""
        found = [path for name in (CONFIG, LOG, PLOT) if (path := self._path / name).is_file()]
        if found and not (found[0].name == CONFIG and found[0].read_bytes().startswith(_HEADING)):
            raise StateError(f"The run would write over {found[0]}. Move that, or use --set folder=ANOTHER.")


def draw_in_folder(report: Report, checkpoint_file: PathLike) -> str | None:
    """Draw the report in the folder of the run that has this checkpoint, if there is one, and give the file."""
    checkpoints = Path(checkpoint_file).parent
    if checkpoints.name != CHECKPOINTS or (report.confusion is None and report.targets is None):
        return None
    picture = checkpoints.parent / ("confusion.png" if report.classes else "predictions.png")
    try:
        if picture.exists() and not _plot.is_ours(picture):
            raise FileExistsError("A file of your own has that name.")
        report.draw(picture)
    except (MissingDependencyError, OSError) as error:  # neither is worth hiding the figures
        warnings.warn(f"{picture} was not drawn. {error}", stacklevel=2)
        return None
    return str(picture)


def require_same_run(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Compare two runs' metadata. The place in the data means nothing if the order or the labels have changed."""
    if not isinstance(before.get("run"), dict):
        return
    changes = {
        "batch_size": (before["run"].get("batch_size"), now["run"]["batch_size"]),
        "accumulate": (before["run"].get("accumulate", 1), now["run"]["accumulate"]),
        "seed": (before["run"].get("seed"), now["run"]["seed"]),
        "the number of training samples": (before.get("samples"), now["samples"]),
        "the list of classes": (before.get("classes"), now["classes"]),
    }
    if before.get("table") and now["table"]:
        old, new = (metadata["run"]["data"]["csv"] for metadata in (before, now))
        changes |= {f"data.csv.{key}": (old.get(key), new[key]) for key in new.keys() - _CSV_FILE_KEYS}
    for what, (old, new) in changes.items():
        if old != new:
            raise StateError(f"Cannot resume {folder}: {what} was {old!r:.200}, and is now {new!r:.200}.")
    for section in "model", "data", "optimization":  # as when an override was left off the second command
        for key, old, new in _differences(section, before["run"].get(section), now["run"][section]):
            if not _has_moved(old, new):
                warnings.warn(f"{key} was {old!r:.200}, and the run resumes with {new!r:.200}.", stacklevel=3)


def _has_moved(old: Any, new: Any) -> bool:
    """Whether these are paths of the same name in different folders."""
    are_paths = all(isinstance(value, str) and os.path.isabs(value) for value in (old, new))
    return are_paths and os.path.basename(old) == os.path.basename(new)


def _differences(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        if old != new:
            yield path, old, new
    elif old.get("type") != new.get("type"):
        yield f"{path}.type", old.get("type"), new.get("type")
    else:
        for key in {**old, **new}:
            yield from _differences(f"{path}.{key}", old.get(key), new.get(key))
