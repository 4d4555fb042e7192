"""What all layers have in common."""

import copy
import functools
import pickle
import threading

import numpy as np
import pytest

import singa
from singa import attr, device, errors, layer, tensor
from singa.proto.model_pb2 import kEval, kTrain
from support.oracle import assert_close, normal

IMAGE = (3, 6, 6)
LAYERS = {
    "conv": lambda: layer.Conv2D("l", 4, input_sample_shape=IMAGE),
    "pool": lambda: layer.MaxPooling2D("l", input_sample_shape=IMAGE),
    "norm": lambda: layer.BatchNormalization("l", input_sample_shape=IMAGE),
    "transposed": lambda: layer.ConvTranspose2D("l", 4, input_sample_shape=IMAGE),
    "groupnorm": lambda: layer.GroupNorm("l", 1, input_sample_shape=IMAGE),
    "upsample": lambda: layer.Upsample("l", input_sample_shape=IMAGE),
    "adaptive": lambda: layer.AdaptiveAvgPooling2D("l", 4, input_sample_shape=IMAGE),
    "lrn": lambda: layer.LRN("l", input_sample_shape=IMAGE),
    "l2": lambda: layer.L2Norm("l", IMAGE),
    "dense": lambda: layer.Dense("l", 4, input_sample_shape=(7,)),
    "drop": lambda: layer.Dropout("l", input_sample_shape=IMAGE),
    "relu": lambda: layer.Activation("l", input_sample_shape=IMAGE),
    "prelu": lambda: layer.PReLU("l", IMAGE),
    "softmax": lambda: layer.Softmax("l", input_sample_shape=(7,)),
    "flat": lambda: layer.Flatten("l", input_sample_shape=IMAGE),
    "dummy": lambda: layer.Dummy("l", IMAGE),
    "layernorm": lambda: layer.LayerNorm("l", input_sample_shape=(7,)),
    "attention": lambda: layer.MultiHeadAttention("l", 2, dropout=0.2, input_sample_shape=(5, 4)),
    "steps": lambda: layer.SequencePooling("l", input_sample_shape=(5, 4)),
    "silu": lambda: layer.Activation("l", "silu", IMAGE),
    "gru": lambda: layer.GRU("l", 4, input_sample_shape=(5, 3)),
}


@pytest.fixture(params=LAYERS)
def subject(request, host_engine):
    return LAYERS[request.param]()


def batch(subject, n=2):
    return normal(n, *subject._in_shapes[0])


def test_the_documented_usage(host_engine):
    layer.engine = host_engine.upper()
    conv = layer.Conv2D("conv", 32, 3, 1, pad=1, input_sample_shape=(3, 32, 32))
    weight, bias = conv.param_values()
    weight.set_value(1)
    bias.set_value(0.5)
    conv.to_device(device.get_default_device())
    x = tensor.Tensor((3, 32, 32))
    x.set_value(1)
    y = conv.forward(kTrain, x)
    dy = tensor.Tensor()
    dy.reset_like(y)
    dy.set_value(2)
    dx, (_, db) = conv.backward(kTrain, dy)
    assert (conv.identifier, y.shape, dx.shape) == (f"{host_engine}_convolution", (32, 32, 32), (3, 32, 32))
    assert_close(np.asarray(y)[0, 0, :2], [12.5, 18.5])
    assert db.l1() == 2 * 32 * 32


def test_one_sample_needs_no_batch_axis(subject):
    x, twin = batch(subject, 1), copy.deepcopy(subject)
    y = subject.forward(True, x[0])
    assert y.shape == subject.get_output_sample_shape()
    np.testing.assert_array_equal(y, np.asarray(twin.forward(True, x))[0])
    assert subject.backward(True, y)[0].shape == x.shape[1:]


@pytest.mark.parametrize("dress", [np.asfortranarray, lambda x: x.astype(">f8"), lambda x: x[::-1].copy()[::-1]])
def test_any_strides_and_byte_order(subject, dress):
    x = batch(subject)
    assert_close(subject.forward(False, dress(x)), subject.forward(False, x), 1e-6)


