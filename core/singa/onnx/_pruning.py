"""Dropping the nodes of a graph that no output needs."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar


class _Connected(Protocol):
    @property
    def inputs(self) -> Sequence[Any]: ...

    @property
    def outputs(self) -> Sequence[Any]: ...


N = TypeVar("N", bound=_Connected)


def leading_to(nodes: Sequence[N], outputs: Iterable[Any]) -> list[N]:
    """The nodes on which `outputs` depend, in their order. An input that is left out is '' or None."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    return kept[::-1]
