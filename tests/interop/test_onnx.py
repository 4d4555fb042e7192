"""Exported nets pass the checker, and ONNX Runtime gives our outputs."""

import itertools
import json
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa.onnx
from singa import attr, checkpoint, cli, layer, loss, net, tensor, zoo
from singa.errors import (
    ArgumentError,
    ArgumentTypeError,
    MissingDependencyError,
    ShapeError,
    StateError,
    UnsupportedError,
)
from support.graphs import random_problem
from support.onnx_runtime import assert_same, floats, session_of

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def chain(sample, *layers, cost=None):
    model = net.FeedForwardNet(cost)
    layers[0].setup(sample)
    for item in layers:
        model.add(item)
    return randomized(model)


def randomized(model):
    rng = np.random.default_rng(0)
    for name, value in zip(model.param_names(), model.param_values(), strict=True):
        value.copy_from_numpy(rng.uniform(0.5, 2, value.shape) if "/var" in name else rng.normal(0, 0.4, value.shape))
    return model


def check(model, *batches):
    session = session_of(model)
    for x in batches:
        y = model.forward(False, x)
        assert_same(session, {"input": x}, y if isinstance(y, list) else [y])


IMAGE, SIGNAL = (4, 7, 6), (4, 10)
FORMATS = [{"data_format": "NCHW"}, {"data_format": "NHWC"}]
CASES = [
    *((layer.Activation, (mode,), {}, IMAGE) for mode in ("relu", "sigmoid", "tanh")),
    (layer.Activation, (), {"negative_slope": 0.1}, IMAGE),
    *((layer.BatchNormalization, (), f | {"epsilon": 0.1}, s) for f in FORMATS for s in ((5,), SIGNAL, IMAGE)),
    *(
        (layer.LRN, (3, alpha, beta), f | {"k": 2}, IMAGE)
        for f in FORMATS
        for alpha, beta in ((1, 0.6), (0, 1), (1, 0))
    ),
    *((layer.PReLU, (), f, sample) for f in FORMATS for sample in ((5,), SIGNAL, IMAGE)),
    (layer.PReLU, (), {"channel_shared": True}, IMAGE),
    *((layer.Conv2D, (6, (3, 1), (2, 1)), f | {"groups": 2, "dilation": (2, 1)}, IMAGE) for f in FORMATS),
    (layer.Conv2D, (3, 2), {"pad": (1, 0), "use_bias": False}, IMAGE),
    *((layer.Conv1D, (6, 3, 2), f | {"dilation": 2}, sample) for f in FORMATS for sample in ((9,), SIGNAL)),
    *(
        (kind, (), f | {"global_pooling": True}, IMAGE)
        for f in FORMATS
        for kind in (layer.MaxPooling2D, layer.AvgPooling2D)
    ),
    *(
        (kind, (), f | options, sample)
        for kind in (layer.MaxPooling1D, layer.AvgPooling1D)
        for f in FORMATS
        for options in ({"ceil_mode": True}, {"global_pooling": True})
        for sample in ((8,), SIGNAL)
    ),
    *(
        (layer.Dense, (3, bias), {"W_transpose": transposed}, sample)
        for bias, transposed, sample in itertools.product((True, False), (True, False), ((5,), SIGNAL))
    ),
    (layer.Dense, (3,), {"layer_attr": attr.ExtraAttr(drop_rate=0.5)}, (5,)),
    *((kind, (axis,), {}, IMAGE) for kind in (layer.Softmax, layer.Flatten) for axis in (0, 1, 2, 3, -1, -3)),
    *((layer.L2Norm, (), {"epsilon": 0.1}, sample) for sample in ((), (5,), IMAGE)),
    *((layer.Slice, (axis, [1, 2]), {}, IMAGE) for axis in (0, 1, -1)),
    (layer.Reshape, ((2, -1, 3),), {}, IMAGE),
    (layer.Split, (2,), {}, IMAGE),
    (layer.Dropout, (), {}, IMAGE),
    (layer.Dummy, (), {}, IMAGE),
]


@pytest.mark.parametrize(("kind", "arguments", "options", "sample"), CASES, ids=lambda x: getattr(x, "__name__", ""))
def test_each_layer(kind, arguments, options, sample):
    check(chain(sample, kind("it", *arguments, **options)), floats(3, *sample), floats(5, *sample))


PAIRS = st.tuples(st.integers(1, 4), st.integers(1, 4))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["max", "avg"]), PAIRS, PAIRS, PAIRS, st.booleans(), st.booleans(), st.sampled_from(FORMATS))
def test_pooling_windows(mode, kernel, stride, pad, ceil, counted, options):
    pad = tuple(p % k for p, k in zip(pad, kernel, strict=True))
    pooling = layer.Pooling2D("it", mode, kernel, stride, pad=pad, ceil_mode=ceil, count_include_pad=counted, **options)
    check(chain(IMAGE, pooling), floats(2, *IMAGE))


