"""Matrix products through cuBLAS."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from singa_gpukit import Matrix
from singacuda import _driver

_FLOAT32, _ANY_ALGORITHM = 0, -1
_COMPUTE_TYPES = {"float32": 68, "tf32": 77, "bfloat16": 75}  # CUBLAS_COMPUTE_32F, and its _FAST_TF32 and _FAST_16BF
_ZERO_ONE = (ctypes.c_float * 2)(0, 1)
_ZERO = ctypes.addressof(_ZERO_ONE)
_ONE = _ZERO + 4

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_START, _MATRIX, _STRIDE = (_POINTER, *[_INT] * 5, _POINTER), (_POINTER, _INT, _INT), ctypes.c_longlong
PROTOTYPES = {
    "cublasSetStream_v2": (_POINTER, _POINTER),
    "cublasGemmEx": (*_START, *_MATRIX * 2, _POINTER, *_MATRIX, _INT, _INT),
    "cublasGemmStridedBatchedEx": (*_START, *(*_MATRIX, _STRIDE) * 2, _POINTER, *_MATRIX, _STRIDE, _INT, _INT, _INT),
}


class CapturableBinding:
    """Stands in for CuPy's cuBLAS `binding`, which refuses calls during a capture, by calling cuBLAS directly."""

    def __init__(self, binding: Any, current_stream: Callable[[], int]) -> None:
        self.create, self.CUBLASError, self._current_stream = binding.create, binding.CUBLASError, current_stream
        library = _driver.open_cublas()
        self._set_stream, gemm, batched = functions = [getattr(library, name) for name in PROTOTYPES]
        for function, parameters in zip(functions, PROTOTYPES.values(), strict=True):
            function.argtypes = parameters
        self.gemmEx = functools.partial(self._call, gemm)
        self.gemmStridedBatchedEx = functools.partial(self._call, batched)

    def _call(self, function: Any, handle: int, *arguments: int) -> None:
        if status := self._set_stream(handle, self._current_stream()) or function(handle, *arguments):
            raise self.CUBLASError(status)


class Cublas:
    """`GpuDevice`'s two products at one precision. `library` is CuPy's binding, which sets the handle's stream.

    cuBLAS is column-major, so it sees the transposes, and computes cᵀ = bᵀ·aᵀ.
    """

    def __init__(
        self, library: Any, precision: str, handle: Callable[[], int], failure: Callable[[Any, str], Exception]
    ) -> None:
        self._library, self._handle, self._failure = library, handle, failure
        self._how = _COMPUTE_TYPES[precision], _ANY_ALGORITHM

    def matmul(self, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix, *, accumulate: bool = False) -> None:
        operands = _ONE, *_described(b), *_described(a), _ONE if accumulate else _ZERO, *_described(c)
        self._call(self._library.gemmEx, m, n, k, a, b, operands)

    def batched_matmul(self, batch: int, m: int, n: int, k: int, a: Matrix, b: Matrix, c: Matrix) -> None:
        operands = _ONE, *_described(b), k * n, *_described(a), m * k, _ZERO, *_described(c), m * n, batch
        self._call(self._library.gemmStridedBatchedEx, m, n, k, a, b, operands)

    def _call(self, gemm: Any, m: int, n: int, k: int, a: Matrix, b: Matrix, operands: tuple[int, ...]) -> None:
        try:
            gemm(self._handle(), int(b.transposed), int(a.transposed), n, m, k, *operands, *self._how)
        except self._library.CUBLASError as error:
            raise self._failure(error, f"multiply {m}x{k} by {k}x{n}") from error


def _described(matrix: Matrix) -> tuple[int, int, int]:
    return matrix.array.buffer.ptr + 4 * matrix.offset, _FLOAT32, matrix.leading
