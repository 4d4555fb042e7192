"""The names of the checkpoints in a run's folder."""

import re
from pathlib import Path

from singa.formats.internal import PathLike, path_text

BEST = "best.safetensors"
_NUMBERED = re.compile(r"step-([0-9]+)\.safetensors")
_UNFINISHED = re.compile(r"\.(step-[0-9]+|best)\.safetensors\.[0-9a-f]+\.tmp")


def path_for_step(folder: Path, step: int) -> Path:
    return folder / f"step-{step:08d}.safetensors"


def by_step(folder: PathLike) -> dict[int, Path]:
    """The numbered checkpoints by their step, oldest first."""
    paths = Path(folder).iterdir() if Path(folder).is_dir() else ()
    return dict(sorted((int(match[1]), path) for path in paths if (match := _NUMBERED.fullmatch(path.name))))


def others_of_run(file: Path) -> list[Path]:
    """The other checkpoints of the run that wrote `file`: the numbered ones, newest first, and then the best."""
    run = [*reversed(by_step(file.parent).values()), file.with_name(BEST)]
    return [path for path in run if path != file] if file in run else []


def remove_unfinished(folder: Path) -> None:
    """Remove the temporary files of saves that were killed."""
    for path in folder.iterdir():
        if _UNFINISHED.fullmatch(path.name):
            path.unlink(missing_ok=True)


def latest(folder: PathLike) -> Path | None:
    """The path of the checkpoint with the highest step in `folder`, or else of the best one, or else None."""
    best = Path(path_text("latest: folder", folder), BEST)
    return next(reversed(by_step(folder).values()), best if best.is_file() else None)
