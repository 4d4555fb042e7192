"""An engine with one kernel, for dense layers on the host. Everything else falls back."""

import numpy as np

from singa.engine import Engine, Kernel, derived, hookimpl


class Dense(Kernel):
    @classmethod
    def declines(cls, spec):
        return "transposed weights have no kernel" if spec.transposed else None

    def forward(self, x, weight, bias):
        # Pack each output's weights contiguously. `derived` caches the copy until the weights are next written.
        packed = derived([weight], "onekernel rows", lambda: weight.T.copy())
        y = np.inner(x, packed)
        return y if bias is None else y + bias, (x, packed)

    def backward(self, saved, dy, wanted):
        x, packed = saved
        return (
            dy @ packed if wanted[0] else None,
            x.T @ dy if wanted[1] else None,
            dy.sum(0) if wanted[2] else None,
        )


@hookimpl
def register_engines(register):
    register(Engine("onekernel", contract=1, kernels={"dense": Dense}))
