"""Comparing a layer with the same function written in PyTorch."""

import numpy as np
import pytest

from singa import tensor


def assert_close(got, want, tolerance=2e-5):
    """The shapes must be equal, and each error at most `tolerance` times the largest magnitude in `want`."""
    got, want = np.asarray(got), np.asarray(want.detach() if hasattr(want, "detach") else want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def leaf(values):
    torch = pytest.importorskip("torch")
    return torch.tensor(np.array(values), dtype=torch.float64, requires_grad=True)


def assert_matches(subject, x, function, *, lengths=None, tolerance=2e-5):
    """`function(x, *parameters)` must give the layer's training output, and autograd its gradients."""
    torch = pytest.importorskip("torch")
    for index, value in enumerate(subject.param_values()):
        if not subject.param_specs[index].is_static:
            value.copy_from_numpy(normal(*value.shape, seed=index + 1) / 2)
    leaves = [leaf(x), *map(leaf, subject.param_values())]
    want = function(*leaves)
    got = subject.forward(True, tensor.from_numpy(x, lengths=lengths))
    assert_close(got, want, tolerance)
    declared = subject.get_output_sample_shape()
    assert all(size in (None, real) for size, real in zip(declared[::-1], got.shape[:0:-1], strict=False))
    dy = normal(*got.shape, seed=99)
    dx, gradients = subject.backward(True, dy)
    want.backward(torch.tensor(dy, dtype=torch.float64))
    for gradient, source in zip([dx, *gradients], leaves, strict=True):
        if source.grad is None:
            assert gradient.is_empty()
        else:
            assert_close(gradient, source.grad, tolerance)
