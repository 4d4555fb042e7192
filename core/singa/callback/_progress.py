"""Showing a run's progress, on rank 0."""

import contextlib
import time
from typing import Any

from singa import distributed
from singa.callback._base import CentralizedCallback, Logs
from singa.callback._loggers import figures, was_validated

_REFRESHES_PER_SECOND = 4


class ProgressBar(CentralizedCallback):
    """Prints a line for each pass and each validation. On a terminal, a bar shows the pass that is under way."""

    def __init__(self) -> None:
        super().__init__()
        self._passes: int | None = None
        self._bar: Any = None
        self._task: Any = None
        self._samples, self._started = 0, 0.0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        logs = logs or {}
        self._passes = None if logs.get("max_steps") else logs.get("passes")

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        logs = logs or {}
        self._samples, self._started = 0, time.perf_counter()
        self._bar = None if distributed.rank() else _terminal_bar()
        if self._bar:
            total, done = logs.get("batches"), logs.get("done", 0)
            self._task = self._bar.add_task(self._title(epoch), total=total, completed=done, figures="")
            self._bar.start()

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._samples += (logs or {}).get("size", 0)
        if self._bar:
            speed = self._speed(time.perf_counter() - self._started)
            self._bar.update(self._task, advance=1, figures=f"{_format_figures(logs, 'learning_rate')}  {speed}")
        if was_validated(logs):
            _print_line(f"step {step}  {_format_figures(logs)}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.close()
        seconds = (logs or {}).get("seconds", 0)
        timing = f"{seconds:.1f} s  {self._speed(seconds)}"
        _print_line(f"{self._title(epoch)}  step {self._step}  {_format_figures(logs, 'seconds')}  {timing}")

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.close()
        for ending in "interrupted", "stopped":
            if logs and logs.get(ending):
                _print_line(f"{ending} after step {self._step}")

    def close(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            bar.stop()

    def _speed(self, seconds: float) -> str:
        return f"{self._samples / seconds if seconds else 0:.0f} samples/s"

    def _title(self, epoch: int) -> str:
        return f"pass {epoch + 1}/{self._passes}" if self._passes else f"pass {epoch + 1}"


def _terminal_bar() -> Any:
    from rich import console, progress

    terminal = console.Console()
    if not terminal.is_interactive:
        return None
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=16),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("{task.fields[figures]}", markup=False),
        console=terminal,
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
    )


def _format_figures(logs: Logs | None, omit: str = "") -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures(logs).items() if name != omit)


def _print_line(line: str) -> None:
    if not distributed.rank():
        # Ctrl-C also ends a `tee` that the run is piped into. The broken pipe must not prevent the last checkpoint.
        with contextlib.suppress(OSError):
            print(line, flush=True)
