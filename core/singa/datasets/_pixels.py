"""The scale and the layout of stored images. They are fitted once, to the training set, and saved with the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from singa import _checks
from singa._blame import warn
from singa.errors import ArgumentTypeError, ShapeError

BYTE_WHITE, DEEP_WHITE = 255, 65535

_USUAL_CHANNELS = 1, 3, 4
_TWELVE_BIT_WHITE = 4095
_MOST_VALUES_SAMPLED = 2**22
_SET_WHITE = "To say what they mean, set white to the number that stands for white."


@dataclass(frozen=True)
class PixelFormat:
    """How stored images become numbers from 0 to 1, of shape ``(N, C, H, W)``."""

    white: float | None = None
    """The user's divisor for every type but uint8."""
    float_white: float | None = None
    """The divisor for floats, if the training set had floats."""
    integers_are_bytes: bool = False
    """Whether uint16 and bool are divided by 255, as in checkpoints that do not store their pixel format."""
    channels_last: bool | None = None
    shape: tuple[int, ...] | None = None
    """The shape of the net's input, ``(C, H, W)``. It is None until the format is fitted."""

    def __post_init__(self) -> None:
        for white in self.white, self.float_white:
            if white is not None:
                _checks.real("white", white, above=0)
        if self.channels_last is not None:
            _checks.boolean("channels_last", self.channels_last)

    def fitted_to(self, images: NDArray[Any]) -> Self:
        """A copy with the scale and the layout of the training `images`. A fitted format is returned as it is."""
        _require_images(images)
        if self.shape:
            return self
        scaled = self.with_scale_of(images[:: -(-images.size // _MOST_VALUES_SAMPLED)])
        sample = images.shape[1:]
        if len(sample) == 2:
            return replace(scaled, shape=(1, *sample))
        last = _guess_channels_last(sample) if self.channels_last is None else self.channels_last
        return replace(scaled, channels_last=last, shape=(sample[2], *sample[:2]) if last else sample)

    def with_scale_of(self, values: NDArray[Any]) -> Self:
        """A copy with the scale that some of the training set's `values` suggest, unless a scale is set already."""
        if self.white or self.float_white or self.integers_are_bytes:
            return self
        if values.dtype.kind == "f":
            fill_a_byte = values.min() >= 0 and BYTE_WHITE / 2 < values.max() <= BYTE_WHITE
            return replace(self, float_white=float(_guess_white(values.reshape(1, -1), evident=fill_a_byte)[0]))
        if _is_uint16(values.dtype) and values.max() <= _TWELVE_BIT_WHITE:
            warn(
                f"The 16-bit images are divided by {DEEP_WHITE}, and look as if they had 12 bits or fewer. "
                + _SET_WHITE
            )
        return self

    def scaled(self, images: NDArray[Any], integer_white: int | None = None) -> NDArray[np.float32]:
        """`images` divided by their white level. `integer_white` is the level that an image file's header states."""
        white: Any
        if images.dtype == np.uint8:
            white = BYTE_WHITE
        elif self.white:
            white = self.white
        elif images.dtype.kind == "f":
            # Without a fitted scale, each image gets its own guess, so that it does not depend on its batch.
            white = self.float_white or _guess_white(images).reshape(-1, *[1] * (images.ndim - 1))
        else:
            white = integer_white or self.white_of(images.dtype)
            if images.max() > white:
                warn(f"Images of {images.dtype} are divided by {white}, and exceed it. {_SET_WHITE}")
        scaled: NDArray[np.float32] = np.divide(images, white, dtype=np.float32)
        return scaled

    def prepared(self, images: NDArray[Any]) -> NDArray[np.float32]:
        """`images` as the net takes them: scaled, and of shape ``(N, C, H, W)``."""
        _require_images(images)
        scaled = self.scaled(images)
        if scaled.ndim == 3:
            return scaled[:, None]
        return scaled.transpose(0, 3, 1, 2) if self._has_channels_last(scaled.shape[1:]) else scaled

    def white_of(self, dtype: np.dtype[Any]) -> float:
        """The divisor for a type other than uint8."""
        if self.white or dtype.kind == "f":
            return self.white or self.float_white or 1
        if self.integers_are_bytes:
            return BYTE_WHITE
        return DEEP_WHITE if _is_uint16(dtype) else 1 if dtype.kind == "b" else BYTE_WHITE

    def _has_channels_last(self, sample: tuple[int, ...]) -> bool:
        """The layout of the training set is assumed, unless only the other layout fits the net's input."""
        if self.shape is None:
            return _guess_channels_last(sample) if self.channels_last is None else self.channels_last
        fit_first = sample == self.shape, sample[0] == self.shape[0]
        fit_last = (sample[2], *sample[:2]) == self.shape, sample[2] == self.shape[0]
        return bool(self.channels_last) if fit_first == fit_last else fit_last > fit_first


def looks_like_images(inputs: NDArray[Any]) -> bool:
    return inputs.dtype == np.uint8 and inputs.ndim in (3, 4)


def clearly_channels_last(sample: Sequence[int | None]) -> bool:
    return sample[2] in _USUAL_CHANNELS and sample[0] not in _USUAL_CHANNELS


def as_inputs(inputs: NDArray[Any], pixels: PixelFormat | None) -> NDArray[Any]:
    """Stored samples as a net takes them. `pixels` is None unless they are images."""
    if pixels:
        return pixels.prepared(inputs)
    _require_numbers(inputs)
    return inputs


def _require_numbers(inputs: NDArray[Any]) -> None:
    if inputs.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"Inputs must be real numbers, got {inputs.dtype}.")


def _require_images(images: NDArray[Any]) -> None:
    _require_numbers(images)
    if images.ndim not in (3, 4):
        raise ShapeError(f"Images must have shape (N, H, W), (N, C, H, W) or (N, H, W, C), got {images.shape}.")


def _is_uint16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "u" and dtype.itemsize == 2


def _guess_white(images: NDArray[Any], *, evident: bool = False) -> NDArray[np.float32]:
    """The white level of each image: 255 if over two thirds of its non-zero values exceed 1.5, and otherwise 1.

    A guess of 255 gets a warning unless it is `evident`.
    """
    values = images.reshape(len(images), -1)
    above = np.count_nonzero(values > 1.5, axis=1)
    are_bytes = 3 * above > 2 * np.count_nonzero(values, axis=1)
    if are_bytes.any() and not evident:
        warn(f"Images of floats that lie mostly above 1 are divided by 255. {_SET_WHITE}")
    if (~are_bytes & (above > 0) & (values.min(axis=1) >= 0)).any():
        warn(f"Images of floats that only here and there exceed 1 are left as they are. {_SET_WHITE}")
    return np.where(are_bytes, np.float32(BYTE_WHITE), np.float32(1))


def _guess_channels_last(sample: tuple[int, ...]) -> bool:
    first, middle, last = sample
    if (first in _USUAL_CHANNELS) != (last in _USUAL_CHANNELS):
        return last in _USUAL_CHANNELS
    if middle == last or (first < min(middle, last) and first not in _USUAL_CHANNELS):
        return False
    guess = last < min(first, middle) and first not in _USUAL_CHANNELS
    warn(
        f"Images of shape {sample} are taken to have {last if guess else first} channels, on their "
        f"{'last' if guess else 'first'} axis. To be sure, set channels_last to true or false."
    )
    return guess
