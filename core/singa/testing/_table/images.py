"""Cases for transposed convolution, group normalization and resizing."""

from singa.engine.specs import ConvTranspose, GroupNorm, Resize, Shape
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry


@Entry(
    tiny=[
        ConvTranspose((2, 3, 3, 4), 5, (2, 2), (2, 2)),
        ConvTranspose((1, 1, 1, 1), 1, (1, 1)),
        ConvTranspose((2, 4, 3, 2), 3, (4, 4), (2, 2), (1, 1), bias=False),
        ConvTranspose((2, 3, 4, 3), 2, (3, 3), (2, 2), (1, 1), output_padding=(1, 0)),
        ConvTranspose((2, 3, 4, 5), 4, (3, 3), pad=(1, 1)),
        ConvTranspose((2, 4, 3, 3), 6, (3, 2), (1, 3), (2, 0), (2, 1), groups=2, output_padding=(0, 2)),
        ConvTranspose((2, 5, 3, 2), 5, (4, 4), (2, 2), (1, 1), groups=5),
        ConvTranspose((2, 2, 2, 3), 3, (2, 1), (3, 2)),  # some cells get only the bias
    ],
    large=[
        ConvTranspose((3, 64, 14, 15), 32, (2, 2), (2, 2)),
        ConvTranspose((2, 35, 9, 11), 70, (4, 4), (2, 2), (1, 1), bias=False),
        ConvTranspose((2, 48, 16, 16), 40, (3, 3), pad=(1, 1)),
        ConvTranspose((3, 21, 7, 6), 21, (8, 8), (4, 4), groups=21),
        ConvTranspose((5, 100, 1, 1), 24, (4, 4)),
    ],
    parameters=("weight", "bias"),
    following=lambda shape: [ConvTranspose(shape, 5, (2, 2), (2, 2))] if len(shape) == 4 else [],
)
def convtranspose(spec: ConvTranspose, source: InputSource) -> Arguments:
    return {
        "x": source.data(spec.shape),
        "weight": source.normal(spec.weight_shape, (spec.shape[1] / spec.groups) ** -0.5),
        "bias": source.normal((spec.filters,)) if spec.bias else None,
    }


@Entry(
    tiny=[
        GroupNorm((2, 6, 3, 4), 2),
        GroupNorm((1, 1, 1, 5), 1),
        GroupNorm((2, 3, 1, 1), 3),  # each group has one value, whose gradient is 0
        GroupNorm((3, 5, 2, 3), 5, 0.5),
        GroupNorm((2, 19, 1, 3), 1),
        GroupNorm((3, 12, 1, 1), 2),
    ],
    large=[GroupNorm((5, 64, 16, 16), 8), GroupNorm((1, 42, 61, 67), 6), GroupNorm((37, 130, 3, 5), 2)],
    values=("shifted", "nan", "inf"),
    parameters=("gamma", "beta"),
    following=lambda shape: [GroupNorm(shape, 1)] if len(shape) == 4 else [],
)
def groupnorm(spec: GroupNorm, source: InputSource) -> Arguments:
    gamma = source.normal(spec.shape[1:2])
    gamma[1::4] = 0  # such a channel's input still has a gradient, through its group's statistics
    return {"x": source.data(spec.shape), "gamma": gamma, "beta": source.normal(spec.shape[1:2])}


def _resizings(*settings: tuple[Shape, tuple[int, int]]) -> list[Resize]:
    ways = ("nearest", False), ("bilinear", False), ("bilinear", True), ("area", False)
    return [Resize(shape, size, *way, size == (2 * shape[2], 2 * shape[3])) for shape, size in settings for way in ways]


@Entry(
    tiny=_resizings(((2, 3, 3, 2), (6, 4)), ((1, 1, 1, 1), (2, 1)), ((2, 2, 7, 3), (3, 8)), ((1, 19, 4, 5), (1, 2))),
    large=_resizings(((3, 64, 16, 16), (32, 32)), ((2, 35, 41, 19), (7, 50))),
    following=lambda shape: _resizings((shape, (2 * shape[2], 2 * shape[3]))) if len(shape) == 4 else [],
)
def resize(spec: Resize, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}
