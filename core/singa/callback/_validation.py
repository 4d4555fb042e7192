"""Testing on held-out data during training."""

from collections.abc import Mapping, Sequence

from singa import _checks
from singa.callback._base import VALIDATION_PREFIX, CentralizedCallback, Logs, optional_count
from singa.reader import Reader
from singa.reader.internal import require_reader


class Validator(CentralizedCallback):
    """Tests on `reader` after each pass, or with `every`, after every so many steps. It starts at step `start_at`.

    It adds the cost and each metric to the logs, under names such as "val_cost" and "val_accuracy". `feeding` defaults
    to that of the training.
    """

    _call_order = -1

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
        self._every = optional_count("Validator: every", every)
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
        figures = {"cost": result.cost, **result.evaluator}
        logs.update({VALIDATION_PREFIX + name: value for name, value in figures.items()})
