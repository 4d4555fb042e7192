"""Which settings may change when a run is resumed."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from singa._blame import warn
from singa.errors import StateError

# The other keys of data.csv decide what the net's inputs mean.
_CSV_KEYS_THAT_MAY_CHANGE = frozenset({"file", "decimal", "encoding", "weight"})


def require_same_run(folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Compare the metadata of the checkpoint, `before`, with that of the resuming run, `now`.

    A change to the order of the samples or to the labels is an error, since the saved position in the data would be
    meaningless. Other changes get a warning.
    """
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
        changes |= {f"data.csv.{key}": (old.get(key), new[key]) for key in new.keys() - _CSV_KEYS_THAT_MAY_CHANGE}
    for what, (old, new) in changes.items():
        if old != new:
            raise StateError(f"Cannot resume {folder}: {what} was {old!r:.200}, and is now {new!r:.200}.")
    for section in "model", "data", "optimization":  # for example, a --set was left off the second command
        for key, old, new in _differences(section, before["run"].get(section), now["run"][section]):
            if not _has_moved(old, new):
                warn(f"{key} was {old!r:.200}, and the run resumes with {new!r:.200}.")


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
