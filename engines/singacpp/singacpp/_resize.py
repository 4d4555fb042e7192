"""Resizing of images."""

from typing import Any

from singa.engine import Device, specs
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, empty_nhwc, to_nchw, to_nhwc
from singacpp._native import check, ffi, floats, lib


class Resize(NativeKernel[specs.Resize]):
    def __init__(self, spec: specs.Resize, device: Device) -> None:
        super().__init__(spec, device)
        self._tables: list[Any] = []  # keeps the arrays alive, which the structs that point to them do not
        self._forward = [self._axis(axis, spec.shape[2 + axis], transposed=False) for axis in (0, 1)]
        self._backward = [self._axis(axis, spec.size[axis], transposed=True) for axis in (0, 1) if spec.training]

    def forward(self, x: Floats) -> tuple[Floats, None]:
        return _resized(x, *self._forward), None

    def backward(self, saved: None, dy: Floats, wanted: Wanted) -> Gradients:
        return (_resized(dy, *self._backward),)

    def _axis(self, axis: int, inputs: int, *, transposed: bool) -> Any:
        starts, cells, weights = (part.tolist() for part in self.spec.taps(axis, transposed=transposed))
        tables = ffi.new("int64_t[]", starts), ffi.new("resize_tap[]", list(zip(cells, weights, strict=True)))
        self._tables += tables
        return ffi.new("resize_axis *", (inputs, len(starts) - 1, *tables))


def _resized(x: Floats, rows: Any, cols: Any) -> Floats:
    y = empty_nhwc((*x.shape[:2], rows.output, cols.output))
    check(lib.resize_images(*x.shape[:2], rows, cols, floats(to_nhwc(x)), floats(y)))
    return to_nchw(y)
