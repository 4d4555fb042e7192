"""Following the best value of a figure in the logs, and stopping a run when it no longer improves."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from singa import _checks
from singa._blame import warn
from singa.callback._base import VALIDATION_PREFIX, Callback, CentralizedCallback, Logs, metric_names, metrics_of
from singa.callback._validation import Validator
from singa.errors import ArgumentError
from singa.layer import Module

if TYPE_CHECKING:
    from singa.trainer import SGD

MODES = "auto", "min", "max"
# If a metric has no `higher_is_better`, the ending of its name tells the direction.
_LOWER_IS_BETTER = "cost", "loss", "error", "mae", "mape", "mse", "perplexity"
_HIGHER_IS_BETTER = "accuracy", "precision", "recall", "auc", "f1", "iou", "r2"


class Monitor:
    """Tracks the best value of one figure in the logs. A figure of the training itself is read only after a pass."""

    def __init__(self, owner: str, name: str, mode: str, min_delta: float = 0.0) -> None:
        self._owner, self.name = owner, _checks.text(f"{owner}: the figure to follow", name)
        self._metric_name = self.name.removeprefix(VALIDATION_PREFIX)
        self._mode = _checks.choice(f"{owner}: mode", mode, MODES)
        self._sign = 1
        self._min_delta = _checks.real(f"{owner}: min_delta", min_delta, 0)
        self._training_figures: list[str] = []
        self._trainer: SGD | None = None  # the trainer that `best` came from; None if new or loaded from a checkpoint
        self._must_check_name = False  # a Module's figures are known only from its first logs
        self.best: float | None = None

    def begin(self, trainer: "SGD", callbacks: Sequence[Callback]) -> None:
        """Start a run: forget the best value of another trainer, and refuse a figure that the logs will never have.

        Any name is accepted if the user has callbacks of their own, since those may add figures.
        """
        if self._trainer not in (None, trainer):
            self.best = None
        self._trainer = trainer
        is_builtin_only = all(type(item).__module__.startswith("singa.") for item in callbacks)
        self._must_check_name = isinstance(trainer.net, Module) and is_builtin_only
        self._training_figures = ["cost", *metric_names(trainer.net)]
        if isinstance(trainer.net, Module):
            self._training_figures.append(self._metric_name)
        known = list(self._training_figures)
        if any(isinstance(callback, Validator) for callback in callbacks):
            known += [VALIDATION_PREFIX + name for name in self._training_figures]
        if self.name not in known and is_builtin_only:
            hint = " Add a Validator." if self._metric_name in known else ""
            raise ArgumentError(
                f"{self._owner} follows {self.name!r}, but the logs have only {', '.join(known)}.{hint}"
            )
        higher_is_better = self._is_higher_better(trainer) if self._mode == "auto" else self._mode == "max"
        self._sign = 1 if higher_is_better else -1

    def _is_higher_better(self, trainer: "SGD") -> bool:
        metric = metrics_of(trainer.net).get(self._metric_name)
        stated = getattr(metric, "higher_is_better", None)
        # The name outranks an inherited direction: a subclass of Accuracy that is called TopError should fall.
        inherited = stated is not None and "higher_is_better" not in vars(metric) | vars(type(metric))
        if self.name.lower().endswith(_LOWER_IS_BETTER) and (stated is None or inherited):
            return False
        if stated is None and not self.name.lower().endswith(_HIGHER_IS_BETTER):
            warn(
                f"{self._owner} takes a higher {self.name} for better. To be sure, set mode to 'max' or 'min'"
                + (", or give the metric the attribute higher_is_better." if metric else ".")
            )
        return stated is None or stated

    def improved(self, logs: Logs | None, *, end_of_pass: bool) -> bool | None:
        """Whether `logs` have a new best value, which is then stored. None if they have no reading of the figure."""
        if self._must_check_name and logs:
            self._must_check_name = False
            if self._metric_name not in logs:
                raise ArgumentError(f"{self._owner} follows {self.name!r}, but the logs have only {', '.join(logs)}.")
        if not logs or self.name not in logs or (not end_of_pass and self.name in self._training_figures):
            return None
        value = float(logs[self.name])
        if not math.isfinite(value) or (self.best is not None and self._sign * (value - self.best) <= self._min_delta):
            return False
        self.best = value
        return True

    def state(self) -> dict[str, Any]:
        return {"figure": self.name, "best": self.best}

    def load_state(self, state: Mapping[str, Any]) -> bool:
        """Restore `state` if it is about the same figure, and return whether it was."""
        if state["figure"] == self.name:
            self.best = None if state["best"] is None else _checks.real("best", state["best"])
            self._trainer = None
        return bool(state["figure"] == self.name)


class EarlyStopping(CentralizedCallback):
    """Stops the run after `patience` readings in a row of the figure `monitor` with no improvement.

    A reading is an improvement if it beats the best one by more than `min_delta`. `mode` is 'min', 'max' or 'auto'.
    'auto' follows the metric's `higher_is_better`, or else a well-known name such as cost, error or MAE. Failing both,
    it warns and takes 'max'.

    The count carries over from one call of `train` to the next. It starts again after it has stopped a run, and with
    another trainer.
    """

    def __init__(
        self, monitor: str = "val_cost", patience: int = 3, min_delta: float = 0.0, *, mode: str = "auto"
    ) -> None:
        super().__init__()
        self._monitor = Monitor("EarlyStopping", monitor, mode, min_delta)
        self._patience = _checks.integer("EarlyStopping: patience", patience)
        self._failures, self._resumed = 0, False

    @property
    def stopped(self) -> bool:
        """Whether its patience has run out."""
        return self._failures >= self._patience

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self._monitor.begin(self.trainer, self._all_callbacks)
        if not self._resumed and (self.stopped or self._monitor.best is None):
            self._failures, self._monitor.best = 0, None
        self._resumed = False
        self._count(None)

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._count(self._monitor.improved(logs, end_of_pass=False))

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._count(self._monitor.improved(logs, end_of_pass=True))

    def state_dict(self) -> dict[str, Any]:
        return self._monitor.state() | {"failures": self._failures}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._monitor.load_state(state):
            self._failures, self._resumed = _checks.integer("failures", state["failures"], 0), True

    def _count(self, improved: bool | None) -> None:
        if improved is not None:
            self._failures = 0 if improved else self._failures + 1
        if self.stopped:
            self.trainer.stop()
