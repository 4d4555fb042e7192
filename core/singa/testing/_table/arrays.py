"""Cases for the primitives behind `singa.ops`."""

import itertools
import random
from collections.abc import Sequence

from singa.engine.specs import BatchedMatmul, Instruction, Map, ReduceAxes, Shape, StridedCopy
from singa.testing._source import InputSource
from singa.testing._table.entry import Arguments, Entry

_HIGH_RANK = (2, 1, 3, 2, 1, 2, 3, 2, 2)
_HIGHEST_RANK = (2, *[1] * 14, 3, *[1] * 15, 2)
_OPS = "sum", "max", "min"
_TRANSPOSES = list(itertools.product((False, True), repeat=2))
_BOUNDED = "tanh", "sigmoid", "erf", "sin", "cos"


def _side_by_side(shape: Shape, functions: Sequence[str]) -> Map:
    """A map that applies each function directly to the inputs, and outputs every result."""
    operands = (0,) if functions[0] in Map.UNARY else (0, 1)
    instructions = tuple(Instruction(function, operands) for function in functions)
    outputs = tuple(range(len(operands), len(operands) + len(functions)))
    return Map(shape, (shape,) * len(operands), 0, instructions, outputs)


def _chain(shape: Shape, *others: Shape) -> Map:
    """A map of ``(x1 · x2 - x3) · x4 ...``, where `x1` has `shape` and the later inputs have the shapes `others`."""
    count, functions = 1 + len(others), itertools.cycle(["multiply", "subtract"])
    instructions = [Instruction(next(functions), (count + i - 1 if i else 0, i + 1)) for i in range(len(others))]
    return Map(shape, (shape, *others), 0, tuple(instructions), (count + len(others) - 1,))


def _program(shape: Shape, input_shapes: Sequence[Shape], numbers: int, *steps: tuple[str, tuple[int, ...]]) -> Map:
    """A map that returns the result of its last step."""
    instructions = tuple(Instruction(*step) for step in steps)
    return Map(shape, tuple(input_shapes), numbers, instructions, (len(input_shapes) + numbers + len(steps) - 1,))


def random_map(seed: int, shape: Shape, inputs: int, numbers: int, length: int, outputs: int) -> Map:
    """A random map whose inputs are broadcast at random, and in which no rounding error can grow large.

    Values are kept small. Only inputs and numbers are compared, since a rounding could reverse any other comparison.
    """
    rng = random.Random(seed)
    input_shapes = tuple(tuple(size if rng.random() < 0.7 else 1 for size in shape) for _ in range(inputs))
    given, instructions = inputs + numbers, []
    bounds, conditions = [3.0] * given, list(range(given))
    for register in range(given, given + length):
        a, b = (rng.randrange(max(0, register - reach), register) for reach in (3, register))
        function = rng.choice(["add", "subtract", "multiply", "maximum", "minimum", "where", "less", "abs", *_BOUNDED])
        operands: tuple[int, ...] = (a, b)
        bound = bounds[a] * bounds[b] if function == "multiply" else bounds[a] + bounds[b]
        if function in _BOUNDED or bound > 20:
            function, operands, bound = rng.choice(_BOUNDED), (a,), 1
        elif function == "abs":
            operands = (a,)
        elif function == "where":
            operands = rng.choice(conditions[-3:]), a, b
        elif function == "less":
            operands, bound = (rng.randrange(given), rng.randrange(given)), 1
            conditions.append(register)
        instructions.append(Instruction(function, operands))
        bounds.append(bound)
    returned = [len(bounds) - 1, *rng.sample(range(given, len(bounds) - 1), outputs - 1)]
    return Map(shape, input_shapes, numbers, tuple(instructions), tuple(returned))


def _every_function(shape: Shape) -> list[Map]:
    families = Map.UNARY[:9], Map.UNARY[9:16], Map.UNARY[16:], Map.BINARY[:9], Map.BINARY[9:]
    return [_side_by_side(shape, functions) for functions in families]


