"""Attention, the norms, rotary positions and pooling over steps: as functions and as layers, against PyTorch."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa
from singa import graph, layer, loss, net, ops, tensor
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import _decomposition
from support.onnx_runtime import assert_same, session_of
from support.oracle import assert_close, assert_matches, leaf, normal

torch = pytest.importorskip("torch")
F = torch.nn.functional
flags = st.booleans()


def assert_same_function(ours, theirs, *inputs):
    leaves = [leaf(x) for x in inputs]
    want = theirs(*leaves)
    dy = normal(*want.shape, seed=9)
    want.backward(torch.tensor(dy).double())
    gradients, got = ops.grad(lambda xs: (ops.sum((y := ours(*xs)) * dy), y), has_aux=True)(list(inputs))
    assert_close(got, want)
    for gradient, source in zip(gradients, leaves, strict=True):
        np.testing.assert_allclose(gradient, source.grad, atol=3e-5 * max(1, source.grad.abs().max().item()))


def decomposed():
    """Within the block, each kernel that has a formula is replaced by it."""

    def by_formula(call, *inputs, kernel=graph.kernel, **options):
        formula, composite = _decomposition._decompositions.get(call.name, (None, False))
        return [formula(call, *inputs)] if composite else kernel(call, *inputs, **options)

    return mock.patch.object(graph, "kernel", by_formula)


def torch_attention(q, k, v, causal=False, mask=None, query_lengths=None, key_lengths=None, scale=None):
    """Each sample alone, without its padding."""
    mask = torch.as_tensor(0.0 if mask is None else mask)
    mask = torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask
    mask, samples = mask.double().expand(*q.shape[:3], k.shape[2]), []
    for n in range(len(q)):
        t = q.shape[2] if query_lengths is None else query_lengths[n]
        s = k.shape[2] if key_lengths is None else key_lengths[n]
        added = mask[n, :, :t, :s]
        added = added.masked_fill(~torch.ones(t, s).bool().tril(s - t), -math.inf) if causal else added
        y = F.scaled_dot_product_attention(q[n, :, :t], k[n, :, :s], v[n, :, :s], added, scale=scale, enable_gqa=True)
        samples.append(F.pad(y, (0, 0, 0, q.shape[2] - t)))
    return torch.stack(samples)


def torch_rotary(x, start=0, base=10000.0):
    half = x.shape[-1] // 2
    angles = torch.arange(start, start + x.shape[-2]).double()[:, None] * base ** (-torch.arange(half).double() / half)
    turned = torch.complex(x[..., :half], x[..., half:]) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


@st.composite
def attentions(draw):
    batch, key_heads, group = (draw(st.integers(1, 3)) for _ in range(3))
    queries, keys, width = draw(st.integers(1, 20)), draw(st.integers(1, 40)), draw(st.sampled_from([1, 7, 16]))
    options = {"causal": draw(flags), "scale": draw(st.sampled_from([None, 0.3]))}
    for name, steps in ("query_lengths", queries), ("key_lengths", keys):
        options[name] = draw(st.none() | st.lists(st.integers(1, steps), min_size=batch, max_size=batch))
    shape = [size if draw(flags) else 1 for size in (batch, key_heads * group, queries, keys)][
        draw(st.integers(0, 3)) :
    ]
    options["mask"] = draw(st.sampled_from([None, normal(*shape), normal(*shape) > -0.5]))
    shapes = (batch, key_heads * group, queries, width), *[(batch, key_heads, keys, width)] * 2
    return [normal(*shape, seed=seed) for seed, shape in enumerate(shapes, 1)], options


@pytest.mark.parametrize("way", [contextlib.nullcontext, decomposed])
@settings(max_examples=12)
@given(case=attentions())
def test_attention(engine, way, case):
    inputs, options = case
    with way():
        assert_same_function(
            lambda *x: ops.attention(*x, **options), lambda *x: torch_attention(*x, **options), *inputs
        )


def test_a_learned_mask_gets_its_gradient(engine):
    inputs = *(normal(2, 2, 5, 4, seed=seed) for seed in range(3)), normal(2, 5, 5)
    assert_same_function(lambda *x: ops.attention(*x[:3], mask=x[3]), F.scaled_dot_product_attention, *inputs)


@pytest.mark.parametrize("way", [contextlib.nullcontext, decomposed])
def test_a_query_that_sees_no_key_gives_zeros_and_padding_is_not_read(engine, way):
    x, mask = normal(2, 1, 3, 4), np.array([[True], [False], [True]])
    x[1, :, 2] = np.nan

    def attend(x):
        y = ops.attention(x, x, x, mask=mask, query_lengths=[3, 2], key_lengths=[3, 2])
        return ops.sum(y * y), y

    with way():
        dx, y = map(np.asarray, ops.grad(attend, has_aux=True)(x))
    assert y[:, 0].any(-1).tolist() == [[True, False, True], [True, False, False]]
    assert np.isfinite(y).all() and np.isfinite(dx).all() and dx[0].all()


def test_the_formula_drops_the_weights_that_the_kernel_drops(engine):
    x, results = normal(2, 4, 9, 8), []
    for way in contextlib.nullcontext, decomposed:
        singa.seed(3)
        with way():
            results.append(ops.grad(lambda x: ops.sum(ops.attention(x, x[:, :2], x[:, 2:], dropout=0.4) ** 2))(x))
    assert_close(*results)
    assert not np.allclose(ops.attention(x, x, x, dropout=0.4), ops.attention(x, x, x), atol=0.1)


@pytest.mark.parametrize("way", [contextlib.nullcontext, decomposed])
@pytest.mark.parametrize("shape", [(5,), (3, 33), (2, 3, 4, 7)])
def test_norms_and_gelu(engine, way, shape):
    x, scale, bias = normal(*shape), normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    with way():
        assert_same_function(ops.layer_norm, lambda x, *p: F.layer_norm(x, shape[-1:], *p), x, scale, bias)
        assert_same_function(
            lambda x, b: ops.layer_norm(x, bias=b), lambda x, b: F.layer_norm(x, shape[-1:]) + b, x, bias
        )
        assert_same_function(ops.rms_norm, lambda x, s: F.rms_norm(x, shape[-1:], s, 1e-5), x, scale)
        assert_same_function(lambda x: ops.gelu(x, approximate="tanh"), lambda x: F.gelu(x, approximate="tanh"), x)


def test_gradients_of_gradients(engine):
    x = normal(1, 2, 4, 6)
    got = ops.grad(lambda x: ops.sum(ops.grad(lambda x: ops.sum(ops.attention(x, ops.layer_norm(x), x) ** 2))(x) ** 2))(
        x
    )
    source = leaf(x)
    y = torch.softmax(source @ F.layer_norm(source, (6,)).mT / 6**0.5, -1) @ source
    torch.autograd.grad((y**2).sum(), source, create_graph=True)[0].square().sum().backward()
    assert_close(got, source.grad, 1e-4)


def test_linear(engine):
    x, weight = normal(2, 3, 5), normal(4, 5, seed=1)
    assert_same_function(lambda *x: ops.linear(*x, transposed=True), F.linear, x, weight, normal(4))
    assert_same_function(ops.linear, torch.matmul, x[0, 0], weight.T)
    assert ops.linear(x[:0], weight.T, normal(4)).shape == (0, 3, 4)


def test_rotary(engine):
    assert_same_function(lambda x: ops.rotary(x, start=90), lambda x: torch_rotary(x, 90), normal(2, 3, 5, 8))


# Layers


@pytest.mark.parametrize(
    ("mode", "options", "function"),
    [
        ("gelu", {}, F.gelu),
        ("gelu_tanh", {}, lambda x: F.gelu(x, approximate="tanh")),
        ("silu", {}, F.silu),
        ("elu", {"alpha": 0.5}, lambda x: F.elu(x, 0.5)),
        ("relu6", {}, F.relu6),
        ("hard_swish", {}, F.hardswish),
        ("softplus", {}, F.softplus),
    ],
)
def test_activation_modes(engine, mode, options, function):
    assert_matches(layer.Activation("a", mode, (5, 7), **options), 4 * normal(3, 5, 7), function)


@pytest.mark.parametrize("sample", [(6,), (None, 6), (3, 4, 6)])
def test_norm_layers(engine, sample):
    x = normal(2, *(size or 5 for size in sample))
    assert_matches(layer.LayerNorm("n", input_sample_shape=sample), x, lambda x, *p: F.layer_norm(x, (6,), *p))
    assert_matches(
        layer.RMSNorm("n", epsilon=0.1, input_sample_shape=sample), x, lambda x, s: F.rms_norm(x, (6,), s, 0.1)
    )


@pytest.mark.parametrize("lengths", [None, [2, 5, 1]])
@pytest.mark.parametrize(
    ("mode", "function"),
    [("mean", lambda x: x.mean(0)), ("max", lambda x: x.amax(0)), ("first", lambda x: x[0]), ("last", lambda x: x[-1])],
)
def test_pooling_reads_only_real_steps(engine, mode, function, lengths):
    def pooled(x):
        return torch.stack([function(row[:length]) for row, length in zip(x, lengths or [5] * 3, strict=True)])

    assert_matches(layer.SequencePooling("pool", mode, (None, 4)), normal(3, 5, 4) - 3, pooled, lengths=lengths)


@settings(max_examples=8)
@given(flags, st.sampled_from([1, 2, 4]), st.sampled_from([None, 6]), flags, flags, st.sampled_from([None, [5, 2, 3]]))
def test_self_attention_layer(engine, causal, key_heads, head_width, turns, has_bias, lengths):
    options = {"key_heads": key_heads, "head_width": head_width, "rotary_base": 50 if turns else None}
    subject = layer.MultiHeadAttention(
        "a", 4, causal=causal, bias_attr=has_bias, input_sample_shape=(None, 8), **options
    )

    def function(x, *parameters):
        def projected(x, at):
            return x @ parameters[at] + (parameters[at + 4] if has_bias else 0)

        q, k, v = (projected(x, at).unflatten(2, (-1, head_width or 2)).transpose(1, 2) for at in range(3))
        q, k = (torch_rotary(y, base=50.0) if turns else y for y in (q, k))
        return projected(torch_attention(q, k, v, causal, None, lengths, lengths).transpose(1, 2).flatten(2), 3)

    x = normal(3, 5, 8) * (np.arange(5) < np.c_[lengths or [5] * 3])[..., None]
    values = [normal(*value.shape, seed=seed) / 2 for seed, value in enumerate(subject.param_values())]
    for value, array in zip(subject.param_values(), values, strict=True):
        value.copy_from_numpy(array)
    leaves, dy = [leaf(item) for item in (x, *values)], normal(3, 5, 8, seed=20)
    (want := function(*leaves)).backward(torch.tensor(dy).double())
    assert_close(subject.forward(True, tensor.from_numpy(x, lengths=lengths)), want)
    dx, gradients = subject.backward(True, dy)
    for got, source in zip([dx, *gradients], leaves, strict=True):  # that of the keys' bias is 0, but for rounding
        np.testing.assert_allclose(got, source.grad, atol=1e-4)


def test_cross_attention_is_pytorchs(engine):
    subject, x, memory = layer.MultiHeadAttention("a", 2), normal(2, 5, 8), normal(2, 5, 3, seed=1)
    got = subject(x, tensor.from_numpy(memory, lengths=[2, 5]))
    twin = torch.nn.MultiheadAttention(8, 2, kdim=3, vdim=3, batch_first=True)
    weights = twin.q_proj_weight, twin.k_proj_weight, twin.v_proj_weight, twin.out_proj.weight
    for weight, value in zip(weights, subject.param_values(), strict=False):
        weight.data = torch.tensor(np.array(value).T)
    padding = torch.arange(5) >= torch.tensor([[2], [5]])
    assert_close(got, twin(*map(torch.tensor, (x, memory, memory)), key_padding_mask=padding)[0])
    assert got.lengths is None


@pytest.mark.parametrize("causal", [False, True])
def test_a_padded_sequence_gives_what_it_gives_alone(engine, causal):
    subject, x = layer.MultiHeadAttention("a", 2, causal=causal, rotary_base=100), normal(3, 7, 8)
    y = subject(tensor.from_numpy(x, lengths=[3, 7, 1]))
    for sample, length in enumerate(y.lengths.tolist()):
        assert_close(y[sample, :length], subject(x[sample : sample + 1, :length])[0])


def test_a_cache_changes_no_result(engine):
    own = layer.MultiHeadAttention("own", 4, causal=True, key_heads=2, rotary_base=100)
    cross, cache = layer.MultiHeadAttention("cross", 2), layer.AttentionCache()
    x, memory = normal(2, 7, 8), tensor.from_numpy(normal(2, 4, 8, seed=1), lengths=[4, 2])
    parts = [cross(own(part, cache=cache), memory, cache=cache) for part in np.split(x, [3, 4, 6], axis=1)]
    assert_close(ops.concat(parts, axis=1), cross(own(x), memory))
    assert cache.steps == 7


def test_attention_drops_only_in_training(engine):
    subject, x = layer.MultiHeadAttention("a", 2, dropout=0.5), normal(2, 6, 8)
    assert np.array_equal(subject(x), subject(x))
    assert not np.allclose(subject(x, training=True), subject(x, training=True), atol=0.01)


def test_a_net_of_these_layers_trains_on_its_own_engine():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    with layer.using("singa"):
        ids = model.add(layer.Embedding("ids", 9, 8, input_sample_shape=(None,)))
        attention = model.add(layer.MultiHeadAttention("attention", 2))
        model.add(layer.MultiHeadAttention("cross", 2), [attention, ids])
        for item in layer.LayerNorm("norm"), layer.Activation("act", "silu"), layer.SequencePooling("pool"):
            model.add(item)
    x, y = tensor.from_sequences([[1, 2, 3], [4]]), np.array([0, 7])
    gradients, _ = model.train(x, y)
    want = ops.grad(lambda: ops.cross_entropy(model(x), y), model.named_parameters())()
    for got, expected in zip(gradients, want.values(), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)
    assert attention.identifier == "singa_attention"


@pytest.mark.parametrize(
    "make",
    [
        lambda: layer.MultiHeadAttention("it", 4, causal=True, key_heads=2, rotary_base=100, dropout=0.5),
        *(lambda mode=mode: layer.SequencePooling("it", mode) for mode in ("mean", "max", "first", "last")),
        *(lambda mode=mode: layer.Activation("it", mode) for mode in ("gelu_tanh", "silu", "elu", "softplus")),
    ],
)
def test_onnx_runtime_agrees_for_any_batch_and_lengths(make):
    model, x, lengths = net.FeedForwardNet(), normal(3, 6, 8), np.array([6, 1, 4])
    for item in layer.MultiHeadAttention("first", 2, input_sample_shape=(None, 8)), layer.RMSNorm("norm"), make():
        model.add(item)
    assert_same(session_of(model), {"input": x}, [model(x)])
    padded = tensor.from_numpy(x, lengths=lengths)
    assert_same(session_of(model, lengths=True), {"input": x, "lengths": lengths}, [model(padded)])


X, HEADS = normal(2, 3, 8), normal(2, 4, 3, 2)


def _twice(first, second):
    subject, cache = layer.MultiHeadAttention("a", 2), layer.AttentionCache()
    return subject(first, cache=cache), subject(second, cache=cache)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: ops.attention(X, X, X), ShapeError, r"\(batch, heads, steps, width\)"),
        (lambda: ops.attention(HEADS, HEADS[:, :3], HEADS[:, :3]), ShapeError, "3 heads of k must divide"),
        (lambda: ops.attention(HEADS, HEADS, HEADS, mask=np.ones((2, 3))), ShapeError, r"mask \(2, 3\)"),
        (lambda: ops.attention(HEADS, HEADS, HEADS, mask=np.ones(3, int)), ArgumentTypeError, "mask == 1"),
        (lambda: ops.attention(HEADS, HEADS, HEADS, key_lengths=[1, 4]), ArgumentError, "key_lengths"),
        (lambda: ops.attention(HEADS, HEADS, HEADS, query_lengths=[1]), ShapeError, "2 integers"),
        (lambda: ops.attention(HEADS, HEADS, HEADS, dropout=1), ArgumentError, "below 1"),
        (lambda: ops.rotary(X[..., :3]), ShapeError, "even width"),
        (lambda: ops.layer_norm(X, np.ones(3)), ShapeError, r"\(2, 3, 8\) and \(3,\)"),
        (lambda: ops.linear(X, X[0]), ShapeError, r"\(2, 3, 8\), \(3, 8\) do not fit"),
        (lambda: ops.pool_steps(X[0]), ShapeError, "sequences"),
        (lambda: layer.MultiHeadAttention("a", 3)(X), ShapeError, "divide the 8 features"),
        (lambda: layer.MultiHeadAttention("a", 4, key_heads=3), ArgumentError, "key_heads must divide"),
        (lambda: layer.MultiHeadAttention("a", 2)(X[0]), ShapeError, r"\(steps, features\)"),
        (lambda: layer.MultiHeadAttention("a", 2)(X, cache={}), ArgumentTypeError, "AttentionCache"),
        (lambda: _twice(X, X[..., :4]), ShapeError, r"\(N, T, 8\)"),
        (lambda: _twice(X, X[:1]), ShapeError, "a batch of 2"),
        (lambda: _twice(X, tensor.from_numpy(X, lengths=[1, 3])), ArgumentError, "padded"),
        (lambda: layer.Activation("a", "silu", alpha=2), ArgumentError, "alpha is for 'elu'"),
    ],
)
def test_mistakes_are_named(action, error, words):
    with pytest.raises(error, match=words):
        action()
