"""The compiled kernels, and the passing of NumPy arrays to them. Importing this module fixes the instruction set."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from singa.engine import current_recorder
from singa.errors import DeviceMemoryError
from singacpp import _cores, _isa

if TYPE_CHECKING:
    from cffi import FFI

ISA = _isa.choose(os.environ.get("SINGA_CPU_ISA", ""))
ffi: "FFI" = _isa.load(ISA).ffi
compiled: Any = _isa.load(ISA).lib  # everything that csrc/api declares; calls release the GIL


class _Library:
    """A proxy for `compiled`, whose kernels also report each call to the active recorder."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(compiled, name)
        if hasattr(compiled, f"{name}_thunk"):
            found = _recorded(found, ffi.addressof(compiled, f"{name}_thunk"))
        setattr(self, name, found)
        return found


def _recorded(function: Callable[..., int], thunk: Any) -> Callable[..., int]:
    def call(*arguments: Any) -> int:
        if (recorder := current_recorder()) and recorder.device.kind == "host":
            recorder.note(thunk, arguments)  # type: ignore[attr-defined]
        return function(*arguments)

    return call


lib: Any = _Library()
lib.set_thread_count(min(_cores.default_count(os.environ), lib.MAX_THREADS))

_FLOATS = ffi.typeof("float[]")


def floats(array: NDArray[np.float32] | None) -> Any:
    """Return a ``float *`` to a C-contiguous array, or NULL for None. The pointer keeps the array alive."""
    return ffi.NULL if array is None else ffi.from_buffer(_FLOATS, array)  # type: ignore[call-overload]


def check(status: int) -> None:
    """Raise the error that a kernel's status stands for."""
    if status:
        raise DeviceMemoryError("singacpp: out of memory for a kernel's temporary buffers. Try a smaller batch.")
