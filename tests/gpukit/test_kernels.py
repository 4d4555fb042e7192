"""Drawn specs against the float64 reference, on an OpenCL device under both tunings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from singa.engine import Draw, plugin, random, specs
from support import opencl
from support.gpukit import gpukit
from support.opencl import check
from support.specs import FAMILIES, flags, slopes, widths

opencl.require_device()
TUNINGS = ["cpu", pytest.param("gpu", marks=pytest.mark.slow)]


def device_for(tuning, units=132):
    # PoCL takes seconds to compile each variant of a GPU tile. test_oclgrind.py runs the others.
    return opencl.open_device(tuning, units=units, tiles=opencl.TUNINGS[tuning].tiles[-1:])


@st.composite
def convolutions(draw):
    def pair(low, high):
        return draw(st.integers(low, high)), draw(st.integers(low, high))

    kernel, stride, pad, dilation = pair(1, 4), pair(1, 5), pair(0, 4), pair(1, 4)
    image = [
        max(1, d * (k - 1) + 1 - 2 * p) + draw(st.integers(0, 9)) for k, p, d in zip(kernel, pad, dilation, strict=True)
    ]
    groups = draw(st.sampled_from([1, 1, 2, 5]))
    channels, filters = (groups * draw(st.integers(1, 6) | st.sampled_from([1, 2, 70])) for _ in range(2))
    shape = draw(st.integers(1, 4)), channels, *image
    spec = specs.Convolution(shape, filters, kernel, stride, pad, dilation, groups, draw(flags), training=True)
    if draw(flags):
        return spec
    return specs.Fused((spec, specs.Activation(spec.output_shape, "relu", draw(slopes), training=True)), training=True)


SPECS = FAMILIES | {
    "convolution": convolutions(),
    "dense": st.builds(specs.Dense, widths, widths, widths, flags, flags, training=st.just(True)),
    "fused": FAMILIES["fused"].filter(lambda spec: spec.kind in gpukit.KERNELS),
}


@pytest.mark.parametrize("family", SPECS)
@pytest.mark.parametrize("tuning", TUNINGS)
@settings(max_examples=30)
@given(data=st.data())
def test_drawn_spec(tuning, family, data):
    spec = data.draw(SPECS[family].filter(lambda spec: tuning == "cpu" or opencl.builds_in_time(spec)))
    check(spec, device_for(tuning), seed=data.draw(st.integers(0, 1000)))


@pytest.mark.parametrize("tuning", TUNINGS)
@given(
    sizes=st.tuples(widths, widths, widths),
    transposed=st.tuples(flags, flags),
    margins=st.tuples(*[st.tuples(st.integers(0, 5), st.integers(0, 5))] * 3),
    accumulate=flags,
)
def test_matmul_keeps_to_its_part_of_each_array(tuning, sizes, transposed, margins, accumulate):
    device, (m, n, k), rng = device_for(tuning), sizes, np.random.default_rng(0)
    stores, views, matrices = [], [], []
    for shape, is_transposed, (offset, slack) in zip(
        [(m, k), (k, n), (m, n)], [*transposed, False], margins, strict=True
    ):
        rows, columns = shape[::-1] if is_transposed else shape
        stores.append(np.full(offset + rows * (columns + slack), np.nan, np.float32))
        view = stores[-1][offset:].reshape(rows, -1)[:, :columns]
        if len(stores) < 3 or accumulate:
            view[...] = rng.standard_normal(view.shape)
        views.append(view.T if is_transposed else view)
        matrices.append(gpukit.Matrix(device.from_host(stores[-1]), columns + slack, offset, is_transposed))

    device.matmul(m, n, k, *matrices, accumulate=accumulate)
    a, b, c = views
    c[...] = a.astype(np.float64) @ b + (c if accumulate else 0)
    np.testing.assert_allclose(device.to_host(matrices[2].array), stores[2], rtol=1e-4, atol=1e-4)  # NaN around c too


@pytest.mark.parametrize(
    "spec",
    [
        specs.Reduce((1, 5_000_000), "square_sum"),  # three levels of partial sums
        specs.Reduce((70_000, 3), "abs_sum", 0),
        specs.BatchNorm((2, 3, 150, 150), True, training=True),  # parts along both axes
        specs.BatchNorm((3000, 33), True, training=True),  # so many parts that a launch of its own combines them
        specs.Convolution((40, 1, 30, 30), 5, (3, 3), training=True),  # a sum longer than one split may be
        specs.Softmax((2, 100_000), training=True),
    ],
    ids=lambda spec: spec.kind,
)
@pytest.mark.parametrize("tuning", TUNINGS)
def test_long_axes(tuning, spec):
    check(spec, device_for(tuning), layout="reversed")


@pytest.mark.parametrize(
    "spec",
    [
        specs.GroupNorm((9, 6, 1, 1), 6, training=True),
        specs.LayerNorm((33, 1), training=True),
        specs.BatchNorm((1, 33), True, training=True),
        specs.BatchNorm((1, 36), True, training=True),  # moves in packs
    ],
    ids=lambda spec: spec.kind,
)
@pytest.mark.parametrize("tuning", TUNINGS)
def test_the_norm_of_one_value_has_an_input_gradient_of_exactly_zero(tuning, spec):
    device, rng = device_for(tuning), np.random.default_rng(0)
    shapes = spec.shape, spec.shape, *[spec.shape[1:2]] * (spec.arity - 1)
    dy, *arguments = (device.from_host(rng.standard_normal(shape, np.float32)) for shape in shapes)
    kernel = plugin.load(gpukit.KERNELS[spec.kind])(spec, device)
    dx, *_ = kernel.backward(kernel.forward(*arguments)[1], dy, (True,) * spec.arity)
    assert not device.to_host(dx).any()


def test_dropout_carries_into_the_high_word_of_its_counter():
    from singa_gpukit._kernels.random import Dropout

    device, spec, draw = device_for("cpu"), specs.Dropout((64,), 0.5), Draw(2**63 + 5, 7, 2**32 - 1, 2**34 - 29)
    y, _ = Dropout(spec, device).forward(device.from_host(np.ones(64, np.float32)), draw)
    np.testing.assert_array_equal(device.to_host(y), 2.0 * (random.words(draw, 64) >= spec.threshold))
