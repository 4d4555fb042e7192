"""Matrix products, and the dense layer."""

from typing import Any

from singa.engine import Device, specs
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, empty, row_major
from singacpp._native import check, ffi, floats, lib


def _operand(matrix: Floats) -> tuple[Any, bool]:
    """Return a pointer, and whether it is to the transpose. One that is stored transposed is read in place."""
    flags = matrix.flags
    if flags.c_contiguous:
        return floats(matrix), False
    return (floats(matrix.T), True) if flags.f_contiguous else (floats(row_major(matrix)), False)


def vector(array: Floats | None) -> Any:
    """Return a ``float *`` to an optional array in row-major order."""
    return floats(None if array is None else row_major(array))


def members(spec: specs.Spec) -> tuple[Any, ...]:
    """Return the operations of a spec, fused or not."""
    return spec.members if isinstance(spec, specs.Fused) else (spec,)


class EpilogueKernel(NativeKernel[specs.Spec]):
    """A product that may be fused with a relu."""

    def __init__(self, spec: specs.Spec, device: Device) -> None:
        super().__init__(spec, device)
        self._relu = any(member.kind == "relu" for member in members(spec))

    @classmethod
    def declines(cls, spec: specs.Spec) -> str | None:
        if any(member.kind == "relu" and member.negative_slope for member in members(spec)):
            return "only a plain relu is fused"
        return super().declines(spec)


class Matmul(NativeKernel[specs.Matmul]):
    def __init__(self, spec: specs.Matmul, device: Device) -> None:
        super().__init__(spec, device)
        self._precision = self.take_precision(spec)

    def forward(self, a: Floats, b: Floats) -> tuple[Floats, None]:
        a, b = a.T if self.spec.transpose_a else a, b.T if self.spec.transpose_b else b
        (rows, depth), cols = a.shape, b.shape[1]
        c = empty((rows, cols))
        check(lib.matmul(self._precision, rows, cols, depth, *_operand(a), *_operand(b), ffi.NULL, False, floats(c)))
        return c, None


class Dense(EpilogueKernel):
    """``dense``, ``dense+relu`` and ``dense+gelu``."""

    def __init__(self, spec: specs.Spec, device: Device) -> None:
        super().__init__(spec, device)
        dense, last = members(spec)[0], members(spec)[-1]
        activation = lib.DENSE_RELU if self._relu else lib.DENSE_PLAIN
        if isinstance(last, specs.GELU):
            activation = lib.DENSE_TANH_GELU if last.tanh else lib.DENSE_GELU
        self._keeps_slopes = isinstance(last, specs.GELU) and spec.training
        self._output_shape = dense.rows, dense.outputs
        sizes = dense.rows, dense.inputs, dense.outputs
        self._plan = ffi.new("dense_plan *", (*sizes, dense.transposed, activation, self.take_precision(dense)))

    def forward(self, x: Floats, weight: Floats, bias: Floats | None) -> tuple[Floats, Any]:
        y = empty(self._output_shape)
        operands, output = (floats(row_major(x)), floats(row_major(weight))), floats(y)
        slopes = floats(empty(self._output_shape)) if self._keeps_slopes else ffi.NULL
        check(lib.dense_forward(self._plan, *operands, vector(bias), output, slopes))
        return y, ((*operands, output if self._relu else slopes), x.shape, weight.shape, bias is not None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        arrays, x_shape, weight_shape, has_bias = saved
        dx = empty(x_shape) if wanted[0] else None
        dweight = empty(weight_shape) if wanted[1] else None
        dbias = empty(self._output_shape[1:]) if has_bias and wanted[2] else None
        check(
            lib.dense_backward(self._plan, *arrays, floats(row_major(dy)), floats(dx), floats(dweight), floats(dbias))
        )
        return dx, dweight, dbias
