"""The primitives behind `singa.ops`, other than the map."""

from typing import Any

from singa.engine import Device, specs
from singacpp._kernel import NativeKernel
from singacpp._layout import Floats, address, empty, row_major
from singacpp._native import check, ffi, floats, lib
from singacpp._walks import FLOAT_BYTES, AxisOrder, PlanCache, Strides, loops, walk


class ReduceAxes(NativeKernel[specs.ReduceAxes]):
    """The output has the memory order of the input."""

    def __init__(self, spec: specs.ReduceAxes, device: Device) -> None:
        super().__init__(spec, device)
        self._plans = PlanCache(self._plan)

    def forward(self, x: Floats) -> tuple[Floats, None]:
        plan, order, stored_shape = self._plans[(x.strides,)]
        y = empty(stored_shape)
        check(lib.reduce_axes(plan, address(x), floats(y)))
        return y.transpose(order.inverse) if order.inverse else y, None

    def _plan(self, strides: Strides) -> tuple[Any, AxisOrder, specs.Shape]:
        spec, order = self.spec, AxisOrder(self.spec.shape, strides)
        kept = loops(spec.shape, strides, (axis for axis in order.axes if axis not in spec.axes))
        reduced = loops(spec.shape, strides, (axis for axis in order.axes if axis in spec.axes))
        plan = ffi.new("reduction_plan *", (getattr(lib, f"REDUCTION_{spec.op.upper()}"), walk(kept), walk(reduced)))
        return plan, order, order.arrange(spec.output_shape)


class BatchedMatmul(NativeKernel[specs.BatchedMatmul]):
    def __init__(self, spec: specs.BatchedMatmul, device: Device) -> None:
        super().__init__(spec, device)
        self._plans, self._precision = PlanCache(self._plan), self.choose_precision(spec)

    def forward(self, a: Floats, b: Floats) -> tuple[Floats, None]:
        spec, a, b = self.spec, _with_unit_stride(a), _with_unit_stride(b)
        c = empty((*spec.batch, spec.m, spec.n))
        check(lib.batched_matmul(self._plans[a.strides, b.strides], address(a), address(b), floats(c)))
        return c, None

    def _plan(self, a_strides: Strides, b_strides: Strides) -> Any:
        spec = self.spec

        def stack(rows: int, cols: int, strides: Strides, transposed: bool) -> tuple[Any, ...]:
            row_stride, col_stride = (stride // FLOAT_BYTES for stride in strides[-2:][:: -1 if transposed else 1])
            batch = loops(spec.batch, strides, range(len(spec.batch)))
            # An axis of size 1 can have any stride, so choose the one that suits C best.
            col_stride = 1 if cols == 1 else col_stride
            if rows == 1:
                row_stride = batch[0].stride if col_stride == 1 else 1
            return row_stride, col_stride, walk(batch)

        a, b = stack(spec.m, spec.k, a_strides, spec.transpose_a), stack(spec.k, spec.n, b_strides, spec.transpose_b)
        return ffi.new("batched_matmul_plan *", (spec.m, spec.n, spec.k, a, b, self._precision))


def _with_unit_stride(matrices: Floats) -> Floats:
    """Return the matrices, or a copy if neither their rows nor their columns are contiguous."""
    return matrices if FLOAT_BYTES in matrices.strides[-2:] or 1 in matrices.shape[-2:] else row_major(matrices)


class StridedCopy(NativeKernel[specs.StridedCopy]):
    def __init__(self, spec: specs.StridedCopy, device: Device) -> None:
        super().__init__(spec, device)
        shape = spec.shape or (1,)
        self._shape = len(shape), ffi.new("int64_t[]", shape)
        self._source_strides, self._target_strides = (
            ffi.new("int64_t[]", [FLOAT_BYTES * stride for stride in strides or (0,)])
            for strides in (spec.source_strides, spec.target_strides)
        )

    def forward(self, target: Floats, source: Floats, target_start: int, source_start: int) -> tuple[None, None]:
        reading = floats(source[source_start:]), self._source_strides
        writing = floats(target[target_start:]), self._target_strides
        check(lib.strided_copy(*self._shape, *reading, *writing))
        return None, None
