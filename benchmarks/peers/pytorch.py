"""PyTorch: eager in either memory format, or compiled. SGD is fused; for inference, batch norm is folded.

bfloat16 is `torch.autocast` around the forward pass.
"""

import functools
import os
from typing import Any

import torch
from formulas import Formula
from torch import nn
from transformer_sizes import TRANSFORMERS

from peers import LEARNING_RATE, MOMENTUM, Job, Runner, pytorch_transformer


class Sum(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.add_(b)


class Join(nn.Module):
    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.cat([a, b], 1)


class LastState(nn.Module):
    def __init__(self, cells: nn.RNNBase) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = self.cells(x)[1]
        h = state[0] if isinstance(state, tuple) else state
        return torch.cat([h[-2], h[-1]], 1) if self.cells.bidirectional else h[-1]


class FormulaModule(nn.Module):
    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.scores, initial = formula.scores, formula.initial_weights()
        self.names, self.weights = list(initial), nn.ParameterList(map(torch.from_numpy, initial.values()))

    def forward(self, x: torch.Tensor) -> Any:
        return self.scores(torch, dict(zip(self.names, self.weights, strict=True)), x)


def _module(job: Job, node: dict[str, Any]) -> nn.Module:
    kind, weights = node["kind"], job.weights(node)
    module: nn.Module
    if kind == "convolution":
        weights[0] = weights[0].reshape(len(weights[0]), -1, *node["kernel"])
        sizes = weights[0].shape[1] * node["groups"], len(weights[0]), node["kernel"], node["stride"], node["pad"]
        module = nn.Conv2d(*sizes, groups=node["groups"], bias=len(weights) == 2)
    elif kind == "convtranspose":
        weights[0] = weights[0].reshape(len(weights[0]), -1, *node["kernel"])
        module = nn.ConvTranspose2d(*weights[0].shape[:2], node["kernel"], node["stride"], node["pad"])
    elif kind == "groupnorm":
        module = nn.GroupNorm(node["groups"], len(weights[0]))
    elif kind == "resize":
        return nn.Upsample(tuple(node["size"]), mode="bilinear")
    elif kind == "concat":
        return Join()
    elif kind == "dense":
        module, weights[0] = nn.Linear(*weights[0].shape), weights[0].T
    elif kind == "batchnorm":
        module = nn.BatchNorm2d(len(weights[0]))
    elif kind == "rnn":
        cell = nn.LSTM if node["mode"] == "lstm" else nn.GRU
        both = node["directions"] == 2
        module = LastState(cell(job.x.shape[-1], node["hidden"], node["stacks"], batch_first=True, bidirectional=both))
        weights = [array for arrays in job.recurrent_weights(node) for array in arrays]
    elif kind == "pooling":
        return nn.AdaptiveAvgPool2d(1) if node["whole"] else nn.MaxPool2d(node["kernel"], node["stride"], node["pad"])
    elif kind == "dropout":
        return nn.Dropout(node["rate"])
    else:
        plain: dict[str, Any] = {"relu": functools.partial(nn.ReLU, inplace=True), "flatten": nn.Flatten, "merge": Sum}
        module = plain[kind]()
    for target, source in zip(module.state_dict().values(), weights, strict=False):
        target.copy_(torch.from_numpy(source))
    return module


def _model(job: Job) -> nn.Module:
    """Return the net as generated straight-line code, which is as quick as a hand-written `forward`."""
    graph, modules = torch.fx.Graph(), {}
    values = {"x": graph.placeholder("x")}
    for number, node in enumerate(job.nodes):
        module, source = _module(job, node), values[node["sources"][0]]
        if job.inference and isinstance(module, nn.BatchNorm2d):
            fold: Any = nn.utils.fusion.fuse_conv_bn_eval
            modules[source.target] = fold(modules[source.target].eval(), module.eval())
            values[node["name"]] = source
        else:
            modules[f"m{number}"] = module
            values[node["name"]] = graph.call_module(f"m{number}", tuple(values[name] for name in node["sources"]))
    graph.output(values[job.nodes[-1]["name"]])
    return torch.fx.GraphModule(modules, graph)


def prepare(job: Job, variant: str) -> Runner:
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))  # this contestant's own count
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision != "float32"
    torch.backends.cudnn.benchmark = True
    device = "cuda" if job.cuda else "cpu"
    if job.workload in TRANSFORMERS:
        return pytorch_transformer.prepare(job, variant, device)
    model: Any = (FormulaModule(job.formula) if job.formula else _model(job)).to(device)
    x, y = torch.from_numpy(job.x), torch.from_numpy(job.y).long()
    if variant != "nchw" and x.ndim == 4:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    with torch.no_grad():
        scores = model.eval()(x[:2].to(device)).cpu().numpy()
    model.train(not job.inference)
    sgd = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)

    def forward() -> Any:
        batch, labels = (x.to(device), y.to(device)) if job.cuda else (x, y)
        return model(batch) if job.inference else nn.functional.cross_entropy(model(batch), labels)

    run = torch.compile(forward) if variant == "compile" else forward
    if job.precision == "bfloat16":
        run = torch.autocast(device, torch.bfloat16)(run)

    def infer() -> object:
        with torch.inference_mode():
            return run().cpu()

    def train() -> object:
        sgd.zero_grad()
        cost = run()
        cost.backward()
        sgd.step()
        return cost.item()

    return Runner(scores, infer if job.inference else train)
