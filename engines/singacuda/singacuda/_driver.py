"""Reaching CUDA through CuPy, and saying what to do when that fails."""

import ctypes
import importlib
from typing import Any

from singa.errors import EngineError

INSTALL = "Run: pip install 'cupy-cuda13x[ctk]' (or cupy-cuda12x, if nvidia-smi shows CUDA 12)."

_NO_DRIVER = "Install NVIDIA's driver, or choose another engine; `singa engines` lists them."
_CURES = {  # by cudaError_t
    3: "CUDA does not work in a forked process. Start it with multiprocessing's 'spawn' method.",
    34: _NO_DRIVER,
    100: "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.",
}
_INSUFFICIENT_DRIVER = 35


def import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise EngineError(f"CuPy cannot be imported ({one_line(error)}). {INSTALL}") from error


def open_cublas() -> Any:
    """cuBLAS's C functions. CuPy loads it with the same finder, so both call one copy and can share its handles."""
    pathfinder = importlib.import_module("cuda.pathfinder")  # comes with CuPy
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)


def count_gpus() -> int:
    runtime = import_cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status != _INSUFFICIENT_DRIVER:
            cure = _CURES.get(error.status, "Check that nvidia-smi works.")
            raise EngineError(f"CUDA cannot start ({one_line(error)}). {cure}") from error
    # CUDA has one status for a driver that is old and for one that is absent.
    if not (offered := runtime.driverGetVersion()):
        raise EngineError(f"No NVIDIA driver was found. {_NO_DRIVER}")
    raise EngineError(
        f"The NVIDIA driver offers CUDA {offered // 1000}, and this CuPy needs {runtime.runtimeGetVersion() // 1000}. "
        f"Update the driver, or replace CuPy with cupy-cuda{offered // 1000}x."
    )


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())
