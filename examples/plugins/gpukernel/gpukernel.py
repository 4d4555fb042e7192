"""One kernel for the devices of singacl and singacuda. All other operations fall back to those two engines."""

from singa.engine import Engine, hookimpl

KERNELS = {"sigmoid": "gpukernel_sigmoid:Sigmoid"}


@hookimpl
def register_engines(register):
    register(Engine("gpukernelcl", contract=1, kernels=KERNELS, device_kind="opencl"))
    register(Engine("gpukernelcuda", contract=1, kernels=KERNELS, device_kind="cuda"))
