"""The compiled kernels, and the crossing from NumPy to C. Importing this fixes the instruction set."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from singa.errors import DeviceMemoryError
from singacpp import _cores, _isa

if TYPE_CHECKING:
    from cffi import FFI

ISA = _isa.choose(os.environ.get("SINGA_CPU_ISA", ""))
ffi: "FFI" = _isa.load(ISA).ffi
lib: Any = _isa.load(ISA).lib  # everything that csrc/api declares; calls release the GIL
lib.set_thread_count(min(_cores.default_count(os.environ), lib.MAX_THREADS))

_FLOATS = ffi.typeof("float[]")


def floats(array: NDArray[np.float32] | None) -> Any:
    """Return a ``float *`` to a C-contiguous array, or NULL for None. The pointer keeps the array alive."""
    return ffi.NULL if array is None else ffi.from_buffer(_FLOATS, array)  # type: ignore[call-overload]


def check(status: int) -> None:
    """Raise the error that a kernel's status stands for."""
    if status:
        raise DeviceMemoryError("singacpp: out of memory for a kernel's temporary buffers. Try a smaller batch.")