def test_writing_to_an_output_leaves_the_callers_array_alone(subject):
    x = batch(subject)
    subject.forward(False, x).set_value(7)
    np.testing.assert_array_equal(x, batch(subject))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_gives_the_same_results_and_is_independent(subject, duplicate):
    x = batch(subject)
    subject.forward(True, x)
    twin = duplicate(subject)
    np.testing.assert_array_equal(twin.forward(True, x), subject.forward(True, x))
    before = tensor.to_numpy(subject.forward(False, x))
    for value in twin.param_values():
        value.set_value(3)
    np.testing.assert_array_equal(subject.forward(False, x), before)


def test_float64(subject):
    x, handles = batch(subject), subject.param_values()
    single = subject.forward(False, x)
    subject.as_type(tensor.float64)
    double = subject.forward(False, x)
    assert {item.dtype for item in [double, *handles]} == {tensor.float64}
    assert_close(single, double)


def test_wrong_shapes_and_early_calls(subject):
    with pytest.raises(errors.StateError, match="l: backward needs"):
        subject.backward(True, normal(2))
    with pytest.raises(errors.ShapeError, match=r"l: expected an input of shape \(N, .*got \(2, 9, 9, 9, 9\)"):
        subject.forward(True, normal(2, 9, 9, 9, 9))
    with pytest.raises(errors.ShapeError):
        subject.forward(True, batch(subject, 0))
    subject.forward(kTrain, batch(subject))
    with pytest.raises(errors.ShapeError, match="gradient must have the output's shape"):
        subject.backward(True, subject.forward(kEval, batch(subject, 3)))


def test_a_write_through_any_handle_reaches_cached_weights(host_engine):
    conv, x = layer.Conv2D("c", 16, use_bias=False, input_sample_shape=(16, 8, 8)), normal(2, 16, 8, 8)
    first = tensor.to_numpy(conv.forward(False, x))
    weight = conv.param_values()[0]
    weight *= 2
    assert_close(conv.forward(False, x), 2 * first)
    shared = np.from_dlpack(weight)
    conv.forward(False, x)
    shared *= 2
    assert_close(conv.forward(False, x), 4 * first)


def test_activations_stack_their_passes_and_their_history_is_bounded():
    relu = layer.Activation("r", input_sample_shape=(2,))
    for x in [1.0, -1], [-1.0, 1]:
        relu.forward(True, np.array([x]))
    assert [np.asarray(relu.backward(True, np.ones((1, 2)))[0]).tolist() for _ in range(2)] == [[[0, 1]], [[1, 0]]]
    for _ in range(20):
        relu.forward(True, np.ones((1 << 19, 2), np.float32))
    with pytest.raises(errors.StateError, match="too long ago"):
        for _ in range(6):
            relu.backward(True, np.ones((1 << 19, 2), np.float32))


def test_dropout_keeps_the_mean_and_reuses_its_mask(host_engine):
    dropout, x = layer.Dropout("d", 0.25, (1000,)), np.ones((50, 1000))
    y = tensor.to_numpy(dropout.forward(True, x))
    assert_close(np.unique(y), [0, 4 / 3])
    assert abs((y == 0).mean() - 0.25) < 0.01
    np.testing.assert_array_equal(dropout.backward(True, x)[0], y)
    assert (np.asarray(dropout.forward(True, x)) != y).any()
    assert dropout.forward(kEval, x).l1() == 1
    dropout.p = 0.75
    assert np.asarray(dropout.forward(True, x)).max() == 4


def test_split_gives_copies_and_merge_passes_its_gradient_on():
    x, split, merge = tensor.from_numpy(normal(2, 3)), layer.Split("s", 3, (3,)), layer.Merge("m", (3,))
    assert split.get_output_sample_shape() == [(3,)] * 3
    first, *others = split.forward(True, x)
    first *= 0
    np.testing.assert_array_equal([x, *others], [normal(2, 3)] * 3)
    assert_close(merge.forward(True, [x] * 3), x * 3)
    assert merge.backward(True, x) == ([x] * 3, [])
    assert_close(split.backward(True, [x] * 3)[0], x * 3)


