"""What the rest of the core may use of optimizers, beyond their public methods."""

from collections.abc import Iterable

from singa.graph import Parameter
from singa.optimizer._optimizer import Optimizer
from singa.optimizer._settings import UNREGISTERED

__all__: list[str] = []


def register_changes(optimizer: Optimizer, parameters: Iterable[Parameter]) -> None:
    """Register the specs that are new or have changed. For the others, what the user has set since then stays."""
    for each in parameters:
        if optimizer._registered.get(each.name, UNREGISTERED).source != repr(each.spec):
            optimizer.register(each.name, each.spec)
