"""Cases for losses and metrics."""

import numpy as np

from singa.engine import Array
from singa.engine.specs import Accuracy, SigmoidCrossEntropy, SoftmaxCrossEntropy, SquaredError, TopK
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_TINY = [(5, 7), (1, 1), (4, 2), (3, 33)]
_LARGE = [(67, 1000), (3001, 10), (3, 20011)]


def _scale(source: InputSource, arguments: Arguments, losses: Array) -> float:
    return 1.0 if source.values == "bare" else 0.75


def _with_keep(source: InputSource, x: Array, target: Array) -> Arguments:
    """A loss's first three arguments. The rows that `keep` leaves out are filled with NaN."""
    keep = source.optional(np.minimum(source.indices(len(x), 4), 1))
    if keep is not None:
        keep[0] = 1
        x[keep == 0] = np.nan
        if target.ndim == 2:
            target[keep == 0] = np.nan
    return {"x": x, "target": target, "keep": keep}


@Entry(
    tiny=[
        SoftmaxCrossEntropy(*shape, distributions, smoothing)
        for shape, smoothing in [*((shape, 0.0) for shape in _TINY), ((5, 7), 0.25), ((3, 33), 0.1)]
        for distributions in (False, True)
    ],
    large=[
        *(SoftmaxCrossEntropy(*shape) for shape in _LARGE),
        SoftmaxCrossEntropy(*_LARGE[0], distributions=True),
        SoftmaxCrossEntropy(*_LARGE[1], smoothing=0.1),
    ],
    values=("bare", "mixed", "shifted", "huge", "masked", "nan"),
    gradient=_scale,
    following=lambda shape: [
        SoftmaxCrossEntropy(shape[0], shape[1], distributions, smoothing)
        for distributions, smoothing in [(False, 0.0), (True, 0.0), (False, 0.1)]
        if len(shape) == 2
    ],
)
def softmax_cross_entropy(spec: SoftmaxCrossEntropy, source: InputSource) -> Arguments:
    shape, masked = (spec.rows, spec.columns), source.values == "masked"
    x = (source.ordinary() if masked else source).data(shape, 3)
    weights = source.optional(source.positive((spec.columns,)))
    hidden = spec.columns // 2 if masked else 0  # these leading classes score -inf, and have w·t = 0
    x[:, :hidden] = -np.inf
    if masked and not spec.smoothing:
        weights = None
    elif weights is not None:
        weights[:hidden] = 0
    if spec.distributions:
        target = source.positive(shape) ** 3
        target[:, :hidden] = 0
        target /= target.sum(1, np.float64, keepdims=True)
    else:
        target = source.indices(spec.rows, spec.columns - hidden) + hidden
    return _with_keep(source, x, target) | {"class_weights": weights}


@Entry(
    tiny=[SigmoidCrossEntropy(*shape) for shape in _TINY],
    large=[SigmoidCrossEntropy(*shape) for shape in _LARGE],
    values=("bare", "huge", "nan"),
    gradient=_scale,
)
def sigmoid_cross_entropy(spec: SigmoidCrossEntropy, source: InputSource) -> Arguments:
    shape = spec.rows, spec.columns
    return _with_keep(source, source.data(shape, 3), np.clip(source.normal(shape) + 0.5, 0, 1))


@Entry(
    tiny=[SquaredError(*shape) for shape in _TINY],
    large=[SquaredError(*shape) for shape in _LARGE],
    values=("bare", "shifted", "nan", "inf"),
    gradient=_scale,
)
def squared_error(spec: SquaredError, source: InputSource) -> Arguments:
    shape = spec.rows, spec.columns
    return _with_keep(source, source.data(shape), source.normal(shape) + (1000 if source.values == "shifted" else 0))


@Entry(
    tiny=[Accuracy(*shape) for shape in [*_TINY, (40, 3)]],
    large=[Accuracy(*shape) for shape in _LARGE],
    values=("ties", "nan", "masked", "special"),
    gradient=None,
    accuracy="exact",
)
def accuracy(spec: Accuracy, source: InputSource) -> Arguments:
    x = source.data((spec.rows, spec.columns))
    # Random labels would nearly all be wrong, so most are the first or the last maximum.
    choices = x.argmax(1), spec.columns - 1 - x[:, ::-1].argmax(1), source.indices(spec.rows, spec.columns)
    return {"x": x, "labels": np.choose(source.indices(spec.rows, 3), choices).astype(np.int32)}


@Entry(
    tiny=[TopK(5, 7, 3), TopK(1, 1, 1), TopK(9, 4, 4), TopK(20, 5, 1), TopK(3, 33, 5)],
    large=[TopK(67, 1000, 5), TopK(3001, 10, 2), TopK(3, 500, 130)],
    values=("ties", "nan", "masked", "special"),
    gradient=None,
    accuracy="exact",
)
def top_k(spec: TopK, source: InputSource) -> Arguments:
    shape = spec.rows, spec.columns
    return {"x": source.data(shape), "target": np.round(source.normal(shape))}
