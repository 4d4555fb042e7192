"""Stored files that every release must read. They are never written again.

The first release wrote ``weights.*`` and ``dtypes.*``. The others hold the same weights in the variants that singa
reads but does not write, and were put together from the description of each format.
"""

from pathlib import Path

import numpy as np
import pytest

from singa import layer, net, snapshot, tensor

SAMPLES = Path(__file__).with_name("samples")
WEIGHTS = {
    "conv/weight": [[-1.5, -1.25, -1, -0.75], [-0.5, -0.25, 0, 0.25]],
    "conv/bias": [0.5, 0.75],
    "größe/weight": [[1, 2, 3], [4, 5, 6]],
    "größe/bias": [0.125, -7, 2**-20],
}


def sample_net():
    model = net.FeedForwardNet()
    model.add(layer.Conv2D("conv", 2, 2, pad=0, input_sample_shape=(1, 2, 2)))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense("größe", 3))
    return model


@pytest.mark.parametrize(
    "name",
    [
        "weights.bin",
        "weights.pickle",
        "weights.safetensors",
        "singa-1.0.model",  # with names such as conv_weight, and a transposed matrix
        "singa-1.2.bin",  # with strides, and a transposed matrix
        "python-2.pickle",  # with names such as conv_weight
        *(f"protocol-{number}.pickle" for number in (0, 1, 2, 3, 5)),
        "float16.safetensors",
        "bfloat16.safetensors",
        "wrapped.safetensors",  # with names such as _orig_mod.module.conv/weight
    ],
)
def test_weights_load_and_mean_the_same(name):
    model = sample_net()
    model.load(SAMPLES / name)
    values = [tensor.to_numpy(value).tolist() for value in model.param_values()]
    assert dict(zip(model.param_names(), values, strict=True)) == WEIGHTS
    # The convolution gives (-9.5, 0.75).
    np.testing.assert_allclose(model.forward(False, np.array([[[1, 2], [3, 4]]])), [-6.375, -22.25, -24], rtol=1e-6)


def test_a_snapshot_is_still_written_byte_for_byte(tmp_path):
    model = sample_net()
    model.load(SAMPLES / "weights.bin")
    model.save(tmp_path / "weights")
    for name in "weights.bin", "weights.desc":
        assert (tmp_path / name).read_bytes() == (SAMPLES / name).read_bytes()


def test_a_snapshot_keeps_each_dtype():
    stored = snapshot.Snapshot(SAMPLES / "dtypes", False).read()
    assert {name: (value.dtype, tensor.to_numpy(value).tolist()) for name, value in stored.items()} == {
        "labels": (tensor.int32, [-1, 0, 2**31 - 1]),
        "precise": (tensor.float64, [[0.1], [1e300]]),
    }
