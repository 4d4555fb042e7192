"""tinygrad's OpenCL backend, with the whole step under its JIT. It takes plain chains of layers."""

import os
from pathlib import Path
from typing import Any

import pyopencl

from peers import LEARNING_RATE, MOMENTUM, Job, Runner
from singa import device

# PyOpenCL's wheel has its own driver loader, which alone finds the PoCL that pip installs.
for loader in Path(pyopencl.__file__).with_name(".libs").glob("libOpenCL*"):
    os.environ.setdefault("OPENCL_PATH", str(loader))
os.environ |= {"DEV": "CL", "PARALLEL": "0"}  # its compile workers would outlive a killed process


def _forward(nodes: Any, weights: Any, x: Any) -> Any:
    for node in nodes:
        kind, own = node["kind"], weights[node["name"]]
        if kind == "convolution":
            x = x.conv2d(*own, groups=node["groups"], stride=tuple(node["stride"]), padding=tuple(node["pad"]))
        elif kind == "pooling":
            x = x.max_pool2d(tuple(node["kernel"]), tuple(node["stride"]), padding=tuple(node["pad"]))
        elif kind == "dense":
            x = x.linear(*own)
        elif kind == "dropout":
            x = x.dropout(node["rate"])
        elif kind == "flatten":
            x = x.flatten(1)
        elif kind == "relu":
            x = x.relu()
        else:
            raise SystemExit(f"The tinygrad peer has no {kind} layer.")
    return x


def prepare(job: Job, variant: str) -> Runner:
    from tinygrad import Context, Device, Tensor, TinyJit, nn  # type: ignore[import-not-found,unused-ignore]

    backend: Any = Device["CL"]
    if backend.device_name.strip() not in device.create_opencl_device().describe():
        raise SystemExit(f"tinygrad runs on {backend.device_name}. Choose the same device with PYOPENCL_CTX.")
    weights = {}
    for node in job.nodes:
        own = job.weights(node)
        if node["kind"] == "convolution":
            own[0] = own[0].reshape(len(own[0]), -1, *node["kernel"])
        weights[node["name"]] = [Tensor(array).realize() for array in own]
    sgd = nn.optim.SGD([array for own in weights.values() for array in own], lr=LEARNING_RATE, momentum=MOMENTUM)
    x, y = Tensor(job.x).realize(), Tensor(job.y.astype("int32")).realize()
    scores = _forward(job.nodes, weights, x[:2]).numpy()

    @TinyJit
    def advance(x: Any, y: Any) -> Any:
        with Context(TRAINING=1):
            sgd.zero_grad()
            cost = _forward(job.nodes, weights, x).sparse_categorical_crossentropy(y).backward()
            return cost.realize(*sgd.schedule_step())

    return Runner(scores, lambda: advance(x, y).item())
