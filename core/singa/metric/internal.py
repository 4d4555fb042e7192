"""How nets and the trainer use metrics. Here, a metric is a `Metric` or a function."""

from collections.abc import Mapping
from typing import Any

from singa import graph
from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph import Array
from singa.layer import Layer
from singa.loss import Loss
from singa.metric._base import Figure as Figure
from singa.metric._base import Metric
from singa.metric._tallies import TALLIES as TALLIES
from singa.metric._tallies import Tally as Tally
from singa.ops import losses

__all__: list[str] = []

_RESERVED_NAMES = frozenset(("cost", "size", "learning_rate", "seconds", "event", "step", "pass"))


def by_name(given: Any) -> dict[str, Any]:
    """A net's `metric` (None, one metric, a list or a dict) as a dict by the names that events and logs use."""
    if isinstance(given, Metric):
        return {_name(given): given}
    if isinstance(given, Mapping):
        named = dict(given)
    else:
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        named = {_name(metric): metric for metric in listed}
        if len(named) < len(listed):
            names = ", ".join(map(_name, listed))
            raise ArgumentError(f"The net's metrics need different names, got {names}. Give a dict by name.")
    for name, metric in named.items():
        if not isinstance(metric, Metric) and (not callable(metric) or isinstance(metric, type | Loss | Layer)):
            raise ArgumentTypeError(
                f"The net's metric must be an instance of metric.Metric or a function, got {metric!r}."
            )
        require_free_name(name)
    return named


def require_free_name(name: Any) -> None:
    if not isinstance(name, str) or name in _RESERVED_NAMES:
        taken = ", ".join(sorted(_RESERVED_NAMES))
        raise ArgumentError(f"A figure's name must be a string, and none of the logs' own ({taken}); got {name!r}.")


def tallied(given: Any, x: Array, y: Any, loss: Any) -> dict[str, Array]:
    """Record the `Tally` of each of a net's metrics, for scores `x`."""
    return {
        name: metric._measured(x, y, loss)
        if isinstance(metric, Metric)
        else losses.of_function(metric, graph.stop_gradient(x), y).measured()
        for name, metric in by_name(given).items()
    }


def reported(given: Any, tallies: Mapping[str, Tally]) -> Any:
    """The values as a net returns them: None, a number for a single metric, or a dict for a list or a dict of them."""
    values = {name: tally.value for name, tally in tallies.items()}
    return values if isinstance(given, list | tuple | Mapping) else next(iter(values.values()), None)


def _name(metric: Any) -> str:
    return getattr(metric, "__name__", type(metric).__name__).strip("<>").lower()
