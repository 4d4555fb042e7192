"""The reference engine against PyTorch, in float64, for every spec of the conformance table."""

import dataclasses
import functools
import math

import numpy as np
import pytest

from singa.engine import RowSparse, random, specs
from singa.testing import conformance
from singa.testing._oracle import Solution, densified, draw_problem, is_floating
from singa.testing._source import InputSource

torch = pytest.importorskip("torch")
F = torch.nn.functional


def convolution(spec, x, weight, bias):
    weight = weight.reshape(spec.filters, -1, *spec.kernel)
    return F.conv2d(x, weight, bias, spec.stride, spec.pad, spec.dilation, spec.groups)


def pooling(spec, x):
    window = spec.kernel, spec.stride
    if all(2 * pad <= size for pad, size in zip(spec.pad, spec.kernel, strict=True)):
        if spec.mode == "max":
            return F.max_pool2d(x, *window, spec.pad, ceil_mode=spec.ceil)
        return F.avg_pool2d(x, *window, spec.pad, spec.ceil, spec.count_include_pad)
    sides = (spec.pad[1], spec.pad[1], spec.pad[0], spec.pad[0])  # more padding than PyTorch's pooling takes
    if spec.mode == "max":
        return F.max_pool2d(F.pad(x, sides, value=-math.inf), *window)
    cells = F.avg_pool2d(F.pad(torch.ones_like(x), sides, value=spec.count_include_pad), *window)
    return F.avg_pool2d(F.pad(x, sides), *window) / cells


def batchnorm(spec, x, gamma, beta, mean, var):
    if spec.batch_statistics and x.numel() == len(gamma):  # PyTorch refuses one value per channel
        mean.detach().lerp_(x.detach().flatten(), 1 - spec.momentum)
        var.detach().mul_(spec.momentum)
        return 0 * x * gamma + beta
    return F.batch_norm(
        x, mean.detach(), var.detach(), gamma, beta, spec.batch_statistics, 1 - spec.momentum, spec.epsilon
    )


def rnn(spec, x, weights, hx, cx, lengths):
    options = {"bidirectional": spec.bidirectional, "batch_first": True}
    if spec.mode in ("tanh", "relu"):
        options["nonlinearity"] = spec.mode
    module = getattr(torch.nn, spec.mode.upper(), torch.nn.RNN)(spec.inputs, spec.hidden, **options).double()
    suffixes = ["l0", "l0_reverse"][: spec.directions]
    names = [f"{part}_{side}_{suffix}" for part in ("weight", "bias") for suffix in suffixes for side in ("ih", "hh")]
    pieces = weights.split([getattr(module, name).numel() for name in names])
    values = {name: piece.reshape(getattr(module, name).shape) for name, piece in zip(names, pieces, strict=True)}
    if spec.skip:
        values |= {f"weight_ih_{suffix}": torch.eye(spec.hidden).double().repeat(spec.gates, 1) for suffix in suffixes}
    zeros = torch.zeros(spec.directions, spec.batch, spec.hidden).double()
    hx, cx = (zeros if state is None else state for state in (hx, cx))
    lengths = [spec.steps] * spec.batch if lengths is None else lengths
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    y, state = torch.func.functional_call(module, values, (packed, (hx, cx) if spec.mode == "lstm" else hx))
    y = torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True, total_length=spec.steps)[0]
    return (y, *state) if spec.mode == "lstm" else (y, state, None)


def loss(of_rows):
    def kept_rows_only(spec, x, target, keep, *rest):
        rows = torch.arange(spec.rows) if keep is None else keep.nonzero()[:, 0]
        return torch.zeros(spec.rows).double().index_put((rows,), of_rows(spec, x[rows], target[rows].detach(), *rest))

    return kept_rows_only


def cross_entropy(spec, x, target, weights):
    weights = None if weights is None else weights.detach()
    return F.cross_entropy(x, target, weights, reduction="none", label_smoothing=spec.smoothing)


def sigmoid_cross_entropy(spec, x, target):
    total = F.binary_cross_entropy_with_logits(x, target, reduction="none").sum(1)
    return total - (total - total / spec.columns).detach()  # the mean's value, with the sum's gradient


def elementwise(spec, a, b, alpha, beta):
    b = torch.tensor(beta).double() if spec.operand == "number" else b[:, None] if spec.operand == "column" else b
    special = {
        "clamp": lambda: a.clamp(alpha, beta),
        "rsub": lambda: b - a,
        "rdiv": lambda: b / a,
        "axpby": lambda: alpha * a + beta * b,
    }
    if spec.op in special:
        return special[spec.op]()
    return getattr(torch, spec.op)(*([a] if b is None else [a, b])).double()


def reduce(spec, x):
    return torch.atleast_1d({"sum": x, "abs_sum": x.abs(), "square_sum": x.square()}[spec.op].sum(spec.axis))


def copy(spec, target, source, target_start, source_start):
    part = source.narrow(spec.axis, source_start, spec.length)
    target.detach().narrow(spec.axis, target_start, spec.length).copy_(part.detach())


