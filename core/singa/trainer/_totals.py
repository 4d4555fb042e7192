"""The cost and the other figures, joined over batches and ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa.distributed.internal import MpiWorld, Topic, World
from singa.metric.internal import TALLIES, Tally
from singa.ops.scores import Mean


@dataclass
class Totals:
    cost: Mean = Mean(0, 0)  # noqa: RUF009 - it is immutable
    figures: dict[str, Tally] = field(default_factory=dict)

    def add(self, cost: Mean, figures: Mapping[str, Tally]) -> None:
        self.cost, known = self.cost.joined(cost), self.figures
        for name, tally in figures.items():
            known[name] = known[name].joined(tally) if name in known else tally

    def of_all_ranks(self, world: World, topic: Topic) -> Self:
        """The totals of all ranks together. Every rank must call this."""
        if not isinstance(world, MpiWorld):
            return self
        whole = type(self)()
        world.gather(topic)
        with world.lockstep():
            for own in world.collect(self):
                whole.add(own.cost, own.figures)
        return whole

    def to_json(self, arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
        """The totals as JSON. Arrays are added to `arrays`, and the JSON holds their keys."""

        def stored(item: Any) -> Any:
            if isinstance(item, np.ndarray):
                arrays[key := str(len(arrays))] = item
                return {"array": key}
            return [stored(inner) for inner in item] if isinstance(item, list | tuple) else item

        figures = {name: [type(tally).__name__, stored(tally)] for name, tally in self.figures.items()}
        return {"totals": [self.cost], "figures": figures}

    @classmethod
    def from_json(cls, record: Any, arrays: Mapping[str, NDArray[Any]], metric_names: list[str]) -> Self:
        """A file without "figures" has the mean of the net's one metric in "totals", after that of the cost."""

        def read(item: Any) -> Any:
            if isinstance(item, dict):
                return arrays[item["array"]]
            return [read(inner) for inner in item] if isinstance(item, list) else item

        cost, *metric = (Mean(float(total), float(count)) for total, count in record["totals"])
        figures = {name: TALLIES[kind](*read(fields)) for name, (kind, fields) in record.get("figures", {}).items()}
        values_of(figures)  # so that a damaged tally fails here, and not in the middle of the run
        return cls(cost, figures or dict(zip(metric_names, metric, strict=False)))


def values_of(figures: Mapping[str, Tally]) -> dict[str, float]:
    return {name: tally.value for name, tally in figures.items()}
