"""The operations of nets whose output is an image. All have a backward pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa.engine.specs._base import Product, Shape, Spec
from singa.engine.specs._layers import Convolution


@dataclass(frozen=True)
class ConvTranspose(Product):
    """``forward(x, weight, bias) -> y``: the input gradient of the convolution `adjoint` for ``dy = x``, plus `bias`.

    `x` has `shape`, ``(N, C, H, W)``. `weight` is the adjoint's, ``(C, filters / groups · kh · kw)``. `bias` is
    ``(filters,)`` or None. `output_padding`, which is below `stride`, adds rows and columns at the end. A non-finite
    input may spread as in a convolution.
    """

    shape: Shape
    filters: int
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    bias: bool = True
    output_padding: tuple[int, int] = (0, 0)

    arity = 3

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
        """The convolution, with no bias, from an array like `y` to one like `x`."""
        window = self.kernel, self.stride, self.pad, self.dilation
        return Convolution(self.output_shape, self.shape[1], *window, self.groups, False, dtype=self.dtype)


@dataclass(frozen=True)
class GroupNorm(Spec):
    """``forward(x, gamma, beta) -> y = gamma · (x - μ) / √(σ² + epsilon) + beta`` for ``(N, C, H, W)``.

    `gamma` and `beta` are ``(C,)``. μ and σ² are the mean and the biased variance of one sample over one of `groups`
    runs of neighbouring channels. A large μ must not cost σ² its precision.
    """

    shape: Shape
    groups: int
    epsilon: float = 1e-5

    arity = 3


class Taps(NamedTuple):
    """A sparse matrix by rows: cell i of a result is ``Σ weights[t] · x[cells[t]]``, for t from ``starts[i]`` up to
    ``starts[i + 1]``."""

    starts: NDArray[np.int64]
    cells: NDArray[np.int64]
    weights: NDArray[np.float64]


@dataclass(frozen=True)
class Resize(Spec):
    """``forward(x) -> y``: images ``(N, C, H, W)`` at another `size`, by one linear map along each axis.

    Along an axis of n cells that becomes one of m, cell i of `y` is:

    * 'nearest': cell ``⌊i·n/m⌋``.
    * 'bilinear': the line between the two cells around ``(i + ½)·n/m - ½``, held within the image. With
      `align_corners` that place is ``i·(n - 1)/(m - 1)``.
    * 'area': the mean of the cells from ``⌊i·n/m⌋`` up to ``⌈(i + 1)·n/m⌉``.

    `taps` gives these maps, so a kernel need not know the modes. A cell of weight 0 is not read.
    """

    shape: Shape
    size: tuple[int, int]
    mode: str
    align_corners: bool = False
    is_multiple: bool = False
    """`size` would be the same multiple of any other input's. It changes no result, and shortens the ONNX form."""

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        return *self.shape[:2], *self.size

    def taps(self, axis: int, *, transposed: bool = False) -> Taps:
        """The map along the rows (0) or the columns (1). The `transposed` one takes `dy` to the gradient of `x`."""
        n, m = self.shape[2 + axis], self.size[axis]
        outputs, inputs, weights = (part.ravel() for part in np.broadcast_arrays(*self._entries(n, m)))
        if transposed:
            outputs, inputs, m = inputs, outputs, n
        kept = np.flatnonzero(weights)
        kept = kept[np.argsort(outputs[kept], kind="stable")]
        return Taps(np.searchsorted(outputs[kept], np.arange(m + 1)), inputs[kept], weights[kept])

    def _entries(self, n: int, m: int) -> tuple[Any, Any, Any]:
        """The rows, columns and values of the matrix. Places are integers, so that no rounding moves a cell."""
        i = np.arange(m)[:, None]
        if self.mode == "nearest":
            return i, i * n // m, 1.0
        if self.mode == "area":
            first, end = i * n // m, -(-(i + 1) * n // m)
            cells = first + np.arange((end - first).max())
            return i, cells, (cells < end) / (end - first)
        places, unit = (i * (n - 1), max(m - 1, 1)) if self.align_corners else ((2 * i + 1) * n - m, 2 * m)
        left, rest = np.divmod(places.clip(0, (n - 1) * unit), unit)
        return i, left + np.arange(2), np.hstack([unit - rest, rest]) / unit
