"""Train a generative adversarial net to draw points on a circle, in a hand-written loop with two optimizers.

python examples/gan.py [--steps N] [--checkpoint FILE]

With --checkpoint, a new run resumes from that file, and ends with the same weights, bit for bit, as an unbroken run.
"""

import argparse
from pathlib import Path

from singa import checkpoint, layer, ops, optimizer

BATCH, NOISE, RADIUS = 256, 8, 2.0


class Perceptron(layer.Module):
    def __init__(self, name: str, outputs: int) -> None:
        super().__init__(name)
        self.hidden = [layer.Dense("first", 64), layer.Dense("second", 64)]
        self.out = layer.Dense("out", outputs)

    def call(self, x: ops.Array) -> ops.Array:
        for dense in self.hidden:
            x = ops.relu(dense(x))
        return self.out(x)


def real_points() -> ops.Array:
    angles = ops.random.uniform((BATCH,), low=-ops.pi, high=ops.pi)
    return RADIUS * ops.stack([ops.cos(angles), ops.sin(angles)], axis=1) + ops.random.normal((BATCH, 2), std=0.05)


def log_loss(logits: ops.Array) -> ops.Array:
    """The mean of ``-log sigmoid(logits)``: the cross-entropy for the label "real". For "fake", negate the logits."""
    return ops.mean(ops.logaddexp(0.0, -logits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--checkpoint", type=Path)
    arguments = parser.parse_args()

    models = generator, critic = [Perceptron("generator", 2), Perceptron("critic", 1)]

    def fake_points() -> ops.Array:
        return generator(ops.random.normal((BATCH, NOISE)))

    critic(fake_points())  # the first call makes the parameters
    costs = {
        "critic": lambda: log_loss(critic(real_points())) + log_loss(-critic(fake_points())),
        "generator": lambda: log_loss(critic(fake_points())),
    }
    weights = {model.name: model.named_parameters() for model in models}
    gradients = {name: ops.compile(ops.grad(cost, weights[name])) for name, cost in costs.items()}
    optimizers = {"critic": optimizer.Adam(lr=3e-3, beta_1=0.5), "generator": optimizer.Adam(lr=1e-3, beta_1=0.5)}

    done = 0
    if arguments.checkpoint and arguments.checkpoint.exists():
        saved = checkpoint.load(arguments.checkpoint)
        saved.restore(models, optimizers)
        done = saved.step
    for step in range(done + 1, arguments.steps + 1):
        for name, rule in optimizers.items():
            rule.update(weights[name], gradients[name]())
        if arguments.checkpoint and (step % 500 == 0 or step == arguments.steps):
            checkpoint.save(arguments.checkpoint, models, optimizers=optimizers, step=step)

    points = fake_points()
    print(f"offset of the centre: {ops.sqrt(ops.sum(ops.mean(points, axis=0) ** 2)):.4f}")
    print(f"distance from the circle: {ops.mean(ops.abs(ops.sqrt(ops.sum(points**2, axis=1)) - RADIUS)):.4f}")


if __name__ == "__main__":
    main()
