"""Cases for the optimizer update."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa.engine.specs import Step, Update, Updates
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_RMSPROP_OPTIONS = ("momentum", "centered", "epsilon_inside")
_RULES: list[dict[str, Any]] = [
    {"rule": "sgd", "momentum": True},
    {"rule": "adam"},
    {"rule": "lamb", "trust_ratio": True},
    {"rule": "decay"},
    {"rule": "sgd"},
    {"rule": "sgd", "momentum": True, "nesterov": True},
    {"rule": "adagrad"},
    {"rule": "adam", "amsgrad": True},
    {"rule": "lamb"},
    *(
        {"rule": "rmsprop", **dict(zip(_RMSPROP_OPTIONS, flags, strict=True))}
        for flags in itertools.product((False, True), repeat=3)
    ),
]
# These numbers are far larger than in real use, so that a misplaced term shows.
_STEP = Step(0.25, momentum=0.8, beta_1=0.7, beta_2=0.9, epsilon=0.05, correction_1=0.51, correction_2=0.19)
_OPTIONAL_TERMS: dict[str, Any] = {"clip": 1.0, "l2": 0.2, "weight_decay": 0.3, "shrink_l1": 0.15, "shrink_l2": 0.4}


@Entry(
    tiny=[
        *(Update(5, 7, touched=touched, **rule) for rule in _RULES for touched in (None, 3)),
        *(Update(1, 1, touched=touched, **rule) for rule in _RULES[:3] for touched in (None, 1)),
    ],
    large=[Update(301, 257, touched=touched, **rule) for rule in _RULES[:3] for touched in (None, 170)],
    values=("bare", "mixed", "zeros", "nan"),
    row_major=("w", "s0", "s1", "s2"),
    gradient=None,
)
def update(spec: Update, source: InputSource) -> Arguments:
    shape, touched = (spec.rows, spec.width), spec.touched
    w, state = source.normal(shape), [source.normal(shape, 0.3) for _ in range(spec.states)]
    squares = {"adagrad": [0], "rmsprop": [0], "adam": [1, 2], "lamb": [1]}.get(spec.rule, [])
    state = [source.positive(shape) + 1 if index in squares else array for index, array in enumerate(state)]
    if source.values == "zeros":
        for array in state + [w] * spec.trust_ratio:
            array[...] = 0
    return {
        "w": w,
        "g": None if spec.rule == "decay" else source.data((touched or spec.rows, spec.width)),
        **dict(itertools.zip_longest(("s0", "s1", "s2"), state)),
        "step": _STEP._replace(**{name: value for name, value in _OPTIONAL_TERMS.items() if source.present()}),
        "scale": source.optional(np.array([0.75], source.dtype)),
        "rows": touched and source.rng.permutation(spec.rows)[:touched].astype(np.int32),
        "ages": touched and source.indices(touched, 4) + 1,
    }


def _batch(shapes: Sequence[tuple[int, int]], rules: Sequence[dict[str, Any]]) -> Updates:
    members = tuple(Update(*shape, **rule) for shape, rule in zip(shapes, itertools.cycle(rules)))
    return Updates(members, tuple(index % 3 % 2 for index in range(len(members))))


_WITH_GRADIENT = [rule for rule in _RULES if rule["rule"] != "decay"]


@Entry(
    tiny=[
        _batch([(1, 1)], _RULES[:1]),
        *(_batch([(5, 7), (1, 3), (2, 16)], [rule]) for rule in _RULES[:3]),
        _batch([(3, 5)] * len(_WITH_GRADIENT), _WITH_GRADIENT),
    ],
    large=[_batch([(301, 257), (1, 257), (64, 300), *[(1, 10)] * 70], [rule]) for rule in _RULES[:3]],
    values=("bare", "nan"),
    row_major=[f"{name} {index}" for index in range(73) for name in ("w", "s0", "s1", "s2")],
    gradient=None,
)
def updates(spec: Updates, source: InputSource) -> Arguments:
    drawn = [update(dataclasses.replace(member, dtype=spec.dtype), source) for member in spec.members]
    return {
        "kept": None,
        "steps": (drawn[0]["step"], drawn[-1]["step"]._replace(rate=0.125)),
        "scale": drawn[0]["scale"],
        **{f"g {index}": each["g"] for index, each in enumerate(drawn)},
        **{f"{name} {index}": each[name] for index, each in enumerate(drawn) for name in ("w", "s0", "s1", "s2")},
    }