@pytest.mark.parametrize("mode", ["lstm", "gru", "tanh", "relu"])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize(("stacks", "input_mode"), [(1, "linear"), (2, "skip"), (3, "linear")])
def test_recurrent_layers(mode, bidirectional, sequences, stacks, input_mode):
    width = 3 if input_mode == "skip" else 5
    rnn = layer.RNN("rnn", 3, mode, 0.5, stacks, input_mode, bidirectional, return_sequences=sequences)
    model = chain((None, width), rnn)
    check(model, floats(1, 1, width), floats(4, 6, width))
    session = session_of(model, lengths=True)
    for counts in np.int64([2, 6, 1, 4]), np.int64([3, 2]):
        x = floats(len(counts), 6, width)
        expected = model.forward(False, tensor.from_numpy(x, lengths=counts))
        assert_same(session, {"input": x, "lengths": counts}, [expected])


def test_samples_that_are_single_steps():
    model = chain((5,), layer.Dense("in", 4), layer.Activation("relu"), layer.GRU("rnn", 3), layer.Dense("out", 2))
    assert session_of(model).get_outputs()[0].shape == ["batch", "steps", 2]
    check(model, floats(2, 7, 5), floats(3, 1, 5))


@pytest.mark.parametrize("sample", [(), (4,), (None,)])
def test_embedding(sample):
    ids = np.random.default_rng(0).integers(9, size=(3, *(size or 6 for size in sample)))
    check(chain(sample, layer.Dummy("ids"), layer.Embedding("table", 9, 5)), ids)


def test_lengths_travel_from_ids_through_branches():
    model = net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    table = model.add(layer.Embedding("table", 9, 4, input_sample_shape=(None,)))
    mixed = model.add(layer.Dense("mix", 4))
    model.add(layer.Concat("both", -1), [model.add(layer.Merge("sum"), [table, mixed]), table])
    model.add(layer.LSTM("rnn", 3, bidirectional=True))
    model.add(layer.Dense("tags", 5))
    ids, counts = np.int64([[1, 2, 3, 4], [5, 6, -1, 99]]), np.int64([4, 2])
    session = session_of(randomized(model), predict=True, lengths=True)
    assert_same(session, {"input": ids, "lengths": counts}, [model.predict(tensor.from_numpy(ids, lengths=counts))])


@pytest.mark.filterwarnings("ignore:.*ignores lengths")
@pytest.mark.parametrize(
    "between",
    [
        lambda: [layer.Conv1D("conv", 4, data_format="NHWC")],
        lambda: [layer.BatchNormalization("norm", data_format="NHWC")],
        lambda: [layer.AvgPooling1D("pool")],
        lambda: [layer.L2Norm("norm")],
        lambda: [layer.Dense("one", 1), layer.Flatten("flat"), layer.Dropout("drop"), layer.Reshape("steps", (5, 1))],
        lambda: [layer.Dense("one", 1), layer.Flatten("flat"), layer.Activation("relu"), layer.Reshape("s", (5, 1))],
        lambda: [layer.Flatten("flat"), layer.Reshape("steps", (5, 4))],
    ],
)
def test_lengths_reach_a_recurrent_layer_exactly_when_they_do_in_the_net(between):
    model = chain((5,), layer.Embedding("table", 9, 4), *between(), layer.GRU("rnn", 3, return_sequences=False))
    ids, counts = np.arange(10).reshape(2, 5) % 9, np.int64([5, 2])
    expected = model.forward(False, tensor.from_numpy(ids, lengths=counts))
    assert_same(session_of(model, lengths=True), {"input": ids, "lengths": counts}, [expected])


@pytest.mark.filterwarnings("ignore:.*ignores lengths")
@pytest.mark.parametrize("seed", range(0, 200, 8))
def test_random_graphs_at_other_batch_sizes(seed):
    model, x, _ = random_problem(seed)
    padded = isinstance(x, tensor.Tensor)
    session = session_of(model, lengths=padded)
    for size in 1, 7:
        rows = np.arange(size) % x.shape[0]
        batch = np.asarray(x)[rows]
        feeds = {"input": np.int64(batch), "lengths": np.int64(x.lengths[rows])} if padded else {"input": batch}
        assert_same(session, feeds, [model.forward(False, tensor.from_numpy(batch, lengths=feeds.get("lengths")))])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_several_inputs_and_outputs_have_their_layers_names(axis):
    model, tied = net.FeedForwardNet(), attr.ParamAttr(name="tied")
    a, b = (model.add(layer.Dense(name, 4, input_sample_shape=(3,), param_attr=tied), []) for name in "ab")
    model.add(layer.Merge("sum"), [a, b, a])
    model.add(layer.Concat("joined", axis), [b, a])
    session, feeds = session_of(randomized(model)), {"a": floats(2, 3), "b": floats(2, 3) + 1}
    expected = model.forward(False, feeds)
    assert [output.name for output in session.get_outputs()] == list(expected) == ["sum", "joined"]
    assert_same(session, feeds, expected.values())
    assert [item.name for item in singa.onnx.to_model(model).graph.initializer] == ["tied", "a/bias", "b/bias"]