_LIMITS = Map.MOST_INPUTS, Map.MOST_NUMBERS, Map.MOST_INSTRUCTIONS, Map.MOST_OUTPUTS


@Entry(
    tiny=[
        _chain((2, 3, 4, 5), (1, 3, 1, 1), (2, 3, 1, 1), (2, 3, 4, 5)),
        *_every_function((7, 67)),
        _program((5, 19), [(5, 19), (5, 1), (1, 19)], 0, ("where", (0, 1, 2))),
        # The distance to the next float, magnified so that it exceeds the tolerance.
        _program((67,), [(67,)] * 2, 1, ("nextafter", (0, 1)), ("subtract", (3, 0)), ("divide", (4, 2))),
        _program((5, 19), [(5, 19)], 2, ("pow", (0, 1)), ("maximum", (2, 3))),
        _chain((5, 19), (1, 19), (5, 1), (1, 1)),
        _chain((), ()),
        _chain((1, 1), (1, 1)),
        _program((3, 37), [(3, 1), (1, 37)], 0, ("add", (0, 1))),
        _program((3, 2, 5), [(1, 2, 1)], 0, ("positive", (0,))),
        _program((3, 7), [], 1, ("positive", (0,))),
        _program((), [], 2, ("subtract", (0, 1))),
        _chain(_HIGH_RANK, (1, 1, 3, 1, 1, 2, 1, 2, 1), (2, 1, 1, 2, 1, 1, 3, 1, 2)),
        _chain(_HIGHEST_RANK, (1, *_HIGHEST_RANK[1:])),
        random_map(0, (3, 5, 7), 3, 2, 12, 3),
        random_map(1, (2, 3, 2, 9), *_LIMITS),
    ],
    large=[
        *_every_function((131, 257)),
        _chain((3, 35, 23, 29), (1, 35, 1, 1), (3, 35, 1, 1), (3, 35, 23, 29)),
        _chain((257, 301), (1, 301), (257, 1), (1, 1)),
        _chain((30_011, 3), (1, 3), (30_011, 1)),
        _chain((3, 30_011), (1, 30_011), (3, 1)),
        random_map(2, (7, 33, 5, 67), 4, 3, 25, 4),
        random_map(3, (37, 3, 131), *_LIMITS),
    ],
    values=("special", "ties", "huge"),
    gradient=None,
    accuracy="pointwise",
    rounds_each_step=True,
)
def map_(spec: Map, source: InputSource) -> Arguments:
    functions = [instruction.function for instruction in spec.instructions]
    if source.values == "huge" and len(functions) > len(spec.outputs):  # a later step would magnify a rounding
        source = source.ordinary()
    choices = [2**-20] if "nextafter" in functions else [-1.5, -0.75, 0.5, 2.0, 3.0, 0.1]
    numbers = tuple(map(float, source.rng.choice(choices, spec.number_count)))
    return {f"x{i + 1}": source.data(shape) for i, shape in enumerate(spec.input_shapes)} | {"numbers": numbers}


@Entry(
    tiny=[
        *(ReduceAxes((2, 3, 4, 5), "sum", axes) for axes in [(0, 2, 3), (2, 3), (1,), (0, 1, 2, 3), (1, 3), ()]),
        *(ReduceAxes((5, 19), op, axes) for op in _OPS for axes in [(0,), (1,), (0, 1)]),
        *(ReduceAxes((3, 17, 2, 3), op, (0, 2)) for op in _OPS[1:]),
        ReduceAxes((), "sum", ()),
        ReduceAxes((1, 1), "max", (1,)),
        ReduceAxes((37, 1), "min", (1,)),
        ReduceAxes(_HIGH_RANK, "sum", (0, 1, 3, 6, 8)),
        ReduceAxes(_HIGHEST_RANK, "max", (3, 15)),
    ],
    large=[
        *(ReduceAxes((3, 35, 23, 29), op, axes) for op, axes in zip(_OPS, [(0, 2, 3), (1,), (2, 3)], strict=True)),
        *(ReduceAxes((257, 1301), op, axes) for op in _OPS[:2] for axes in [(0,), (1,)]),
        *(ReduceAxes((500_003,), op, (0,)) for op in _OPS),
        *(ReduceAxes(shape, "sum", (axis,)) for shape in [(150_001, 2), (2, 150_001)] for axis in (0, 1)),
    ],
    values=("shifted", "nan", "inf"),
    gradient=None,
)
def reduce_axes(spec: ReduceAxes, source: InputSource) -> Arguments:
    return {"x": source.data(spec.shape)}


