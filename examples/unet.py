"""Label each pixel of noisy pictures as a disc, a square or the background, with a U-Net.

It trains on small pictures, and is tested on larger ones of odd size.

python examples/unet.py [--steps N] [--width N]
"""

import argparse
from typing import Any

import numpy as np

from singa import layer, loss, metric, ops, optimizer

BACKGROUND, DISC, SQUARE = CLASSES = range(3)


class Block(layer.Module):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name)
        self.convolutions = [layer.Conv2D(f"conv{number}", width, 3, use_bias=False) for number in (1, 2)]
        self.norms = [layer.GroupNorm(f"norm{number}", 4) for number in (1, 2)]

    def call(self, x: ops.Array) -> ops.Array:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = ops.relu(norm(convolution(x)))
        return x


class Level(layer.Module):
    """One resolution of the U. Its features from the way down are joined with the output of the coarser levels."""

    def __init__(self, name: str, width: int, depth: int) -> None:
        super().__init__(name)
        self.down, self.pool = Block("down", width), layer.MaxPooling2D("pool", 2, 2, ceil_mode=True)
        self.coarser = Level("coarser", 2 * width, depth - 1) if depth > 1 else Block("bottom", 2 * width)
        self.enlarge, self.up = layer.ConvTranspose2D("enlarge", width), Block("up", width)

    def call(self, x: ops.Array) -> ops.Array:
        skip = self.down(x)
        height, width = skip.shape[2:]
        context = self.enlarge(self.coarser(self.pool(skip)))[:, :, :height, :width]  # an odd size was rounded up
        return self.up(ops.concat([skip, context], axis=1))


class UNet(layer.Module):
    def __init__(self, name: str, width: int, depth: int = 2) -> None:
        super().__init__(name)
        self.levels, self.scores = Level("top", width, depth), layer.Conv2D("scores", len(CLASSES), 1)

    def call(self, images: ops.Array) -> ops.Array:
        """Scores ``(N, classes, H, W)`` for images ``(N, 1, H, W)``."""
        return self.scores(self.levels(images))


def pictures(random: np.random.Generator, count: int, height: int, width: int) -> tuple[Any, Any]:
    """Images and their labels. Discs and squares are equally bright, so only their outlines tell them apart."""
    labels = np.full((count, height, width), BACKGROUND)
    rows, columns = np.indices((height, width))
    for kind in DISC, SQUARE:
        radius = random.uniform(4, 7, (count, 1, 1))
        down = abs(rows - random.uniform(radius, height - radius))
        along = abs(columns - random.uniform(radius, width - radius))
        labels[(np.hypot if kind == DISC else np.maximum)(down, along) < radius] = kind
    return (labels[:, None] != BACKGROUND) + random.normal(0, 0.2, (count, 1, height, width)), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=int, default=16, help="the channels of the top level, a multiple of 4")
    arguments = parser.parse_args()

    random, model = np.random.default_rng(0), UNet("unet", arguments.width)
    test_images, test_labels = pictures(random, 32, 35, 41)
    model(test_images[:1])  # the first call makes the parameters
    values, adam, cost_of = model.named_parameters(), optimizer.Adam(lr=3e-3), loss.SoftmaxCrossEntropy(per_pixel=True)
    step = ops.value_and_grad(lambda images, labels: cost_of(model(images), labels), values)
    for number in range(1, arguments.steps + 1):
        cost, gradients = step(*pictures(random, 8, 32, 32))
        adam.update(values, gradients)
        if number % 100 == 0:
            print(f"cost at step {number}: {float(cost):.3f}")

    scores = model(test_images)
    print(f"accuracy: {metric.Accuracy().evaluate(scores, test_labels):.3f}")
    print(f"accuracy within shapes: {metric.Accuracy(ignore_index=BACKGROUND).evaluate(scores, test_labels):.3f}")


if __name__ == "__main__":
    main()
