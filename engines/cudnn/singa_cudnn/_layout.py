"""Images that stay channels-last between this engine's kernels, the layout in which tensor cores are fastest.

Other code never sees that layout: such an array becomes row-major as soon as its buffer is asked for. Here `pixels`
is an image batch stored channels-last, and `planes` is one stored row-major.
"""

import functools
import math
import threading
from dataclasses import replace
from typing import Any, ClassVar

from singa.engine import Array, DeviceArray, Kernel, specs
from singa_gpukit import GpuDevice, parts

_conversion_lock = threading.Lock()


class ChannelsLast(DeviceArray):
    """Images ``(N, C, H, W)``, held as `pixels`: a matrix with a row for each pixel, and a column for each channel."""

    __slots__ = ("_planes", "pixels")

    def __init__(self, pixels: DeviceArray, shape: specs.Shape) -> None:
        self.device, self.shape, self.dtype = pixels.device, shape, pixels.dtype
        self.pixels: DeviceArray | None = pixels

    @property
    def buffer(self) -> Any:
        return self._row_major().buffer

    def reshape(self, shape: specs.Shape) -> DeviceArray:
        return self._row_major().reshape(shape)

    def _row_major(self) -> DeviceArray:
        with _conversion_lock:
            if self.pixels is not None:
                batch, channels, *image = self.shape
                self._planes: DeviceArray = _transposed(self.pixels, batch, math.prod(image), channels)
                self.pixels = None  # the buffer may be written to, so it has to be the only copy
        return self._planes


def pixels_shape(shape: specs.Shape) -> specs.Shape:
    return math.prod(shape) // shape[1], shape[1]


def held_pixels(array: Array) -> Array | None:
    """The matrix of pixels if `array` is stored channels-last, and otherwise None."""
    return array.pixels if type(array) is ChannelsLast else None


def pixels_of(images: Array) -> Array:
    """`images` as a matrix of pixels. They are transposed unless they are stored that way."""
    if (pixels := held_pixels(images)) is not None:
        return pixels
    shape = images.shape
    return _transposed(images, shape[0], shape[1], math.prod(shape[2:])).reshape(pixels_shape(shape))


def _transposed(matrices: Array, count: int, rows: int, columns: int) -> Array:
    """Transpose each of `count` matrices."""
    if rows == 1 or columns == 1:
        return matrices
    return _transposition(matrices.device, (count, rows, columns)).forward(matrices)[0]


@functools.lru_cache(maxsize=1024)
def _transposition(device: GpuDevice, shape: specs.Shape) -> Kernel[Any]:
    return parts.Transpose(specs.Transpose(shape, (0, 2, 1)), device)


class EitherLayout(Kernel[Any]):
    """A kernel that treats all pixels alike. If an argument is channels-last, it runs on the matrix of pixels."""

    for_planes: ClassVar[type[Kernel[Any]]]
    for_pixels: ClassVar[type[Kernel[Any]]]

    def __init__(self, spec: Any, device: GpuDevice) -> None:
        super().__init__(spec, device)
        self._on_planes = self.for_planes(spec, device)
        self.recorder = self._on_planes.recorder
        if self._on_planes.forward_into:
            self.forward_into = self._forward

    @classmethod
    def declines(cls, spec: Any) -> str | None:
        return cls.for_planes.declines(spec)

    @functools.cached_property
    def _on_pixels(self) -> Kernel[Any]:
        return self.for_pixels(_for_pixels(self.spec), self.device)

    def forward(self, *arguments: Array) -> tuple[Array, Any]:
        return self._forward(None, *arguments)

    def _forward(self, targets: list[Array] | None, *arguments: Array) -> tuple[Array, Any]:
        shape, kernel = arguments[0].shape, self._on_planes
        if is_channels_last := len(shape) == 4 and any(held_pixels(each) for each in arguments):
            kernel = self._on_pixels
            arguments = tuple(pixels_of(each) if each.shape == shape else each for each in arguments)
        if targets is None:
            y, saved = kernel.forward(*arguments)
        else:
            assert kernel.forward_into
            y, saved = kernel.forward_into(targets, *arguments)
        return (ChannelsLast(y, shape), (saved, shape)) if is_channels_last else (y, (saved, None))

    def backward(self, kept: tuple[Any, specs.Shape | None], dy: Array, wanted: tuple[bool, ...]) -> tuple[Array, ...]:
        saved, shape = kept
        if shape is None:
            return self._on_planes.backward(saved, dy, wanted)
        gradients = self._on_pixels.backward(saved, pixels_of(dy), wanted)
        # An array that is the gradient of several arguments is wrapped once, so that it is transposed at most once.
        images = {each: ChannelsLast(each, shape) for each in gradients if each is not None and len(each.shape) == 2}
        return tuple(images.get(each, each) for each in gradients)


def _for_pixels(spec: Any) -> Any:
    if isinstance(spec, specs.Fused):
        return replace(spec, members=tuple(map(_for_pixels, spec.members)))
    return replace(spec, shape=pixels_shape(spec.shape))
