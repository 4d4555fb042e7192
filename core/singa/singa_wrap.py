"""The build constants that SINGA programs test. Here they tell which engines are usable.

Reading one of them probes the engines that it concerns.
"""

from singa.engine import registry

__all__ = ["CUDNN_VERSION", "SINGA_VERSION", "USE_CUDA", "USE_CUDNN", "USE_OPENCL"]

SINGA_VERSION = 1101
USE_CUDA: int
USE_CUDNN: int
USE_OPENCL: int
CUDNN_VERSION: int


def __getattr__(name: str) -> int:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    engines = registry.installed()
    if name in ("USE_CUDA", "USE_OPENCL"):
        return int(any(engines.status(engine).usable for engine in engines.serving(name[4:].lower())))
    cudnn = engines.engines.get("cudnn")
    if cudnn is None or not (status := engines.status(cudnn)).usable:
        return 0
    return 1 if name == "USE_CUDNN" else int(status.detail.rpartition("cuDNN ")[2].split()[0].rstrip(",;"))
