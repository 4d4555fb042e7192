"""What the reference kernels share."""

import math
from typing import Any, TypeAlias

import numpy as np

from singa.engine.device import Array
from singa.engine.kernel import Kernel, S

Wanted: TypeAlias = tuple[bool, ...]
Arrays: TypeAlias = tuple[Array, ...]
Result: TypeAlias = tuple[Array, Any]


class Reference(Kernel[S]):
    """The base of the reference kernels. It turns off NumPy's warnings about NaN and infinities in both passes."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in {"forward", "backward"} & vars(cls).keys():
            setattr(cls, name, np.errstate(all="ignore")(vars(cls)[name]))

    def rounded(self, array: Array) -> Array:
        """`array` in the spec's dtype."""
        return array.astype(self.spec.dtype, copy=False)


def double(array: Array) -> Array:
    return np.asarray(array, np.float64)


def total(array: Array, axis: int | tuple[int, ...] | None, keepdims: bool = False) -> Array:
    """A sum in double precision."""
    return array.sum(axis, np.float64, keepdims=keepdims)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def erf(x: Array) -> Array:
    return np.vectorize(math.erf, "d")(x)


def log_softmax(x: Array) -> Array:
    """The log of the softmax of each row, in double precision."""
    shifted = double(x) - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def per_channel(vector: Array, ndim: int) -> Array:
    """`vector` reshaped so that it broadcasts along axis 1 of an array of rank `ndim`."""
    return vector.reshape(-1, *[1] * (ndim - 2))


def all_but_channels(ndim: int) -> tuple[int, ...]:
    return 0, *range(2, ndim)
