"""An imported graph is a Module like any other, and a bad file is refused with its cause."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import singa.onnx
from singa import checkpoint, graph, layer, loss, net, ops, optimizer, tensor
from singa.errors import (
    ArgumentError,
    ArgumentTypeError,
    FormatError,
    MissingDependencyError,
    MissingFileError,
    ShapeError,
    SingaError,
    UnsupportedError,
)
from singa.onnx import Input, load
from support.graphs import random_problem
from support.onnx_runtime import assert_same, floats, runtime, session_of

onnx = pytest.importorskip("onnx")


def parsed(text, opset=18, more="", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> g {text} {more}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def small_net():
    return parsed(
        """(float[n, 2, 6, 6] x) => (float[n, 3] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, filters)
            b = BatchNormalization(c, gamma, beta, mean, var)
            r = Relu(b)
            p = GlobalAveragePool(r)
            d = Dropout(p, rate)
            f = Flatten(d)
            s = Mul(f, two)
            y = Gemm(s, w, bias)
        }""",
        filters=floats(8, 2, 3, 3),
        gamma=floats(8) + 2,
        beta=floats(1, 8)[0],
        mean=floats(2, 8)[0],
        var=np.ones(8, "f4"),
        two=np.float32(2),
        rate=np.float32(0.25),
        w=floats(8, 3),
        bias=floats(3),
    )


X = floats(5, 2, 6, 6)


def same_as_runtime(file, **feeds):
    assert_same(runtime(file), feeds, graph.arrays_in(load(file)(feeds)))


def stored(model):
    return {name: np.array(value) for name, value in model.named_parameters().items()}


def train(model, steps=1):
    values, adam = model.named_parameters(), optimizer.Adam(lr=0.05)
    step = ops.compile(ops.value_and_grad(lambda x: ops.cross_entropy(model(x), np.arange(5) % 3), values))
    for _ in range(steps):
        cost, gradients = step(X)
        adam.update(values, gradients)
    return float(cost)


def test_parameters_state_and_constants(host_engine):
    model = load(small_net())
    assert model.inputs == {"x": Input(("n", 2, 6, 6), np.dtype("f4"))} and model.outputs == ["y"]
    assert [(spec.name, spec.is_static) for spec in model.param_specs] == [
        (name, name in ("mean", "var")) for name in ("filters", "gamma", "beta", "mean", "var", "w", "bias")
    ]
    assert model.named_parameters()["filters"].shape == (8, 2, 3, 3)
    assert list(load(small_net(), name="teacher").named_parameters())[:1] == ["teacher/filters"]
    assert_same(runtime(small_net()), {"x": X}, [model(X)])


def test_it_trains_freezes_and_exports(host_engine):
    model = load(small_net())
    before, _ = stored(model), model(X)
    assert train(model) > 2 * train(model, 60)
    assert all((stored(model)[name] != value).any() for name, value in before.items())
    assert not np.array_equal(model(X, training=True), model(X, training=True))
    assert_same(session_of(model), {"x": X}, [model(X)])
    model.freeze()
    before, _ = stored(model), model(X, training=True)
    np.testing.assert_equal(stored(model), before)


def test_a_new_head_on_inner_values(tmp_path):
    body, model = load(small_net(), outputs=["f"]), net.FeedForwardNet(loss.SoftmaxCrossEntropy())
    model.add(body)
    model.add(layer.Dense("head", 4))
    assert model.param_names() == ["filters", "gamma", "beta", "mean", "var", "head/weight", "head/bias"]
    gradients, _ = model.train(X, np.arange(5) % 4)
    assert [gradient.shape for gradient in gradients[:2]] == [(8, 2, 3, 3), (8,)]
    checkpoint.save(tmp_path / "c.safetensors", model)
    rebuilt = checkpoint.load(tmp_path / "c.safetensors").build_net()
    np.testing.assert_array_equal(rebuilt.predict(X), model.predict(X))
    assert_same(session_of(rebuilt, predict=True), {"input": X}, [model.predict(X)])
    conv, relu = load(small_net(), outputs=["c", "r"])(X)
    assert conv.shape == relu.shape and conv.min() < 0 == relu.min()
    with pytest.raises(ArgumentError, match=r"no value 'filter'\. Did you mean 'filters'"):
        load(small_net(), outputs=["filter"])


def test_copies_and_float64():
    model = load(small_net())
    train(model)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(twin(X), model(X))
        train(twin)
        assert not np.array_equal(twin(X), model(X))
    twin = copy.deepcopy(model)
    twin.as_type(tensor.float64)
    np.testing.assert_allclose(twin(X), np.asarray(model(X), "f8"), atol=1e-5, strict=True)


def test_batch_norm_and_relu_join_the_convolution():
    with layer.using("singacpp"):
        model = load(small_net(), outputs="r")
    with singa.profile() as profile:
        model(X)
    assert "convolution+batchnorm+relu" in str(profile)


def test_inputs_in_order_or_by_name():
    model = load(parsed("(float[n] a, int64[n] b) => (float[n] y, int64[n] z) { y = Neg(a) z = Neg(b) }"))
    a, b = np.float32([1, 2]), np.int32([3, 4])
    for found in model(a, b), model(b=b, a=a), model(a, b=[3, 4]), model({"a": a, "b": b * 1.0}):
        assert type(found) is tuple and [y.tolist() for y in found] == [[-1, -2], [-3, -4]]
    for inputs, named in ((a,), {}), ((a, b, b), {}), ((a, b), {"a": a}), ((a,), {"c": b}):
        with pytest.raises(ArgumentTypeError, match="takes the inputs a, b, each once"):
            model(*inputs, **named)
    with pytest.raises(ShapeError, match=r"the input a must be \(n\), got \(1, 2\)"):
        model(a[None], b)
    with pytest.raises(ArgumentError, match=r"the input b takes int64, which cannot hold 0\.5"):
        model(a, a / 2)


def test_a_file_for_one_sample_never_mixes_the_samples_of_a_batch():
    model = load(parsed("(float[1, 4] x) => (float[1, 4] y) { m = ReduceMean(x) y = Sub(x, m) }"))
    x = floats(3, 4)
    np.testing.assert_allclose(model(x), x - x.mean(axis=1, keepdims=True), atol=1e-6)


def test_shapes_are_worked_out_in_int64_for_each_input():
    file = parsed(
        """(float[n, m] x) => (float[?] y, int64[2] big) {
            shape = Shape(x)
            big = Mul(shape, factor)
            count = ReduceProd(shape)
            asked = Where(yes, count, count)
            y = Reshape(x, asked)
        }""",
        factor=np.int64(2**40 + 1),
        yes=np.array([True]),
    )
    compiled = ops.compile(load(file))
    for x in floats(2, 3), floats(4, 5), floats(2, 3):
        y, big = compiled(x)
        assert y.shape == (x.size,) and big.tolist() == [size * (2**40 + 1) for size in x.shape]


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 21])
def test_an_operator_means_what_it_did_in_the_files_opset(opset):
    same_as_runtime(
        parsed("(float[n, 3, 4] x) => (float[n, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset), x=floats(2, 3, 4)
    )


def test_local_functions_and_operators_that_onnx_defines_by_others():
    function = '<domain: "own", opset_import: ["": 18]> Twice (a) => (b) { c = Softsign(a) b = Add(c, c) }'
    same_as_runtime(parsed("(float[n] x) => (float[n] y) { y = own.Twice(x) }", more=function), x=floats(5))


@pytest.mark.parametrize(("axes", "shape"), [([-1], (4,)), ([1], (4,)), ([-1], (3, 1)), ([1, 2], (4,))])
@pytest.mark.parametrize("inner", ["y", "d"])
def test_what_only_looks_like_a_layer_norm(axes, shape, inner):
    text = f"""(float[n, 3, 4] x) => (float[n, 3, 4] y, float[n, 3, 4] z) {{
        m = ReduceMean(x, axes) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s, axes) e = Add(v, epsilon)
        r = Sqrt(e) q = Div(d, r) y = Mul(scale, q) z = Neg({inner})
    }}"""
    same_as_runtime(parsed(text, axes=np.int64(axes), epsilon=np.float32(0.1), scale=floats(*shape)), x=floats(2, 3, 4))


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("filler", [-3e38, -1.0])
@pytest.mark.parametrize(("k", "v"), [((2, 2, 4, 5), (2, 2, 5, 4)), ((2, 1, 4, 5), (2, 2, 5, 3))])
def test_what_only_looks_like_attention(axis, filler, k, v):
    text = f"""(float[2, 2, 3, 4] q) => (float[2, 2, 3, ?] y) {{
        s = MatMul(q, k) d = Div(s, root) m = Where(seen, d, filler) p = Softmax<axis = {axis}>(m) y = MatMul(p, v)
    }}"""
    constants = {"root": np.float32(3), "filler": np.float32(filler), "seen": np.tri(3, 5, 2, bool)}
    same_as_runtime(parsed(text, k=floats(*k), v=floats(*v), **constants), q=floats(2, 2, 3, 4))


@st.composite
def windows(draw, kinds):
    rank, kind = draw(st.integers(1, 3)), draw(st.sampled_from(kinds))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, group = each(1, 3), draw(st.integers(1, 2))
    pads = [pad % size for pad, size in zip(each(0, 2, 2 * rank), kernel * 2, strict=True)]
    attributes = {"kernel_shape": kernel, "strides": each(1, 3), "pads": pads}
    if "Conv" in kind:
        attributes |= {"dilations": each(1, 2), "group": group}
        weights = {"w": floats(4, 4 // group, *kernel), "b": floats(4)}
        if kind == "ConvTranspose":
            attributes["output_padding"] = [draw(st.integers(0, stride - 1)) for stride in attributes["strides"]]
    else:
        attributes |= {"ceil_mode": draw(st.integers(0, 1))}
        attributes |= {"dilations": each(1, 2)} if kind == "MaxPool" else {"count_include_pad": draw(st.integers(0, 1))}
        weights = {}
    x, free = floats(2, 4, *each(5, 7)), ", ".join("?" * (rank + 2))
    settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    text = f"(float[{free}] x) => (float[{free}] y) {{ y = {kind}<{settings}>({', '.join(['x', *weights])}) }}"
    return parsed(text, 22, **weights), x


@pytest.mark.parametrize("kinds", [["Conv", "ConvTranspose"], ["MaxPool", "AveragePool"]])
@given(st.data())
def test_windows(kinds, data):
    file, x = data.draw(windows(kinds))
    same_as_runtime(file, x=x)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", ["LSTM<", "LSTM<clip = 0.5, ", "GRU<", "GRU<linear_before_reset = 1, ", "RNN<"])
def test_recurrent_operators_with_lengths_and_states(cell, direction):
    d, rows = 1 + (direction == "bidirectional"), 3 * {"L": 4, "G": 3, "R": 1}[cell[0]]
    text = f"""(float[5, n, 2] x, int32[n] counts) => (float[5, {d}, n, 3] y, float[{d}, n, 3] last) {{
        y, last = {cell} hidden_size = 3, direction = "{direction}">(x, w, r, b, counts, h)
    }}"""
    file = parsed(text, w=floats(d, rows, 2), r=floats(d, rows, 3), b=floats(d, 2 * rows), h=floats(d, 4, 3))
    same_as_runtime(file, x=floats(5, 4, 2), counts=np.int32([5, 1, 3, 2]))


@pytest.mark.filterwarnings("ignore:.*ignores lengths")
@pytest.mark.parametrize("seed", range(0, 200, 8))
def test_export_import_and_export_again(seed):
    source, x, _ = random_problem(seed)
    padded = isinstance(x, tensor.Tensor)
    feeds = {"input": np.int64(np.asarray(x)), "lengths": np.int64(x.lengths)} if padded else {"input": x}
    model, expected = load(singa.onnx.to_model(source, lengths=padded)), source.forward(False, x)
    np.testing.assert_allclose(model(feeds), np.asarray(expected), atol=1e-4)
    assert_same(session_of(model), feeds, [expected])


def test_external_data(tmp_path):
    (folder := tmp_path / "inner").mkdir()
    onnx.save(small_net(), folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_same(runtime(small_net()), {"x": X}, [load(folder / "m.onnx")(X)])
    file = onnx.load(folder / "m.onnx", load_external_data=False)
    with pytest.raises(ArgumentError, match="give the model's path"):
        load(file)
    (folder / "w.bin").rename(tmp_path / "w.bin")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in "w.bin", "../w.bin", str(tmp_path / "w.bin"), "link.bin":
        for each in file.graph.initializer:
            each.external_data[0].value = location
        (folder / "m.onnx").write_bytes(file.SerializeToString())
        with pytest.raises(FormatError, match=r"m.onnx: its external data must be plain files in its own folder"):
            load(folder / "m.onnx")


def test_external_data_needs_a_version_of_onnx_that_refuses_links(tmp_path, monkeypatch):
    onnx.save(small_net(), tmp_path / "whole.onnx")
    onnx.save(small_net(), tmp_path / "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    monkeypatch.setattr(onnx, "__version__", "1.20.1")
    assert load(tmp_path / "whole.onnx").outputs == ["y"]
    with pytest.raises(MissingDependencyError, match=r"external data needs onnx 1\.21"):
        load(tmp_path / "split.onnx")


def test_all_that_is_not_supported_is_listed_at_once():
    text = """(float[2, 2] x, float16[2] h) => (float[2, 2] y) {
        [first] a = Det(x) [second] b = Det(x) [mine] c = own.Thing(x) [cast] d = Cast<to = 8>(x)
        [pad] e = Pad<mode = "mirror">(x, pads) [fine] y = Neg(x)
    }"""
    file = parsed(text, pads=np.int64([0] * 4))
    with pytest.raises(UnsupportedError) as refusal:
        load(file)
    assert str(refusal.value).splitlines()[1:] == [
        "  the type FLOAT16: the input h",
        "  Det: the node first, the node second",
        "  own.Thing: the node mine",
        "  the type STRING: the node cast (Cast)",
        "  Pad with mode = 'mirror': the node pad",
    ]
    del file.graph.input[1]
    assert load(file, outputs=["y"])(np.eye(2)).tolist() == [[-1, 0], [0, -1]]


def test_a_node_that_cannot_run_is_named():
    for weights in {"w": floats(4, 3, 3, 3)}, {"w": floats(4, 2, 9, 9)}, {"w": floats(4, 2)}:
        model = load(parsed("(float[n, 2, 6, 6] x) => (float[?, ?, ?, ?] y) { [stem] y = Conv(x, w) }", **weights))
        with pytest.raises(ShapeError, match=r"The node stem \(Conv\)"):
            model(X)


def test_damaged_files(tmp_path):
    whole, path, rng = small_net().SerializeToString(), tmp_path / "m.onnx", np.random.default_rng(0)
    with pytest.raises(MissingFileError):
        load(path)
    with pytest.raises(ArgumentTypeError, match=r"takes a path or an onnx\.ModelProto"):
        load(whole)
    for data in b"", b"version https://git-lfs", whole[: len(whole) // 2]:
        path.write_bytes(data)
        with pytest.raises(FormatError, match=r"Cannot load .*m.onnx"):
            load(path)
    refused = 0
    for place in rng.integers(len(whole), size=200):
        path.write_bytes(whole[:place] + bytes([rng.integers(256)]) + whole[place + 1 :])
        try:
            load(path)(X)
        except SingaError:
            refused += 1
    assert refused > 20


def test_preprocess_and_postprocess_join_the_exported_graph():
    model = load(small_net())
    session = session_of(model, preprocess=lambda x: x / 255, postprocess=ops.softmax)
    assert_same(session, {"x": 255 * X}, [ops.softmax(model(X))])
    with pytest.raises(ArgumentError, match="as many arrays as it takes"):
        singa.onnx.to_model(model, postprocess=lambda y: (y, y))
    with pytest.raises(ArgumentTypeError, match="preprocess must be a function"):
        singa.onnx.to_model(model, preprocess=255)
