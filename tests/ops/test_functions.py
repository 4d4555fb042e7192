"""Every function's value, gradient and second derivative, on random shapes, broadcasts and strides."""

import inspect
import os

import numpy as np
import pytest

from singa import ops
from support.arrays import check, check_curvature, values
from support.function_cases import BINARY, CASES, DOMAINS, ORACLE, UNARY, generator


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, host_engine):
    rng = generator(name + host_engine)
    for _ in range(4):
        check(rng, *CASES[name](rng), oracle=ORACLE)


@pytest.mark.parametrize("name", CASES)
def test_second_derivative(name):
    rng = generator(name)
    for _ in range(2):
        check_curvature(rng, *CASES[name](rng))


ON_OPENCL = str.split("sum max softmax matmul permute_dims broadcast_to concat unstack flip take where argmax")
"""Together these use every primitive. With SINGA_TEST_ALL=1 all cases run, each with a few kernels to compile."""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["singacl"], indirect=True)
@pytest.mark.parametrize("name", CASES if os.environ.get("SINGA_TEST_ALL") else [*ON_OPENCL, "matmul of stacks"])
def test_value_and_gradient_on_opencl(name, engine):
    rng = generator(name)
    check(rng, *CASES[name](rng), oracle=ORACLE)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["singacl"], indirect=True)
@pytest.mark.parametrize("start", range(6))
def test_elementwise_functions_on_opencl(start, engine):
    """Several at once, since they then fuse, and each program costs a compile."""
    rng, names = generator(str(start)), (UNARY + BINARY)[start::6]

    def f(xp, *inputs):
        rest = iter(inputs)
        results = [getattr(xp, name)(*(next(rest) for _ in range(1 + (name in BINARY)))) for name in names]
        return xp.stack([y * 1.0 for y in results])

    inputs = [values(rng, 5, *DOMAINS.get(name, (-2, 2))) for name in names for _ in range(1 + (name in BINARY))]
    check(rng, f, *inputs, oracle=ORACLE)


ON_INTEGERS_AND_BOOLEANS = str.split("""
    broadcast_arrays broadcast_to concat expand_dims flip matrix_transpose meshgrid moveaxis pad permute_dims repeat
    reshape roll squeeze stack take take_along_axis tile tril triu unstack where sort max min any all sum prod
    cumulative_sum cumulative_prod diff count_nonzero argmax nonzero maximum minimum add multiply equal less
    logical_and logical_or logical_xor logical_not isnan isinf isfinite zeros_like ones_like mean
""")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, dtype) for name in ON_INTEGERS_AND_BOOLEANS for dtype in ("bool", "int32", "uint8")),
        *(
            (name, "int16")
            for name in str.split("abs sign negative square subtract clip matmul tensordot vecdot var floor")
        ),
    ],
)
def test_integers_and_booleans(name, dtype):
    rng = generator(name + dtype)
    for _ in range(3):
        f, *inputs = CASES[name](rng)
        inputs = [
            rng.integers(0, 3, x.shape).astype(dtype) if x.dtype.kind == "f" else x for x in map(np.asarray, inputs)
        ]
        check(rng, f, *inputs, oracle=ORACLE)


def test_no_function_is_left_out():
    elsewhere = str.split("""
    __array_namespace_info__ arange asarray astype can_cast compile cross_entropy custom_gradient empty empty_like
    eye finfo from_dlpack full grad iinfo isdtype linspace ones result_type stop_gradient value_and_grad zeros
    attention layer_norm linear pool_steps resize rms_norm rotary
""")
    functions = {name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))}
    assert functions - set(CASES) - set(elsewhere) == set()
