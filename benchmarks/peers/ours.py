"""This framework, through its public API. benchmarks/step.py and benchmarks/scaling.py describe the variants."""

import os
import subprocess
import sys

import numpy as np
from formulas import Formula
from nets import WORKLOADS
from transformer_sizes import TRANSFORMERS

import singa
from peers import LEARNING_RATE, MOMENTUM, Job, Runner, ours_transformer
from singa import layer, ops, optimizer, tensor
from singa.net import FeedForwardNet


def _compiled(job: Job, formula: Formula) -> Runner:
    model = layer.Module("model")
    initial = formula.initial_weights()
    weights = {name: model.add_parameter(name, array.shape) for name, array in initial.items()}
    values, sgd = model.named_parameters(), optimizer.SGD(lr=LEARNING_RATE, momentum=MOMENTUM)
    for value, array in zip(values.values(), initial.values(), strict=True):
        value.copy_from_numpy(array)
    step = ops.compile(ops.value_and_grad(lambda x, y: ops.cross_entropy(formula.scores(ops, weights, x), y), values))

    def train() -> object:
        cost, gradients = step(job.x, job.y)
        sgd.update(values, gradients)
        return float(cost)

    return Runner(np.asarray(formula.scores(ops, weights, ops.asarray(job.x[:2]))), train)


class NetAsModule(layer.Module):
    """A net's layers as a user's Module would call them, with ``+`` and `ops.relu` for the layers that do no more."""

    def __init__(self, net: FeedForwardNet) -> None:
        super().__init__("model")
        self.layers = list(net.layers)
        self.sources = {name: [source.name for source in sources] for name, sources in net.src_of_layer.items()}

    def call(self, x: ops.Array) -> ops.Array:
        outputs = {}
        for item in self.layers:
            inputs = [outputs[name] for name in self.sources[item.name]] or [x]
            if isinstance(item, layer.Merge):
                outputs[item.name] = sum(inputs[1:], inputs[0])
            else:
                outputs[item.name] = ops.relu(*inputs) if item.identifier.endswith("_relu") else item(*inputs)
        return outputs[item.name]


def _as_module(job: Job, net: FeedForwardNet) -> Runner:
    model, sgd = NetAsModule(net), optimizer.SGD(lr=LEARNING_RATE, momentum=MOMENTUM)
    scores, values = np.asarray(model(job.x[:2])), model.named_parameters()
    x, step = ops.asarray(job.x), ops.value_and_grad(lambda x, y: ops.cross_entropy(model(x), y), values)

    def train() -> object:
        cost, gradients = step(x, job.y)
        sgd.update(values, gradients)
        return float(cost)

    return Runner(scores, train)


def prepare(job: Job, variant: str) -> Runner:
    os.environ["SINGA_AUTOTUNE"] = str(int(variant == "autotune"))
    if variant == "graphs":
        os.environ["SINGA_CUDA_GRAPHS"] = "1"
    singa.precision(job.precision)
    singa.seed(0)
    layer.engine = job.engine
    if job.workload in TRANSFORMERS:
        return ours_transformer.prepare(job)
    if job.formula:
        return _compiled(job, job.formula)
    net = WORKLOADS[job.workload].build()
    if variant == "module":
        return _as_module(job, net)
    net.metric = None  # the peers compute none
    values = dict(zip(net.param_names(), net.param_values(), strict=True))
    sgd = optimizer.SGD(lr=LEARNING_RATE, momentum=MOMENTUM)
    scores = np.asarray(net.forward(False, job.x[:2]))
    copies = 10 if variant == "tenfold" else 1
    x, y = tensor.from_numpy(np.concatenate([job.x] * copies)), np.tile(job.y, copies)
    if variant == "denormal":
        sgd = optimizer.SGD(lr=0, momentum=MOMENTUM)  # so that they stay denormal
        for value in values.values():
            value.copy_from_numpy(np.asarray(value) * 1e-39)
    elif variant == "crowded":
        subprocess.Popen([sys.executable, "-c", "while True: pass"])  # it stops and ends with this process group
    device = net.param_values()[0].device

    def infer() -> object:
        return tensor.to_numpy(net.forward(False, x))

    def train() -> object:
        gradients, (cost, _) = net.train(x, y)
        if variant == "apply":
            step = sgd.iterations
            for (name, value), gradient in zip(values.items(), gradients, strict=True):
                sgd.apply_with_lr(0, LEARNING_RATE, gradient, value, name, step)
        else:
            sgd.update(values, dict(zip(values, gradients, strict=True)))
        device.synchronize()
        return cost

    return Runner(scores, infer if job.inference else train)
