"""Merging the groups of a convolution. A group narrower than a vector would leave most lanes idle.

So neighbouring groups run as one wider group with block-diagonal weights. The zeros fill only lanes that were idle.
"""

import dataclasses

import numpy as np

from singa.engine import specs
from singacpp._layout import Floats, copied, copy_into, full, row_major


class MergedGroups:
    """Converts between a convolution and `wide`, its equivalent with fewer groups. Often the two are the same."""

    def __init__(self, spec: specs.Convolution, lanes: int) -> None:
        channels, filters = spec.shape[1] // spec.groups, spec.filters // spec.groups
        max_factor = 1 if channels == filters == 1 else min(lanes // filters, 4 * lanes // channels)
        self._factor = max((factor for factor in range(2, max_factor + 1) if spec.groups % factor == 0), default=1)
        self.wide = dataclasses.replace(spec, groups=spec.groups // self._factor)
        self._weight_shape = spec.weight_shape
        self._blocks = self.wide.groups, self._factor, filters, self._factor, spec.weight_shape[1]

    def widen(self, weight: Floats) -> Floats:
        """Return the row-major weights of `wide`."""
        if self._factor == 1:
            return row_major(weight)
        wide = full(self.wide.weight_shape, 0)
        diagonal = self._diagonal(wide)
        copy_into(diagonal, row_major(weight).reshape(diagonal.shape))
        return wide

    def narrow(self, gradient: Floats) -> Floats:
        """Return the part of `wide`'s weight gradient that belongs to real weights."""
        return gradient if self._factor == 1 else copied(self._diagonal(gradient)).reshape(self._weight_shape)

    def _diagonal(self, wide: Floats) -> Floats:
        view: Floats = np.einsum("gifik->gifk", wide.reshape(self._blocks))
        return view
