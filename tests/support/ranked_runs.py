"""Runs for tests to start with any number of ranks: ``ranked_runs.py SCENARIO FOLDER [ARGUMENTS]``."""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import singa
from singa import (
    attr,
    callback,
    distributed,
    event,
    layer,
    loss,
    metric,
    net,
    optimizer,
    parameters,
    reader,
    tensor,
    trainer,
    zoo,
)
from singa.distributed import _gradients, _world
from support.training import (
    Classifier,
    Tagger,
    classifier,
    linear,
    mlp,
    point_batches,
    points,
    sentence_batches,
    tagger,
    trainer_of,
    weights,
)


class Points(reader.Source):
    """Loads only this rank's samples."""

    def read(self, current):
        x, y = points(26)
        for part in np.array_split(current.permutation(26), [8, 16, 24])[current.skip :]:
            own = part[current.share(len(part))]
            yield reader.Share((x[own], y[own]), len(part))


def weighted():
    """Its mean is not over samples, and it has a layer that gets no gradient."""
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy(class_weights=[1, 5, 2], ignore_index=0))
    first = model.add(layer.Dense("fc", 3, input_sample_shape=(8,), bias_attr=attr.ParamAttr(is_static=True)))
    model.add(layer.Dense("unused", 2))
    model.add(layer.Dense("out", 3), first)
    return model


def tied():
    """A sparse table that a dense layer shares."""
    model = classifier()
    table = attr.ParamAttr("table", sparse_update=True)
    model.add(layer.Embedding("words", 40, 5, input_sample_shape=(None,), param_attr=table))
    model.add(layer.Dense("out", 40, W_transpose=True, param_attr=attr.ParamAttr("table")))
    return model


def judged():
    """None of its metrics is a mean over samples."""
    model = linear()
    model.metric = [metric.AUC(), metric.F1(), metric.IoU()]
    return model


# The last batches have fewer samples than there are ranks, or not a multiple of them.
RUNS = {
    "dense": (lambda: mlp(batch_norm=False), point_batches(49)),
    "source": (lambda: mlp(batch_norm=False), Points()),
    "weighted": (weighted, point_batches(21)),
    "sparse": (tagger, sentence_batches(37)),
    "tied": (tied, sentence_batches(15)),
    "metrics": (judged, point_batches(17)),
    "module": (lambda: Classifier(batch_norm=False), point_batches(25)),
    "sparse-module": (Tagger, sentence_batches(13)),
}
OPTIONS = {"": {}, "-accumulated": {"accumulate": 2, "compile": True}}


def momentum():
    return optimizer.SGD(lr=0.1, momentum=0.9, weight_decay=0.01, global_clipnorm=1.0)


def report(folder, name, sgd, **figures):
    np.savez(folder / f"{name}-{distributed.rank()}.npz", **weights(sgd), **figures)


def train_all(folder):
    if distributed.size() > 1:
        _gradients.BUCKET_BYTES = 64
    for (name, (build, data)), (suffix, options) in itertools.product(RUNS.items(), OPTIONS.items()):
        singa.seed(3)
        sgd, seen = trainer_of(build(), momentum(), **options), []
        for value in sgd.net.param_values() if distributed.rank() else ():
            value.set_value(9)
        sgd.train(data, 2, seen.append)
        seen.append(sgd.test(data))
        figures = [[getattr(e, "cost", 0), *e.evaluator.values()] for e in seen if isinstance(e, event.WithMetric)]
        report(folder, name + suffix, sgd, figures=figures)
    sgd = trainer_of(mlp(), momentum())
    sgd.train(point_batches(49), 2)
    report(folder, "batch-norm", sgd)
    sgd = trainer_of(Classifier(), momentum())
    sgd.train(point_batches(7), 1)
    report(folder, "nested-batch-norm", sgd)
    sgd, columns = trainer_of(judged(), momentum()), (*points(9), np.arange(9) % 4)
    sgd.train(lambda: [columns], 2, feeding=["fc", "label", "sample_weight"])
    report(folder, "sample-weights", sgd)
    sgd = trainer_of(mlp(), momentum())
    sgd.train(point_batches(7), 1)
    report(folder, "one-batch", sgd)
    sgd = trainer_of(mlp(batch_norm=False), momentum())
    sgd.train(point_batches(), 2, lambda e: isinstance(e, event.EndPass) and sgd.net.layers[0].freeze())
    report(folder, "frozen-midway", sgd)
    sgd, (x, y) = trainer_of(linear()), points()
    np.random.seed(distributed.rank())
    shuffled = reader.batch(lambda: ((x[row], y[row]) for row in np.random.permutation(len(x))), 8)
    report(folder, "tested-first", sgd, cost=sgd.test(shuffled).cost)


