"""What the tests of all GPU engines need to know about gpukit."""

import dataclasses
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


def in_packs():
    """A spec for each kernel that moves four floats at a time where it can, with sizes at which it can."""
    image, rows = (3, 5, 6, 14), (11, 132)
    relu = specs.Activation(image, "relu", 0.1)
    runs = [
        [specs.BatchNorm(image, True), specs.Merge(image), relu],
        [specs.BatchNorm((2, 2, 48, 47), True)],
        [specs.BatchNorm(image, False)],
        [specs.BatchNorm((300, 36), True), specs.Merge((300, 36)), specs.Activation((300, 36), "relu")],
        [specs.BatchNorm((2100, 4), True)],
        [specs.BatchNorm(rows, False)],
        [specs.PReLU(rows, 132)],
        [specs.Reduce((300, 36), "abs_sum", 0)],
        [specs.LayerNorm(rows)],
        [specs.GroupNorm((3, 6, 6, 14), 2)],
        [specs.ConvTranspose((2, 4, 3, 2), 6, (2, 2), (2, 2), groups=2)],
        [specs.Merge(image, 3), relu],
        [specs.Activation(image, "tanh")],
        [specs.GELU(image)],
        [specs.PReLU(image, 5)],
        [specs.Dense(3, 2, 12), specs.Activation((3, 12), "relu")],
        [specs.Reduce(rows, "abs_sum", 1)],
        [map_of(["add", "where"], image, (image, (3, 5, 1, 1)))],
        [map_of(["multiply"], rows, ((11, 1), (1, 132)))],
        [specs.Update(13, 103, "rmsprop", momentum=True, centered=True)],  # packs, and a tail
    ]
    for run in runs:
        members = tuple(dataclasses.replace(spec, training=True) for spec in run)
        yield specs.Fused(members, training=True) if len(run) > 1 else members[0]


EVERY_FUNCTION = *specs.Map.UNARY, *specs.Map.BINARY, *specs.Map.TERNARY


_LISTED_SEPARATELY = "attention", "map", "moves", "plugin", "product", "update", "updates", "updates_by_argument"


def programs(tuning, *, addresses=False):
    """Every program that a device of this tuning may be asked to build, and one generated element-wise run."""
    either = False, True
    for path in sorted(_program.SOURCES.glob("*.cl")):
        if path.stem not in _LISTED_SEPARATELY:
            packs = {1, _program.pack_for(tuning) if "Pack " in path.read_text(encoding="utf-8") else 1}
            yield from (_program.tuned_program(path.stem, tuning, pack) for pack in sorted(packs))
    if (pack := _program.pack_for(tuning)) > 1:
        for name in "batchnorm", "layernorm", "pointwise":
            yield _program.tuned_program(name, tuning, pack, BY_COLUMNS=1)
    for width in _program.ATTENTION_SLICES:
        yield _program.attention_program(tuning, width)
    # CUDA's own sin, cos and tan reduce a huge angle in double precision, which our source must never use.
    functions = [name for name in EVERY_FUNCTION if name not in ("sin", "cos", "tan")]
    yield map_program(map_of(functions, (3, 5, 8), ((3, 5, 8), (3, 5, 1))), tuning)
    for tile, a_along_depth, b_along_depth, windows in itertools.product(tuning.tiles, either, either, either):
        if a_along_depth or not windows:  # a convolution's A always lies along the depth
            yield _program.product_program(tuning, tile, a_along_depth, b_along_depth, windows)
    for rule, sparse in itertools.product(_program.RULES, either):
        yield _program.update_program(tuning, rule, sparse)
    members = _program.members_per_launch(1024)
    yield from (
        _program.updates_by_argument_program(tuning, rule, members) for rule in _program.RULES if rule != "lamb"
    )
    if addresses:
        yield _program.tuned_program("moves", tuning)
        yield from (_program.updates_program(tuning, rule) for rule in _program.RULES if rule != "lamb")
