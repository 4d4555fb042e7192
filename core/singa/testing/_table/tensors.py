"""Cases for the operations behind `singa.tensor`."""

import itertools

from singa.engine.specs import Copy, Elementwise, Matmul, Random, Reduce, Scatter, Transpose
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_OPERANDS = ("number", "full", "single", "row", "column")
_REDUCTIONS = ("sum", "abs_sum", "square_sum")
_DISTRIBUTIONS = ("uniform", "bernoulli", "gaussian")
_TRANSPOSES = list(itertools.product((False, True), repeat=2))


@Entry(
    tiny=[
        Elementwise((2, 3, 2, 3), "add", "full"),
        Elementwise((2, 3, 2, 3), "exp"),
        Elementwise((1,), "mul", "number"),
        Elementwise((1, 1), "sub", "row"),
        Elementwise((5, 1), "div", "column"),
        *(Elementwise((67,), op) for op in Elementwise.UNARY),
        *(
            Elementwise((5, 19), op, operand)
            for op, operand in itertools.product(Elementwise.BINARY, _OPERANDS)
            if (op, operand) != ("axpby", "number")
        ),
    ],
    large=[
        *(Elementwise((3, 21, 31, 33), op) for op in ("exp", "log", "tanh")),
        Elementwise((3, 21, 31, 33), "axpby", "full"),
        *(Elementwise((257, 301), "sub", operand) for operand in _OPERANDS),
    ],
    values=("special", "huge"),
    gradient=None,
    accuracy="pointwise",
)
def elementwise(spec: Elementwise, source: InputSource) -> Arguments:
    a = source.data(spec.shape)
    if spec.op in ("log", "sqrt", "pow") and source.values != "special":
        a = abs(a)
    shape = {"full": spec.shape, "single": (1,), "row": spec.shape[1:], "column": spec.shape[:1]}.get(spec.operand)
    b = shape and (source.data(shape) if source.values == "special" else source.normal(shape))
    return {"a": a, "b": b, "alpha": -0.75, "beta": float(source.rng.choice([0.5, 1.0, 2.0, 3.0]))}


@Entry(
    tiny=[
        *(Reduce((5, 19), op, axis) for op in _REDUCTIONS for axis in (None, 0, 1)),
        *(Reduce(shape, "sum", axis) for shape in [(1, 1), (37, 1)] for axis in (None, 0, 1)),
    ],
    large=[
        *(Reduce((257, 301), op, axis) for op, axis in zip(_REDUCTIONS, (0, 1, None), strict=True)),
        Reduce((1, 500_003), "square_sum"),
        Reduce((150_001, 2), "sum", 0),
        Reduce((2, 150_001), "abs_sum", 1),
    ],
    values=("shifted", "nan", "inf"),
    gradient=None,
)
def reduce(spec: Reduce, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}


@Entry(
    tiny=[Matmul(*sizes, *flags) for sizes in [(3, 5, 7), (1, 1, 1), (17, 1, 9)] for flags in _TRANSPOSES],
    large=[*(Matmul(131, 150, 277, *flags) for flags in _TRANSPOSES), Matmul(1, 700, 300), Matmul(9, 7, 5000)],
    gradient=None,
)
def matmul(spec: Matmul, source: InputSource) -> Arguments:
    return {
        "a": source.data((spec.k, spec.m) if spec.transpose_a else (spec.m, spec.k)),
        "b": source.normal((spec.n, spec.k) if spec.transpose_b else (spec.k, spec.n)),
    }


@Entry(
    tiny=[
        *(Transpose((2, 3, 4, 5), axes) for axes in [(0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2), (3, 1, 0, 2)]),
        *(Transpose((3, 1, 5), axes) for axes in [(1, 0, 2), (2, 1, 0)]),
        Transpose((9, 17), (1, 0)),
        Transpose((9, 17), (0, 1)),
        Transpose((7,), (0,)),
        Transpose((1, 1), (1, 0)),
    ],
    large=[
        Transpose((257, 301), (1, 0)),
        Transpose((33, 40, 67), (1, 0, 2)),
        *(Transpose((3, 35, 23, 29), axes) for axes in [(0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2)]),
    ],
    values=("special",),
    gradient=None,
    accuracy="exact",
)
def transpose(spec: Transpose, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}


@Entry(
    tiny=[
        Copy((2, 7, 3, 2), (2, 4, 3, 2), 1, 3),
        Copy((5, 2, 3, 2), (3, 2, 3, 2), 0, 2),
        Copy((2, 2, 3, 4), (2, 2, 3, 9), 3, 4),
        Copy((2, 6, 3), (2, 6, 3), 1, 6),
        Copy((3, 5), (3, 2), 1, 1),
        Copy((37,), (29,), 0, 19),
        Copy((1,), (1,), 0, 1),
    ],
    large=[Copy((3, 70, 23, 21), (3, 45, 23, 21), 1, 37), Copy((200_003,), (150_001,), 0, 140_009)],
    values=("special",),
    gradient=None,
    accuracy="exact",
)
def copy(spec: Copy, source: InputSource) -> Arguments:
    starts = (
        source.rng.integers(shape[spec.axis] - spec.length + 1) for shape in (spec.target_shape, spec.source_shape)
    )
    arrays = {"target": source.normal(spec.target_shape), "source": source.data(spec.source_shape)}
    return arrays | dict(zip(("target_start", "source_start"), map(int, starts), strict=True))


@Entry(
    tiny=[Scatter(9, 4, 5), Scatter(1, 1, 1), Scatter(3, 40, 17)],
    large=[Scatter(2000, 301, 67), Scatter(500, 3, 130)],
    gradient=None,
)
def scatter(spec: Scatter, source: InputSource) -> Arguments:
    return {"ids": source.indices(spec.count, spec.rows), "values": source.data((spec.count, spec.width))}


@Entry(
    tiny=[Random(size, distribution) for size in (37, 1, 6) for distribution in _DISTRIBUTIONS],
    large=[Random(100_003, distribution) for distribution in _DISTRIBUTIONS],
    values=(),
    gradient=None,
)
def random(spec: Random, source: InputSource) -> Arguments:
    return {"draw": source.draw(), "a": 0.375, "b": 2.5}
