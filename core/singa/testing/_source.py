"""Seeded inputs: their values, and their layout in host memory."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from singa.engine import Array, Draw
from singa.engine.specs import Shape

T = TypeVar("T")

VALUES = (
    "normal",  # ordinary numbers, with every optional argument given
    "bare",  # ordinary numbers, with no optional argument
    "mixed",  # ordinary numbers, with some of the optional arguments
    "ties",  # a few distinct numbers, 0 among them
    "zeros",  # in the first sample, or in an optimizer's state
    "shifted",  # a mean of 1000
    "huge",  # numbers whose exponentials overflow
    "nan",  # in one sample
    "inf",  # in one sample
    "masked",  # mostly -inf
    "special",  # NaN, infinities, signed zeros and small whole numbers throughout
)
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -1.5)


@functools.lru_cache(maxsize=3)
def _normal_pool(log2_size: int) -> Array:
    """Normal numbers of which the cases take slices. Drawing new ones would take longer than most kernels do."""
    return np.random.default_rng(0).standard_normal(1 << log2_size)


class InputSource:
    """Draws one call's arguments. With `repeated`, arrays are constant along axis 0, and so can be broadcast."""

    def __init__(self, rng: np.random.Generator, dtype: str, values: str, repeated: bool = False) -> None:
        self.rng = rng
        self.dtype = dtype
        self.values = values
        self.repeated = repeated

    def ordinary(self) -> "InputSource":
        """A source on the same generator whose `values` are 'normal'."""
        return InputSource(self.rng, self.dtype, "normal", self.repeated)

    def normal(self, shape: Shape, scale: float = 1.0) -> Array:
        distinct = (1, *shape[1:]) if self.repeated and shape else shape
        size = math.prod(distinct)
        pool = _normal_pool(max(size.bit_length() + 1, 20))
        start = self.rng.integers(len(pool) - size)
        return np.multiply(pool[start : start + size].reshape(distinct), scale, out=np.empty(shape, self.dtype))

    def positive(self, shape: Shape) -> Array:
        return abs(self.normal(shape)) + 0.5

    def data(self, shape: Shape, scale: float = 1.0) -> Array:
        """An array with the case's kind of `values`, for the operation's main input."""
        x = self.normal(shape, scale)
        sample = x.reshape(len(x) if x.ndim > 1 else 1, -1)[self.rng.integers(len(x)) if x.ndim > 1 else 0]
        match self.values:
            case "ties":
                x[...] = np.round(x / scale) / 2
            case "zeros":
                x[0] = 0
            case "shifted":
                x += 1000
            case "huge":
                x *= 100
            case "nan":
                sample[self.indices(2, sample.size)] = np.nan
            case "inf":
                sample[self.indices(2, sample.size)] = np.inf, -np.inf
            case "masked":
                hidden = self.rng.random(shape) < 0.7
                hidden[..., self.rng.integers(shape[-1])] = False
                x[hidden] = -np.inf
            case "special":
                x[...] = self.rng.choice(_SPECIAL, shape)
        return x

    def indices(self, count: int, stop: int) -> Array:
        return self.rng.integers(stop, size=count, dtype=np.int32)

    def present(self) -> bool:
        """Whether to give the next optional argument."""
        return self.values != "bare" and (self.values != "mixed" or self.rng.random() < 0.5)

    def optional(self, value: T) -> T | None:
        return value if self.present() else None

    def draw(self, offset: bool = False) -> Draw:
        """A `Draw` with the top bits set. With `offset`, its block counter soon carries into the high word."""
        stream, call = map(int, self.rng.integers(2**31, 2**32, 2))
        seed = int(self.rng.integers(2**63, 2**64, dtype=np.uint64))
        return Draw(seed, stream, call, 2**34 - int(self.rng.integers(1, 9)) if offset else 0)


def _permuted(array: Array, axes: tuple[int, ...]) -> Array:
    return np.empty([array.shape[axis] for axis in axes], array.dtype).transpose(np.argsort(axes))


def _offset(array: Array) -> Array:
    return np.full(array.size + 67, np.nan, array.dtype)[3:-64].reshape(array.shape)


def _gapped(array: Array) -> Array:
    *outer, inner = array.shape
    allocation = np.full([size + (size > 1) for size in outer] + [2 * inner + 1], np.nan, array.dtype)
    return allocation[(*[slice(-size, None) for size in outer], slice(1, None, 2))]


# Each function allocates an array like its argument, in one layout. Gaps hold NaN, so that a stray read shows.
LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "row-major": lambda array: np.empty(array.shape, array.dtype),
    "channels-last": lambda array: _permuted(array, (0, 2, 3, 1) if array.ndim == 4 else tuple(range(array.ndim))),
    "column-major": lambda array: np.empty(array.shape, array.dtype, order="F"),
    "reversed": lambda array: np.flip(np.empty(array.shape, array.dtype)),
    "gapped": _gapped,
    "offset": _offset,
    "broadcast": lambda array: np.empty(array.shape, array.dtype),
    "read-only": lambda array: np.empty(array.shape, array.dtype),
}
