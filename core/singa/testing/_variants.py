"""Expanding the table's specs into cases: training and inference, values, layouts, precisions and fused runs."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from singa.engine.specs import PRECISIONS, BatchNorm, Dense, Embedding, Fused, Product, Shape, Spec
from singa.testing._source import LAYOUTS
from singa.testing._table import entry_named

_STRIDED = [layout for layout in LAYOUTS if layout not in ("row-major", "channels-last")]


class Variant(NamedTuple):
    spec: Spec
    tiny: bool
    values: str = "normal"
    layout: str = "row-major"


def variants(kind: str) -> Iterator[Variant]:
    """The cases of a plain or fused kind. A kind that is not in the table has none."""
    first, *rest = kinds = kind.split("+")
    entry = entry_named(first)
    if entry is None or not all(map(entry_named, kinds)):
        return
    modes = (True, False) if entry.gradient else (False,)
    values = [name for name in entry.values if name in ("nan", "shifted")] if rest else entry.values
    for tiny, heads in ((True, entry.tiny), (False, entry.large)):
        runs = list(runs_of(heads, rest, alternatives=3 if tiny else 1))
        # A plain kind's tiny specs get every kind of values. To limit the count, other specs rotate through them.
        next_values, next_layouts = itertools.cycle(values), itertools.cycle(_STRIDED)
        for number, run in enumerate(runs):
            specs = [assemble(run, training) for training in modes]
            yield from (Variant(spec, tiny) for spec in specs)
            for name in values if tiny and not rest else itertools.islice(next_values, 1 if rest else 2):
                yield Variant(specs[0], tiny, name)
            if rest and values:  # an engine may fuse only for inference
                yield Variant(specs[-1], tiny, values[-1])
            if len(getattr(run[0], "shape", getattr(run[0], "target_shape", ()))) == 4:
                yield Variant(specs[number % 2 if rest else 0], tiny, layout="channels-last")
            for layout in _STRIDED if tiny and not number else [next(next_layouts)]:
                yield Variant(specs[number % len(specs)], tiny, layout=layout)
            if isinstance(run[0], Product):
                for name in PRECISIONS[1:] if number % 4 == 0 else PRECISIONS[-1:]:
                    coarse = (dataclasses.replace(run[0], precision=name), *run[1:])
                    yield Variant(assemble(coarse, modes[number % 3 == 2 and len(modes) > 1]), tiny)
        if tiny:
            yield from (Variant(assemble(run, modes[0], "float64"), True) for run in runs[::4])


def runs_of(heads: Sequence[Spec], followers: Sequence[str], alternatives: int) -> Iterator[tuple[Spec, ...]]:
    """Runs that start with each of `heads`, and go on with specs of the kinds `followers`.

    Each head gets the most common spec of every following kind. The first `alternatives` heads also get each less
    common spec, with one such member in a run.
    """
    for number, head in enumerate(heads):
        runs: list[tuple[tuple[Spec, ...], bool]] = [((head,), False)]
        for entry in filter(None, map(entry_named, followers)):
            runs = [
                ((*run, member), varied or choice > 0)
                for run, varied in runs
                for choice, member in enumerate(entry.following(_output_shape(run[-1])))
                if choice == 0 or (number < alternatives and not varied)
            ]
        yield from (run for run, _ in runs)


def _output_shape(spec: Spec) -> Shape:
    if isinstance(spec, Dense):
        return spec.rows, spec.outputs
    if isinstance(spec, Embedding):
        return spec.count, spec.width
    return getattr(spec, "output_shape", getattr(spec, "shape", ()))


def assemble(run: Sequence[Spec], training: bool, dtype: str = "float32") -> Spec:
    """The spec of a run, which is a `Fused` if it has several members."""
    parts = [dataclasses.replace(member, training=training, dtype=dtype) for member in run]
    if len(parts) == 1:
        return parts[0]
    if not training:  # in inference, a net's batch norms use their running statistics
        parts = [dataclasses.replace(p, batch_statistics=False) if isinstance(p, BatchNorm) else p for p in parts]
    return Fused(tuple(parts), training=training, dtype=dtype)
