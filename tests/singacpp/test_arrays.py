"""What the primitives of `singa.ops` promise beyond the kit: last places, equal bits, and the order in memory."""

import dataclasses
import itertools

import numpy as np
import pytest

import singacpp
from singa.engine import dispatch, specs
from singa.engine.device import HOST
from singa.testing._source import LAYOUTS
from singa.testing._table.arrays import random_map
from support.native.kernels import ALL_FLOATS, SPECIAL, normal, run, ulps

ULPS = {"exp": 2, "expm1": 2.5, "log": 1.5, "log1p": 2, "erf": 2, "sin": 2.5, "cos": 2.5, "pow": 0.51}
ULPS |= dict.fromkeys(["sigmoid", "tanh", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"], 3)
ULPS |= {"atan2": 2, "hypot": 1}


def single(function, *operands):
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    instruction = specs.Instruction(function, tuple(range(len(operands))))
    return specs.Map(shape, tuple(x.shape for x in operands), 0, (instruction,), (len(operands),))


def reference(spec, *arguments):
    return dispatch.resolve(spec, dispatch.engine_for("singa", "host"), HOST).kernel.forward(*arguments)[0]


def laid_out(values, layout):
    array = LAYOUTS[layout](values)
    array[...] = values
    return array


@pytest.mark.parametrize("function", specs.Map.UNARY + specs.Map.BINARY)
def test_functions_are_exact_or_within_a_few_ulps(function):
    floats = ALL_FLOATS[::3][~np.isnan(ALL_FLOATS[::3])]
    near_zeros_of_sine = (np.arange(1, 20_000) * np.pi / 2).astype(np.float32)
    a = np.concatenate([np.repeat(SPECIAL, len(SPECIAL)), floats, 3 * normal(50_000), near_zeros_of_sine])
    if function == "sigmoid":  # which gives 0 in place of a denormal
        a = a[~((a < -87) & (a > -105))]
    b = np.concatenate([np.tile(SPECIAL, len(SPECIAL)), 3 * normal(len(a))])[: len(a)]
    operands = (a,) if function in specs.Map.UNARY else (a, b)
    spec = single(function, *operands)
    (y,), (rounded,) = run(spec, *operands, ()), reference(spec, *operands, ())
    if function in ULPS:
        (exact,) = reference(dataclasses.replace(spec, dtype="float64"), *(x.astype(float) for x in operands), ())
        with np.errstate(all="ignore"):
            assert ulps(y, exact) < ULPS[function]
    else:
        np.testing.assert_array_equal(y, rounded)
    if function not in ("maximum", "minimum"):  # NumPy leaves open which zero they give
        np.testing.assert_array_equal(np.signbit(y)[y == y], np.signbit(rounded)[y == y])


@pytest.mark.parametrize("seed", range(12))
def test_a_program_has_the_bits_of_its_steps_in_any_layouts_and_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    spec = random_map(seed, [(5, 19, 13, 37), (3, 64, 16, 16), (7, 3, 45, 50)][seed % 3], 5, 2, 30, 4)
    inputs = [rng.standard_normal(shape, np.float32) for shape in spec.input_shapes]
    registers = [*inputs, *(np.full((1,) * 4, number, np.float32) for number in (0.3, -2))]
    singacpp.set_num_threads(1)
    for function, operands in spec.instructions:
        values = [registers[operand] for operand in operands]
        registers += run(single(function, *values), *values, ())
    for threads in (1, 2, 7):
        singacpp.set_num_threads(threads)
        outputs = run(spec, *(laid_out(x, rng.choice(list(LAYOUTS))) for x in inputs), (0.3, -2.0))
        for y, register in zip(outputs, spec.outputs, strict=True):
            np.testing.assert_array_equal(y, np.broadcast_to(registers[register], y.shape))


@pytest.mark.parametrize("function", ["sin", "cos", "pow", "log"])
def test_an_element_does_not_depend_on_its_neighbours(function):
    operands = (10 * abs(normal(4000)), np.full(4000, 2, np.float32))[: 1 + (function == "pow")]
    (alone,) = run(single(function, *operands), *operands, ())
    operands[-1][::2] = -1e30
    (mixed,) = run(single(function, *operands), *operands, ())
    np.testing.assert_array_equal(mixed[1::2], alone[1::2])


@pytest.mark.parametrize("axes", list(itertools.permutations(range(4)))[::3])
def test_outputs_keep_the_order_of_the_main_input(axes):
    x = normal(5, 6, 17, 18).transpose(axes)
    scale, other = normal(x.shape[0], x.shape[1], 1, 1), normal(*x.shape)
    (y,) = run(single("where", scale, x, other), scale, x, other, ())
    assert y.strides == x.strides
    np.testing.assert_array_equal(y, x)
    (y,) = run(single("add", other, x), other, x, ())
    assert y.strides == other.strides
    np.testing.assert_array_equal(y, other + x)
    y = run(specs.ReduceAxes(x.shape, "max", (2,)), x)
    assert y.transpose(np.argsort(axes)).flags.c_contiguous
    np.testing.assert_array_equal(y, x.max(2, keepdims=True))


@pytest.mark.parametrize(("shape", "axes"), [((3_000_001,), (0,)), ((700_001, 3), (0,)), ((301, 9, 700), (0, 2))])
def test_long_sums_are_precise_and_the_same_on_any_threads(shape, axes):
    x, results = normal(*shape) + np.float32(0.1), []
    for threads in (1, 2, 7):
        singacpp.set_num_threads(threads)
        results.append(run(specs.ReduceAxes(shape, "sum", axes), x))
    np.testing.assert_allclose(results[0], x.sum(axes, float, keepdims=True), rtol=2e-7)
    assert all(y.tobytes() == results[0].tobytes() for y in results)


@pytest.mark.parametrize("sizes", [(1, 40, 33), (9, 1, 5), (7, 18, 1), (40, 50, 70)])
def test_batched_products_of_permuted_and_broadcast_operands(sizes):
    def variants(rows, cols):
        yield normal(3, 4, rows, cols)
        yield normal(3, rows, 4, cols).transpose(0, 2, 1, 3)
        yield normal(cols, 4, 3, rows).transpose(2, 1, 3, 0)
        yield normal(rows, cols, 3, 4).transpose(2, 3, 0, 1)
        yield np.maximum(normal(3, 4, rows, cols) - 1, 0)[:, ::-1, ::-1]  # with enough zeros to be skipped
        for shape in (1, 1, rows, cols), (3, 1, rows, cols), (3, 4, 1, cols), (3, 4, rows, 1), (1, 1, 1, 1):
            yield np.broadcast_to(normal(*shape), (3, 4, rows, cols))

    m, n, k = sizes
    for a, b in itertools.product(variants(m, k), variants(k, n)):
        y = run(specs.BatchedMatmul((3, 4), m, n, k), a, b)
        np.testing.assert_allclose(y, a.astype(float) @ b, rtol=1e-5, atol=2e-5)