RESHAPING = [functools.partial(layer.Flatten, "l", 1, (2, 3)), functools.partial(layer.Reshape, "l", (6,), (2, 3))]


@pytest.mark.parametrize("make", RESHAPING, ids=["flatten", "reshape"])
@pytest.mark.parametrize("batch", [(4,), ()])
def test_a_reshaping_layer_shares_the_storage_of_its_argument(make, batch):
    subject, x, dy = make(), tensor.from_numpy(normal(*batch, 2, 3)), tensor.from_numpy(normal(*batch, 6))
    evaluated, trained = subject.forward(False, x), subject.forward(True, x)
    dx, _ = subject.backward(True, dy)
    x.set_value(7)
    dx.set_value(5)
    np.testing.assert_array_equal([evaluated, trained], np.full((2, *batch, 6), 7))
    np.testing.assert_array_equal(dy, np.full((*batch, 6), 5))
    assert x.shape == dx.shape == (*batch, 2, 3)


@pytest.mark.parametrize("make", RESHAPING, ids=["flatten", "reshape"])
def test_a_reshaping_layer_still_drops_clips_and_converts(make):
    x = tensor.from_numpy(np.ones((50, 2, 3), np.float32))
    assert set(np.unique(make(layer_attr=attr.ExtraAttr(drop_rate=0.5)).forward(True, x))) == {0, 2}
    clipping = make(layer_attr=attr.ExtraAttr(error_clipping_threshold=0.25))
    assert set(np.unique(clipping.backward(True, clipping.forward(True, x))[0])) == {0.25}
    assert np.asarray(make().forward(False, tensor.from_numpy(np.ones((50, 2, 3), np.int32)))).dtype == np.float32


