"""What the launch logic decides on the host. None of this needs a device."""

import dataclasses
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from singa.engine import plugin, registry, specs
from support.gpukit import gpukit, programs

base = pytest.importorskip("singa_gpukit._kernels.base")
launching = pytest.importorskip("singa_gpukit._launching")
product = pytest.importorskip("singa_gpukit._product")

LARGE_GPU = dataclasses.replace(gpukit.GPU, units=132)
indices = st.integers(1, 2**31 - 1)


def declines(spec):
    return plugin.load(gpukit.KERNELS[spec.kind]).declines(spec)


def test_every_kind_of_the_reference_engine_has_a_kernel():
    assert registry.installed().find("singa").kernels.keys() <= gpukit.KERNELS.keys()


@given(size=indices | st.integers(1, 100), n=indices)
def test_divisor_is_exact_in_32_bits(size, n):
    _, magic, shift = launching.divisors(size)
    for number in n, n - n % size, max(n - n % size - 1, 0), 2**31 - 1:
        total = (number * magic >> 32) + number
        assert max(magic, total) < 2**32
        assert total >> shift == number // size


@pytest.mark.parametrize(
    "spec",
    [
        specs.Activation((2**16, 2**15), "relu"),
        specs.Dense(2**16, 2, 2**15),
        specs.Matmul(2, 2**16, 2**15),
        specs.Convolution((64, 1, 1024, 1024), 32, (1, 1)),
        specs.Convolution((1, 1, 3, 3), 1, (1, 1), stride=(2**30, 1), pad=(2**30, 0)),
        specs.Pooling((1, 1, 3, 3), "max", (1, 1), (2**31, 1)),
        specs.Embedding(1, 2**25, 64),
        specs.Scatter(1, 2**25, 64),
        specs.Update(2**25, 64, "sgd", touched=1),
        specs.Copy((2**31,), (1,), 0, 1),
        specs.Recurrent(2**10, 2**10, 1, 2**9, "lstm"),
        specs.SoftmaxCrossEntropy(2**16, 2**15),
        specs.Random(2**31, "uniform"),
        specs.Fused((specs.Merge((2**31,)), specs.Activation((2**31,), "relu"))),
    ],
    ids=lambda spec: spec.kind,
)
def test_sizes_beyond_the_indices_are_declined(spec):
    assert "32-bit indices" in declines(spec)


def test_float64_is_declined_and_a_large_float32_is_not():
    assert "float64" in declines(specs.Dense(2, 2, 2, dtype="float64"))
    assert declines(specs.Activation((2**31 - 2**20,), "relu")) is None


@pytest.mark.parametrize(
    ("rows", "columns", "depth"),
    [(64, 128 * 56 * 56, 576), (64, 576, 128 * 56 * 56), (512, 128 * 49, 4608), (32, 25, 64 * 784), (64, 1024, 3136)],
)
def test_a_large_gpu_gets_work_for_most_of_its_units(rows, columns, depth):
    tile, length = product._choose(LARGE_GPU, rows, columns, depth, 1)
    assert -(-rows // tile.rows) * -(-columns // tile.columns) * -(-depth // length) >= 120
    assert tile.rows * tile.columns <= max(rows * columns, 64 * 64)


@given(st.integers(1, 40_000), st.integers(1, 40_000), st.integers(1, 50_000), st.sampled_from([gpukit.CPU, LARGE_GPU]))
def test_splits_are_whole_tiles_and_their_partial_sums_are_bounded(rows, columns, depth, tuning):
    tile, length = product._choose(tuning, rows, columns, depth, 1)
    assert length % tile.depth == 0
    assert length >= depth or -(-depth // length) * rows * columns <= 2**24


def test_signatures_come_from_the_source():
    program = next(program for program in programs(gpukit.GPU) if program.name == "pointwise")
    assert program.signatures["fill"] == (("y", None), ("count", np.int32), ("value", np.float32))


@pytest.mark.parametrize("tuning", [gpukit.CPU, gpukit.GPU], ids=lambda tuning: tuning.name)
def test_programs_are_distinct_and_self_contained(tuning):
    built = list(programs(tuning))
    assert len(set(map(str, built))) == len(built)
    for program in built:
        source = program.source("opencl")
        assert not re.search(r"#include|atomic_|atomicAdd", source)
        assert re.findall(r"KERNEL void (\w+)", source) == list(program.signatures)
