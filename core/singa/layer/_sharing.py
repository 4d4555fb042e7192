"""Layers of one net that use the same parameter name share the parameter."""

from collections.abc import Sequence

from singa._blame import warn
from singa.errors import ArgumentError, ShapeError
from singa.graph import Parameter
from singa.layer._base import Layer
from singa.tensor.internal import share_storage

_SHARED_FIELDS = "lr_mult", "decay_mult", "regularizer", "constraint", "is_static", "l1_rate", "momentum", "clamp"


def share(layer: Layer, pairs: Sequence[tuple[Parameter, Parameter]]) -> None:
    """For each ``(own, first)``, make the layer use the earlier parameter of that name. All are checked first."""
    positions = [_position_to_share(layer, own, first) for own, first in pairs]
    for position, (own, first) in zip(positions, pairs, strict=True):
        share_storage(own.tensor, first.tensor)
        layer._own[position] = layer._own[position]._replace(spec=first.spec)
        layer.param_specs[position] = first.spec
    if pairs and any(own.is_state for own in layer._own):
        warn(
            f"{layer.name} shares parameters with {pairs[0][1].layer}, but keeps running statistics of its own, so the "
            "two differ in evaluation. To share those too, call one layer twice in a Module."
        )


def _position_to_share(layer: Layer, own: Parameter, first: Parameter) -> int:
    both, spec = f"{layer.name} and {first.layer} share the parameter {own.name!r}", own.spec
    position = next((at for at, candidate in enumerate(layer._own) if candidate.tensor is own.tensor), None)
    if position is None:
        raise ArgumentError(f"{both}, which takes a parameter made by add_parameter.")
    if spec is not first.spec and spec.name.rpartition("/")[0] == layer.conf.name != layer.name:
        raise ArgumentError(f"{both} only because one is a renamed copy. Build it under its own name.")
    if own.tensor.shape != first.tensor.shape:
        raise ShapeError(f"{both}, but need shapes {own.tensor.shape} and {first.tensor.shape}.")
    stated = [name for name in (*_SHARED_FIELDS, "sparse_update") if spec.HasField(name)]
    for name in stated + ["filler"] * (spec.filler != own.default_filler):
        if getattr(spec, name) != getattr(first.spec, name):
            raise ArgumentError(
                f"{both}, but disagree on {name}: {getattr(spec, name)!r} and {getattr(first.spec, name)!r}. "
                "State it on the first layer."
            )
    return position
