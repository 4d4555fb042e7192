"""Choosing and running an algorithm for each of a convolution's three passes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from singa.engine import Array, specs
from singa.errors import DeviceMemoryError
from singa_cudnn._kernel import handle, precision_of, queue
from singa_cudnn._library import ONE, ZERO, Unsupported, check, ffi, is_broken_install, is_unsupported, lib
from singacuda import CudaDevice

_MOST_RESULTS = 16  # each of up to eight algorithms, with and without tensor cores


class Names(NamedTuple):
    """How cuDNN spells a pass in its functions, types and constants."""

    function: str
    type: str
    constant: str


FORWARD = Names("Forward", "Fwd", "FWD")
BACKWARD_DATA = Names("BackwardData", "BwdData", "BWD_DATA")
BACKWARD_FILTER = Names("BackwardFilter", "BwdFilter", "BWD_FILTER")


class Choice(NamedTuple):
    """An algorithm, and the bytes of workspace that it needs."""

    algorithm: int
    workspace: int


class Pass:
    """One pass of a convolution. `descriptors` describe its two operands, the convolution, and its result."""

    def __init__(self, names: Names, spec: specs.Convolution, device: CudaDevice, *descriptors: Any) -> None:
        self.names, self.spec, self.device, self.descriptors = names, spec, device, descriptors
        self._convolve = getattr(lib, f"cudnnConvolution{names.function}")
        self._needs_timing = spec.prefer == "autotune" or (spec.prefer == "fastest" and device.autotune)
        # Timing needs the operands, so it waits for the first run.
        self._choices = self._usable(self._heuristics()) if self._needs_timing else self._predicted()

    @property
    def has_algorithm(self) -> bool:
        return bool(self._choices)

    def run(self, a: Array, b: Array, result: Array) -> bool:
        """Fill `result`. Return False if no algorithm meets the spec's demands."""
        if self._needs_timing:
            self._choices, self._needs_timing = self._timed(a.buffer.ptr, b.buffer.ptr, result.buffer.ptr), False
        a_desc, b_desc, convolution, result_desc = self.descriptors
        for index, (algorithm, size) in enumerate(choices := self._choices):
            # Running out of memory does not select another algorithm: results must not depend on what else is running.
            method = convolution, algorithm, self.device.empty((size,), "uint8") if size else 0, size
            try:
                queue(self.device, self._convolve, ONE, a_desc, a, b_desc, b, *method, ZERO, result_desc, result)
                return True
            except Unsupported:
                self._choices = choices[index + 1 :]
        return False

    def _predicted(self) -> list[Choice]:
        """The deterministic algorithms, best first by cuDNN's heuristics."""
        return self._usable(algorithm for algorithm, repeatable in self._heuristics().items() if repeatable)

    def _timed(self, a: int, b: int, result: int) -> list[Choice]:
        """All algorithms, fastest first on this GPU. Timing them overwrites `result`."""
        a_desc, b_desc, convolution, result_desc = self.descriptors
        operands = a_desc, a, b_desc, b, convolution, result_desc, result
        find = f"cudnnFindConvolution{self.names.function}AlgorithmEx"
        for size in sorted({choice.workspace for choice in self._choices}, reverse=True):
            try:
                workspace = self.device.allocate(max(size, 1))
            except DeviceMemoryError:
                continue
            return self._usable(self._ranking(find, operands, workspace.ptr, size))
        return []

    def _heuristics(self) -> dict[int, bool]:
        return self._ranking(f"cudnnGetConvolution{self.names.function}Algorithm_v7", self.descriptors)

    def _ranking(self, function: str, operands: tuple[Any, ...], *workspace: int) -> dict[int, bool]:
        """The algorithms that work, best first, and whether each is deterministic."""
        results, count = ffi.new(f"cudnnConvolution{self.names.type}AlgoPerf_t[]", _MOST_RESULTS), ffi.new("int *")
        status = getattr(lib, function)(handle(self.device), *operands, _MOST_RESULTS, count, results, *workspace)
        if is_unsupported(status):
            return {}
        check(status)
        rows = list(results[0 : count[0]])
        working = [row for row in rows if not row.status]
        if not working:  # only then, because even a sound install lists some algorithms as unfit for the architecture
            for row in rows:
                if is_broken_install(row.status):
                    check(row.status)
        if precision_of(self.spec, self.device) == "float32":
            # cuDNN ranks each algorithm under several math types, and the rows that may use TF32 must come last. An
            # algorithm's float32 row has FMA_MATH if there is such a row, and otherwise DEFAULT_MATH.
            exact = {result.algo for result in working if result.mathType == lib.CUDNN_FMA_MATH}
            working.sort(
                key=lambda row: row.mathType != (lib.CUDNN_FMA_MATH if row.algo in exact else lib.CUDNN_DEFAULT_MATH)
            )
        ranking: dict[int, bool] = {}
        for result in working:
            ranking.setdefault(result.algo, result.determinism == lib.CUDNN_DETERMINISTIC)
        return ranking

    def _usable(self, algorithms: Iterable[int]) -> list[Choice]:
        """Those `algorithms` that are accurate, supported, and within the workspace limit."""
        # For 5x5 filters this algorithm uses tiles so large that it loses several digits.
        inexact = getattr(lib, f"CUDNN_CONVOLUTION_{self.names.constant}_ALGO_WINOGRAD_NONFUSED")
        measure = getattr(lib, f"cudnnGetConvolution{self.names.function}WorkspaceSize")
        choices, size, limit = [], ffi.new("size_t *"), self._workspace_limit()
        for algorithm in algorithms:
            if algorithm == inexact and self.spec.kernel != (3, 3):
                continue
            # The ranking gives a workspace size too, but perhaps for another math type.
            status = measure(handle(self.device), *self.descriptors, algorithm, size)
            if not is_unsupported(status):
                check(status)
                if size[0] <= limit:
                    choices.append(Choice(algorithm, size[0]))
        return choices

    def _workspace_limit(self) -> int:
        if self.spec.prefer == "no_workspace":
            return 0
        if self.spec.prefer == "fastest":  # FFT algorithms can ask for more than the whole GPU
            return max(self.spec.workspace_limit, self.device.memory()[1] // 16)
        return self.spec.workspace_limit
