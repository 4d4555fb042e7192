"""The events that the trainer passes to an event handler. Ids count from 0, and `batch_id` restarts in each pass."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

__all__ = [
    "BeginIteration",
    "BeginPass",
    "EndForwardBackward",
    "EndIteration",
    "EndPass",
    "TestResult",
    "WithMetric",
]


class WithMetric:
    """The base of the events that carry metrics."""

    evaluator: Mapping[str, float]

    @property
    def metrics(self) -> dict[str, float]:
        """The net's metrics, or a Module's figures, by name. A metric's default name is its class's, in lower case.

        If there is an "accuracy", ``1 - accuracy`` is added under Paddle's name ``classification_error_evaluator``.
        """
        found = dict(self.evaluator or {})
        if "accuracy" in found:
            found["classification_error_evaluator"] = 1 - found["accuracy"]
        return found


@dataclass(frozen=True)
class BeginPass:
    """The pass's reader is about to be opened. A run that resumes in mid-pass sends this again."""

    pass_id: int


@dataclass(frozen=True)
class BeginIteration:
    """A batch has been read."""

    pass_id: int
    batch_id: int


@dataclass(frozen=True)
class EndForwardBackward:
    """The gradients are ready (see `Parameters.get_grad`), and no weight has changed yet. `gm` is the model."""

    pass_id: int
    batch_id: int
    gm: Any = field(repr=False)


@dataclass(frozen=True)
class EndIteration(WithMetric):
    """The weights have been updated. `cost` is the batch's mean loss before the update, without regularization."""

    pass_id: int
    batch_id: int
    cost: float
    evaluator: Mapping[str, float]
    gm: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class EndPass(WithMetric):
    """The reader has run out. The metrics are over all the training batches of the pass."""

    pass_id: int
    evaluator: Mapping[str, float]
    gm: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class TestResult(WithMetric):
    """What `SGD.test` returns: the cost and the metrics over all samples."""

    __test__ = False  # keeps pytest from collecting this class in a test module that imports it

    evaluator: Mapping[str, float]
    cost: float