@Entry(
    tiny=[
        *(BatchedMatmul(*sizes, *flags) for sizes in [((2, 3), 3, 5, 7), ((3,), 17, 1, 9)] for flags in _TRANSPOSES),
        BatchedMatmul((), 3, 19, 2),
        BatchedMatmul((), 2, 3, 4, True, True),
        BatchedMatmul((1,), 1, 1, 1),
        BatchedMatmul((5,), 1, 18, 1),
        BatchedMatmul((2, 1, 3, 2), 2, 2, 3, transpose_b=True),
    ],
    large=[
        *(BatchedMatmul((3, 5), 33, 70, 29, *flags) for flags in _TRANSPOSES),
        BatchedMatmul((2,), 131, 150, 577),
        BatchedMatmul((), 131, 150, 277, transpose_a=True),
        BatchedMatmul((3001,), 3, 3, 3),
        BatchedMatmul((7,), 1, 300, 700, transpose_b=True),
    ],
    gradient=None,
)
def batched_matmul(spec: BatchedMatmul, source: InputSource) -> Arguments:
    return {
        "a": source.data((*spec.batch, *((spec.k, spec.m) if spec.transpose_a else (spec.m, spec.k)))),
        "b": source.normal((*spec.batch, *((spec.n, spec.k) if spec.transpose_b else (spec.k, spec.n)))),
    }


@Entry(
    tiny=[
        StridedCopy((3, 4, 5), (50, 11, 2), (1, 15, 3)),
        StridedCopy((37,), (1,), (1,)),
        StridedCopy((37,), (1,), (-1,)),
        StridedCopy((9, 17), (17, 1), (1, 9)),
        StridedCopy((9, 17), (-20, -1), (0, 2)),
        StridedCopy((5, 19), (19, 1), (1, 0)),
        StridedCopy((5, 3), (3, 1), (1, 1)),
        StridedCopy((1, 1), (0, 0), (0, 0)),
        StridedCopy((), (), ()),
        StridedCopy((2,) * 7, (64, 32, 16, 8, 4, 2, 1), (1, -2, 0, 8, 4, 64, -16)),
    ],
    large=[
        StridedCopy((257, 301), (301, 1), (1, 257)),
        StridedCopy((5, 12, 67, 33), (26532, 33, 396, 1), (26532, 2211, 33, 1)),
        StridedCopy((150_001,), (-2,), (3,)),
        StridedCopy((301, 257), (300, 1), (0, 1)),
    ],
    values=("special",),
    row_major=("target", "source"),
    gradient=None,
    accuracy="exact",
)
def strided_copy(spec: StridedCopy, source: InputSource) -> Arguments:
    def start_and_size(strides: tuple[int, ...]) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(spec.shape, strides, strict=True)]
        before, after = map(int, source.rng.integers(4, size=2))
        return before - sum(min(reach, 0) for reach in reaches), before + sum(map(abs, reaches)) + 1 + after

    target_start, target_size = start_and_size(spec.target_strides)
    source_start, source_size = start_and_size(spec.source_strides)
    arrays = {"target": source.normal((target_size,)), "source": source.data((source_size,))}
    return arrays | {"target_start": target_start, "source_start": source_start}
