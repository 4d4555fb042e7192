"""Saving checkpoints during a run."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from singa import distributed
from singa.callback._base import CentralizedCallback, Logs, optional_count
from singa.callback._monitor import Monitor
from singa.checkpoint.internal import BEST, by_step, path_for_step, remove_unfinished
from singa.errors import StateError
from singa.formats.internal import PathLike, path_text, sole_writer


class Checkpointer(CentralizedCallback):
    """Saves a checkpoint to `folder` after each pass, or with `every`, after every so many steps.

    It also saves when the run ends or is interrupted. It keeps the last `keep` checkpoints, or all of them if `keep` is
    None.

    `best` names a figure in the logs, such as "val_cost". The checkpoint with that figure's best value is kept too, as
    best.safetensors. For `mode`, see `EarlyStopping`.

    The folder is locked during the run, so a second run that uses it is refused.
    """

    _call_order = 1

    def __init__(
        self,
        folder: PathLike,
        every: int | None = None,
        keep: int | None = 3,
        best: str | None = None,
        *,
        mode: str = "auto",
    ) -> None:
        super().__init__()
        self.folder = Path(path_text("Checkpointer: folder", folder))
        self._every, self._keep = (
            optional_count("Checkpointer: every", every),
            optional_count("Checkpointer: keep", keep),
        )
        self._monitor = None if best is None else Monitor("Checkpointer", best, mode)
        self._unsaved = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        if self._monitor:
            self._monitor.begin(self.trainer, self._all_callbacks)
        self._unsaved = False

    def custom_on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        self._unsaved = True  # set here too, because a signal may keep the step's end from being reported

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._after_progress(logs, due=self._every is not None and not step % self._every, end_of_pass=False)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._after_progress(logs, due=self._every is None, end_of_pass=True)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._unsaved:
            self._save()

    def state_dict(self) -> dict[str, Any]:
        return self._monitor.state() if self._monitor else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._monitor:
            self._monitor.load_state(state)

    @contextlib.contextmanager
    def _reserve_files(self) -> Iterator[None]:
        if distributed.rank():
            yield
            return
        with sole_writer(self.folder, self.trainer):
            self._require_no_other_run()
            remove_unfinished(self.folder)
            yield

    def _require_no_other_run(self) -> None:
        cure = "Resume from that folder, empty it, or use another."
        if (newest := max(by_step(self.folder), default=0)) > self.trainer.step:
            raise StateError(
                f"{self.folder} has a checkpoint of step {newest}, but this run is at step {self.trainer.step}. {cure}"
            )
        if self._monitor and not self.trainer.optimizer.iterations and (self.folder / BEST).exists():
            raise StateError(f"{self.folder} has the {BEST} of another run. {cure}")

    def _after_progress(self, logs: Logs | None, *, due: bool, end_of_pass: bool) -> None:
        self._unsaved = True
        # Save the best first. Otherwise a crash could leave a numbered checkpoint that records a best with no file.
        if self._monitor and self._monitor.improved(logs, end_of_pass=end_of_pass):
            self.trainer.save_checkpoint(self.folder / BEST)
        if due:
            self._save()

    def _save(self) -> None:
        self.trainer.save_checkpoint(path_for_step(self.folder, self._step))
        self._unsaved = False
        if self._keep and not distributed.rank():
            for path in list(by_step(self.folder).values())[: -self._keep]:
                path.unlink(missing_ok=True)
