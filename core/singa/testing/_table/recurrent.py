"""Cases for recurrent layers."""

import dataclasses
from typing import Any

import numpy as np

from singa.engine import Array
from singa.engine.device import HOST
from singa.engine.internal import ReferenceRecurrent
from singa.engine.specs import Recurrent
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_MODES = ("lstm", "gru", "tanh", "relu")
_KINK_MARGIN = 1e-5
_REDRAWS = 50


def _nan_in_padding(sequences: Array, lengths: Array) -> Array:
    if lengths is not None:
        sequences[np.arange(sequences.shape[1]) >= lengths[:, None]] = np.nan
    return sequences


def _gradient(source: InputSource, arguments: Arguments, outputs: tuple[Array, ...]) -> tuple[Any, ...]:
    y, hy, cy = outputs
    dy = _nan_in_padding(source.normal(y.shape), arguments["lengths"])
    return (
        dy if source.values == "bare" else source.optional(dy),
        source.optional(source.normal(hy.shape)),
        None if cy is None else source.optional(source.normal(cy.shape)),
    )


def _near_kink(spec: Recurrent, arguments: Arguments) -> bool:
    """Whether a small change of the biases moves some relu's input across 0."""
    kernel, active = ReferenceRecurrent(dataclasses.replace(spec, dtype="float64"), HOST), []
    for shift in (-_KINK_MARGIN, _KINK_MARGIN):
        weights = arguments["weights"].astype(np.float64)
        weights[spec.matrix_count :] += shift
        active.append(kernel.forward(**arguments | {"weights": weights})[0][0] > 0)
    return not np.array_equal(*active)


@Entry(
    tiny=[
        spec
        for mode in _MODES
        for spec in (
            Recurrent(3, 4, 2, 5, mode),
            Recurrent(1, 1, 1, 1, mode),
            Recurrent(3, 3, 4, 3, mode, bidirectional=True),
            Recurrent(2, 3, 3, 3, mode, bidirectional=mode in ("lstm", "relu"), skip=True),
        )
    ],
    large=[
        Recurrent(32, 9, 48, 64, "lstm"),
        Recurrent(13, 11, 37, 67, "lstm", bidirectional=True),
        Recurrent(19, 10, 70, 50, "gru", bidirectional=True),
        Recurrent(9, 7, 33, 33, "gru", skip=True),
        Recurrent(1, 40, 20, 130, "tanh"),
        Recurrent(11, 8, 21, 35, "relu", bidirectional=True),
    ],
    values=("bare", "mixed", "nan"),
    parameters=("weights",),
    gradient=_gradient,
)
def recurrent(spec: Recurrent, source: InputSource) -> Arguments:
    state = spec.directions, spec.batch, spec.hidden
    for _ in range(_REDRAWS):
        lengths = source.optional(source.indices(spec.batch, spec.steps) + 1)
        arguments = {
            "x": _nan_in_padding(source.data((spec.batch, spec.steps, spec.inputs)), lengths),
            "weights": source.normal((spec.weight_count,), (spec.inputs + spec.hidden) ** -0.5),
            "hx": source.optional(source.normal(state)),
            "cx": source.optional(source.normal(state)) if spec.mode == "lstm" else None,
            "lengths": lengths,
        }
        if source.repeated:  # equal weights would make the state grow without bound
            arguments["weights"] /= spec.hidden
        if spec.mode != "relu" or not _near_kink(spec, arguments):
            break
    return arguments
