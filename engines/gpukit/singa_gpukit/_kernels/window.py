"""The host's half of window.h."""

import math

from singa.engine import specs
from singa_gpukit._launching import divisors


def window_fields(op: specs.Convolution | specs.Pooling, dilation: tuple[int, int] = (1, 1)) -> list[int]:
    """The fields of a ``Window``."""
    fields: list[int] = []
    for axis in (0, 1):
        fields += divisors(op.shape[2 + axis], op.output_shape[2 + axis], op.stride[axis])
        fields += op.kernel[axis], op.pad[axis], dilation[axis]
    return fields


def window_sizes(op: specs.Convolution | specs.Pooling, dilation: tuple[int, int] = (1, 1)) -> list[int]:
    """For `GpuKernel.sizes`: the sizes of the input and the output, and a bound on the coordinates along each axis."""
    axes = zip(op.shape[2:], op.pad, op.stride, dilation, strict=True)
    return [math.prod(op.shape), math.prod(op.output_shape), *(n + 2 * p + s + d for n, p, s, d in axes)]
