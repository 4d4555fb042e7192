"""Writing the logs to files, on rank 0."""

import json
import math
import os
import time
import zlib
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import IO, Any

from singa import _checks, distributed
from singa.callback._base import VALIDATION_PREFIX, CentralizedCallback, Logs
from singa.formats.internal import PathLike, opening_event, path_text, scalars_event

_NUMBER = float, int, Real  # float and int come first, because isinstance is slow on an abstract class


class _Logger(CentralizedCallback):
    """Writes a record for each pass, for every `every` steps, and for any other step that was validated."""

    def __init__(self, every: int) -> None:
        super().__init__()
        self._every = _checks.integer(f"{type(self).__name__}: every", every)
        self._file: IO[bytes] | None = None
        self._pass = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        if not distributed.rank():
            self._file = self._open()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._pass = epoch

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if not step % self._every or was_validated(logs):
            self._write("step", logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._write("pass", logs)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _write(self, event: str, logs: Logs | None) -> None:
        if self._file:
            self._file.write(self._record(event, figures(logs)))
            self._file.flush()

    def _open(self) -> IO[bytes]:
        raise NotImplementedError

    def _record(self, event: str, figures: Mapping[str, float]) -> bytes:
        raise NotImplementedError


class JsonLinesLogger(_Logger):
    """Appends a line of JSON to `path` after each pass, every `every` steps, and each validated step.

    Each line has "event" ("step" or "pass"), "step", "pass" and the numbers in the logs. A number that is not finite is
    written as null. A resumed run first removes the lines that were written after its checkpoint.
    """

    def __init__(self, path: PathLike, every: int = 1) -> None:
        super().__init__(every)
        self.path = Path(path_text("JsonLinesLogger: path", path))
        self._size = self._checksum = 0
        self._resumed = False

    def state_dict(self) -> dict[str, Any]:
        return {"file": self.path.name, "size": self._size, "crc32": self._checksum}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._size, self._checksum = (_checks.integer(key, state[key], 0, 2**63) for key in ("size", "crc32"))
        self._resumed = state["file"] == self.path.name

    def _open(self) -> IO[bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        content = self.path.read_bytes() if self.path.is_file() else b""
        # Truncate only if the checksum shows that the file still starts with the lines that the checkpoint recorded.
        if self._resumed and self._size < len(content) and zlib.crc32(content[: self._size]) == self._checksum:
            content = content[: self._size]
            os.truncate(self.path, self._size)
        file = self.path.open("ab")
        if content and not content.endswith(b"\n"):
            content += b"\n"
            file.write(b"\n")
        self._size, self._checksum, self._resumed = len(content), zlib.crc32(content), False
        return file

    def _record(self, event: str, figures: Mapping[str, float]) -> bytes:
        numbers = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        line = json.dumps({"event": event, "step": self._step, "pass": self._pass} | numbers).encode() + b"\n"
        self._size, self._checksum = self._size + len(line), zlib.crc32(line, self._checksum)
        return line


class TensorBoardLogger(_Logger):
    """Writes scalars for TensorBoard into `folder`, such as step/cost, pass/accuracy and validation/cost.

    It writes after each pass, every `every` steps, and each validated step.
    """

    def __init__(self, folder: PathLike, every: int = 1) -> None:
        super().__init__(every)
        self.folder = Path(path_text("TensorBoardLogger: folder", folder))

    def _open(self) -> IO[bytes]:
        self.folder.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        file = (self.folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}").open("xb")
        file.write(opening_event(self._step + 1))
        return file

    def _record(self, event: str, figures: Mapping[str, float]) -> bytes:
        return scalars_event(self._step, {_tag(event, name): value for name, value in figures.items()})


def _tag(event: str, name: str) -> str:
    group = "validation" if name.startswith(VALIDATION_PREFIX) else event
    return f"{group}/{name.removeprefix(VALIDATION_PREFIX)}"


def was_validated(logs: Logs | None) -> bool:
    return any(name.startswith(VALIDATION_PREFIX) for name in logs or ())


def figures(logs: Logs | None) -> dict[str, float]:
    """The numbers in `logs`, except for the batch's size."""
    return {name: float(value) for name, value in (logs or {}).items() if isinstance(value, _NUMBER) and name != "size"}