@pytest.mark.parametrize(("size", "kernel", "stride", "want"), [(224, 3, 1, 224), (225, 3, 2, 113), (32, 2, 2, 16)])
def test_same_padding(size, kernel, stride, want):
    pool = layer.AvgPooling2D("p", kernel, stride, "SAME", input_sample_shape=(1, size, size))
    assert pool.get_output_sample_shape() == (1, want, want)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layer.Conv2D("c", 4, 2), "c: border_mode 'same' needs an odd kernel.*pad="),
        (lambda: layer.Conv2D("c", 0), "c: nb_kernels must be at least 1"),
        (lambda: layer.Conv2D("c", 4, 2.5), "c: kernel must be an integer"),
        (lambda: layer.Conv2D("c", 4, groups=2, input_sample_shape=IMAGE), "3 input channels do not divide"),
        (lambda: layer.Conv2D("c", 4, 7, pad=0, input_sample_shape=IMAGE), "spans 7 cells"),
        (lambda: layer.Conv2D("c", 4, input_sample_shape=(3, 6)), r"\(C, H, W\)"),
        (lambda: layer.Conv2D("c", 4, input_sample_shape=(None, 6, 6)), "needs a fixed shape"),
        (lambda: layer.Conv2D("c", 4).forward(True, normal(1)), "not set up"),
        (lambda: layer.MaxPooling2D("p", 2, pad=2), "pad must be smaller"),
        (lambda: layer.Pooling2D("p", 2), "MAX or AVE"),
        (lambda: layer.Dense("d", 4, input_sample_shape=IMAGE), "Flatten"),
        (lambda: layer.Dense("d", 4, W_specs={"init": "uniform", "low": 0}), "needs the spec key 'high'"),
        (lambda: layer.Dense("d", 4, W_specs={"lr_mult": 2}, param_attr=attr.ParamAttr(learning_rate=3)), "disagree"),
        (lambda: layer.Dropout("d", 1), "below 1"),
        (lambda: layer.LRN("l", 4), "odd"),
        (lambda: layer.Activation("a", "mish"), "'relu', 'sigmoid', 'tanh'"),
        (lambda: layer.Slice("s", 1, [2, 9], (5,)), "cannot cut"),
        (lambda: layer.Concat("c", 1, [(2, 3), (2, 4)]), "only along axis 1"),
        (lambda: layer.Reshape("r", (5, -1), (12,)), "cannot become"),
        (lambda: layer.LSTM("l", 4, input_mode="skip", input_sample_shape=(3,)), "needs 4 features"),
        (lambda: layer.Embedding("e", 5, 2, input_sample_shape=()).forward(True, np.array([5])), "from 0 to 4, got 5"),
        (lambda: layer.Softmax("s", layer_attr=attr.ExtraAttr(drop_rate=0.5)), "does not support drop_rate"),
        (lambda: layer.Flatten("d", 1, (1,)).forward(2, normal(1)), "The flag must be"),
        (lambda: layer.create("singa_dens", "d"), "Did you mean 'singa_dense'"),
        (lambda: layer.create("singacp_dense", "d", 3), "Unknown engine 'singacp'. Did you mean 'singacpp'"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(errors.SingaError, match=message):
        build()


def test_identifiers():
    identifiers = layer.get_layer_list()
    assert identifiers == sorted(identifiers)
    kinds = {
        engine: {i.partition("_")[2] for i in identifiers if i.startswith(f"{engine}_")}
        for engine in ("singa", "singacpp")
    }
    assert kinds["singa"] == kinds["singacpp"] >= {"convolution", "rnn", "concat", "relu", "prelu", "embedding"}
    assert not kinds["singa"] & {"update", "copy", "dense+relu"}
    made = layer.create("SINGA_Tanh", "t", (3,))
    assert (made.identifier, made.conf.type, layer.engine) == ("singa_tanh", "singa_tanh", "auto")


def test_a_seed_means_the_same_weights_on_every_engine():
    weights = []
    for engine, seed in ("singa", 5), ("singacpp", 5), ("singacpp", 6):
        singa.seed(seed)
        weights.append(np.asarray(layer.create(f"{engine}_dense", "d", 9, input_sample_shape=(8,)).param_values()[0]))
    np.testing.assert_array_equal(weights[0], weights[1])
    assert (weights[0] != weights[2]).all()


def test_writes_between_forward_and_backward_do_not_reach_the_gradients(subject):
    twin, x = copy.deepcopy(subject), tensor.from_numpy(batch(subject))
    dy = normal(*twin.forward(True, batch(subject)).shape, seed=1)
    subject.forward(True, x).set_value(5)
    x.set_value(5)
    (dx, gradients), (want_dx, wanted) = subject.backward(True, dy), twin.backward(True, dy)
    for got, want in zip([dx, *gradients], [want_dx, *wanted], strict=True):
        np.testing.assert_array_equal(got, want)


def test_shallow_copies_are_set_up_apart_and_share_what_exists():
    first = layer.Dense("d", 2)
    second = copy.copy(first)
    first.setup((900,))
    second.setup((1,))
    assert [item.param_values()[0].shape for item in (first, second)] == [(900, 2), (1, 2)]
    copy.copy(first).param_values()[0].set_value(3)
    assert first.param_values()[0].l1() == 3


def test_a_setting_assigned_later_is_checked():
    norm = LAYERS["norm"]()
    norm.forward(True, batch(norm))
    norm.momentum = np.float32(7)
    with pytest.raises(errors.ArgumentError, match="momentum must be at most 1"):
        norm.forward(True, batch(norm))


def test_a_subclass_may_add_a_parameter_of_its_own():
    dense = layer.Dense("d", 2, use_bias=False, input_sample_shape=(3,))
    dense.add_parameter("scale", (2,), {"init": "constant", "value": 9})
    assert dense.forward(True, np.zeros((1, 3))).l1() == 0
    assert len(dense.backward(True, np.ones((1, 2)))[1]) == 1


def test_engine_blocks_in_two_threads_may_overlap():
    before, barrier, seen = layer.engine, threading.Barrier(2), []

    def other():
        with layer.using("singacpp"):
            barrier.wait()
            barrier.wait()
            seen.append(layer.engine)

    thread = threading.Thread(target=other)
    with layer.using("singa"):
        thread.start()
        barrier.wait()
        seen.append(layer.engine)
    barrier.wait()
    thread.join()
    assert (seen, layer.engine) == (["singa", "singacpp"], before)
