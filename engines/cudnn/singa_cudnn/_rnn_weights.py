"""Converting recurrent weights between our layout, which checkpoints store, and cuDNN's, which may change."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from singa.engine import Array, specs
from singa.errors import EngineError
from singa_cudnn._kernel import descriptor, handle
from singa_cudnn._library import check, ffi, lib
from singa_gpukit.parts import copy, zeros
from singacuda import CudaDevice


class Piece(NamedTuple):
    """A run of weights that is contiguous in both layouts. All three numbers count floats."""

    ours: int
    theirs: int
    size: int


class WeightLayout:
    """Where cuDNN expects each weight of the stack `rnn`. If that layout `is_ours`, nothing needs to be copied."""

    def __init__(self, spec: specs.Recurrent, device: CudaDevice, rnn: Any) -> None:
        self.spec, self.device = spec, device
        size = ffi.new("size_t *")
        check(lib.cudnnGetRNNWeightSpaceSize(handle(device), rnn, size))
        self.nbytes: int = size[0]
        self.pieces: list[Piece] = []
        for piece in sorted(self.locate(rnn)):
            if self.pieces and self.pieces[-1].theirs + self.pieces[-1].size == piece.theirs:
                self.pieces[-1] = self.pieces[-1]._replace(size=self.pieces[-1].size + piece.size)
            else:
                self.pieces.append(piece)
        self.is_ours = self.pieces == [Piece(0, 0, math.ceil(self.nbytes / 4))]

    def zeros(self) -> Array:
        """A weight space of zeros."""
        return zeros(self.device, (math.ceil(self.nbytes / 4),))

    def pack(self, weights: Array) -> Array:
        space = self.zeros()
        for ours, theirs, size in self.pieces:
            copy(self.device, space, weights, size, theirs, ours)
        return space

    def unpack(self, space: Array) -> Array:
        weights = self.device.empty((self.spec.weight_count,))
        for ours, theirs, size in self.pieces:
            copy(self.device, weights, space, size, ours, theirs)
        return weights

    def locate(self, rnn: Any) -> Iterator[Piece]:
        """One piece for each matrix and each bias."""
        # cuDNN numbers the gates on the input, then those on the state, in the order of `specs.Recurrent`.
        spec, space = self.spec, self.device.allocate(self.nbytes)
        shapes, found = (descriptor("Tensor"), descriptor("Tensor")), ffi.new("void *[2]")
        cursors = [0, spec.matrix_count]  # the next matrix and the next bias, in our layout
        for direction in range(spec.directions):
            for gate in range(2 * spec.gates):
                place = rnn, direction, self.nbytes, space.ptr, gate
                check(lib.cudnnGetRNNWeightParams(handle(self.device), *place, shapes[0], found, shapes[1], found + 1))
                for part, columns in enumerate((spec.inputs if gate < spec.gates else spec.hidden, 1)):
                    count = spec.hidden * columns
                    if not found[part] or _element_count(shapes[part]) != count:
                        raise EngineError(f"cuDNN does not hold the {count} weights that gate {gate} of {spec} needs.")
                    yield Piece(cursors[part], (int(ffi.cast("uintptr_t", found[part])) - space.ptr) // 4, count)
                    cursors[part] += count


def _element_count(tensor: Any) -> int:
    rank, sizes, strides = ffi.new("int *"), ffi.new("int[8]"), ffi.new("int[8]")
    check(lib.cudnnGetTensorNdDescriptor(tensor, len(sizes), ffi.new("cudnnDataType_t *"), rank, sizes, strides))
    return int(math.prod(sizes[0 : rank[0]]))