def map_(spec, *arguments):
    *inputs, numbers = arguments
    registers = [*inputs, *torch.tensor(numbers, dtype=torch.float64)]
    renamed = {"less": torch.lt, "equal": torch.eq, "where": lambda c, a, b: torch.where(c != 0, a, b)}
    renamed["sign"] = lambda x: torch.where(x.isnan(), x, x.sign())
    for name, operands in spec.instructions:
        function = renamed.get(name) or getattr(torch, name)
        registers.append(function(*(registers[operand] for operand in operands)).double())
    return tuple(registers[output].expand(spec.shape) for output in spec.outputs)


def reduce_axes(spec, x):
    function = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[spec.op]
    return function(x, spec.axes, keepdim=True) if spec.axes else x


def strided_copy(spec, target, source, target_start, source_start):
    def places(start, strides):  # PyTorch has no negative strides
        ranges = [torch.arange(size) * stride for size, stride in zip(spec.shape, strides, strict=True)]
        return start + sum(torch.meshgrid(ranges, indexing="ij") if ranges else [])

    target.detach()[places(target_start, spec.target_strides)] = source[
        places(source_start, spec.source_strides)
    ].detach()


def attention(spec, q, k, v, mask, query_lengths, key_lengths, draw):
    """Each sample alone, without its padding."""
    mask = (torch.zeros(()).double() if mask is None else mask.detach()).expand(spec.score_shape)
    samples = []
    for n in range(spec.batch):
        t = spec.queries if query_lengths is None else int(query_lengths[n])
        s = spec.keys if key_lengths is None else int(key_lengths[n])
        added = mask[n, :, :t, :s]
        if spec.causal:
            added = added.masked_fill(~torch.ones(t, s, dtype=torch.bool).tril(s - t), -math.inf)
        attend = functools.partial(F.scaled_dot_product_attention, attn_mask=added, scale=spec.scale, enable_gqa=True)
        if spec.rate:  # attending to the identity gives the weights
            kept = random.words(draw, mask.numel()).reshape(mask.shape)[n, :, :t, :s] / 2**32 >= spec.rate
            weights = attend(q[n, :, :t], k[n, :, :s], torch.eye(s).double().expand(spec.key_heads, s, s))
            values = v[n, :, :s].repeat_interleave(spec.heads // spec.key_heads, 0)
            y = weights * torch.tensor(kept) / (1 - spec.rate) @ values
        else:
            y = attend(q[n, :, :t], k[n, :, :s], v[n, :, :s])
        samples.append(F.pad(y, (0, 0, 0, spec.queries - t)))
    return torch.stack(samples)


def layernorm(spec, x, scale, bias):
    if spec.rms:
        return F.rms_norm(x, x.shape[1:], scale, spec.epsilon) + (0 if bias is None else bias)
    return F.layer_norm(x, x.shape[1:], scale, bias, spec.epsilon)


PYTORCH = {
    "attention": attention,
    "layernorm": layernorm,
    "gelu": lambda spec, x: F.gelu(x, approximate="tanh" if spec.tanh else "none"),
    "map": map_,
    "reduceaxes": reduce_axes,
    "batchedmatmul": lambda spec, a, b: (a.mT if spec.transpose_a else a) @ (b.mT if spec.transpose_b else b),
    "stridedcopy": strided_copy,
    "convolution": convolution,
    "pooling": pooling,
    "batchnorm": batchnorm,
    "rnn": rnn,
    "relu": lambda spec, x: F.leaky_relu(x, spec.negative_slope),
    "sigmoid": lambda spec, x: x.sigmoid(),
    "tanh": lambda spec, x: x.tanh(),
    "prelu": lambda spec, x, slope: F.prelu(x, slope),
    "lrn": lambda spec, x: F.local_response_norm(x, spec.size, spec.alpha, spec.beta, spec.k),
    "softmax": lambda spec, x: x.softmax(1),
    "l2norm": lambda spec, x: F.rms_norm(x, x.shape[1:], eps=spec.epsilon / x.shape[1]) / x.shape[1] ** 0.5,
    "dense": lambda spec, x, weight, bias: F.linear(x, weight if spec.transposed else weight.T, bias),
    "merge": lambda spec, *inputs: torch.stack(inputs).sum(0),
    "embedding": lambda spec, ids, table: F.embedding(ids, table),
    "softmaxcrossentropy": loss(cross_entropy),
    "sigmoidcrossentropy": loss(sigmoid_cross_entropy),
    "squarederror": loss(lambda spec, x, target: F.mse_loss(x, target, reduction="none").sum(1) / 2),
    "accuracy": lambda spec, x, labels: (x.argmax(1) == labels).double(),
    "topk": lambda spec, x, target: (target.gather(1, x.topk(spec.k).indices) != 0).sum(1).double(),
    "elementwise": elementwise,
    "reduce": reduce,
    "matmul": lambda spec, a, b: (a.T if spec.transpose_a else a) @ (b.T if spec.transpose_b else b),
    "transpose": lambda spec, x: x.permute(spec.axes),
    "copy": copy,
    "scatter": lambda spec, ids, values: torch.zeros(spec.rows, spec.width).double().index_add(0, ids, values),
}
# Where PyTorch defines ties, masks and large values as we do.
SHARED_VALUES = {"normal", "bare", "mixed", "huge", "zeros"}
FURTHER_VALUES = {"pooling": "ties", "relu": "ties", "prelu": "ties", "softmax": "masked", "dense": "nan"}
FURTHER_VALUES |= {"map": "special", "reduceaxes": "nan", "attention": "masked", "layernorm": "shifted"}


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.tensor(value, requires_grad=True) if is_floating(value) else torch.tensor(value).long()


def assert_close(ours, theirs, case):
    theirs = np.zeros_like(ours) if theirs is None else theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9, err_msg=str(case), strict=True)


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


