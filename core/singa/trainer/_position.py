"""How far a run has come: all that a checkpoint holds beside the weights and the optimizer's state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import NDArray

from singa import _checks
from singa.checkpoint.internal import GlobalGenerators
from singa.trainer._totals import Totals

_LARGEST = 2**63 - 1


@dataclass
class Position:
    seed: int
    initial_step: int = 0
    earlier_passes: int = 0
    """The passes of earlier calls of `train`. Shuffles count them too, whereas each call's `pass_id` starts at 0."""
    pass_id: int = 0
    batch_id: int = 0
    """The number of the next step within its pass."""
    batches_read: int = 0
    """How many batches this pass has read. With accumulation, a step reads several."""
    totals: Totals = field(default_factory=Totals)
    """The cost and the figures of this pass so far."""
    generators: GlobalGenerators | None = None
    """The state of `random` and `numpy.random` at the start of this pass, or None between passes."""
    unreported: dict[str, float] | None = None
    """The latest step's logs, if a signal cut its validation short before the callbacks had seen them."""

    def next_pass(self) -> None:
        self.pass_id, self.batch_id, self.totals, self.generators = self.pass_id + 1, 0, Totals(), None
        self.batches_read, self.unreported = 0, None

    def start_over(self) -> None:
        """Begin a new call of `train`."""
        self.earlier_passes += self.pass_id + bool(self.batch_id)
        self.next_pass()
        self.pass_id = 0

    def to_json(self, arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
        generators = self.generators or GlobalGenerators.capture()
        return vars(self) | self.totals.to_json(arrays) | {"generators": generators}

    @classmethod
    def from_json(cls, record: Any, arrays: Mapping[str, NDArray[Any]], metric_names: list[str]) -> Self:
        record = {"batches_read": record["batch_id"], **record}  # files from before accumulation lack this key
        counts = "initial_step", "earlier_passes", "pass_id", "batch_id", "batches_read"
        return cls(
            _checks.integer("seed", record["seed"], 0, 2**64 - 1),
            **{name: _checks.integer(name, record[name], 0, _LARGEST) for name in counts},
            totals=Totals.from_json(record, arrays, metric_names),
            generators=GlobalGenerators.from_json(record["generators"]),
            unreported=_logs_from_json(record.get("unreported"), record["batch_id"]),
        )


def _logs_from_json(record: Any, batches_done: int) -> dict[str, float] | None:
    if record is None:
        return None
    _checks.integer("the number of batches before a validation", batches_done, 1, _LARGEST)
    size = _checks.integer("a batch's size", record["size"], 1, _LARGEST)
    return {name: float(value) for name, value in record.items()} | {"size": size}
