"""The array primitives against NumPy, on an OpenCL device under both tunings and on the CUDA doubles."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa.engine import DeviceArray, dispatch, plugin, registry, specs
from singa.engine.device import HOST
from singa.errors import EngineError
from support import cuda, opencl
from support.gpukit import EVERY_FUNCTION, gpukit, map_of, map_program

opencl.require_device()
shapes = st.lists(st.sampled_from([1, 2, 3, 9, 40, 300]), max_size=6).map(tuple).filter(lambda s: math.prod(s) < 10**5)


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.slow), "cuda"])
def device(request):
    if request.param == "cuda":
        with cuda.gpu() as found:
            yield found
    else:
        yield opencl.open_device(request.param, units=132, tiles=opencl.TUNINGS[request.param].tiles[-1:])


def run(spec, device, *arguments):
    """The outputs as a list, or else the first argument, which the kernel has written."""
    arguments = [device.from_host(a) if isinstance(a, np.ndarray) else a for a in arguments]
    y, _ = plugin.load(gpukit.KERNELS[spec.kind])(spec, device).forward(*arguments)
    if isinstance(y, tuple):
        return [device.to_host(array) for array in y]
    return device.to_host(arguments[0] if y is None else y)


def reference(spec, *arguments):
    with np.errstate(all="ignore"):
        return dispatch.kernel_class(registry.installed().find("singa"), spec.kind)(spec, HOST).forward(*arguments)[0]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_every_function_has_numpys_meaning_at_the_edges(device):
    magnitudes = np.array([0, 1e-20, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 80, 1e10, 3e38, np.inf, np.nan], np.float32)
    values = np.concatenate([magnitudes, -magnitudes])
    a, b = values[:, None], values[None]
    spec = map_of(EVERY_FUNCTION, (30, 30), (a.shape, b.shape))
    results = run(spec, device, a, b, (1e300,)), reference(spec, a, b, (1e300,))
    for name, actual, expected in zip(EVERY_FUNCTION, *results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-38, err_msg=name)
        if name not in ("maximum", "minimum"):  # which of two zeros NumPy takes depends on the processor
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=name)


def test_a_fused_run_has_the_bits_of_its_steps(device):
    steps = [("multiply", (0, 1)), ("add", (2, 0)), ("exp", (3,)), ("add", (4, 1))]
    registers = [normal(5001), normal(1, 5001)[0] / 3]
    fused = specs.Map((5001,), ((5001,),) * 2, 0, tuple(specs.Instruction(*step) for step in steps), (5,))
    (y,) = run(fused, device, *registers, ())
    for name, operands in steps:
        alone = map_of([name], fused.shape, fused.input_shapes)
        registers += run(alone, device, registers[operands[0]], registers[operands[-1]], (0.0,))
    np.testing.assert_array_equal(y, registers[-1])
    np.testing.assert_array_equal(registers[3], registers[0] * registers[1] + registers[0])


@pytest.mark.parametrize(
    ("shape", "a", "b"),
    [((), (), ()), ((70, 90), (1, 1), (70, 90)), ((2, 3, 1, 4, 5, 6, 7), (2, 3, 1, 1, 5, 1, 7), (1, 1, 1, 4, 5, 1, 1))],
)
def test_broadcasts(device, shape, a, b):
    spec, a, b = map_of(["subtract"], shape, (a, b)), normal(*a), normal(*b)
    (y,) = run(spec, device, a, b, (0.0,))
    np.testing.assert_array_equal(y, np.broadcast_to(a - b, shape), strict=True)


def test_new_sizes_need_no_new_program():
    def program(shape, bias):
        return map_program(map_of(["add"], shape, (shape, bias)), gpukit.GPU)

    assert program((8, 5), (1, 5)) == program((3, 7, 9), (1, 1, 9)) != program((8, 5), (8, 1))


def test_the_cache_of_programs_is_bounded():
    built = []

    class Counting(gpukit.GpuDevice):
        allocate = upload = download = synchronize = None

        def build(self, program):
            built.append(program)
            return {"map": None}

    device, program = Counting(0, gpukit.GPU), map_program(map_of(["add"]), gpukit.GPU)
    others = [dataclasses.replace(program, generated=f"// {n}") for n in range(2000)]
    for each in program, program, *others, program:
        device._function(each, "map")
    assert built.count(program) == 2


@settings(max_examples=60)
@given(shape=shapes, op=st.sampled_from(["sum", "max", "min"]), data=st.data())
def test_reductions(device, shape, op, data):
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    x = np.asarray(np.round(normal(*shape) * 20))  # whole numbers add exactly in any order
    x.flat[data.draw(st.integers(0, x.size - 1))] = data.draw(st.sampled_from([0, np.nan, np.inf, -np.inf]))
    y = run(specs.ReduceAxes(shape, op, axes), device, x)
    np.testing.assert_array_equal(y, getattr(x, op)(axes, keepdims=True), strict=True)


@pytest.mark.parametrize("shape", [(3_000_000, 1), (300_000, 3)])
def test_a_long_sum_keeps_its_precision(device, shape):
    y = run(specs.ReduceAxes(shape, "sum", (0,)), device, np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(y, shape[0] / 10, rtol=5e-6)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("batch", "m", "n", "k"), [((), 3, 4, 5), ((2, 3), 70, 130, 33), ((3,), 2, 3, 1000)])
def test_batched_products(device, batch, m, n, k, transposed):
    a, b = normal(*batch, m, k), normal(*batch, k, n)
    y = run(
        specs.BatchedMatmul(batch, m, n, k, transposed, transposed),
        device,
        *(x.mT if transposed else x for x in (a, b)),
    )
    np.testing.assert_allclose(y, a.astype(np.float64) @ b, atol=2e-4)


@st.composite
def views(draw, shape, steps):
    """The positions, in a vector of the returned size, of a sliced and transposed block of `shape`."""
    strides, size = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape)))):
        step = draw(st.sampled_from(steps))
        strides[axis], size = size * step, size * max(shape[axis] * abs(step), 1)
    offsets = sum((index * stride for index, stride in zip(np.indices(shape), strides, strict=True)), np.array(0))
    start = draw(st.integers(0, 3)) - int(offsets.min())
    return tuple(strides), start, offsets + start, size + 3


@settings(max_examples=60)
@given(shape=shapes, data=st.data())
def test_strided_copies(device, shape, data):
    target_strides, target_start, to, target_size = data.draw(views(shape, [1, 1, -1, 2]))
    source_strides, source_start, out_of, source_size = data.draw(views(shape, [1, 1, -1, 2, 0]))
    target, source = np.full(target_size, -1, np.float32), np.arange(source_size, dtype=np.float32)
    spec = specs.StridedCopy(shape, target_strides, source_strides)
    actual = run(spec, device, target, source, target_start, source_start)
    target[to] = source[out_of]
    np.testing.assert_array_equal(actual, target)


def test_a_copy_out_of_a_vector_beyond_the_indices_is_refused(device):
    huge = DeviceArray(device, None, (2**32,), "float32")
    with pytest.raises(EngineError, match="cannot index"):
        run(specs.StridedCopy((1,), (1,), (1,)), device, normal(1), huge, 0, 2**31)
