"""A run's folder: what it holds, and when a run may write to it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from singa import checkpoint, formats
from singa._blame import warn
from singa.config.internal import dump
from singa.errors import MissingDependencyError, StateError
from singa.formats.internal import PathLike, sole_writer
from singa.run import _plot
from singa.run._report import Report
from singa.run._settings import CONFIG, RunConfig

CHECKPOINTS, LOG, TENSORBOARD, PLOT = "checkpoints", "log.jsonl", "tensorboard", "curves.png"
_HEADING = b"# The settings of the run in this folder, as singa resolved them.\n"


class RunFolder:
    """Guards a run's folder against being overwritten. Only rank 0 has one, and creating it writes nothing."""

    def __init__(self, path: Path, *, resume: bool) -> None:
        self._path, self._checkpoints = path, path / CHECKPOINTS
        if self._checkpoints.is_dir():
            with sole_writer(self._checkpoints, self):
                pass  # fails early, before the data is loaded, if another run holds the lock
        self._latest = checkpoint.latest(self._checkpoints)
        if self._latest and not resume:
            raise StateError(f"{path} holds a run already. Go on with --resume, or use --set folder=ANOTHER.")
        if not self._latest:
            self._require_nothing_to_lose()

    def saved_metadata(self) -> dict[str, Any] | None:
        """The metadata of the checkpoint to resume from, or None if there is none."""
        return checkpoint.load(self._latest).metadata if self._latest else None

    @contextlib.contextmanager
    def writing(self, config: RunConfig, writer: object, *, from_the_start: bool) -> Iterator[None]:
        """Hold the folder's lock for `writer` during the block, after writing the resolved settings."""
        with sole_writer(self._checkpoints, writer):
            if checkpoint.latest(self._checkpoints) != self._latest:
                raise StateError(f"Another run has written to {self._path} since this one was set up. Start it again.")
            place = {"folder": ".", "written_in": os.path.abspath(self._path)}  # so that the folder may be moved
            with formats.atomic_write(self._path / CONFIG) as file:
                file.write(_HEADING + dump(config.as_dict() | place).encode())
            if from_the_start:  # an attempt that ended before its first checkpoint may have left a log
                (self._path / LOG).unlink(missing_ok=True)
            try:
                yield
            finally:
                self._latest = checkpoint.latest(self._checkpoints)

    def _require_nothing_to_lose(self) -> None:
        """Refuse to overwrite files, unless they are from an attempt that ended before its first checkpoint."""
        found = [path for name in (CONFIG, LOG, PLOT) if (path := self._path / name).is_file()]
        if found and not (found[0].name == CONFIG and found[0].read_bytes().startswith(_HEADING)):
            raise StateError(f"The run would write over {found[0]}. Move that, or use --set folder=ANOTHER.")


def draw_in_folder(report: Report, checkpoint_file: PathLike) -> str | None:
    """Draw the report into the run folder that holds the checkpoint. Return the picture's path, or None."""
    checkpoints = Path(checkpoint_file).parent
    if checkpoints.name != CHECKPOINTS or (report.confusion is None and report.targets is None):
        return None
    picture = checkpoints.parent / ("confusion.png" if report.classes else "predictions.png")
    try:
        if picture.exists() and not _plot.is_ours(picture):
            raise FileExistsError("A file of your own has that name.")
        report.draw(picture)
    except (MissingDependencyError, OSError) as error:  # the metrics are still worth printing
        warn(f"{picture} was not drawn. {error}")
        return None
    return str(picture)
