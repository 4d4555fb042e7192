"""One kernel for the GPUs that singacl and singacuda bring. Everything else falls back to those, on the same device."""

from singa.engine import Engine, hookimpl

KERNELS = {"sigmoid": "gpukernel_sigmoid:Sigmoid"}


@hookimpl
def register_engines(register):
    register(Engine("gpukernelcl", contract=1, kernels=KERNELS, device_kind="opencl"))
    register(Engine("gpukernelcuda", contract=1, kernels=KERNELS, device_kind="cuda"))
