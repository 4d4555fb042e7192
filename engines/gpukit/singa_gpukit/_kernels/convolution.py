"""Convolution: an implicit matrix product in all three passes, or direct loops where a group has few channels."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from singa.engine import Array, specs
from singa_gpukit._device import GpuDevice
from singa_gpukit._kernels.base import Arrays, GpuKernel, Result, Wanted, each, zeros
from singa_gpukit._kernels.sweep import by_channel
from singa_gpukit._kernels.window import window_fields, window_sizes
from singa_gpukit._launching import ceil_div, divisors, upload_plan
from singa_gpukit._product import Axis, Form, Product

_NARROW = 4  # direct loops beat tiles if a group has at most this many channels and filters


class ConvolutionPasses(ABC):
    """The three products of a convolution."""

    @abstractmethod
    def forward(self, x: Array, weight: Array, bias: Array | None, slope: float, y: Array) -> None:
        """Fill `y`, with the bias added and a relu of that `slope` applied."""

    @abstractmethod
    def input_gradient(self, weight: Array, dy: Array) -> Array:
        """Return the gradient of x, as a new array."""

    @abstractmethod
    def weight_gradient(self, x: Array, dy: Array) -> Array:
        """Return the gradient of the weight, as a new array."""


class Convolution(GpuKernel[specs.Convolution]):
    """A convolution, alone or with a relu. A subclass may replace `passes` with its own."""

    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        op = self.op
        narrow = op.groups > 1 and max(op.shape[1], op.filters) <= _NARROW * op.groups
        self.passes: ConvolutionPasses = _Direct(op, device) if narrow else _Implicit(op, device)
        self._output_shape = op.output_shape

    @classmethod
    def sizes(cls, op: specs.Convolution) -> Iterable[int]:
        return math.prod(op.weight_shape), *window_sizes(op, op.dilation)

    def forward(self, x: Array, weight: Array, bias: Array | None) -> Result:
        y = self.device.empty(self._output_shape)
        self.passes.forward(x, weight, bias, self.slope, y)
        return y, (x, weight, self.rectified_output(y))

    def backward(self, saved: Arrays, dy: Array, wanted: Wanted) -> Arrays:
        x, weight, y = saved
        dy = self.rectified_gradient(y, dy)
        return (
            self.passes.input_gradient(weight, dy) if wanted[0] else None,
            self.passes.weight_gradient(x, dy) if wanted[1] else None,
            by_channel(self.device, dy.shape).sum(dy) if self.op.bias and wanted[2] else None,
        )


class _Phase(NamedTuple):
    """The input cells along one axis that lie a stride apart, and so meet the same taps of the filter."""

    first_cell: int
    cells: int
    first_tap: int
    taps: int
    tap_step: int
    first_window: int
    """The window whose first tap is on the first cell. Each later cell adds 1, and each later tap `window_step`."""
    window_step: int


def _phases(size: int, kernel: int, stride: int, pad: int, dilation: int) -> Iterator[_Phase]:
    tap_step = stride // math.gcd(stride, dilation)
    for tap in range(min(tap_step, kernel)):
        windows_back, cell = divmod(tap * dilation - pad, stride)
        if cell < size:
            cells, taps = ceil_div(size - cell, stride), ceil_div(kernel - tap, tap_step)
            yield _Phase(cell, cells, tap, taps, tap_step, -windows_back, -tap_step * dilation // stride)


class _Implicit(ConvolutionPasses):
    """Each pass is a batch of products, one for each group. A pass is planned on first use."""

    def __init__(self, op: specs.Convolution, device: GpuDevice) -> None:
        self._op, self._device = op, device
        samples, channels, height, width = op.shape
        out_height, out_width = op.output_shape[2:]
        (stride_y, stride_x), (pad_y, pad_x), (dilation_y, dilation_x) = op.stride, op.pad, op.dilation

        self._channels, self._filters = channels // op.groups, op.filters // op.groups
        self._plane, self._out_plane, self._fan_in = height * width, out_height * out_width, op.weight_shape[1]
        self._x_group, self._y_group = self._channels * self._plane, self._filters * self._out_plane
        self._weight_group = self._filters * self._fan_in
        # The two axes of the im2col matrix, which is never stored, and what each adds to an offset in x.
        self._pixels = Axis(
            (samples, out_height, out_width),
            b=Form(channels * self._plane, stride_y * width, stride_x, start=-pad_y * width - pad_x),
            y=Form(middle=stride_y, start=-pad_y),
            x=Form(inner=stride_x, start=-pad_x),
        )
        self._taps = Axis(
            (self._channels, *op.kernel),
            b=Form(self._plane, dilation_y * width, dilation_x),
            y=Form(middle=dilation_y),
            x=Form(inner=dilation_x),
        )
        self._pixel_in_y = Form(op.filters * self._out_plane, out_width, 1)
        self._tap_in_weight = Form(math.prod(op.kernel), op.kernel[1], 1)

    def forward(self, x: Array, weight: Array, bias: Array | None, slope: float, y: Array) -> None:
        self._forward(weight, x, y, bias=bias, slope=slope)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        dweight = self._device.empty(self._op.weight_shape)
        self._weight_gradient(dy, x, dweight)
        return dweight

    def input_gradient(self, weight: Array, dy: Array) -> Array:
        products, cover_all = self._input_gradient
        dx = self._device.empty(self._op.shape) if cover_all else zeros(self._device, self._op.shape)
        for product in products:
            product(weight, dy, dx)
        return dx

    @cached_property
    def _forward(self) -> Product:
        return self._product(
            rows=Axis((1, 1, self._filters), a=Form(inner=self._fan_in), c=Form(inner=self._out_plane)),
            columns=self._pixels._replace(c=self._pixel_in_y),
            depth=self._taps._replace(a=self._tap_in_weight),
            b_along_depth=False,
            image=self._op.shape[2:],
            batch_strides=(self._weight_group, self._x_group, self._y_group),
        )

    @cached_property
    def _weight_gradient(self) -> Product:
        return self._product(
            rows=Axis((1, 1, self._filters), a=Form(inner=self._out_plane), c=Form(inner=self._fan_in)),
            columns=self._taps._replace(c=self._tap_in_weight),
            depth=self._pixels._replace(a=self._pixel_in_y),
            b_along_depth=True,
            image=self._op.shape[2:],
            batch_strides=(self._y_group, self._x_group, self._weight_group),
        )

    @cached_property
    def _input_gradient(self) -> tuple[list[Product], bool]:
        """The products, and whether they write every cell of dx.

        There is one for each pair of a vertical and a horizontal phase, so that a stride wastes no work.
        """
        op = self._op
        axes = zip(op.shape[2:], op.kernel, op.stride, op.pad, op.dilation, strict=True)
        pairs = list(itertools.product(*(_phases(*axis) for axis in axes)))
        reached = sum(down.cells * along.cells for down, along in pairs)
        return [self._phase_product(down, along) for down, along in pairs], reached == self._plane

    def _phase_product(self, down: _Phase, along: _Phase) -> Product:
        op = self._op
        samples, channels, _, width = op.shape
        out_width, kernel_width = op.output_shape[3], op.kernel[1]
        first_cell = down.first_cell * width + along.first_cell
        first_tap = down.first_tap * kernel_width + along.first_tap
        return self._product(
            rows=Axis((1, 1, self._channels), a=Form(inner=math.prod(op.kernel)), c=Form(inner=self._plane)),
            columns=Axis(
                (samples, down.cells, along.cells),
                b=self._pixel_in_y._replace(start=down.first_window * out_width + along.first_window),
                c=Form(channels * self._plane, op.stride[0] * width, op.stride[1], start=first_cell),
                y=Form(middle=1, start=down.first_window),
                x=Form(inner=1, start=along.first_window),
            ),
            depth=Axis(
                (self._filters, down.taps, along.taps),
                a=Form(self._fan_in, down.tap_step * kernel_width, along.tap_step, start=first_tap),
                b=Form(self._out_plane, down.window_step * out_width, along.window_step),
                y=Form(middle=down.window_step),
                x=Form(inner=along.window_step),
            ),
            b_along_depth=False,
            image=op.output_shape[2:],
            batch_strides=(self._weight_group, self._y_group, self._x_group),
        )

    def _product(self, **arguments: Any) -> Product:
        return Product(self._device, a_along_depth=True, batch=self._op.groups, **arguments)


class _Direct(ConvolutionPasses):
    """The kernels of depthwise.cl."""

    def __init__(self, op: specs.Convolution, device: GpuDevice) -> None:
        self._op, self._device = op, device
        counts = op.groups, op.shape[1] // op.groups, op.filters // op.groups
        self._plan = upload_plan(device, *window_fields(op, op.dilation), *divisors(*counts))

    def forward(self, x: Array, weight: Array, bias: Array | None, slope: float, y: Array) -> None:
        each(self._device, "depthwise.convolve", y.size, self._plan, x, weight, bias, y, y.size, slope)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        sweep = by_channel(self._device, dy.shape, packed=False)
        partials = sweep.partials(self._op.weight_shape[1])
        sweep("depthwise.weight_gradient", self._plan, dy, x, partials)
        return sweep.total(partials).reshape(self._op.weight_shape)

    def input_gradient(self, weight: Array, dy: Array) -> Array:
        dx = self._device.empty(self._op.shape)
        each(self._device, "depthwise.input_gradient", dx.size, self._plan, dy, weight, dx, dx.size)
        return dx
