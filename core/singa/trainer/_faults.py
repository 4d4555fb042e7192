"""Finding where a cost that is not finite came from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa import graph
from singa.layer import Layer
from singa.layer.internal import parameters_of
from singa.net import FeedForwardNet, internal
from singa.trainer._feeding import Fed, Feeder
from singa.trainer._net_feeding import LABEL


def in_net(net: FeedForwardNet, feeder: Feeder, fed: Fed) -> str | None:
    """Repeat the forward pass with the same masks, and name the first layer at fault. The net stays unchanged."""
    faults = []

    def inspect(layer: Layer, outputs: list[Any]) -> None:
        if not all(map(_is_finite, outputs)):
            causes = [each.name for each in parameters_of(layer) if not each.is_state and not _is_finite(each.tensor)]
            cause = f"its parameter {causes[0]}" if causes else "its output"
            if layer.name in fed.x and not _is_finite(fed.x[layer.name]):
                cause = f"its input, {_bad_sample(feeder, fed, layer.name, fed.x[layer.name])},"
            faults.append(f"The first layer at fault is {layer.name}: {cause} is not finite.")

    with np.errstate(all="ignore"):
        internal.inspect(net, fed.x, inspect)
    if not _is_finite(fed.y):
        faults.append(f"The loss is at fault: its target, {_bad_sample(feeder, fed, LABEL, fed.y)}, is not finite.")
    return faults[0] if faults else None


def in_module(call: Callable[[], Any], parameters: Sequence[graph.Parameter], feeder: Feeder, fed: Fed) -> str | None:
    """Repeat the forward pass, and name the first value that is not finite. The Module stays unchanged."""
    for name, column in fed.x.items():
        if not _is_finite(column):
            return f"The input is at fault: {_bad_sample(feeder, fed, name, column)} is not finite."
    for each in parameters:
        if not each.spec.is_static and not _is_finite(each.tensor):
            return f"The parameter {each.name} is not finite."

    @graph.traced
    def values_on_the_way() -> list[tuple[graph.Op, graph.Array]]:
        call()
        return [(op, graph.Array(y)) for op in graph.current().ops for y in op.outputs if y.dtype.kind == "f"]

    with graph.Changes() as changes, np.errstate(all="ignore"):
        values = values_on_the_way()
    changes.undo()
    for kind, test in ("NaN", np.isnan), ("infinite", np.isinf):  # NaN first, since a mask may be infinite on purpose
        for op, value in values:
            if op.site and test(np.asarray(value)).any():
                return f"The first layer at fault is {op.site.name}: a value of shape {value.shape} in it is {kind}."
    return None


def _is_finite(value: Any) -> bool:
    return not hasattr(value, "__array__") or bool(np.isfinite(np.asarray(value)).all())


def _bad_sample(feeder: Feeder, fed: Fed, name: str, column: Any) -> str:
    return f"sample {fed.first + np.argwhere(~np.isfinite(np.asarray(column)))[0, 0]} of {feeder.title(name)}"