def resume(folder, max_steps):
    """Each rank has a folder of its own, as on hosts that share no disk."""
    own, sgd = folder / f"disk-{distributed.rank()}", trainer_of(tagger(), momentum())
    sgd.restore(own, missing_ok=True)
    callbacks = [
        callback.Checkpointer(own, best="val_cost"),
        callback.Validator(sentence_batches()),
        callback.JsonLinesLogger(own / "log.jsonl"),
        callback.TensorBoardLogger(own),
        callback.ProgressBar(),
    ]

    def handle(happened):
        if isinstance(happened, event.EndPass):
            print("handled", happened.pass_id)

    sgd.train(sentence_batches(), 3, handle, callbacks=callbacks, max_steps=int(max_steps))
    report(folder, "resumed", sgd)


def traffic(folder, cost):
    """What is sent, and whether before the backward pass is over."""
    sent, job = [], _world.world()

    class First(layer.Dummy):
        def backward(self, flag, dy):
            sent.append("backward goes on")
            return super().backward(flag, dy)

    start_sum, collect = job.start_sum, job.collect
    job.start_sum = lambda values: sent.append(values.size) or start_sum(values)
    job.collect = lambda found: (isinstance(found, dict) and sent.append(found[0][1].shape)) or collect(found)
    model = classifier()
    model.add(layer.Embedding("words", 5000, 600, input_sample_shape=(), param_attr=attr.ParamAttr(sparse_update=True)))
    model.add(First("first"))
    model.add(layer.Dense("out", 500, False))

    class Cost(layer.Module):
        def call(self, ids, labels):
            return model.loss(self.net(ids), labels)

    module = Cost("cost")
    module.net = model
    trainer_of(module if cost == "module" else model).train(lambda: [(np.array([7, 7, 8, 1, 2, 3]), np.zeros(6))])
    (folder / f"{distributed.rank()}.json").write_text(json.dumps(sent))


def fail(folder, where):
    """Rank 1 gets into trouble in the third step."""

    def trouble(place):
        return where == place and distributed.rank() == 1 and (place.endswith("start") or sgd.step == 2)

    def raise_at(place):
        if trouble(place):
            raise KeyError(f"trouble in the {place}")

    class Faulty(layer.Dummy):
        def forward(self, flag, x):
            raise_at("forward pass")
            return tensor.from_numpy(np.full(x.shape, np.nan)) if trouble("numbers") else super().forward(flag, x)

        def backward(self, flag, dy):
            raise_at("backward pass")
            return super().backward(flag, dy)

    def handle(happened):
        if isinstance(happened, event.EndIteration):
            raise_at("handler")
            if trouble("test"):
                sgd.test(point_batches())
            if trouble("stop"):
                sgd.stop()
            if where.startswith("SIG") and trouble(where):
                signal.raise_signal(signal.Signals[where])

    def read():
        for batch in point_batches()():
            raise_at("reader")
            yield batch

    def validate():
        for batch in point_batches()():
            if (where, distributed.rank()) == ("validation", 1):
                signal.raise_signal(signal.SIGTERM)
            yield batch

    raise_at("start")
    model = linear()
    model.add(Faulty("faulty"))
    sgd = trainer_of(model)
    if trouble("quiet start"):
        sys.exit("error: trouble in the quiet start")
    sgd.train(read, 1, handle, callbacks=[callback.Checkpointer(folder), callback.Validator(validate)])


def cores(folder):
    import singacpp

    found = sorted(os.sched_getaffinity(0)), singacpp.get_num_threads()
    (folder / f"{distributed.rank()}.json").write_text(json.dumps(found))


def place(folder):
    """Train a step, and note where this rank is and what it learnt."""
    singa.seed(0)
    model = zoo.mlp(input_shape=(4,), hidden=(3,))
    batch = np.random.default_rng(0).normal(size=(6, 4)), np.arange(6)
    trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.1)).train(lambda: [batch])
    found = [distributed.rank(), distributed.size(), distributed.local_rank()], model.param_values()[0].l1()
    (folder / f"{os.getpid()}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
