"""Element-wise layers. Each works in the memory layout of its input."""

from typing import Any

from singa.engine import Device, Draw, specs
from singacpp._kernel import FusedKernel, Gradients, NativeKernel, Wanted
from singacpp._layout import Floats, contiguous, empty, from_contiguous, is_channels_last, row_major
from singacpp._native import check, floats, lib

_MODES = {"relu": lib.ACTIVATION_RELU, "sigmoid": lib.ACTIVATION_SIGMOID, "tanh": lib.ACTIVATION_TANH}


class Activation(NativeKernel[specs.Activation]):
    def __init__(self, spec: specs.Activation, device: Device) -> None:
        super().__init__(spec, device)
        self._function = _MODES[spec.mode], spec.negative_slope

    def forward(self, x: Floats) -> tuple[Floats, Any]:
        channels_last = is_channels_last(x)
        x = contiguous(x, channels_last)
        y = empty(x.shape)
        check(lib.activation_forward(*self._function, x.size, floats(x), floats(y)))
        return from_contiguous(y, channels_last), (y, channels_last)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> tuple[Floats]:
        y, channels_last = saved
        dx = empty(y.shape)
        dy = contiguous(dy, channels_last)
        check(lib.activation_backward(*self._function, y.size, floats(y), floats(dy), floats(dx)))
        return (from_contiguous(dx, channels_last),)


class GELU(NativeKernel[specs.GELU]):
    def forward(self, x: Floats) -> tuple[Floats, Any]:
        channels_last = is_channels_last(x)
        x = contiguous(x, channels_last)
        y = empty(x.shape)
        check(lib.gelu_forward(self.spec.tanh, x.size, floats(x), floats(y), floats(None)))
        return from_contiguous(y, channels_last), (x, channels_last)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> tuple[Floats]:
        x, channels_last = saved
        dx = empty(x.shape)
        check(lib.gelu_backward(self.spec.tanh, x.size, floats(x), floats(contiguous(dy, channels_last)), floats(dx)))
        return (from_contiguous(dx, channels_last),)


def sum_terms(terms: tuple[Floats, ...], relu: specs.Activation | None = None) -> tuple[Floats, bool]:
    """Return the sum of two or more arrays, laid out as by `contiguous`, and whether it is channels-last."""
    channels_last = any(map(is_channels_last, terms))
    arrays = [contiguous(term, channels_last) for term in terms]
    pointers = [floats(array) for array in arrays]
    y = empty(arrays[0].shape)
    function = (lib.ACTIVATION_RELU, relu.negative_slope) if relu else (lib.ACTIVATION_NONE, 0)
    check(lib.merge_forward(*function, y.size, len(pointers), pointers, floats(y)))
    return y, channels_last


class Merge(NativeKernel[specs.Merge]):
    def forward(self, *terms: Floats) -> tuple[Floats, None]:
        return from_contiguous(*sum_terms(terms)), None

    def backward(self, saved: None, dy: Floats, wanted: Wanted) -> Gradients:
        return (dy,) * self.spec.count


class MergeReLU(FusedKernel):
    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._relu = Activation(self.member(specs.Activation), device)

    def forward(self, *terms: Floats) -> tuple[Floats, Any]:
        saved = sum_terms(terms, self._relu.spec)
        return from_contiguous(*saved), saved

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        return self._relu.backward(saved, dy, wanted) * self.spec.arity


class PReLU(NativeKernel[specs.PReLU]):
    def __init__(self, spec: specs.PReLU, device: Device) -> None:
        super().__init__(spec, device)
        rank = len(spec.shape)
        self._channels_to_end = (0, *range(2, rank), 1) if rank > 1 else (0,)

    def forward(self, x: Floats, slope: Floats) -> tuple[Floats, Any]:
        # C needs the channels last, unless they all share one slope.
        keeps_layout = self.spec.slopes == 1 and not is_channels_last(x)
        axes = tuple(range(x.ndim)) if keeps_layout else self._channels_to_end
        x, slope = row_major(x.transpose(axes)), row_major(slope)
        y = empty(x.shape)
        check(lib.prelu_forward(x.size, slope.size, floats(x), floats(slope), floats(y)))
        return _untransposed(y, axes), (x, slope, axes)

    def backward(self, saved: Any, dy: Floats, wanted: Wanted) -> Gradients:
        x, slope, axes = saved
        dy, dx, dslope = row_major(dy.transpose(axes)), empty(x.shape), empty(slope.shape)
        check(lib.prelu_backward(x.size, slope.size, *map(floats, (x, slope, dy, dx, dslope))))
        return _untransposed(dx, axes), dslope


def _untransposed(array: Floats, axes: tuple[int, ...]) -> Floats:
    return array.transpose([axes.index(axis) for axis in range(len(axes))])


def threshold_and_scale(spec: specs.Dropout) -> tuple[int, float]:
    """Return the fields ``threshold`` and ``scale`` of a ``dropout_mask``."""
    return (spec.threshold, 1 / (1 - spec.rate)) if spec.rate < 1 else (0, 0)


class Dropout(NativeKernel[specs.Dropout]):
    def __init__(self, spec: specs.Dropout, device: Device) -> None:
        super().__init__(spec, device)
        self._mask = threshold_and_scale(spec)

    def forward(self, x: Floats, draw: Draw, addend: Floats | None = None) -> tuple[Floats, Draw]:
        channels_last = is_channels_last(x)
        sizes = (x.shape[0], x.shape[2] * x.shape[3], x.shape[1]) if channels_last else (x.size, 1, 1)
        x, addend = contiguous(x, channels_last), None if addend is None else contiguous(addend, channels_last)
        y = empty(x.shape)
        check(lib.dropout((draw, *self._mask), *sizes, floats(x), floats(addend), floats(y)))
        return from_contiguous(y, channels_last), draw

    def backward(self, draw: Draw, dy: Floats, wanted: Wanted) -> Gradients:
        return (self.forward(dy, draw)[0],)


class DropoutMerge(FusedKernel):
    def __init__(self, spec: specs.Fused, device: Device) -> None:
        super().__init__(spec, device)
        self._dropout = Dropout(self.member(specs.Dropout), device)

    @classmethod
    def declines(cls, spec: specs.Fused) -> str | None:
        return "only a sum of two terms is fused" if spec.members[-1].arity > 2 else super().declines(spec)

    def forward(self, x: Floats, draw: Draw, other: Floats) -> tuple[Floats, Draw]:
        return self._dropout.forward(x, draw, other)

    def backward(self, draw: Draw, dy: Floats, wanted: Wanted) -> Gradients:
        return self._dropout.forward(dy, draw)[0] if wanted[0] else None, None, dy
