"""What the tests of all GPU engines need to know about gpukit."""

import itertools

import pytest

from singa.engine import specs

gpukit = pytest.importorskip("singa_gpukit")
_program = gpukit._program
map_program = pytest.importorskip("singa_gpukit._kernels.map").map_program


def map_of(functions, shape=(3, 5, 7), input_shapes=((3, 5, 7), (3, 1, 7))):
    """A Map that applies each function to its first registers: two inputs and a number."""
    arity = dict.fromkeys(specs.Map.UNARY, 1) | dict.fromkeys(specs.Map.BINARY, 2) | {"where": 3}
    instructions = tuple(specs.Instruction(name, tuple(range(arity[name]))) for name in functions)
    first = len(input_shapes) + 1
    return specs.Map(shape, input_shapes, 1, instructions, tuple(range(first, first + len(functions))))


EVERY_FUNCTION = *specs.Map.UNARY, *specs.Map.BINARY, *specs.Map.TERNARY


def programs(tuning):
    """Every program that a device of this class may be asked to build, and one of the generated ones."""
    either = False, True
    for path in sorted(_program.SOURCES.glob("*.cl")):
        if path.stem not in ("attention", "map", "product", "update"):
            yield _program.tuned_program(path.stem, tuning)
    for width in _program.ATTENTION_SLICES:
        yield _program.attention_program(tuning, width)
    # CUDA's own sin, cos and tan reduce a huge angle in double precision, which our source must never use.
    yield map_program(map_of([name for name in EVERY_FUNCTION if name not in ("sin", "cos", "tan")]), tuning)
    for tile, a_along_depth, b_along_depth, windows in itertools.product(tuning.tiles, either, either, either):
        if a_along_depth or not windows:  # a convolution's A always lies along the depth
            yield _program.product_program(tuning, tile, a_along_depth, b_along_depth, windows)
    for rule, sparse in itertools.product(_program.RULES, either):
        yield _program.update_program(tuning, rule, sparse)
