"""Reading an array from a file, without trusting the size that the file declares."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from singa.errors import FormatError

MOST_INFLATED_BYTES = 2**35
_BEST_DEFLATE_RATIO = 1032
_CHUNK = 2**22
_MOST_AXES = 32


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def capacity(stored: int, deflated: bool) -> int:
    """The most bytes that `stored` bytes of a file can unpack to."""
    return min(stored * _BEST_DEFLATE_RATIO, MOST_INFLATED_BYTES) if deflated else stored


def read_array(file: Readable, shape: tuple[int, ...], dtype: np.dtype[Any], most: int, what: str) -> NDArray[Any]:
    """The rest of `file`, which is at most `most` bytes, as an array. Memory grows only as the data arrives."""
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or not dtype.itemsize:
        raise FormatError(f"{what} declares {dtype} values of the impossible shape {shape!r:.80}.")
    size = math.prod(shape) * dtype.itemsize
    if math.prod(length for length in shape if length) * dtype.itemsize > (most if size else MOST_INFLATED_BYTES):
        raise FormatError(f"{what} is cut off or too large: it declares shape {shape}, and has room for {most} bytes.")
    data = bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), _CHUNK))):
        data += chunk
    if len(data) < size:
        raise FormatError(f"{what} is cut off: shape {shape} needs {size} bytes, and there are {len(data)}.")
    if file.read(1):  # reading to the end also makes a compressed stream verify its checksum
        raise FormatError(f"{what} has more data than its shape {shape} needs.")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
