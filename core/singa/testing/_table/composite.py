"""Cases for a plugin's own kind, which come from its `Composite` spec."""

import dataclasses
import math

from singa.engine import registry
from singa.engine.specs import Composite, Spec
from singa.errors import EngineError
from singa.testing._source import InputSource
from singa.testing._table.entry import TABLE, Arguments, Entry

_TINY_LIMIT = 4096  # elements of the input


def entry_of(spec: Spec) -> Entry:
    return _entry(type(spec)) if isinstance(spec, Composite) else TABLE[spec.kind]


def entry_named(kind: str) -> Entry | None:
    """The core's entry for a kind, or else that of the installed engine that lists it in its `specs`."""
    if kind in TABLE:
        return TABLE[kind]
    for engine in registry.installed().engines.values():
        if kind in engine.specs:
            entry = _entry(registry.load_class(engine, f"{kind} spec", engine.specs[kind], Composite))
            if others := {spec.kind for spec in (*entry.tiny, *entry.large)} - {kind}:
                raise EngineError(f"Engine {engine.name!r} lists a spec of the kind {min(others)!r} as {kind!r}.")
            return entry
    return None


def _entry(spec_class: type[Composite]) -> Entry:
    try:
        examples = list(spec_class.examples())
    except TypeError as error:  # the default examples() passes only the shape
        raise EngineError(f"{spec_class.__name__} must override examples(), to fill its fields ({error}).") from error
    return Entry(
        tiny=[spec for spec in examples if math.prod(spec.shape) <= _TINY_LIMIT],
        large=[spec for spec in examples if math.prod(spec.shape) > _TINY_LIMIT],
        draw_arguments=_arguments,
        values=("nan",),
        parameters=[f"parameter {number}" for spec in examples for number in range(1, spec.arity)],
        following=lambda shape: [dataclasses.replace(spec, shape=shape) for spec in examples[:1]],
    )


def _arguments(spec: Composite, source: InputSource) -> Arguments:
    parameters = {f"parameter {number}": source.normal(shape) for number, shape in enumerate(spec.parameter_shapes, 1)}
    return {"x": source.data(spec.shape), **parameters}
