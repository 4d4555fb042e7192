"""Filling a tensor in place, at a scale set by its layer's fan-in and fan-out.

>>> from singa import tensor
>>> weight = tensor.Tensor((100, 50))
>>> xavier(weight)
>>> bool(abs(tensor.to_numpy(weight)).max() <= 0.2)  # √(6 / 150)
True
"""

import math

from singa import _checks
from singa.errors import ArgumentError
from singa.tensor import Tensor
from singa.tensor.internal import matrix_shape, target

__all__ = ["gaussian", "glorot", "msra", "uniform", "xavier"]


def uniform(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Fill `t` from U(-a, a) with ``a = √(3 / fan)``, where fan is the mean of the fans that are not 0."""
    bound = math.sqrt(3 / _mean_fan("uniform", fan_in, fan_out))
    target("uniform: t", t).uniform(-bound, bound)


def gaussian(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Fill `t` from N(0, std²) with ``std = √(2 / fan)``, where fan is the mean of the fans that are not 0."""
    target("gaussian: t", t).gaussian(0, math.sqrt(2 / _mean_fan("gaussian", fan_in, fan_out)))


def xavier(t: Tensor) -> None:
    """Fill the matrix `t` from U(-a, a) with ``a = √(6 / (rows + columns))``."""
    uniform(t, *matrix_shape("xavier", target("xavier: t", t)))


def glorot(t: Tensor) -> None:
    """Fill the matrix `t` from N(0, std²) with ``std = √(2 / (rows + columns))``."""
    gaussian(t, sum(matrix_shape("glorot", target("glorot: t", t))))


def msra(t: Tensor) -> None:
    """Fill the matrix `t` from N(0, std²) with ``std = √(2 / rows)``."""
    gaussian(t, matrix_shape("msra", target("msra: t", t))[0])


def _mean_fan(what: str, fan_in: float, fan_out: float) -> float:
    fans = [_checks.real(f"{what}: fan_in", fan_in, 0), _checks.real(f"{what}: fan_out", fan_out, 0)]
    if not any(fans):
        raise ArgumentError(f"{what}: fan_in and fan_out cannot both be 0.")
    return sum(fans) / (2 if all(fans) else 1)
