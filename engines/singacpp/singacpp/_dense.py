"""Matrix products, and the dense layer."""

from typing import Any

from singa.engine import Device, specs
from singacpp._kernel import EpilogueKernel, Gradients, NativeKernel, Wanted, members
from singacpp._layout import Floats, empty, row_major, row_major_floats
from singacpp._native import check, ffi, floats, lib


def _operand(matrix: Floats) -> tuple[Any, bool]:
    """Return a pointer to `matrix` or to its transpose, and whether it is the transpose. It copies only if it must."""
    flags = matrix.flags
    if flags.c_contiguous:
        return floats(matrix), False
    return (floats(matrix.T), True) if flags.f_contiguous else (floats(row_major(matrix)), False)


class Matmul(NativeKernel[specs.Matmul]):
    def __init__(self, spec: specs.Matmul, device: Device) -> None:
        super().__init__(spec, device)
        self._precision = self.choose_precision(spec)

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
        self._saves_derivatives = isinstance(last, specs.GELU) and spec.training
        self._output_shape = dense.rows, dense.outputs
        sizes = dense.rows, dense.inputs, dense.outputs
        self._plan = ffi.new("dense_plan *", (*sizes, dense.transposed, activation, self.choose_precision(dense)))

    def forward(self, x: Floats, weight: Floats, bias: Floats | None) -> tuple[Floats, Any]:
        y = empty(self._output_shape)
        operands, output = (floats(row_major(x)), floats(row_major(weight))), floats(y)
        derivatives = floats(empty(self._output_shape)) if self._saves_derivatives else ffi.NULL
        check(lib.dense_forward(self._plan, *operands, row_major_floats(bias), output, derivatives))
        return y, ((*operands, output if self._relu else derivatives), x.shape, weight.shape, bias is not None)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        arrays, x_shape, weight_shape, has_bias = saved
        dx = empty(x_shape) if wanted[0] else None
        dweight = empty(weight_shape) if wanted[1] else None
        dbias = empty(self._output_shape[1:]) if has_bias and wanted[2] else None
        check(
            lib.dense_backward(self._plan, *arrays, floats(row_major(dy)), floats(dx), floats(dweight), floats(dbias))
        )
        return dx, dweight, dbias
