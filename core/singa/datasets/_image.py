"""Decoding, cropping and normalising image files. An image is called deep if it has more than 8 bits a channel."""

import copy
import io
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign, _optional
from singa._blame import warn
from singa.datasets._pixels import BYTE_WHITE, DEEP_WHITE, PixelFormat
from singa.errors import ArgumentError, FormatError
from singa.formats.internal import PathLike, open_to_read

# Pillow reads more formats, but for some of them it starts other programs.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_MOST_STRETCH = 4 / 3
_LARGEST_SIDE = 2**14
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

Picture: TypeAlias = Any
"""The path of an image file, its bytes, or a Pillow image."""

DRAWS = 5
"""The random numbers of one augmentation: the crop's area, stretch, left and top, and the flip."""


@dataclass(frozen=True)
class ImageTransform:
    """How an image becomes an array ``(channels, height, width)``.

    The image is turned upright by its EXIF tag, laid on white if it is transparent, and made RGB, or grey for one
    channel. A crop of it is scaled to `size`, a number or ``(height, width)``, and becomes ``(x / 255 - mean) / std``.
    `mean` and `std` have one entry, or one for each channel. Their defaults are ImageNet's for RGB, and 0 and 1 for
    grey.

    Grey images of more than 8 bits keep their levels, and are divided by `white` instead of 255. Its default is 65535
    for integers, 4095 for a 12-bit TIFF, and for floats as in `Arrays`.

    Crops are measured against the largest box of the output's aspect ratio that fits the image. Outside training, the
    crop is centred, and its sides are `center_crop` times that box's. In training, with `random_crop`, it lies
    anywhere, has from `smallest_crop` to 1 times that box's area, and is stretched by up to 4/3. With `flip`, half of
    the training images are mirrored.

    >>> from PIL import Image
    >>> batch = ImageTransform(2, mean=[0.5], std=[0.5]).load([Image.new("RGB", (40, 30), "red")])
    >>> batch.shape, batch[0, :, 0, 0].tolist()
    ((1, 3, 2, 2), [1.0, -1.0, -1.0])
    """

    size: int | Sequence[int] = 224
    _: KW_ONLY
    channels: int = 3
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    center_crop: float = 0.875
    random_crop: bool = True
    smallest_crop: float = 0.35
    flip: bool = True
    white: float | None = None

    _pixels = PixelFormat()
    _stated_draft = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "_pixels", PixelFormat(self.white))
        for side in _checks.pair("size", self.size):
            _checks.integer("size", side, 1, _LARGEST_SIDE)
        if _checks.integer("channels", self.channels) not in (1, 3):
            raise ArgumentError(f"channels must be 1 or 3, got {self.channels}.")
        for name, above in ("mean", -math.inf), ("std", 0):
            numbers = getattr(self, name)
            if numbers is not None and (
                not isinstance(numbers, list | tuple) or len(numbers) not in (1, self.channels)
            ):
                raise ArgumentError(f"{name} must be a list of one number, or one for each channel, got {numbers!r}.")
            for number in numbers or ():
                _checks.real(name, number, above=above)
        for name in "center_crop", "smallest_crop":
            _checks.real(name, getattr(self, name), high=1, above=0)
        for name in "random_crop", "flip":
            _checks.boolean(name, getattr(self, name))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one input: ``(channels, height, width)``."""
        return self.channels, *_checks.pair("size", self.size)

    def load(self, paths: Sequence[Picture]) -> NDArray[np.float32]:
        """Image files, their bytes or Pillow images as one batch, without augmentation."""
        return self._load(paths, None)

    def _load(self, paths: Sequence[Picture], draws: NDArray[np.float64] | None) -> NDArray[np.float32]:
        channels, height, width = self.shape
        subtract, divide = (np.tile(each, width).astype(np.float32) for each in normalization_of(self))
        batch = np.empty((len(paths), height, width * channels), np.float32)
        for place, path in enumerate(paths):
            batch[place] = self._cropped(path, None if draws is None else draws[place].tolist()).reshape(height, -1)
        batch -= subtract
        batch /= divide
        return batch.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)

    def _for_each_channel(self, name: str) -> NDArray[np.float64]:
        usual = _IMAGENET if self.channels == 3 else {"mean": (0.0,), "std": (1.0,)}
        return np.resize(np.array(getattr(self, name) or usual[name], np.float64), self.channels)

    def _cropped(self, path: Picture, draws: list[float] | None) -> NDArray[Any]:
        """The resized crop, with levels from 0 to 255 and the channels last."""
        channels, height, width = self.shape
        pillow = _pillow()
        with opened(path) as image:
            if image is not path:  # `draft` would change a Pillow image that belongs to the caller
                _warn_of_deep_colour(image)
                image.draft(None, (jpeg_draft_of(self),) * 2)
            image.load()
            if deep := _is_deep(image):
                plain = pillow.fromarray(BYTE_WHITE * _levels(image, self._pixels))
            else:
                plain = _opaque(image).convert("RGB" if channels == 3 else "L")
            if turn := _turn_of(image):
                plain = plain.transpose(pillow.Transpose[turn])
            box = self._crop(plain.width, plain.height, draws if self.random_crop else None)
            pixels = np.asarray(plain.resize((width, height), pillow.Resampling.BILINEAR, box))
        if deep:
            pixels = np.repeat(pixels[..., None], channels, axis=2)
        return pixels[:, ::-1] if self.flip and draws and draws[4] < 0.5 else pixels

    def _crop(self, full_width: int, full_height: int, draws: list[float] | None) -> tuple[float, ...]:
        """The box ``(left, top, right, bottom)``: a random one with `draws`, and otherwise the centred one."""
        _, height, width = self.shape
        scale, stretch, across, down = min(full_width / width, full_height / height), 1.0, 0.5, 0.5
        if draws:
            scale *= math.sqrt(self.smallest_crop + (1 - self.smallest_crop) * draws[0])
            stretch, across, down = _MOST_STRETCH ** (draws[1] - 0.5), draws[2], draws[3]
        else:
            scale *= self.center_crop
        wide, high = min(width * scale * stretch, full_width), min(height * scale / stretch, full_height)
        left, top = across * (full_width - wide), down * (full_height - high)
        return left, top, min(left + wide, full_width), min(top + high, full_height)


def normalization_of(transform: ImageTransform) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """``(subtract, divide)`` for each channel, such that the input is ``(level - subtract) / divide``."""
    return 255 * transform._for_each_channel("mean"), 255 * transform._for_each_channel("std")


def jpeg_draft_of(transform: ImageTransform) -> int:
    """The shortest side at which a JPEG may be decoded for the smallest crop. A reduced size decodes much faster."""
    share = min(math.sqrt(transform.smallest_crop), transform.center_crop)
    return transform._stated_draft or math.ceil(max(transform.shape[1:]) * _MOST_STRETCH / share)


def with_jpeg_draft(transform: ImageTransform, side: int) -> ImageTransform:
    """A copy of `transform` with the JPEG draft size that an exported model's metadata states."""
    stated = copy.copy(transform)
    object.__setattr__(stated, "_stated_draft", _checks.integer("jpeg_draft", side))
    return stated