@pytest.mark.parametrize("kind", PYTORCH)
def test_outputs_and_gradients_match_pytorch(kind):
    values = SHARED_VALUES | {FURTHER_VALUES.get(kind)}
    cases = [case for case in conformance.cases(kinds=[kind]) if case.values in values and case.layout == "row-major"]
    assert cases
    for seed, case in enumerate(cases):
        spec = dataclasses.replace(case.spec, dtype="float64")
        problem = draw_problem(spec, InputSource(np.random.default_rng(seed), "float64", case.values))
        ours = Solution(problem)
        arguments = [to_torch(value) for value in problem.arguments.values()]
        outputs = as_tuple(PYTORCH[kind](spec, *arguments))
        for mine, theirs in zip(as_tuple(ours.output), outputs, strict=True):
            assert (mine is None) == (theirs is None)
            if mine is not None:
                assert_close(mine, theirs, case)
        for index in spec.writes:
            assert_close(ours.arguments[index], arguments[index], case)
        if problem.dy is None:
            continue
        pairs = zip(outputs, as_tuple(problem.dy), strict=True)
        objective = sum((y * torch.tensor(np.nan_to_num(dy))).sum() for y, dy in pairs if dy is not None)
        (objective + 0 * outputs[0].nansum()).backward()
        for gradient, argument in zip(ours.gradients, arguments, strict=True):
            if gradient is not None and argument is not None:
                dense = densified(gradient, len(argument)) if isinstance(gradient, RowSparse) else gradient
                assert_close(dense, argument.grad, case)
            elif isinstance(argument, torch.Tensor):
                assert argument.grad is None


OPTIMIZERS = [
    ({"rule": "sgd"}, {"l2": 0.1}, "SGD", {"weight_decay": 0.1}),
    ({"rule": "sgd", "momentum": True}, {}, "SGD", {"momentum": 0.8}),
    ({"rule": "sgd", "momentum": True, "nesterov": True}, {}, "SGD", {"momentum": 0.8, "nesterov": True}),
    ({"rule": "adagrad"}, {"epsilon": 0.01}, "Adagrad", {"eps": 0, "initial_accumulator_value": 0.01}),
    ({"rule": "rmsprop"}, {"epsilon": 0.01}, "RMSprop", {"alpha": 0.9, "eps": 0.01}),
    (
        {"rule": "rmsprop", "momentum": True, "centered": True},
        {"epsilon": 0.01},
        "RMSprop",
        {"alpha": 0.9, "eps": 0.01, "momentum": 0.8, "centered": True},
    ),
    ({"rule": "adam"}, {"l2": 0.1}, "Adam", {"betas": (0.7, 0.9), "eps": 0, "weight_decay": 0.1}),
    ({"rule": "adam"}, {"weight_decay": 0.1}, "AdamW", {"betas": (0.7, 0.9), "eps": 0, "weight_decay": 0.1}),
    ({"rule": "adam", "amsgrad": True}, {}, "Adam", {"betas": (0.7, 0.9), "eps": 0, "amsgrad": True}),
    (
        {"rule": "lamb"},
        {"epsilon": 0.01, "weight_decay": 0.1},
        "AdamW",
        {"betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.1},
    ),
]


@pytest.mark.parametrize(("rule", "numbers", "name", "options"), OPTIMIZERS)
def test_updates_match_pytorch_over_several_steps(rule, numbers, name, options):
    from singa.engine._reference.update import Update

    rng, spec = np.random.default_rng(0), specs.Update(3, 4, **rule, dtype="float64")
    w = rng.normal(size=(3, 4))
    state = [np.zeros_like(w) if index < spec.states else None for index in range(3)]
    theirs = to_torch(w)
    optimizer = getattr(torch.optim, name)([theirs], lr=0.05, **options)
    for t in range(1, 7):
        g = rng.normal(size=w.shape)
        step = specs.Step(0.05, 0.8, 0.7, 0.9, correction_1=1 - 0.7**t, correction_2=1 - 0.9**t, **numbers)
        Update(spec, None).forward(w, g, *state, step, None, None, None)
        theirs.grad = torch.tensor(g)
        optimizer.step()
        assert_close(w, theirs, t)
