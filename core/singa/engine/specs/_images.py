"""The operations of segmentation nets, whose output is an image. All have a backward pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa.engine.specs._base import Shape, Spec
from singa.engine.specs._layers import Convolution, ConvolutionBase


@dataclass(frozen=True)
class ConvTranspose(ConvolutionBase):
    """``forward(x, weight, bias) -> y``: the transposed convolution of `x`, plus `bias`.

    Apart from the bias, `y` is the input gradient that the convolution `adjoint` computes for ``dy = x``.

    `x` has `shape`, ``(N, C, H, W)``. `weight` is the adjoint's weight, ``(C, filters / groups · kh · kw)``. `bias` is
    ``(filters,)``, or None if the field `bias` is false. `output_padding` is less than `stride`, and adds rows at the
    bottom of `y` and columns at its right. A NaN or an infinity in `x` may spread as in `Convolution`.
    """

    output_padding: tuple[int, int] = (0, 0)

    @property
    def weight_shape(self) -> Shape:
        """The shape of `weight`."""
        return self.shape[1], self.filters // self.groups * self.kernel[0] * self.kernel[1]

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        axes = zip(self.shape[2:], self.kernel, self.stride, self.pad, self.dilation, self.output_padding, strict=True)
        return self.shape[0], self.filters, *((n - 1) * s - 2 * p + d * (k - 1) + 1 + o for n, k, s, p, d, o in axes)

    @property
    def adjoint(self) -> Convolution:
        """The convolution, with no bias, that maps the shape of `y` to the shape of `x`."""
        window = self.kernel, self.stride, self.pad, self.dilation
        return Convolution(self.output_shape, self.shape[1], *window, self.groups, False, dtype=self.dtype)


@dataclass(frozen=True)
class GroupNorm(Spec):
    """``forward(x, gamma, beta) -> y = gamma · (x - μ) / √(σ² + epsilon) + beta``, for each sample and group.

    `x` is ``(N, C, H, W)``, and `gamma` and `beta` are ``(C,)``. The channels are split into `groups` groups of
    ``C / groups`` consecutive ones. μ and σ² are the mean and the biased variance of one sample's values in one group.
    σ² must stay accurate when μ is large.
    """

    shape: Shape
    groups: int
    epsilon: float = 1e-5

    arity = 3


class Taps(NamedTuple):
    """A sparse matrix in compressed row (CSR) form.

    Cell i of the result is ``Σ weights[t] · x[cells[t]]``, over ``starts[i] <= t < starts[i + 1]``.
    """

    starts: NDArray[np.int64]
    cells: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True)
class Resize(Spec):
    """``forward(x) -> y``: the images ``(N, C, H, W)`` resized to `size`, by one linear map along each axis.

    Where an axis of n cells is resized to m cells, cell i of `y` is, by `mode`:

    * 'nearest': cell ``⌊i·n/m⌋`` of `x`.
    * 'bilinear': the linear interpolation of `x` at ``(i + ½)·n/m - ½``, clamped to the image. With `align_corners`,
      the position is ``i·(n - 1)/(m - 1)``.
    * 'area': the mean of the cells j of `x` with ``⌊i·n/m⌋ <= j < ⌈(i + 1)·n/m⌉``.

    `taps` returns these maps as sparse matrices, so a kernel need not know the modes. A cell whose weight is 0 must not
    be read, since it may hold NaN.

    >>> taps = Resize((1, 1, 2, 2), (4, 4), "bilinear").taps(0)
    >>> taps.starts.tolist(), taps.cells.tolist(), taps.weights.tolist()
    ([0, 1, 3, 5, 6], [0, 0, 1, 0, 1, 1], [1.0, 0.75, 0.25, 0.25, 0.75, 1.0])
    """

    shape: Shape
    size: tuple[int, int]
    mode: str
    align_corners: bool = False
    is_multiple: bool = False
    """Whether `size` came from whole scale factors. Kernels ignore this; it allows a shorter ONNX export."""

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        return *self.shape[:2], *self.size

    def taps(self, axis: int, *, transposed: bool = False) -> Taps:
        """The map along the height (`axis` 0) or the width (1). With `transposed`, the map from `dy` to `dx`."""
        n, m = self.shape[2 + axis], self.size[axis]
        outputs, inputs, weights = (part.ravel() for part in np.broadcast_arrays(*self._entries(n, m)))
        if transposed:
            outputs, inputs, m = inputs, outputs, n
        nonzero = np.flatnonzero(weights)
        nonzero = nonzero[np.argsort(outputs[nonzero], kind="stable")]
        return Taps(np.searchsorted(outputs[nonzero], np.arange(m + 1)), inputs[nonzero], weights[nonzero])

    def _entries(self, n: int, m: int) -> tuple[Any, Any, Any]:
        """The rows, columns and values of the m × n matrix. Positions are integers, so no rounding can shift a cell."""
        i = np.arange(m)[:, None]
        if self.mode == "nearest":
            return i, i * n // m, 1.0
        if self.mode == "area":
            first, end = i * n // m, -(-(i + 1) * n // m)
            cells = first + np.arange((end - first).max())
            return i, cells, (cells < end) / (end - first)
        positions, unit = (i * (n - 1), max(m - 1, 1)) if self.align_corners else ((2 * i + 1) * n - m, 2 * m)
        left, rest = np.divmod(positions.clip(0, (n - 1) * unit), unit)
        return i, left + np.arange(2), np.hstack([unit - rest, rest]) / unit