def with_pixels(transform: ImageTransform, pixels: PixelFormat) -> ImageTransform:
    """A copy of `transform` that scales deep images by `pixels`."""
    result = copy.copy(transform)
    object.__setattr__(result, "_pixels", pixels)
    return result


def fitted_to(transform: ImageTransform, paths: Sequence[PathLike]) -> ImageTransform:
    """A copy of `transform` whose scale for deep images is taken from `paths`, a sample of the training set."""
    found: dict[str, list[NDArray[Any]]] = {}
    for path in paths:
        with suppress(FormatError, OSError), opened(path) as image:  # a bad file is reported when it is loaded
            if _is_deep(image) and _integer_white(image) == DEEP_WHITE:
                values = np.asarray(image).ravel()
                found.setdefault(values.dtype.name, []).append(values[:: values.size // 2**16 + 1].copy())
    pixels = transform._pixels
    for values_of_one_type in found.values():
        pixels = pixels.with_scale_of(np.concatenate(values_of_one_type))
    return with_pixels(transform, pixels)


@contextmanager
def opened(path: Picture) -> Iterator[Any]:
    """Open an image and read its header. Any error in the block becomes a `FormatError` that names the image."""
    pillow = _pillow()
    pillow.init()
    if _foreign.is_instance(path, "PIL.Image", "Image"):
        yield path
        return
    in_memory = is_content(path)
    with io.BytesIO(path) if in_memory else open_to_read(path) as file:
        try:
            with pillow.open(file, formats=[name for name in _FORMATS if name in pillow.OPEN]) as image:
                yield image
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds
            unknown = isinstance(error, pillow.UnidentifiedImageError)
            cause = f"it is none of {', '.join(_FORMATS)}" if unknown else str(error) or type(error).__name__
            name = f"of {len(path)} bytes" if in_memory else path
            raise FormatError(f"Cannot read the image {name}: {cause.rstrip('.')}.") from error


def is_content(given: object) -> bool:
    """Whether `given` is the content of a file. Bytes that name an existing file count as a path."""
    return isinstance(given, bytearray | memoryview) or (isinstance(given, bytes) and not os.path.exists(given))


def _turn_of(image: Any) -> str | None:
    """The transposition that sets a loaded image upright, or None.

    Pillow's `exif_transpose` is not used because it rewrites all tags, and so fails on any malformed one.
    """
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION))
    except (SyntaxError, ValueError, struct.error):  # viewers show such an image as it is stored
        return None


def _is_deep(image: Any) -> bool:
    return bool(image.mode.startswith("I") or image.mode == "F")


def _integer_white(image: Any) -> int:
    return 4095 if getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE) == (12,) else DEEP_WHITE


def _levels(image: Any, pixels: PixelFormat) -> NDArray[np.float32]:
    levels: NDArray[np.float32] = pixels.scaled(np.asarray(image)[None], _integer_white(image))[0]
    if not np.isfinite(levels).all():
        warn("An image has NaN or infinity. Such pixels are made black, or white for +inf.")
    return np.nan_to_num(levels, posinf=1, neginf=0)


def _warn_of_deep_colour(image: Any) -> None:
    """Call this before the image is loaded: only until then do its tiles tell the stored depth."""
    if not _is_deep(image) and any(re.search(r"(RGB|RGBA|LA|CMYK);16[BLN]", str(tile[3])) for tile in image.tile):
        warn("Pillow reads only the upper 8 bits of a 16-bit colour image. Use an .npz file.")


def _opaque(image: Any) -> Any:
    pillow = _pillow()
    if image.mode in ("RGBA", "LA", "PA") or image.palette is not None or "transparency" in image.info:
        return pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _pillow() -> Any:
    return _optional.require("PIL.Image", package="Pillow", purpose="Reading images")
