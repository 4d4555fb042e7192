"""Registration with the core. cuDNN is loaded only when the engine is used."""

from collections.abc import Callable

from singa.engine import Engine, hookimpl
from singa_gpukit import KERNELS

__all__ = ["register_engines"]

_OWN = {
    "batchnorm": "_layers:BatchNorm",
    "batchnorm+merge+relu": "_layers:FusedBatchNorm",
    "batchnorm+relu": "_layers:FusedBatchNorm",
    "convolution": "_convolution:Convolution",
    "convolution+relu": "_convolution:Convolution",
    "lrn": "_layers:LRN",
    "merge": "_layers:Merge",
    "merge+relu": "_layers:Merge",
    "pooling": "_layers:Pooling",
    "relu": "_layers:ReLU",
    "rnn": "_rnn:Recurrent",
    "sigmoid": "_layers:Activation",
    "softmax": "_layers:Softmax",
    "tanh": "_layers:Activation",
}

# gpukit's kernels, registered as this engine's own. cuDNN's dropout would draw different masks from the other engines.
# The core never looks for `updates` in a fallback engine.
_BORROWED = ("dropout", "updates")


@hookimpl
def register_engines(register: Callable[[Engine], None]) -> None:
    """Register ``cudnn``."""
    kernels = {kind: KERNELS[kind] for kind in _BORROWED} | {kind: f"singa_cudnn.{name}" for kind, name in _OWN.items()}
    register(
        Engine(
            "cudnn",
            contract=1,
            kernels=kernels,
            device_kind="cuda",
            priority=60,
            fallback="singacuda",
            probe="singa_cudnn._kernel:probe",
        )
    )
