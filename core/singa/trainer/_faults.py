"""Finding where a cost that is not finite came from."""

from typing import Any

import numpy as np

from singa.engine import random
from singa.layer import Layer
from singa.layer.internal import parameters_of
from singa.net import FeedForwardNet, internal
from singa.trainer._feeding import LABEL, Fed, Feeder


def first_fault(net: FeedForwardNet, feeder: Feeder, fed: Fed) -> str | None:
    """Repeat a training forward layer by layer, with the same masks. It leaves the net as it was."""
    faults = []

    def inspect(layer: Layer, outputs: list[Any]) -> None:
        if not all(map(_is_finite, outputs)):
            causes = [each.name for each in parameters_of(layer) if not each.is_state and not _is_finite(each.tensor)]
            cause = f"its parameter {causes[0]}" if causes else "its output"
            if layer.name in fed.x and not _is_finite(fed.x[layer.name]):
                cause = f"its input, {_bad_sample(feeder, fed, layer.name, fed.x[layer.name])},"
            faults.append(f"The first layer at fault is {layer.name}: {cause} is not finite.")

    with random.batch_offset(fed.first), np.errstate(all="ignore"):
        internal.inspect(net, fed.x, inspect)
    if not _is_finite(fed.y):
        faults.append(f"The loss is at fault: its target, {_bad_sample(feeder, fed, LABEL, fed.y)}, is not finite.")
    return faults[0] if faults else None


def _is_finite(value: Any) -> bool:
    return not hasattr(value, "__array__") or bool(np.isfinite(np.asarray(value)).all())


def _bad_sample(feeder: Feeder, fed: Fed, name: str, column: Any) -> str:
    return f"sample {fed.first + np.argwhere(~np.isfinite(np.asarray(column)))[0, 0]} of {feeder.title(name)}"
