"""GPU kernels and their launch logic, written once for OpenCL and CUDA.

An engine subclasses `GpuDevice` and registers `KERNELS` as its table.
"""

from singa_gpukit._device import GpuDevice, Products
from singa_gpukit._graphs import GraphRecorder
from singa_gpukit._launching import Launcher
from singa_gpukit._product import Matrix
from singa_gpukit._program import Parameter, Program
from singa_gpukit._recorder import Recorder
from singa_gpukit._table import KERNELS
from singa_gpukit._tuning import CPU, GPU, GPU_64, GPU_128, Tuning

__all__ = [
    "CPU",
    "GPU",
    "GPU_64",
    "GPU_128",
    "KERNELS",
    "GpuDevice",
    "GraphRecorder",
    "Launcher",
    "Matrix",
    "Parameter",
    "Products",
    "Program",
    "Recorder",
    "Tuning",
]
