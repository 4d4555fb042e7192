"""An engine with one kernel in C, which is replayed together with singacpp's own."""

from singa.engine import Engine, hookimpl


@hookimpl
def register_engines(register):
    register(Engine("ckernel", contract=1, kernels={"softmax": "ckernel.kernels:Softmax"}))
