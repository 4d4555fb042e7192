"""The table of a net's or a Module's layers, and of what runs each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from singa.graph import Parameter

if TYPE_CHECKING:
    from singa.layer._base import Layer

Row = tuple[str, str, str, str, str]


def rows(layer: Layer, title: str, sample_shapes: Sequence[Any] | None) -> list[Row]:
    """A row for the layer, and for each of a Module's descendants. The shapes default to those of the latest call."""
    identifier, notes = layer._placement()
    if (fusion := layer._site.fusion) and fusion.obstacle:
        notes += (f"not fused: {fusion.obstacle} splits {fusion.identifier}",)
    elif fusion:
        engine, _, kind = fusion.identifier.partition("_")
        notes += (f"fused: {kind if identifier.startswith(f'{engine}_') else fusion.identifier}",)
    annotated = f"{identifier} ({'; '.join(notes)})" if notes else identifier
    runs_as = "" if layer._owns_children else annotated
    shapes = [shape[1:] for shape in layer._site.output_shapes] if sample_shapes is None else sample_shapes
    count = sum(parameter.tensor.size() for parameter in layer._parameters())
    found = [(title, ", ".join(map(str, shapes)), f"{count:,}", str(layer._device), runs_as)]
    for prefix, child in layer._children() if layer._owns_children else ():
        found += rows(child, f"{title}/{prefix}{child.name}", None)
    return found


def table(layers: Sequence[Row], parameters: Sequence[Parameter]) -> str:
    total = f"{sum(parameter.tensor.size() for parameter in parameters):,}"
    lines = [("layer", "output", "parameters", "device", "runs as"), *layers, ("total", "", total, "", "")]
    name, shape, number, device, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(f"{a:{name}}  {b:{shape}}  {c:>{number}}  {d:{device}}  {e}".rstrip() for a, b, c, d, e in lines)
