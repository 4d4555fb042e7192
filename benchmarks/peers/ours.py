"""This framework, through its public API. The variants are `autotune` and those of benchmarks/scaling.py."""

import os
import subprocess
import sys

import numpy as np
from nets import WORKLOADS

import singa
from peers import LEARNING_RATE, MOMENTUM, Job, Runner
from singa import layer, optimizer, tensor


def prepare(job: Job, variant: str) -> Runner:
    os.environ |= {"SINGA_TF32": str(int(job.tf32)), "SINGA_AUTOTUNE": str(int(variant == "autotune"))}
    singa.seed(0)
    layer.engine = job.engine
    net = WORKLOADS[job.workload].build()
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
        sgd.update(values, dict(zip(values, gradients, strict=True)))
        device.synchronize()
        return cost

    return Runner(scores, infer if job.inference else train)
