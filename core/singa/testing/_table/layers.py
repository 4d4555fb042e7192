"""Cases for the feed-forward layers that have no window."""

from singa.engine import Array
from singa.engine.specs import LRN, Activation, BatchNorm, Dense, Dropout, Embedding, L2Norm, Merge, PReLU, Softmax
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_TINY = [(2, 3, 5, 4), (1, 1), (3, 7), (2, 17, 2, 3)]
_LARGE = [(5, 32, 24, 24), (3, 67, 13, 11), (130, 517)]
_TINY_MATRICES = [(3, 7), (1, 1), (5, 1), (2, 33)]
_LARGE_MATRICES = [(67, 1000), (3001, 10), (2, 20011)]


def _near_zero(spec: object, x: Array, y: Array, margin: float) -> Array:
    return (abs(x) < margin) & (x != 0)


def _smooth_activation(mode: str) -> Entry:
    return Entry(
        tiny=[Activation(shape, mode) for shape in _TINY],
        large=[Activation(shape, mode) for shape in _LARGE[1:]],
        values=("huge", "nan", "special"),
        following=lambda shape: [Activation(shape, mode)],
        accuracy="pointwise",
    )


@Entry(
    tiny=[Activation(shape, "relu", slope) for slope in (0, 0.25) for shape in [*_TINY, (37,)]],
    large=[*(Activation(shape, "relu") for shape in _LARGE), Activation(_LARGE[1], "relu", 1.5)],
    values=("ties", "nan", "special"),
    gradient=lambda source, arguments, y: (
        source.data(y.shape) if source.values == "special" else source.normal(y.shape)
    ),
    following=lambda shape: [Activation(shape, "relu"), Activation(shape, "relu", 0.25)],
    near_kink=_near_zero,
    accuracy="pointwise",
)
@_smooth_activation("sigmoid")
@_smooth_activation("tanh")
def activation(spec: Activation, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape, 2)}


@Entry(
    tiny=[PReLU(shape, slopes) for shape in [*_TINY, (2, 3, 5)] for slopes in sorted({1, shape[1]})],
    large=[PReLU(_LARGE[0], 1), *(PReLU(shape, shape[1]) for shape in _LARGE[1:])],
    values=("ties", "nan", "inf"),
    parameters=("slope",),
    following=lambda shape: [PReLU(shape, shape[1]), PReLU(shape, 1)],
    near_kink=_near_zero,
)
def prelu(spec: PReLU, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape), "slope": source.normal((spec.slopes,))}


@Entry(
    tiny=[*(Dropout(shape, 0.4) for shape in _TINY), Dropout((3, 7), 0.0), Dropout((2, 5, 9), 0.9)],
    large=[Dropout(shape, 0.25) for shape in _LARGE],
    values=("bare", "special"),
    following=lambda shape: [Dropout(shape, 0.4)],
    accuracy="pointwise",
)
def dropout(spec: Dropout, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape), "draw": source.draw(offset=source.present())}


@Entry(
    tiny=[*(Merge(shape) for shape in _TINY), Merge((2, 3, 5, 4), 3), Merge((37,), 6)],
    large=[Merge(_LARGE[0]), Merge(_LARGE[1], 3)],
    values=("nan", "special"),
    following=lambda shape: [Merge(shape), Merge(shape, 3)],
)
def merge(spec: Merge, source: InputSource) -> Arguments:
    return {f"x{number + 1}": source.data(spec.shape) for number in range(spec.count)}


@Entry(
    tiny=[
        *(BatchNorm(shape, batch) for shape in [*_TINY, (1, 2, 3, 3), (9, 1)] for batch in (True, False)),
        BatchNorm((4, 5, 1, 2), True, momentum=0.25, epsilon=0.5),
        BatchNorm((4, 5, 1, 2), False, momentum=0.25, epsilon=0.5),
    ],
    large=[BatchNorm(shape, batch) for shape in [*_LARGE, (7, 3, 61, 67)] for batch in (True, False)],
    values=("shifted", "nan", "inf"),
    parameters=("gamma", "beta", "mean", "var"),
    following=lambda shape: [BatchNorm(shape, True), BatchNorm(shape, False, epsilon=0.5)],
)
def batchnorm(spec: BatchNorm, source: InputSource) -> Arguments:
    channels = spec.shape[1:2]
    gamma = source.normal(channels)
    gamma[1::4] = 0  # catches a backward pass that recovers x from y
    return {
        "x": source.data(spec.shape),
        "gamma": gamma,
        "beta": source.normal(channels),
        "mean": source.normal(channels) + (1000 if source.values == "shifted" else 0),
        "var": source.positive(channels),
    }


@Entry(
    tiny=[
        LRN((2, 7, 3, 2), 5, 1.0, 0.75, 1.0),
        LRN((1, 1, 1, 1), 1, 0.5, 0.5, 2.0),
        LRN((2, 2, 2, 3), 7, 2.0, 1.25, 0.5),
        LRN((1, 19, 2, 2), 3, 1e-4, 0.75, 2.0),
    ],
    large=[LRN(_LARGE[0], 5, 1.0, 0.75, 1.0), LRN(_LARGE[1], 9, 0.5, 0.6, 2.0)],
    values=("zeros", "huge", "nan"),
    following=lambda shape: [LRN(shape, 5, 1.0, 0.75, 1.0)] if len(shape) == 4 else [],
)
def lrn(spec: LRN, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}


@Entry(
    tiny=[Softmax(shape) for shape in _TINY_MATRICES],
    large=[Softmax(shape) for shape in _LARGE_MATRICES],
    values=("shifted", "huge", "masked", "nan"),
    following=lambda shape: [Softmax(shape)] if len(shape) == 2 else [],
)
def softmax(spec: Softmax, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape, 3)}


@Entry(
    tiny=[L2Norm((3, 7), 1e-8), L2Norm((2, 33), 1e-8), *(L2Norm(shape, 0.5) for shape in _TINY_MATRICES)],
    large=[L2Norm(shape, 1e-8) for shape in _LARGE_MATRICES],
    values=("zeros", "huge", "nan"),
    following=lambda shape: [L2Norm(shape, 0.5)] if len(shape) == 2 else [],
)
def l2norm(spec: L2Norm, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}


@Entry(
    tiny=[
        Dense(*sizes, bias=bias, transposed=transposed)
        for sizes, bias in [((3, 5, 7), True), ((1, 1, 1), True), ((1, 19, 17), True), ((9, 2, 3), False)]
        for transposed in (False, True)
    ],
    large=[
        Dense(64, 784, 256),
        Dense(67, 531, 130, transposed=True),
        Dense(1, 1100, 515),
        Dense(3, 1100, 259, bias=False, transposed=True),
        Dense(1030, 40, 10),
    ],
    parameters=("weight", "bias"),
    following=lambda shape: [Dense(*shape, 6), Dense(*shape, 5, False, True)] if len(shape) == 2 else [],
)
def dense(spec: Dense, source: InputSource) -> Arguments:
    return {
        "x": source.data((spec.rows, spec.inputs)),
        "weight": source.normal(spec.weight_shape, spec.inputs**-0.5),
        "bias": source.normal((spec.outputs,)) if spec.bias else None,
    }


@Entry(
    tiny=[Embedding(9, 4, 5), Embedding(1, 1, 1), Embedding(3, 40, 17)],
    large=[Embedding(2000, 301, 67)],
    values=("special",),
    parameters=("table",),
)
def embedding(spec: Embedding, source: InputSource) -> Arguments:
    return {"ids": source.indices(spec.count, spec.rows), "table": source.data((spec.rows, spec.width))}
