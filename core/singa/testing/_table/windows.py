"""Cases for convolution and pooling."""

from typing import Any

from singa.engine import Array
from singa.engine.internal import PaddedImages
from singa.engine.specs import Convolution, Pooling, Shape
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry


def _same(shape: Shape, filters: int, kernel: int, stride: int = 1, **options: Any) -> Convolution:
    """A square convolution with 'same' padding."""
    return Convolution(shape, filters, (kernel, kernel), (stride, stride), (kernel // 2, kernel // 2), **options)


@Entry(
    tiny=[
        _same((2, 3, 6, 5), 4, 3),
        _same((1, 1, 1, 1), 1, 1),
        _same((2, 5, 3, 3), 7, 1, bias=False),
        _same((2, 3, 7, 6), 5, 3, 2),
        _same((2, 3, 5, 6), 2, 1, 2),
        _same((3, 1, 6, 6), 3, 5, prefer="no_workspace"),
        _same((2, 2, 1, 2), 3, 3, prefer="limited_workspace", workspace_limit=1024),
        _same((2, 4, 4, 5), 6, 3, groups=2, prefer="autotune"),
        _same((2, 5, 5, 4), 5, 3, groups=5),
        _same((2, 3, 5, 5), 6, 3, 2, groups=3, bias=False),
        Convolution((2, 2, 7, 8), 3, (2, 3), (2, 1), (0, 2)),
        Convolution((2, 2, 8, 7), 3, (3, 2), (1, 2), (2, 1), (2, 3)),
        Convolution((2, 3, 1, 11), 2, (1, 4), (1, 3), (0, 1)),
        Convolution((2, 2, 9, 8), 2, (2, 2), (3, 4)),  # some cells are in no window
        Convolution((2, 2, 3, 3), 3, (2, 1), pad=(3, 2)),  # some windows hold only padding
        Convolution((2, 3, 4, 3), 5, (4, 3)),
    ],
    large=[
        _same((3, 64, 14, 14), 64, 3),
        _same((2, 35, 19, 17), 49, 3, bias=False),
        _same((5, 130, 5, 7), 72, 3),
        _same((2, 16, 32, 32), 32, 3),
        _same((4, 32, 12, 12), 48, 5),
        _same((9, 1, 28, 28), 32, 5),
        _same((2, 3, 37, 33), 40, 7, 2, bias=False),
        _same((3, 33, 15, 16), 65, 3, 2),
        _same((3, 300, 7, 9), 130, 1),
        _same((3, 48, 13, 14), 80, 1, 2, bias=False),
        _same((3, 72, 15, 14), 72, 3, groups=72),
        _same((2, 37, 17, 18), 37, 5, 2, groups=37, bias=False),
        _same((2, 64, 9, 10), 96, 3, groups=4),
        Convolution((2, 32, 14, 13), 32, (3, 3)),
        Convolution((2, 20, 15, 15), 24, (3, 3), pad=(2, 2), dilation=(2, 2)),
        Convolution((2, 3, 43, 47), 20, (11, 11), (4, 4), (2, 2)),
        Convolution((3, 24, 1, 150), 36, (1, 7), pad=(0, 3)),
    ],
    parameters=("weight", "bias"),
    following=lambda shape: [_same(shape, 6, 3), _same(shape, 5, 1, 2, bias=False)] if len(shape) == 4 else [],
)
def convolution(spec: Convolution, source: InputSource) -> Arguments:
    return {
        "x": source.data(spec.shape),
        "weight": source.normal(spec.weight_shape, spec.weight_shape[1] ** -0.5),
        "bias": source.normal((spec.filters,)) if spec.bias else None,
    }


def _poolings(*settings: tuple[Any, ...]) -> list[Pooling]:
    """Both modes for each ``(shape, kernel, stride, pad, ceil)``, and both divisors where there is padding."""
    specs = []
    for shape, *window in settings:
        specs += [Pooling(shape, "max", *window), Pooling(shape, "average", *window)]
        if any(specs[-1].pad):
            specs.append(Pooling(shape, "average", *window, count_include_pad=False))  # type: ignore[misc]
    return specs


def _following_poolings(shape: Shape) -> list[Pooling]:
    if len(shape) != 4:
        return []
    halving = (min(shape[2], 2), min(shape[3], 2))
    return _poolings(
        (shape, halving, (2, 2), (0, 0), False),
        (shape, (3, 3), (2, 2), (1, 1), False),
        (shape, halving, (2, 2), (0, 0), True),
        (shape, shape[2:], (1, 1), (0, 0), False),
    )


def _near_tie(spec: Pooling, x: Array, y: Array, margin: float) -> Array:
    contenders = sum(tap > y - margin for tap in PaddedImages(spec, len(x), "float64", float("-inf")).holding(x).taps())
    return (spec.mode == "max") & (contenders > 1) & (y != 0)  # zeros come from a relu, and tie exactly


@Entry(
    tiny=_poolings(
        ((2, 3, 6, 4), (2, 2), (2, 2), (0, 0), False),
        ((1, 1, 1, 1), (1, 1), (1, 1), (0, 0), False),
        ((2, 3, 7, 6), (3, 3), (2, 2), (1, 1), False),
        ((2, 2, 6, 7), (3, 2), (2, 3), (1, 1), True),
        ((1, 2, 5, 5), (2, 2), (2, 2), (1, 1), True),  # the last window is dropped
        ((2, 2, 6, 8), (3, 3), (2, 2), (0, 0), True),
        ((1, 2, 4, 3), (3, 3), (1, 1), (2, 2), False),
        ((2, 2, 1, 9), (1, 2), (1, 3), (0, 0), False),
        ((2, 5, 3, 4), (3, 4), (1, 1), (0, 0), False),
    ),
    large=_poolings(
        ((5, 32, 28, 28), (2, 2), (2, 2), (0, 0), False),
        ((3, 67, 23, 21), (3, 3), (2, 2), (1, 1), True),
        ((9, 130, 7, 7), (7, 7), (1, 1), (0, 0), False),
        ((2, 17, 19, 18), (17, 17), (1, 1), (0, 0), False),  # the index of a window's maximum exceeds a byte
    ),
    values=("ties", "special", "masked"),
    following=_following_poolings,
    near_kink=_near_tie,
)
def pooling(spec: Pooling, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}
