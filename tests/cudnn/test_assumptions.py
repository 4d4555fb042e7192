"""What we assume about cuDNN, beyond what its headers say.

On the test double these show only that it makes the same assumptions. They test cuDNN when .ci/gpu runs them on a GPU.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from singa.engine import Draw, random, specs
from singa.testing import conformance
from support import cuda

cuda.require_cudnn()

from singa_cudnn import _kernel  # noqa: E402

ALMOST_ONE = 1 + 2**-12  # TF32 rounds it to 1


@pytest.fixture(scope="module")
def device():
    with cuda.gpu(cudnn=True) as device:
        yield device


def forward(device, spec, *arguments):
    return cuda.kernel("cudnn", spec, device).forward(*cuda.upload(device, *arguments))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 2, 2)])
def test_batchnorm_statistics(device, shape):
    x, axes = np.random.default_rng(0).normal(2, 3, shape), (0, *range(2, len(shape)))
    arrays = cuda.upload(device, x, np.ones(3), np.zeros(3), np.full(3, 10.0), np.full(3, 20.0))
    kernel = cuda.kernel("cudnn", specs.BatchNorm(shape, True, 0.75, 0.5, training=True), device)
    *_, saved = kernel._on_planes.forward(*arrays)[1]
    expected = 7.5 + x.mean(axes) / 4, 15 + x.var(axes, ddof=1) / 4, x.mean(axes), (x.var(axes) + 0.5) ** -0.5
    np.testing.assert_allclose([device.to_host(array) for array in (*arrays[3:], *saved)], expected, 1e-5)


def test_the_gru_resets_the_recurrent_product_and_its_bias(device):
    (w, r, w_bias, r_bias), x, h = np.random.default_rng(1).normal(size=(4, 3)), 0.7, -0.9
    a, b = w * x + w_bias, r * h + r_bias
    reset, update = sigmoid(a[:2] + b[:2])
    arguments = np.full((1, 1, 1), x), np.concatenate([w, r, w_bias, r_bias]), np.full((1, 1, 1), h), None, None
    y = forward(device, specs.Recurrent(1, 1, 1, 1, "gru"), *arguments)[0][0]
    assert device.to_host(y).item() == pytest.approx((1 - update) * np.tanh(a[2] + reset * b[2]) + update * h, abs=1e-5)


def test_the_lstm_gates_are_input_forget_cell_output(device):
    (i, f, g, o), c = (bias := np.array([0.3, -0.8, 1.1, 2.0])), 0.5
    arguments = np.zeros((1, 1, 1)), np.concatenate([np.zeros(12), bias]), None, np.full((1, 1, 1), c), None
    _, hy, cy = forward(device, specs.Recurrent(1, 1, 1, 1, "lstm"), *arguments)[0]
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    assert [device.to_host(hy).item(), device.to_host(cy).item()] == pytest.approx([sigmoid(o) * np.tanh(c), c], 1e-5)


def test_weight_gradients_are_added(device, monkeypatch):
    spec = specs.Recurrent(2, 3, 4, 5, "tanh", training=True)
    kernel = cuda.kernel("cudnn", spec, device)
    y, saved = kernel.forward(
        *cuda.upload(device, np.ones((2, 3, 4)), np.full(spec.weight_count, 0.1)), None, None, None
    )

    def gradient():
        return device.to_host(kernel.backward(saved, y, (False, True, False, False, False))[1])

    from_zero, size = gradient(), kernel._layout.nbytes // 4
    monkeypatch.setattr(kernel._layout, "zeros", lambda: device.from_host(np.ones(size, np.float32)))
    np.testing.assert_allclose(gradient(), from_zero + 1, 1e-5)


@pytest.mark.parametrize("prefer", ["fastest", "autotune"])
def test_convolutions_do_not_use_tf32(device, prefer):
    spec = specs.Convolution((8, 64, 16, 16), 64, (1, 1), bias=False, prefer=prefer, training=True)
    kernel, x = cuda.kernel("cudnn", spec, device), np.full(spec.shape, ALMOST_ONE)
    y, saved = kernel.forward(*cuda.upload(device, x, np.eye(64), None))
    dx, dweight, _ = kernel.backward(saved, y, (True, True, False))
    for result, value in (y, ALMOST_ONE), (dx, ALMOST_ONE), (dweight, 2048 * ALMOST_ONE**2):
        np.testing.assert_allclose(device.to_host(result), value, 2e-4 if result is dweight else 2e-5)


def test_convolutions_that_may_round_keep_float32s_range(device):
    spec = specs.Convolution((8, 64, 16, 16), 64, (3, 3), bias=False, precision="bfloat16")
    y = forward(device, spec, np.full(spec.shape, 2.0**60), np.full(spec.weight_shape, 2.0**-60), None)[0]
    np.testing.assert_allclose(device.to_host(y), 64 * 9, 2e-3)


def test_recurrent_layers_do_not_use_tf32(device):
    spec = specs.Recurrent(64, 2, 128, 128, "relu")
    weights = np.concatenate([np.eye(128).ravel(), np.zeros(spec.weight_count - 128**2)])
    y = forward(device, spec, np.full((64, 2, 128), ALMOST_ONE), weights, None, None, None)[0][0]
    np.testing.assert_allclose(device.to_host(y), ALMOST_ONE, 1e-6)


# Large enough for cuDNN to choose other algorithms than in the kit. A check also repeats each call, and compares bits.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefer", "precision"),
    [
        *((prefer, "float32") for prefer in ("fastest", "autotune", "limited_workspace", "no_workspace")),
        ("fastest", "tf32"),
    ],
)
@pytest.mark.parametrize(
    "spec",
    [
        specs.Convolution((16, 64, 14, 14), 64, (3, 3), pad=(1, 1)),
        specs.Convolution((16, 32, 14, 14), 32, (5, 5), pad=(2, 2)),
        specs.Convolution((4, 3, 64, 64), 64, (7, 7), (2, 2), (3, 3)),
        specs.Convolution((16, 64, 14, 14), 128, (1, 1), (2, 2)),
    ],
    ids=["3x3", "5x5", "7x7", "1x1"],
)
def test_the_chosen_algorithms_are_accurate_and_repeatable(device, spec, prefer, precision):
    spec = replace(spec, prefer=prefer, precision=precision, workspace_limit=1 << 24, training=True)
    assert conformance.Case(spec).check(engine="cudnn").status == "passed"


@pytest.mark.parametrize("shape", [(7,), (2, 7), (2, 3, 5), (2, 1, 3, 2, 2), (70000, 2)], ids=str)
def test_arrays_of_any_rank_fit_four_axes(device, shape):
    assert conformance.Case(specs.Activation(shape, "tanh", training=True)).check(engine="cudnn").status == "passed"


def test_dropout_draws_from_our_generator(device):
    spec, draw = specs.Dropout((1000,), 0.5), Draw(1, 2, 3)
    y = cuda.kernel("cudnn", spec, device).forward(*cuda.upload(device, np.ones(1000)), draw)[0]
    np.testing.assert_array_equal(device.to_host(y), 2 * (random.words(draw, 1000) >= spec.threshold))


def test_threads_share_kernels_but_not_handles(device):
    spec, together = specs.Convolution((2, 3, 6, 5), 4, (3, 3), bias=False), threading.Barrier(4, timeout=60)
    kernel = cuda.kernel("cudnn", spec, device)

    def work(number):
        arguments = cuda.upload(device, np.full(spec.shape, float(number)), np.ones(spec.weight_shape), None)
        together.wait()
        results = [device.to_host(kernel.forward(*arguments)[0]) for _ in range(20)]
        np.testing.assert_allclose(results, 27 * number, 1e-4)
        return _kernel.handle(device)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(1, 5)))) == 4
