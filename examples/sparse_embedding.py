"""Train an embedding table of a million rows. The cost of a step depends only on the rows that its batch uses.

python examples/sparse_embedding.py [--rows N] [--samples N] [--epochs N]

The data is synthetic. Each item has a hidden value, and a few items are far more popular than the rest. A basket of
items is labelled with the sign of the sum of their values.
"""

import argparse

import numpy as np

from singa import attr, callback, datasets, layer, loss, metric, net, optimizer, parameters, trainer

BASKET = 8


def baskets(rows: int, count: int) -> datasets.Arrays:
    rng = np.random.default_rng(0)
    values, by_popularity = rng.standard_normal(rows), rng.permutation(rows)
    items = by_popularity[rng.zipf(1.2, (count, BASKET)) % rows]
    return datasets.Arrays(items, (values[items].sum(axis=1) > 0).astype(np.int32))


def build(rows: int) -> net.FeedForwardNet:
    table = attr.ParamAttr(sparse_update=True, initial_std=0.01, l2_rate=1e-3)
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())
    model.add(layer.Embedding("items", rows, 16, input_sample_shape=(BASKET,), param_attr=table))
    model.add(layer.Flatten("flat"))
    model.add(layer.Dense("fc", 2))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()

    train, test = baskets(arguments.rows, arguments.samples).split(0.1)
    model = build(arguments.rows)
    sgd = trainer.SGD(model, parameters.create(model), optimizer.Adam(lr=3e-3))
    sgd.train(train.batches(256, training=True), arguments.epochs, callbacks=[callback.ProgressBar()])
    print(f"test accuracy: {sgd.test(test.batches(1024)).metrics['accuracy']:.4f}")


if __name__ == "__main__":
    main()
