"""Choosing a convolution algorithm. The choice is never timed, so that results repeat from run to run."""

import math

from singa.engine import specs

# By kernel size: the sizes of output tile that csrc/winograd implements.
WINOGRAD_TILES = {3: (4, 2), 5: (4, 2), 7: (2,)}
# Rounding error grows with the square root of the channels. With eight points it would exceed 2e-5 soon after this.
_MAX_CHANNELS_FOR_EIGHT_POINTS = 2048


def candidates(spec: specs.Convolution) -> dict[str, int]:
    """Return the algorithms that can run `spec`, by their names in C, each with its size of output tile."""
    found = {"CONV_DIRECT": 1}
    if spec.groups == spec.shape[1] == spec.filters > 1:
        found["CONV_DEPTHWISE"] = 1
    size = spec.kernel[0]
    if spec.kernel == (size, size) and spec.stride == spec.dilation == (1, 1):
        wide = max(spec.shape[1], spec.filters) // spec.groups > _MAX_CHANNELS_FOR_EIGHT_POINTS
        tiles = [tile for tile in WINOGRAD_TILES.get(size, ()) if not (wide and tile + size - 1 == 8)]
        found |= {f"CONV_WINOGRAD_{tile}x{size}": tile for tile in tiles}
    return found


def choose(spec: specs.Convolution, lanes: int, *, training: bool) -> str:
    """Return the candidate with the lowest estimated cost, for vectors of `lanes` floats."""
    tiles = candidates(spec)
    if "CONV_DEPTHWISE" in tiles:
        return "CONV_DEPTHWISE"
    return min(tiles, key=lambda name: _cost(spec, tiles[name], lanes, training))


def _cost(spec: specs.Convolution, tile: int, lanes: int, training: bool) -> float:
    """Estimate one pass over one group, in vector multiply-adds. The constants are fitted to timed random shapes."""

    def vectors(count: int) -> int:
        return math.ceil(count / lanes)

    channels, filters = spec.shape[1] // spec.groups, spec.filters // spec.groups
    batch, _, height, width = spec.output_shape
    tiles = batch * math.ceil(height / tile) * math.ceil(width / tile)
    positions = (tile + spec.kernel[0] - 1) * (tile + spec.kernel[1] - 1)
    weights = positions * channels * vectors(filters)
    if tile == 1:
        moving = 6 * spec.kernel[0] * vectors(spec.kernel[1] * channels) + 20 * vectors(filters)
        packing = 28
    else:
        moving = positions * (8 * vectors(channels) + 12 * vectors(filters))
        packing = 15
    # Inference packs the weights once, but still has to fetch them from memory.
    return tiles * (weights + moving) + weights * (packing if training else 6)
