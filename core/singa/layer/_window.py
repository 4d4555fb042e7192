"""What convolution and pooling share: a window that slides over images, or over signals seen as images of one row."""

from collections.abc import Sequence
from typing import Any, ClassVar

from singa import _checks
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ShapeError
from singa.layer import _shapes
from singa.layer._kernel_layer import KernelLayer
from singa.layer._shapes import SampleShape


class ImageLayer(KernelLayer):
    """A layer for images in either `data_format`. A one-dimensional layer sees its signals as images of one row."""

    _one_dimensional = False
    _keywords: ClassVar = {"in_shape": "in_shapes"}

    def _as_image(self, sample: SampleShape) -> Shape:
        """The sample as ``(C, H, W)``."""
        if self._one_dimensional:
            form = "(L,) or (L, C)" if self._channels_last else "(L,) or (C, L)"
            _shapes.require_rank(self.name, sample, (1, 2), form)
        else:
            form = "(H, W, C)" if self._channels_last else "(C, H, W)"
            hint = ", with C = 1 for grey images" if len(sample) == 2 else ""
            _shapes.require_rank(self.name, sample, (3,), form + hint)
        view = self._view_shape((1, *sample))
        return (view[3], *view[1:3]) if self._channels_last else view[1:]

    def _from_image(self, image: Shape) -> SampleShape:
        """The reverse of `_as_image`."""
        channels, *sizes = image
        sizes = sizes[1:] if self._one_dimensional else sizes
        return (*sizes, channels) if self._channels_last else (channels, *sizes)

    def _view_shape(self, shape: Shape) -> Shape:
        if not self._one_dimensional:
            return shape
        if self._channels_last:
            return shape[0], 1, shape[1], shape[2] if len(shape) == 3 else 1
        return shape[0], shape[1] if len(shape) == 3 else 1, 1, shape[-1]

    def _batch_shapes(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        if self._one_dimensional and len(self._in_shapes[0]) == 1 and given[0][1:-1] in ((1,), (1, 1)):
            given = [(given[0][0], given[0][-1])]  # SINGA programs pass signals as (N, 1, 1, L)
        return super()._batch_shapes(given, has_lengths)


class WindowLayer(ImageLayer):
    def _set_window(self, kernel: Any, stride: Any, border_mode: str, pad: Any, dilation: Any = 1) -> None:
        self.kernel, self.stride, self.border_mode, self.pad = kernel, stride, border_mode, pad
        self._kernel_size, self._stride = self._per_axis("kernel", kernel), self._per_axis("stride", stride)
        self._dilation = self._per_axis("dilation", dilation)
        if pad is not None:
            self._pad = self._per_axis("pad", pad, low=0)
        elif _checks.choice(f"{self.name}: border_mode", border_mode, ("same", "valid")) == "valid":
            self._pad = (0, 0)
        else:
            self._pad = self._same_padding(0), self._same_padding(1)

    def _per_axis(self, what: str, value: Any, low: int = 1) -> tuple[int, int]:
        """``(height, width)``. A one-dimensional window gets the neutral value `low` for its height."""
        if self._one_dimensional:
            return low, _checks.integer(f"{self.name}: {what}", value, low)
        return _checks.pair(f"{self.name}: {what}", value, low)

    def _same_padding(self, axis: int) -> int:
        size = self._kernel_size[axis]
        if size % 2:
            return size // 2 * self._dilation[axis]
        if size != self._stride[axis]:
            raise ArgumentError(
                f"{self.name}: border_mode 'same' needs an odd kernel, or one equal to the stride; got kernel "
                f"{self.kernel} and stride {self.stride}. Give pad=, or border_mode='valid'."
            )
        return 0

    def _write_window_to(self, conf: Any) -> None:
        conf.kernel_h, conf.kernel_w = self._kernel_size
        conf.stride_h, conf.stride_w = self._stride
        conf.pad_h, conf.pad_w = self._pad

    def _require_window_fits(self, image: Shape, size: tuple[int, int], pad: tuple[int, int]) -> None:
        for length, k, p, d in zip(image[1:], size, pad, self._dilation, strict=True):
            padded = _checks.integer(f"{self.name}: the padded size", length + 2 * p)
            if d * (k - 1) >= padded:
                raise ShapeError(
                    f"{self.name}: its window spans {d * (k - 1) + 1} cells, but the input has only {length}, "
                    f"and {p} of padding on each side."
                )
