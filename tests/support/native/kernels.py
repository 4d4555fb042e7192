"""Calling singacpp's kernels directly, and measuring their error in units of the last place."""

import numpy as np

from singa.engine import dispatch
from singa.engine.device import HOST

# Every exponent, both signs, denormals, infinities and NaN.
ALL_FLOATS = np.arange(0, 2**32, 8191, dtype=np.uint64).astype(np.uint32).view(np.float32)
SPECIAL = np.float32([0, 1, 0.5, 2, 3, 2.5, 1e-42, 2**24 - 1, 2**24, 3e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def kernel(spec):
    resolved = dispatch.resolve(spec, dispatch.engine_for("singacpp", "host"), HOST)
    assert resolved.engine.name == "singacpp"
    return resolved.kernel


def run(spec, *arguments):
    return kernel(spec).forward(*arguments)[0]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ulps(actual, exact):
    """The worst error in units of the last place. Results that are not finite must be equal."""
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    return (abs(actual - exact) / np.spacing(abs(rounded)))[finite].max()
