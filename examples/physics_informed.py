"""Solve a differential equation with a net that sees no data: its cost is the equation's squared residual.

python examples/physics_informed.py [--steps N]

The equation is that of a damped spring, u'' + 2·d·u' + w²·u = 0, with u(0) = 1 and u'(0) = 0, for times from 0 to 1.
"""

import argparse
from collections.abc import Callable

import numpy as np

from singa import layer, ops, optimizer, parameters, schedule, trainer

DAMPING, FREQUENCY = 1.0, 6.0

Curve = Callable[[ops.Array], ops.Array]


def derivative(curve: Curve) -> Curve:
    """Each output depends on its own time alone, so the gradient of their sum holds all the slopes."""
    return ops.grad(lambda t: ops.sum(curve(t)))


class Spring(layer.Module):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.hidden = [layer.Dense("first", 32), layer.Dense("second", 32)]
        self.out = layer.Dense("out", 1)

    def position(self, t: ops.Array) -> ops.Array:
        """u(t), in a form that meets both conditions at time 0 for any weights."""
        x = 4 * t - 2
        for dense in self.hidden:
            x = ops.tanh(dense(x))
        return 1 + ops.tanh(FREQUENCY * t) ** 2 * self.out(x)

    def call(self, t: ops.Array) -> ops.Array:
        speed = derivative(self.position)
        residual = derivative(speed)(t) + 2 * DAMPING * speed(t) + FREQUENCY**2 * self.position(t)
        return ops.mean(residual**2)


def solution(t: np.ndarray) -> np.ndarray:
    damped = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(damped * t) + DAMPING / damped * np.sin(damped * t))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()

    model, times = Spring("spring"), np.linspace(0, 1, 64)[:, None]
    rule = optimizer.Adam(lr=schedule.Cosine(1e-2, arguments.steps))
    trainer.SGD(model, parameters.create(model), rule, compile=True).train(lambda: [(times,)] * arguments.steps)
    error = np.abs(np.asarray(model.position(ops.asarray(times))) - solution(times)).max()
    print(f"largest error: {error:.4f}")


if __name__ == "__main__":
    main()
