"""Models written as array code. One function serves every contestant: `xp` is `singa.ops`, `torch` or `jax.numpy`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Formula(NamedTuple):
    scores: Callable[[Any, dict[str, Any], Any], Any]
    """Called as ``scores(xp, weights, x)``."""
    weight_shapes: dict[str, tuple[int, ...]]
    input_shape: tuple[int, ...]
    classes: int

    def initial_weights(self) -> dict[str, Any]:
        random = np.random.default_rng(1)
        shapes = self.weight_shapes.items()
        return {name: random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for name, shape in shapes}


def _gated(xp: Any, weights: dict[str, Any], x: Any) -> Any:
    """Two residual blocks, each an RMS norm and a gated unit."""
    h = x @ weights["input"]
    for block in "ab":
        normed = h / xp.sqrt(xp.mean(h * h, axis=-1, keepdims=True) + 1e-5) * (1 + weights[f"{block}.scale"])
        gated = xp.tanh(normed @ weights[f"{block}.gate"]) * (normed @ weights[f"{block}.up"])
        h = h + gated @ weights[f"{block}.down"]
    return h @ weights["output"] + weights["bias"]


_BLOCK = {"scale": (96,), "gate": (96, 192), "up": (96, 192), "down": (192, 96)}
_BLOCKS = {f"{block}.{name}": shape for block in "ab" for name, shape in _BLOCK.items()}

FORMULAS = {"gated": Formula(_gated, {"input": (40, 96), **_BLOCKS, "output": (96, 10), "bias": (10,)}, (64, 40), 10)}
