"""Layers that give images another size, and have no parameters."""

from __future__ import annotations

from typing import Any

from singa import _checks
from singa.attr import ExtraLayerAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError
from singa.layer._shapes import SampleShape
from singa.layer._window import ImageLayer
from singa.ops.internal import checked_resizing


class _Resizing(ImageLayer):
    def spec(self, shape: Shape, training: bool) -> specs.Resize | specs.Pooling:
        raise NotImplementedError

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        return self._from_image(self.spec((1, *self._as_image(sample)), False).output_shape[1:])


class Upsample(_Resizing):
    """Images at `scale` times their size, by default 2, or else at a fixed `size`. Both are an int or a pair.

    Where an axis of n cells becomes one of m, the `mode` 'nearest' gives ``y[i] = x[⌊i·n/m⌋]``. 'bilinear' interpolates
    linearly at the position ``(i + ½)·n/m - ½``, or with `align_corners` at ``i·(n - 1)/(m - 1)``.

    >>> Upsample("up", 2, "bilinear", input_sample_shape=(8, 5, 7)).get_output_sample_shape()
    (8, 10, 14)
    """

    _kind = "resize"

    def __init__(
        self,
        name: str,
        scale: int | tuple[int, int] | None = None,
        mode: str = "nearest",
        *,
        size: int | tuple[int, int] | None = None,
        align_corners: bool = False,
        data_format: str = "NCHW",
        input_sample_shape: Any = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        if scale is not None and size is not None:
            raise ArgumentError(f"{name}: give either scale or size, got {scale} and {size}.")
        self._scale = _checks.pair(f"{name}: scale", 2 if scale is None else scale)
        self._target = None if size is None else _checks.pair(f"{name}: size", size)
        self._mode, self._align_corners = checked_resizing(name, mode, align_corners, ("nearest", "bilinear"))
        self._set_data_format(data_format)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Resize:
        scaled = shape[2] * self._scale[0], shape[3] * self._scale[1]
        size = self._target or _checks.pair(f"{self.name}: the output's size", scaled)
        return specs.Resize(shape, size, self._mode, self._align_corners, is_multiple=self._target is None)


class AdaptiveAvgPooling2D(_Resizing):
    """Average pooling from images of any size to a fixed `size`, an int or ``(height, width)``.

    Where an axis of n cells becomes one of m, ``y[i] = mean x[⌊i·n/m⌋ : ⌈(i + 1)·n/m⌉]``.
    """

    _kind = "adaptivepooling"

    def __init__(
        self,
        name: str,
        size: int | tuple[int, int] = 1,
        *,
        data_format: str = "NCHW",
        input_sample_shape: Any = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._target = _checks.pair(f"{name}: size", size)
        self._set_data_format(data_format)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Resize | specs.Pooling:
        if self._target == (1, 1):  # global average pooling, which every ONNX runtime has an operator for
            return specs.Pooling(shape, "average", (shape[2], shape[3]), (1, 1))
        return specs.Resize(shape, self._target, "area")
