"""Parts of the kernels, for an engine that hands some of the work to a library and keeps the rest."""

from singa_gpukit._kernels.base import GpuKernel, copy, zeros
from singa_gpukit._kernels.convolution import Convolution, ConvolutionPasses
from singa_gpukit._kernels.pointwise import add_bias_and_rectify
from singa_gpukit._kernels.recurrent import without_padding
from singa_gpukit._kernels.window import window_sizes

__all__ = [
    "Convolution",
    "ConvolutionPasses",
    "GpuKernel",
    "add_bias_and_rectify",
    "copy",
    "window_sizes",
    "without_padding",
    "zeros",
]