@pytest.mark.parametrize("cost", [None, loss.SoftmaxCrossEntropy(), loss.SigmoidCrossEntropy(), loss.SquaredError()])
@pytest.mark.parametrize("last", [layer.Dummy, layer.Softmax])
@pytest.mark.parametrize("sample", [(5,), (5, 1), SIGNAL, IMAGE])
def test_predict_applies_the_softmax_or_sigmoid_of_the_loss_once(cost, last, sample):
    model, x = chain(sample, layer.PReLU("output"), last("input"), cost=cost), floats(2, *sample)
    assert_same(session_of(model, predict=True), {"input": x}, [model.predict(x)])


@pytest.mark.parametrize("name", ["mlp", "convnet", "vgg", "resnet20", "lstm"])
def test_the_zoo(name):
    model = getattr(zoo, name)()
    check(model, floats(2, *(size or 5 for size in model.layers[0]._in_shapes[0])))


def test_the_file_holds_float32_and_the_metadata(tmp_path):
    model = chain((5,), layer.Dense("fc", 3))
    model.as_type(tensor.float64)
    singa.onnx.export(model, tmp_path / "m.onnx", metadata={"classes": "é"})
    stored = onnx.load(tmp_path / "m.onnx")
    assert {item.data_type for item in stored.graph.initializer} == {onnx.TensorProto.FLOAT}
    assert [(item.key, item.value) for item in stored.metadata_props] == [("classes", "é")]


def test_a_users_layer_is_named(tmp_path):
    class Twice(layer.Dense):
        def forward(self, flag, x):
            return super().forward(flag, x) * 2

    class OwnGradient(layer.Dense):
        def backward(self, flag, dy):
            return super().backward(flag, 2 * dy)

    class Head(layer.Dense):
        def __init__(self):
            super().__init__("head", 2)

    with pytest.raises(UnsupportedError, match="Cannot export mine: a Twice layer"):
        singa.onnx.export(chain((5,), Twice("mine", 3)), tmp_path / "m.onnx")
    with pytest.raises(UnsupportedError, match=r"Cannot export mine: .* own `forward` or `backward`"):
        singa.onnx.export(chain((5,), OwnGradient("mine", 3)), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
    check(chain((5,), Head()), floats(2, 5))


def test_refusals(monkeypatch):
    with pytest.raises(StateError, match="no layers"):
        singa.onnx.to_model(net.FeedForwardNet())
    with pytest.raises(ArgumentError, match="no use for lengths"):
        singa.onnx.to_model(chain((5,), layer.Dense("fc", 3)), lengths=True)
    with pytest.raises(UnsupportedError, match="Dummy layer for each"):
        singa.onnx.to_model(chain([(2,), (3,)], layer.Concat("join", 1)))
    both_ways = chain((6,), layer.Dummy("x"), layer.GRU("steps", 2))
    both_ways.add(layer.Conv1D("signal", 2), both_ways.layers[0])
    with pytest.raises(ShapeError, match="signal: expected an input"):
        singa.onnx.to_model(both_ways)
    for metadata, error in (["a"], ArgumentTypeError), ({"a": 1}, ArgumentTypeError), ({"a": "\udc80"}, ArgumentError):
        with pytest.raises(error, match="metadata"):
            singa.onnx.to_model(chain((5,), layer.Dense("fc", 3)), metadata=metadata)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingDependencyError, match="pip install onnx"):
        singa.onnx.to_model(chain((5,), layer.Dense("fc", 3)))


@pytest.mark.parametrize("target", ["run", "run/checkpoints/step-00000001.safetensors"])
def test_the_command(tmp_path, monkeypatch, capsys, target):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    model, x = randomized(zoo.lstm(classes=2, input_shape=(None, 3), hidden=4)), floats(2, 5, 3)
    checkpoint.save("run/checkpoints/step-00000001.safetensors", model, {"classes": ["chat", "é"]})
    assert cli.main(["export", target, "m.onnx", "--predict", "--lengths"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "wrote m.onnx",
        "takes input (batch, steps, 3)",
        "takes lengths (batch)",
        "gives output (batch, 2)",
    ]
    session, counts = onnxruntime.InferenceSession("m.onnx"), np.int64([5, 2])
    assert_same(session, {"input": x, "lengths": counts}, [model.predict(tensor.from_numpy(x, lengths=counts))])
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["chat", "é"]
    assert cli.main(["export", "m.onnx", target]) == 1
    assert "must end in .onnx" in capsys.readouterr().err
