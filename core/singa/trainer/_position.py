"""How far a run has come: all that a checkpoint holds beside the weights and the optimizer's state."""

from dataclasses import dataclass, field
from typing import Any, Self

from singa import _checks
from singa.engine.random import Stream
from singa.errors import ArgumentError
from singa.ops.scores import Mean
from singa.trainer._evaluation import Totals
from singa.trainer._generators import GlobalGenerators

_LARGEST = 2**63 - 1


@dataclass
class Position:
    seed: int
    initial_step: int = 0
    earlier_passes: int = 0
    """Those of earlier calls of `train`. They count for the shuffles, though each call's `pass_id` starts at 0."""
    pass_id: int = 0
    batch_id: int = 0
    """Of the next batch."""
    totals: Totals = field(default_factory=Totals)
    """Of the pass so far."""
    generators: GlobalGenerators | None = None
    """As the pass found them. None between passes, when their present state is the one that counts."""
    unreported: dict[str, float] | None = None
    """The logs of the latest step, if a signal cut its validation short, so that no callback has had them."""

    def next_pass(self) -> None:
        self.pass_id, self.batch_id, self.totals, self.generators = self.pass_id + 1, 0, Totals(), None
        self.unreported = None

    def start_over(self) -> None:
        """For a new call of `train`."""
        self.earlier_passes += self.pass_id + bool(self.batch_id)
        self.next_pass()
        self.pass_id = 0

    def to_json(self) -> dict[str, Any]:
        generators = self.generators or GlobalGenerators.capture()
        return vars(self) | {"totals": [self.totals.cost, self.totals.metric], "generators": generators}

    @classmethod
    def from_json(cls, record: Any) -> Self:
        counts = "initial_step", "earlier_passes", "pass_id", "batch_id"
        cost, metric = (Mean(float(total), float(count)) for total, count in record["totals"])
        return cls(
            _checks.integer("seed", record["seed"], 0, 2**64 - 1),
            **{name: _checks.integer(name, record[name], 0, _LARGEST) for name in counts},
            totals=Totals(cost, metric),
            generators=GlobalGenerators.from_json(record["generators"]),
            unreported=_logs_from_json(record.get("unreported"), record["batch_id"]),
        )


def _logs_from_json(record: Any, batches_done: int) -> dict[str, float] | None:
    if record is None:
        return None
    _checks.integer("the number of batches before a validation", batches_done, 1, _LARGEST)
    size = _checks.integer("a batch's size", record["size"], 1, _LARGEST)
    return {name: float(value) for name, value in record.items()} | {"size": size}


def stream_from_json(record: Any) -> Stream:
    if len(record) != 3:
        raise ArgumentError(f"a random stream is a seed, a number and a count, got {record!r:.80}.")
    limits = 2**64 - 1, 2**32 - 1, _LARGEST
    return Stream(*(_checks.integer("a random stream", n, 0, limit) for n, limit in zip(record, limits, strict=True)))
