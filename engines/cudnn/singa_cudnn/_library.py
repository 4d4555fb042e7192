"""Loading cuDNN, and turning its statuses into exceptions."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import Any

from cffi import FFI

from singa.errors import DeviceMemoryError, EngineError

DECLARATIONS = Path(__file__).with_name("cudnn.cdef").read_text(encoding="utf-8")
_SONAME = "libcudnn.so.9"  # the major version is in the name
_INSTALL = "Run: pip install 'nvidia-cudnn-cu13>=9,<10' (or nvidia-cudnn-cu12, to go with cupy-cuda12x)."


def parse(declarations: str) -> Any:
    parsed = FFI()
    parsed.cdef("typedef uintptr_t Input, Output, Lengths, cudaStream_t;\n" + declarations)
    return parsed


ffi = parse(DECLARATIONS)

# Scaling factors are passed as void pointers, and must be floats for float data.
ONE = ffi.new("float *", 1)
ZERO = ffi.new("float *", 0)


def locate() -> str:
    """The library in NVIDIA's wheel, or else the name by which the system finds one."""
    with contextlib.suppress(ImportError):
        for folder in importlib.import_module("nvidia.cudnn").__path__:
            if (path := Path(folder, "lib", _SONAME)).exists():
                return str(path)
    return _SONAME


@functools.cache
def _open() -> Any:
    # At exit cffi may close the library before the last descriptor is destroyed, so it must never be unloaded.
    flags = ffi.RTLD_NOW | getattr(ffi, "RTLD_NODELETE", 0)
    # Use a copy that is already loaded, perhaps by PyTorch. cuDNN loads its parts by name, so two copies would mix.
    with contextlib.suppress(OSError, AttributeError):
        return ffi.dlopen(_SONAME, flags | ffi.RTLD_NOLOAD)
    try:
        return ffi.dlopen(locate(), flags)
    except OSError as error:
        raise EngineError(f"cuDNN 9 cannot be loaded ({error}). {_INSTALL}") from error


class Unsupported(EngineError):
    """cuDNN has no way to do what was asked."""


class _Library:
    """cuDNN's functions and constants. The first use loads it."""

    def __getattr__(self, name: str) -> Any:
        if not name.lower().startswith("cudnn"):
            raise AttributeError(name)
        setattr(self, name, value := getattr(_open(), name))
        return value


lib = _Library()


def is_broken_install(status: int) -> bool:
    """Whether `status` tells of the wrong driver, runtime or architecture, or of a missing part of cuDNN."""
    first = lib.CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER
    return bool(first <= status <= lib.CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE)


def is_unsupported(status: int) -> bool:
    """Whether `status` only says that cuDNN has no way to do what was asked."""
    return lib.CUDNN_STATUS_NOT_SUPPORTED <= status < lib.CUDNN_STATUS_INTERNAL_ERROR and not is_broken_install(status)


def check(status: int) -> None:
    if not status:
        return
    if status == lib.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED:
        raise DeviceMemoryError("The GPU has no room for cuDNN's own buffers. Use a smaller batch.")
    detail = ffi.new("char[]", 1024)
    lib.cudnnGetLastErrorString(detail, len(detail))
    name, cause = (ffi.string(text).decode(errors="replace") for text in (lib.cudnnGetErrorString(status), detail))
    cure = "The engine 'singacuda' does without cuDNN."
    if is_broken_install(status):
        cure = f"This cuDNN is incomplete, or does not fit the driver or the GPU. {_INSTALL} {cure}"
    error = Unsupported if is_unsupported(status) else EngineError
    raise error(f"cuDNN failed with {name} ({cause or 'no detail'}). {cure}")
