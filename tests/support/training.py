"""Small nets, data and runs for the tests of the trainer."""

import numpy as np

import singa
from singa import attr, layer, loss, metric, net, ops, optimizer, parameters, reader, schedule, trainer

VOCABULARY = 40


def points(count=50, seed=0):
    """Eight features, and which of the first three is the largest."""
    x = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return x, x[:, :3].argmax(axis=1)


def point_batches(count=50, size=8, seed=0):
    x, y = points(count, seed)
    return reader.batch(reader.shuffle(lambda: zip(x, y, strict=True), 32), size)


def sentence_batches(count=37, size=6):
    """Ids of different lengths, with a label for each step."""
    rng = np.random.default_rng(1)
    sentences = [rng.integers(VOCABULARY, size=rng.integers(1, 7)) for _ in range(count)]
    return reader.batch(reader.shuffle(lambda: ((ids, ids % 3) for ids in sentences), 100), size)


def classifier():
    singa.seed(3)
    return net.FeedForwardNet(loss.SoftmaxCrossEntropy(), metric.Accuracy())


def linear(**options):
    model = classifier()
    model.add(layer.Dense("fc", 3, input_sample_shape=(8,), **options))
    return model


def mlp(batch_norm=True):
    model = classifier()
    model.add(layer.Dense("fc", 16, input_sample_shape=(8,), layer_attr=attr.ExtraAttr(drop_rate=0.1)))
    if batch_norm:
        model.add(layer.BatchNormalization("norm"))
    model.add(layer.Activation("relu"))
    model.add(layer.Dropout("drop", 0.25))
    model.add(layer.Dense("out", 3))
    return model


def tagger():
    model = classifier()
    sparse = attr.ParamAttr(sparse_update=True, l2_rate=0.05)
    model.add(layer.Embedding("words", VOCABULARY, 5, input_sample_shape=(None,), param_attr=sparse))
    model.add(layer.Dropout("drop", 0.2))
    model.add(layer.GRU("gru", 6))
    model.add(layer.Dense("out", 3))
    return model


def warm_adam(**options):
    rate = schedule.build_lr_schedule({"class": "inverse_sqrt", "params": {"peak_lr": 0.02, "warmup_steps": 9}})
    return optimizer.Adam(lr=rate, **options)


def trainer_of(model, update=None, **options):
    return trainer.SGD(model, parameters.create(model), update or optimizer.SGD(lr=0.1), **options)


def weights(sgd):
    return {name: sgd.parameters[name] for name in sgd.parameters}


def assert_same_bits(found, expected):
    assert sorted(found) == sorted(expected)
    for name, values in expected.items():
        assert found[name].tobytes() == values.tobytes(), name


class Block(layer.Module):
    """It has both kinds of state that a forward pass changes."""

    def __init__(self, name, batch_norm=True):
        super().__init__(name)
        self.parts = [layer.Dense("fc", 16), *[layer.BatchNormalization("norm")] * batch_norm]
        self.parts += [layer.Activation("relu"), layer.Dropout("drop", 0.25)]

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


class Classifier(layer.Module):
    """A cost with two terms and two figures. It calls one layer twice, and draws noise of its own."""

    def __init__(self, batch_norm=True):
        singa.seed(3)
        super().__init__("model")
        self.blocks = {"first": Block("first", batch_norm), "second": Block("second", batch_norm)}
        self.out, self.f1 = layer.Dense("out", 3), metric.F1()

    def scores(self, x):
        if self.training:
            x = x + ops.random.normal(x.shape, std=0.1)
        hidden = self.blocks["first"](x)
        return self.out(hidden) + self.out(self.blocks["second"](hidden))

    def call(self, x, labels):
        scores = self.scores(x)
        penalty = ops.mean(scores**2)
        return ops.cross_entropy(scores, labels) + 0.01 * penalty, {"penalty": penalty, "f1": self.f1(scores, labels)}


class Tagger(layer.Module):
    """Its cost is a mean over steps, of which the samples have different numbers."""

    def __init__(self):
        singa.seed(3)
        super().__init__("tagger")
        self.words = layer.Embedding("words", VOCABULARY, 5, param_attr=attr.ParamAttr(sparse_update=True))
        self.out = layer.Dense("out", 3)

    def call(self, ids, labels):
        count = ids.size if ids.lengths is None else ops.sum(ids.lengths)
        return ops.cross_entropy(self.out(self.words(ids)), labels), {"count": count}
