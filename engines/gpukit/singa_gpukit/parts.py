"""Parts of the kernels, for an engine that hands some of the work to a library and keeps the rest."""

from singa_gpukit._kernels.base import GpuKernel, copy, zeros
from singa_gpukit._kernels.convolution import Convolution, ConvolutionPasses
from singa_gpukit._kernels.normalization import BatchNorm
from singa_gpukit._kernels.pointwise import Merge, ReLU, add_bias_and_rectify
from singa_gpukit._kernels.recurrent import without_padding
from singa_gpukit._kernels.sweep import by_channel
from singa_gpukit._kernels.tensor import Transpose
from singa_gpukit._kernels.window import window_sizes

__all__ = [
    "BatchNorm",
    "Convolution",
    "ConvolutionPasses",
    "GpuKernel",
    "Merge",
    "ReLU",
    "Transpose",
    "add_bias_and_rectify",
    "by_channel",
    "copy",
    "window_sizes",
    "without_padding",
    "zeros",
]
