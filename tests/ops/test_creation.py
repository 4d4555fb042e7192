"""The functions that make new arrays, against NumPy."""

import numpy as np
import pytest

from singa import ops
from support.arrays import assert_same

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("zeros", [(2, 3)], {}),
        ("zeros", [()], {"dtype": "int8"}),
        ("ones", [3], {"dtype": bool}),
        ("full", [(2, 0), 1.5], {}),
        ("full", [(2,), 7], {}),
        ("full", [(2,), True], {}),
        ("full", [(2,), np.array(2.5)], {}),
        ("arange", [5], {}),
        ("arange", [1, -2, -0.5], {}),
        ("arange", [3], {"dtype": "float32"}),
        ("linspace", [0, 1, 5], {}),
        ("linspace", [0, 1, 4], {"endpoint": False}),
        ("eye", [2, 4], {"k": 1}),
        ("eye", [3], {"dtype": "int32"}),
        ("asarray", [[[1, 2.5]]], {}),
        ("asarray", [[0.0, -0.5]], {"dtype": bool}),
        ("from_dlpack", [torch.arange(3)], {}),
        ("astype", [np.array([-1.7, 0.0, 2.2]), np.int32], {}),
    ],
)
def test_creation(name, args, options, host_engine):
    assert_same(getattr(ops, name)(*args, **options), getattr(np, name)(*args, **options))
