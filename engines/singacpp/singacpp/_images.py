"""Group normalisation and resizing."""

import math
from typing import Any

from singa.engine import Device, specs
from singacpp._dense import members, vector
from singacpp._kernel import Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, copied, empty, empty_pixels, logical, pixels
from singacpp._native import check, ffi, floats, lib


class GroupNorm(NativeKernel[specs.GroupNorm | specs.Fused]):
    """'groupnorm', which a 'relu' may follow."""

    def __init__(self, spec: specs.GroupNorm | specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        norm, *relu = members(spec)
        self._batch, self._channels, *plane = norm.shape
        sizes = {"pixels": math.prod(plane), "channels": self._channels, "group": self._channels // norm.groups}
        ending = {"rectified": bool(relu), "negative_slope": sum(member.negative_slope for member in relu)}
        self._plan = ffi.new("batchnorm_plan *", {**sizes, **ending, "epsilon": norm.epsilon, "batch_statistics": True})

    def forward(self, x: Floats, gamma: Floats, beta: Floats) -> tuple[Floats, Any]:
        x = pixels(x)
        tables, y = empty((self._batch, lib.BN_ROWS, self._channels)), empty(x.shape)
        inputs = floats(x), vector(gamma), vector(beta)
        check(lib.groupnorm_forward(self._plan, self._batch, *inputs, floats(tables), floats(y)))
        return logical(y), (tables, x)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        tables, x = saved
        dx, dgamma, dbeta = empty(x.shape) if wanted[0] else None, empty((self._channels,)), empty((self._channels,))
        arrays = copied(tables), x, pixels(dy), dx, dgamma, dbeta
        check(lib.groupnorm_backward(self._plan, self._batch, *map(floats, arrays)))
        return None if dx is None else logical(dx), dgamma, dbeta


class Resize(NativeKernel[specs.Resize]):
    def __init__(self, spec: specs.Resize, device: Device) -> None:
        super().__init__(spec, device)
        self._tables: list[Any] = []  # a struct does not keep alive what it points to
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
    y = empty_pixels((*x.shape[:2], rows.output, cols.output))
    check(lib.resize_images(*x.shape[:2], rows, cols, floats(pixels(x)), floats(y)))
    return logical(y)
