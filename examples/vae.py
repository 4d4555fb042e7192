"""Train a variational autoencoder on Fashion-MNIST, with a Module as the trainer's cost.

python examples/vae.py [--data DIR] [--epochs N]
"""

import argparse

from singa import callback, datasets, layer, ops, optimizer, parameters, trainer

PIXELS = 28 * 28


class VAE(layer.Module):
    def __init__(self, name: str, latents: int = 16, width: int = 256) -> None:
        super().__init__(name)
        self.encoder = layer.Dense("encoder", width)
        self.mean, self.log_variance = layer.Dense("mean", latents), layer.Dense("log_variance", latents)
        self.decoder, self.pixels = layer.Dense("decoder", width), layer.Dense("pixels", PIXELS)

    def decode(self, codes: ops.Array) -> ops.Array:
        """The logit of each pixel."""
        return self.pixels(ops.relu(self.decoder(codes)))

    def call(self, images: ops.Array) -> tuple[ops.Array, dict[str, ops.Array]]:
        """The negative evidence lower bound, and its two terms, in nats for each image."""
        x = ops.reshape(images, (-1, PIXELS))
        hidden = ops.relu(self.encoder(x))
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        logits = self.decode(mean + ops.exp(log_variance / 2) * ops.random.normal(mean.shape))
        reconstruction = ops.sum(ops.logaddexp(logits, 0.0) - x * logits) / len(x)
        divergence = ops.sum(mean**2 + ops.exp(log_variance) - log_variance - 1) / (2 * len(x))
        return reconstruction + divergence, {"reconstruction": reconstruction, "divergence": divergence}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with the full set (default: the shipped sample)")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()

    train, test = datasets.fashion_mnist(arguments.data)
    model, images_only = VAE("vae"), {"images": 0}
    sgd = trainer.SGD(model, parameters.create(model), optimizer.Adam(lr=2e-3), compile=True)
    batches = train.batches(64, training=True)
    sgd.train(batches, arguments.epochs, feeding=images_only, callbacks=[callback.ProgressBar()])
    print(f"test cost: {sgd.test(test.batches(256), feeding=images_only).cost:.1f}")


if __name__ == "__main__":
    main()
