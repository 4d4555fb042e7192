"""Testing during training, and acting on the results."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from singa import _checks
from singa.callback._base import Callback, CentralizedCallback, Logs, interval, metric_names, metrics_of
from singa.errors import ArgumentError
from singa.layer import Module
from singa.reader import Reader
from singa.reader.internal import require_reader

if TYPE_CHECKING:
    from singa.trainer import SGD

PREFIX = "val_"
MODES = "auto", "min", "max"
# The endings by which a figure that states no direction is known.
_FALLING = "cost", "loss", "error", "mae", "mape", "mse", "perplexity"
_RISING = "accuracy", "precision", "recall", "auc", "f1", "iou", "r2"


class Validator(CentralizedCallback):
    """Tests on `reader` after each pass, or `every` so many steps, from step `start_at` on.

    It adds "val_cost" and, say, "val_accuracy" to the logs. `feeding` defaults to that of the training.
    """

    _turn = -1

    def __init__(
        self,
        reader: Reader,
        every: int | None = None,
        *,
        start_at: int = 0,
        feeding: Mapping[str, int] | Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self._reader, self._feeding = require_reader("Validator: reader", reader), feeding
        self._every = interval("Validator: every", every)
        self._start_at = _checks.integer("Validator: start_at", start_at, 0, 2**63)

    def custom_on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if self._every and not step % self._every:
            self._validate(logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if not self._every:
            self._validate(logs)

    def _validate(self, logs: Logs | None) -> None:
        if self._step < self._start_at or logs is None:
            return
        result = (self._loop.validate if self._loop else self.trainer.test)(self._reader, self._feeding)
        logs.update({PREFIX + name: value for name, value in {"cost": result.cost, **result.evaluator}.items()})


class Monitor:
    """Follows the best value of one figure in the logs. Training's own figures count by the pass, not by the batch."""

    def __init__(self, owner: str, name: str, mode: str, min_delta: float = 0.0) -> None:
        self._owner, self.name = owner, _checks.text(f"{owner}: the figure to follow", name)
        self._mode = _checks.choice(f"{owner}: mode", mode, MODES)
        self._sign = 1
        self._min_delta = _checks.real(f"{owner}: min_delta", min_delta, 0)
        self._training_figures: list[str] = []
        self._trainer: SGD | None = None  # whose run `best` is about; None for a new or a loaded one
        self._is_unconfirmed = False  # whether a Module has yet to show that it gives the figure
        self.best: float | None = None

    def begin(self, trainer: "SGD", callbacks: Sequence[Callback]) -> None:
        """Forget another trainer's best, and refuse a figure that will never come. The user's callbacks may add any."""
        if self._trainer not in (None, trainer):
            self.best = None
        self._trainer = trainer
        known = self._training_figures = ["cost", *metric_names(trainer.net)]
        is_builtin_only = all(type(item).__module__.startswith("singa.") for item in callbacks)
        self._is_unconfirmed = isinstance(trainer.net, Module) and is_builtin_only
        if isinstance(trainer.net, Module):
            known.append(self.name.removeprefix(PREFIX))
        if any(isinstance(callback, Validator) for callback in callbacks):
            known = known + [PREFIX + name for name in known]
        if self.name not in known and is_builtin_only:
            hint = " Add a Validator." if self.name.removeprefix(PREFIX) in known else ""
            raise ArgumentError(
                f"{self._owner} follows {self.name!r}, but the logs have only {', '.join(known)}.{hint}"
            )
        rises = self._rises(trainer) if self._mode == "auto" else self._mode == "max"
        self._sign = 1 if rises else -1

    def _rises(self, trainer: "SGD") -> bool:
        metric = metrics_of(trainer.net).get(self.name.removeprefix(PREFIX))
        stated = getattr(metric, "higher_is_better", None)
        # A subclass of Accuracy that is called TopError inherits a direction that is not its own.
        inherited = stated is not None and "higher_is_better" not in vars(metric) | vars(type(metric))
        if self.name.lower().endswith(_FALLING) and (stated is None or inherited):
            return False
        if stated is None and not self.name.lower().endswith(_RISING):
            warnings.warn(
                f"{self._owner} takes a higher {self.name} for better. To be sure, set mode to 'max' or 'min'"
                + (", or give the metric the attribute higher_is_better." if metric else "."),
                stacklevel=2,
            )
        return stated is None or stated

    def improved(self, logs: Logs | None, *, end_of_pass: bool) -> bool | None:
        """Whether `logs` bring a new best; None if they have nothing to say."""
        if self._is_unconfirmed and logs:
            self._is_unconfirmed = False
            if self.name.removeprefix(PREFIX) not in logs:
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
        """Take `state` if it is about the same figure."""
        if state["figure"] == self.name:
            self.best = None if state["best"] is None else _checks.real("best", state["best"])
            self._trainer = None
        return bool(state["figure"] == self.name)


class EarlyStopping(CentralizedCallback):
    """Stops the run when `patience` readings in a row of `monitor` fail to beat the best by more than `min_delta`.

    `mode` is 'min' or 'max'. 'auto' goes by the metric's `higher_is_better`, else by a well-known name such as cost,
    error or MAE, and else warns that it takes 'max'. The patience counts on through calls of `train`, but starts anew
    once it has stopped one, and with another trainer.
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
        self._monitor.begin(self.trainer, self._peers)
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
