"""What OpenCV cannot judge: phases, losses, training, and bad files."""

import copy
import random
import re
from pathlib import Path

import numpy as np
import pytest

from singa import checkpoint, converter, layer, loss, metric, net, ops, optimizer, tensor, testing
from singa.converter import _assembly
from singa.errors import (
    ArgumentError,
    ArgumentTypeError,
    FormatError,
    MissingFileError,
    ShapeError,
    StateError,
    UnsupportedError,
)
from singa.layer import _caffe_only
from support import fuzz
from support.caffe import caffemodel, definition, random_blobs

FC = "fc InnerProduct data inner_product_param { num_output: 3 }"
TRAIN_VAL = definition(
    'in Data >data,label include { phase: TRAIN } transform_param { mirror: true } data_param { source: "a\\b" }',
    "in ImageData >data,label include: { phase: TEST } image_data_param { batch_size: 2 } # a comment {\n",
    """conv Convolution data param { lr_mult: 0.5 } param { name: "b" lr_mult: 2 decay_mult: 0 } convolution_param {
        num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } bias_filler { type: 'constant' value: 0.25 } }""",
    "bn BatchNorm conv>conv param { lr_mult: 0 } batch_norm_param { moving_average_fraction: 0.5 }",
    "scale Scale conv>conv param { decay_mult: 0 } scale_param { filler { value: 2 } bias_term: true }",
    "noise Dropout conv>conv exclude { phase: TEST }",
    'squash TanH conv>conv include { stage: "squashed" not_stage: "plain" max_level: 0 }',
    'fc InnerProduct conv inner_product_param { num_output: 3 weight_filler { type: "gaussian" std: 0.1 } }',
    "loss SoftmaxWithLoss fc,label loss_param { ignore_label: 255 }",
    "prob Softmax fc",
    "top5 Accuracy fc,label include { phase: TEST } accuracy_param { top_k: 5 }",
    "top1 Accuracy prob,label include { phase: TEST }",
    shape=None,
)
SHAPES = {"conv": [(4, 2, 3, 3), (4,)], "bn": [(4,), (4,), (1,)], "scale": [(4,), (4,)], "fc": [(3, 16), (3,)]}


@pytest.fixture
def convert(tmp_path):
    def convert(text, blobs=None, shape=None):
        shape = shape or (None if re.search("input_(dim|shape)", text) else (2, 4, 4))
        (tmp_path / "net").write_text(text)
        (tmp_path / "weights").write_bytes(caffemodel(blobs or {}))
        return converter.CaffeConverter(tmp_path / "net", None, shape, tmp_path / "weights")

    return convert


def names(model):
    return [item.name for item in model.layers]


def weights(model):
    return dict(zip(model.param_names(), map(tensor.to_numpy, model.param_values()), strict=True))


def test_phases_and_stages(convert):
    caffe = convert(TRAIN_VAL)
    test, train = caffe.create_net(), caffe.create_net(phase="TRAIN", stages=["squashed"])
    assert names(test) == ["data", "conv", "bn", "flat0", "fc"]
    assert names(train) == ["data", "conv", "bn", "noise", "squash", "flat0", "fc"]
    assert names(caffe.create_net(stages=["squashed", "plain"])) == names(test)
    assert "noise" in names(convert("state { phase: TRAIN }" + TRAIN_VAL).create_net())
    assert (type(test.loss), test.loss.ignore_index) == (loss.SoftmaxCrossEntropy, 255)
    assert (type(test.metric), train.metric) == (metric.Accuracy, None)


def test_fillers_and_multipliers(convert):
    model = convert(TRAIN_VAL).create_net()
    specs, values = {spec.name: spec for spec in model.param_specs()}, weights(model)
    assert (specs["conv_weight"].lr_mult, specs["b"].lr_mult, specs["b"].decay_mult) == (0.5, 2, 0)
    assert (specs["bn/gamma"].lr_mult, specs["bn/gamma"].decay_mult) == (1, 0)
    assert (values["b"].tolist(), values["bn/gamma"].tolist()) == ([0.25] * 4, [2] * 4)
    wide = FC.replace("3 }", '100 weight_filler { type: "xavier" } }')
    largest = np.abs(weights(convert(definition(wide)).create_net())["fc_weight"]).max()
    assert largest == pytest.approx((3 / 288) ** 0.5, rel=0.01)


def test_it_trains_and_comes_back_from_a_checkpoint(convert, tmp_path):
    layers = [
        "within LRN data lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }",
        "bias Bias within",
        "pixels Softmax bias",
        "largest Eltwise pixels,data eltwise_param { operation: MAX }",
        FC.replace("data", "largest"),
        "loss EuclideanLoss fc,data",
    ]
    model, update = convert(definition(*layers)).create_net(), optimizer.SGD(lr=0.002)
    x, y, costs = np.random.default_rng(0).standard_normal((4, 4, 9, 8), "f4"), np.ones((4, 3), "f4"), []
    for step in range(20):
        gradients, (cost, _) = model.train(x, y)
        costs.append(cost)
        for name, value, gradient in zip(model.param_names(), model.param_values(), gradients, strict=True):
            update.apply(0, gradient, value, name, step)
    assert costs[-1] < costs[0] / 10
    assert (weights(model)["bias/gamma"] == 1).all()
    assert weights(model)["bias/beta"].any()
    checkpoint.save(tmp_path / "c", model)
    np.testing.assert_array_equal(checkpoint.load(tmp_path / "c").build_net().predict(x), model.predict(x))


def test_the_stored_checkpoint_with_the_layers_that_only_caffe_has_predicts():
    """Its metadata holds an input and the output for it."""
    stored = checkpoint.load(Path(__file__).with_name("samples") / "checkpoint-1-caffe.safetensors")
    found = stored.build_net().predict(np.array(stored.metadata["input"]))
    np.testing.assert_allclose(found, stored.metadata["output"], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "arguments", "count"),
    [
        (_caffe_only.Absolute, (), 1),
        (_caffe_only.Maximum, (), 3),
        (_caffe_only.Power, (-0.75, 0.5, 4), 1),
        (_caffe_only.Power, (1, -2, 1), 1),
        (_caffe_only.AxisSoftmax, (1,), 1),
        (_caffe_only.AxisSoftmax, (-2,), 1),
    ],
)
def test_gradients_of_the_layers_that_only_caffe_has(kind, arguments, count):
    made, xs = kind("it", *arguments), list(np.random.default_rng(0).standard_normal((count, 2, 3, 4, 5)))
    made.setup([(3, 4, 5)] * count)
    testing.check_gradients(made, xs if count > 1 else xs[0])


def test_an_axpy_and_the_gradients_of_its_gate(convert):
    layers = "pool Pooling data pooling_param { global_pooling: true }", "y TanH data", "out Axpy pool,data,y"
    x = np.random.default_rng(0).standard_normal((2, 4, 9, 8), "f4")
    largest = x.max((2, 3), keepdims=True)
    found = convert(definition(*layers)).create_net().forward(False, x)
    np.testing.assert_allclose(found, largest * x + np.tanh(x), atol=1e-5)
    gate = _caffe_only.Gate("gate")
    gate.setup([(4, 3, 2), (4, 1, 1)])
    testing.check_gradients(gate, [x[:, :, :3, :2], largest])
    with pytest.raises(ShapeError, match="one batch size"):
        gate.forward(False, [x[:, :, :3, :2], largest[:1]])


def test_a_sparse_filler_thins_the_weights_once(convert):
    sparse = FC.replace("3 }", '100 weight_filler { type: "gaussian" sparse: 15 } } param { name: "w" }')
    model = convert(definition(sparse, sparse.replace("fc", "twin"))).create_net()
    kept = weights(model)["w"][weights(model)["w"] != 0]
    assert kept.size / (288 * 100) == pytest.approx(0.15, abs=0.01)
    assert kept.std() == pytest.approx(1, abs=0.05)


def test_the_default_phase_is_one_that_has_an_input(convert):
    sources = "a Data >data include { phase: TRAIN }", 'b Data >data include { phase: TEST stage: "held out" }'
    caffe = convert(definition(*sources, "noise Dropout data include { phase: TRAIN }", FC, shape=None))
    assert "noise" in names(caffe.create_net())
    assert "noise" not in names(caffe.create_net(stages="held out"))
    with pytest.raises(FormatError, match="fc reads 'data'"):
        caffe.create_net(phase="test")
    for stages in None, [1]:
        with pytest.raises(ArgumentTypeError, match="each stage"):
            caffe.create_net(stages=stages)


@pytest.mark.parametrize("bottoms", ["fc,target", "target,fc"])
def test_a_regression_on_a_python_data_layer(convert, bottoms):
    source = "in Python >data,label python_param { module: 'reader' }"
    model = convert(definition(source, FC, "target Flatten label", f"loss EuclideanLoss {bottoms}", shape=None))
    assert names(model.create_net()) == ["data", "flat0", "fc"]


def test_a_target_that_comes_first_is_told_from_a_deconvolutions_output(convert):
    up = "up Deconvolution data convolution_param { num_output: 2 kernel_size: 2 stride: 2 }"
    model = convert(definition("in HDF5Data >data,large", up, "loss EuclideanLoss large,up", shape=None))
    assert names(model.create_net()) == ["data", "up"]


def test_a_pooling_window_outside_the_image_gives_a_warning(convert):
    with pytest.warns(UserWarning, match="pool: .*outside the image"):
        model = convert(definition("pool Pooling data pooling_param { kernel_size: 1 stride: 2 }")).create_net()
    assert model.layers[-1].get_output_sample_shape() == (4, 5, 4)


def test_auxiliary_losses_are_left_out_with_a_warning(convert):
    layers = [
        FC,
        "main SoftmaxWithLoss fc,data",
        "side MVN data",
        "aux SoftmaxWithLoss side,data loss_weight: 0.3",
    ]
    with pytest.warns(UserWarning, match="left out: aux"):
        assert names(convert(definition(*layers)).create_net()) == ["data", "flat0", "fc"]


def test_several_inputs_with_shared_weights(convert):
    tied = ' param { name: "w" } param { name: "b" }'
    layers = "in HDF5Data >data,other", FC + tied, FC.replace("fc", "twin").replace("data", "other") + tied
    text = definition(*layers, shape=None)
    with pytest.raises(ArgumentError, match=r"no shape for 'other'\. Pass input_sample_shape=\{"):
        convert(text).create_net()
    model, x = convert(text, shape={"data": [5], "other": [5]}).create_net(), np.ones((2, 5), "f4")
    found = model.forward(False, {"data": x, "other": x})
    assert model.param_names() == ["w", "b"]
    np.testing.assert_array_equal(found["fc"], found["twin"])


@pytest.mark.parametrize(
    "source",
    [
        "in Input >data input_param { shape: { dim: 9 dim: 1 dim: 2 dim: 3 } }",
        "in MemoryData >data,label memory_data_param { batch_size: 9 channels: 1 height: 2 width: 3 }",
        "in DummyData >data dummy_data_param { num: 9 channels: 1 height: 2 width: 3 }",
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_declared_shape_yields_only_to_a_dict(convert, source):
    def shapes(given):
        text = definition(source, "data ReLU data>data", "data TanH data", shape=None)
        return [item.get_output_sample_shape() for item in convert(text, shape=given).create_net().layers]

    with pytest.warns(UserWarning, match=r"\(1, 2, 3\), wins .* input_sample_shape=\{'data': \(1, 5, 6\)\}"):
        assert shapes((1, 5, 6)) == [(1, 2, 3)] * 3
    assert shapes([1, 2, 3]) == shapes({"label": ()}) == [(1, 2, 3)] * 3
    assert shapes({"data": (1, 5, 6)}) == [(1, 5, 6)] * 3


@pytest.mark.parametrize(("kind", "group"), [("ConvolutionDepthwise", ""), ("DepthwiseConvolution", "group: 4")])
def test_the_depthwise_types_of_forks_filter_each_channel_by_itself(convert, kind, group):
    text = definition(f"dw {kind} data convolution_param {{ num_output: 4 kernel_h: 9 kernel_w: 8 {group} }}")
    blobs = random_blobs({"dw": [(4, 1, 9, 8), (4,)]})
    caffe, x = convert(text, blobs), np.random.default_rng(1).standard_normal((2, 4, 9, 8), "f4")
    caffe.convert_params(model := caffe.create_net())
    expected = np.einsum("nchw,chw->nc", x, blobs["dw"][0][:, 0]) + blobs["dw"][1]
    np.testing.assert_allclose(model.forward(False, x), expected[..., None, None], atol=1e-5)


def test_a_pooling_kernel_may_overhang_the_whole_image(convert):
    model = convert(definition("pool Pooling data pooling_param { pool: AVE kernel_size: 9 stride: 2 }")).create_net()
    x = np.random.default_rng(0).standard_normal((2, 4, 9, 8), "f4")
    np.testing.assert_allclose(model.forward(False, x), x.mean((2, 3), keepdims=True), atol=1e-6)


def test_a_transposed_matrix_of_doubles_and_an_empty_batch_norm(convert):
    matrix = np.arange(6.0).reshape(2, 3)
    text = definition(FC.replace("3 }", "3 transpose: true bias_term: false }"), "bn BatchNorm fc", shape=(1, 2))
    caffe = convert(text, {"fc": [matrix], "bn": [np.ones(3, "f4"), np.ones(3, "f4"), np.zeros(1, "f4")]})
    caffe.convert_params(model := copy.deepcopy(caffe.create_net()))
    np.testing.assert_array_equal(weights(model)["fc_weight"], matrix)
    assert not weights(model)["bn/var"].any()


def test_a_net_built_by_hand_is_filled_by_name(convert):
    blobs, model = random_blobs(SHAPES), net.FeedForwardNet()
    model.add(layer.Dense("fc", 3, input_sample_shape=(16,)))
    convert("", blobs).convert_params(model)
    np.testing.assert_array_equal(weights(model)["fc/weight"], blobs["fc"][0].T)


def test_weights_that_do_not_fit_change_nothing(convert):
    blobs, model = random_blobs(SHAPES), convert(TRAIN_VAL).create_net()
    before, body = weights(model), {name: arrays for name, arrays in blobs.items() if name != "fc"}
    for stored, error, cause in [
        (body, ArgumentError, r"no weights for fc\. Pass strict=False"),
        (body | {"fc": blobs["fc"][:1]}, ShapeError, "fc has 1 blobs"),
        (body | {"fc": [array.T for array in blobs["fc"]]}, ShapeError, r"\(16, 3\), but its definition needs \(3, 16"),
    ]:
        with pytest.raises(error, match=cause):
            convert(TRAIN_VAL, stored).convert_params(model)
        np.testing.assert_equal(weights(model), before)
    with pytest.warns(UserWarning, match="no weights for fc"):
        assert convert(TRAIN_VAL, body).convert_params(model, strict=False) == ["fc"]
    np.testing.assert_array_equal(weights(model)["b"], blobs["conv"][1])


def test_colours_that_cannot_be_reordered_give_a_warning(convert):
    layers = "conv Convolution data convolution_param { num_output: 3 kernel_size: 1 }", "sum Eltwise conv,data"
    blobs = random_blobs({"conv": [(3, 3, 1, 1), (3,)]})
    caffe = convert(definition(*layers, shape=(1, 3, 2, 2)), blobs)
    with pytest.warns(UserWarning, match="order of colours, since sum"):
        caffe.convert_params(model := caffe.create_net())
    np.testing.assert_array_equal(weights(model)["conv_weight"], blobs["conv"][0][:, :, 0, 0])


def test_the_solver_is_read_and_moves_nothing(tmp_path):
    (tmp_path / "net").write_text(definition(FC))
    (tmp_path / "solver").write_text('\ufeffbase_lr: 0.5 type: "Adam" test_state: { stage: "a" } snapshot_format: HDF5')
    caffe, engine = converter.CaffeConverter(tmp_path / "net", tmp_path / "solver"), layer.engine
    solver = caffe.read_solver_proto()
    assert (solver.base_lr, solver.type, solver.solver_mode) == (0.5, "Adam", solver.GPU)
    assert caffe.read_net_proto().layer[0].inner_product_param.num_output == 3
    model = caffe.create_net()
    assert layer.engine == engine
    with pytest.raises(StateError, match="param_path"):
        caffe.convert_params(model)
    with pytest.raises(MissingFileError):
        converter.CaffeConverter(tmp_path / "absent").create_net()


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        (definition("norm MVN data"), UnsupportedError, "norm: .*'MVN'"),
        (definition("roi Python data python_param { module: 'm' }"), UnsupportedError, "roi: .*'Python'"),
        (definition(FC, "cost HingeLoss fc,data"), UnsupportedError, "cost: .*'HingeLoss'"),
        (
            definition("cost SoftmaxWithLoss data,data softmax_param { axis: 2 }"),
            UnsupportedError,
            r"cost: .*scores of shape \(4, 9, 8\)",
        ),
        (definition(FC, "c Convolution fc convolution_param { hole: 2 }"), UnsupportedError, "c: .*param.hole"),
        (definition("s Scale data,data"), UnsupportedError, "s: .*2 bottoms"),
        (definition(FC, "s Scale data,fc scale_param { axis: 0 }"), ShapeError, "s: .*leading axes"),
        (definition("r ReLU data ReLU_param { negative_slope: 1 }"), UnsupportedError, "r: .*ReLU_param"),
        (definition(FC, "c SoftmaxWithLoss fc,data loss_param { class_weighting: 2 }"), UnsupportedError, "c: .*class"),
        (definition(FC, "c SigmoidCrossEntropyLoss fc,fc loss_param { ignore_label: 2 }"), UnsupportedError, "ignore"),
        (definition("p Pooling data pooling_param { kernel_size: 3 kernel_size: 1 }"), FormatError, "multiple"),
        (definition(FC) + 'Layer { type: "TanH" bottom: "fc" top: "fc" }', FormatError, "block called 'Layer'"),
        (definition("s Scale data scale_param { num_axes: 2 }"), UnsupportedError, "s: .*each channel"),
        (definition("p Pooling data pooling_param { pool: STOCHASTIC kernel_size: 2 }"), UnsupportedError, "p: stoch"),
        (definition("p Pooling data"), ArgumentError, "p: it needs a kernel_size"),
        (definition("r Reshape data reshape_param { shape { dim: [-1, 8] } }"), UnsupportedError, "r: .*batch axis"),
        (definition("s Slice data>a,b,c"), ShapeError, "s: .*3 tops"),
        (definition("relu ReLU date"), FormatError, "relu reads 'date'"),
        (definition(FC.replace("3", "2000000000")), UnsupportedError, "fc takes the net past"),
        (definition(FC)[:-1], FormatError, "not a valid prototxt: 6:"),
        ("base_lr: 0.1", FormatError, "defines no layers"),
        ('layers { layer { name: "conv" } }', FormatError, "upgrade_net_proto_text"),
        ("a {" * 5000, FormatError, "32 deep"),
        ("\n\x05LeNet\0", FormatError, "binary"),
    ],
    ids=range(24),
)
def test_refusals_name_the_cause(convert, text, error, cause):
    with pytest.raises(error, match=cause):
        convert(text).create_net()


def edited(text, count):
    """Variants that mostly still parse: a number, a type or a blob becomes another."""
    rng, pieces = random.Random(0), re.split(r'("[^"]*"|-?\b[\d.]+\b)', text)
    numbers = ["0", "1", "2", "3", "-1", "-7", "64", "2147483647", "4294967295", "1e40", "nan"]
    places = range(1, len(pieces), 2)
    for _ in range(count * fuzz.SCALE):
        variant = list(pieces)
        for at in rng.sample(places, rng.randint(1, 3)):
            alike = [pieces[other] for other in places if pieces[other - 1][-6:] == pieces[at - 1][-6:]]
            variant[at] = rng.choice([*alike, '""'] if pieces[at][0] == '"' else numbers)
        yield "".join(variant).encode()


@pytest.mark.filterwarnings("ignore")
def test_fuzz_definitions(tmp_path, monkeypatch):
    monkeypatch.setattr(_assembly, "MOST_WEIGHTS", 100_000)
    every_rule = definition(
        "a Convolution data convolution_param { num_output: 4 kernel_size: 3 pad: 1 stride: 1 group: 2 dilation: 1 }",
        "b Pooling a pooling_param { kernel_size: 3 stride: 2 pad: 1 }",
        "c LRN b lrn_param { local_size: 3 alpha: 1 norm_region: 1 }",
        "d Slice c>d,e slice_param { axis: 1 slice_point: 2 }",
        "f Eltwise d,e eltwise_param { operation: 1 coeff: 1 coeff: 2 }",
        "g Split f",
        "h Concat g,e concat_param { axis: 1 }",
        "i BatchNorm h batch_norm_param { eps: 0.1 }",
        "j Scale i scale_param { axis: 1 }",
        "k PReLU j",
        "l Softmax k softmax_param { axis: 1 }",
        "m Reshape l reshape_param { shape { dim: 0 dim: -1 dim: 5 } axis: 0 num_axes: -1 }",
        "n Flatten m flatten_param { axis: 1 end_axis: -1 }",
        "o InnerProduct n inner_product_param { num_output: 2 axis: 1 }",
        "p Scale o,o scale_param { axis: 0 }",
        "q Axpy p,o,o",
        "r Accuracy q,data",
    )
    variants = [*edited(every_rule, 150), *edited(TRAIN_VAL, 50)]
    variants += fuzz.damaged(TRAIN_VAL.encode(), 100, words=[b"{", b"}", b"[", b"<", b'"', b"\\", b":", b"layers {}"])

    def read(path):
        converter.CaffeConverter(path, None, (2, 4, 4)).create_net()

    assert all(fuzz.outcomes(read, tmp_path / "net", variants))


@pytest.mark.parametrize("old", [False, True])
def test_fuzz_caffemodels(convert, tmp_path, old):
    caffe = convert(TRAIN_VAL)
    model, variants = caffe.create_net(), fuzz.damaged(caffemodel(random_blobs(SHAPES), old), 400)
    assert all(fuzz.outcomes(lambda path: caffe.convert_params(model), tmp_path / "weights", variants))


def test_a_fully_convolutional_net_takes_any_size_and_has_a_loss_at_each_pixel(tmp_path):
    layers = [
        "elu ELU data elu_param { alpha: 0.5 }",
        "up Deconvolution elu convolution_param { num_output: 4 group: 4 kernel_size: 4 stride: 2 bias_term: false "
        'weight_filler { type: "bilinear" } }',
        "cut Crop up,data crop_param { offset: 2 }",
        "label Input >label input_param { shape { dim: [2, 9, 8] } }",
        "cost SoftmaxWithLoss cut,label loss_param { ignore_label: 255 }",
        "hits Accuracy cut,label accuracy_param { ignore_label: 255 }",
    ]
    (path := tmp_path / "net.prototxt").write_text(definition(*layers))
    model, rng = converter.CaffeConverter(path).create_net(), np.random.default_rng(0)
    x, labels = rng.standard_normal((2, 4, 5, 7), "f4"), rng.choice([0, 1, 2, 3, 255], (2, 5, 7))
    scores = np.asarray(ops.resize(np.where(x > 0, x, np.expm1(x) / 2), (10, 14), "bilinear"))[..., 1:6, 1:8]
    np.testing.assert_allclose(model.forward(False, x), scores, atol=1e-5)
    rows, kept = np.moveaxis(scores, 1, -1)[labels < 255], labels[labels < 255]
    expected = float(ops.cross_entropy(rows, kept)), np.mean(rows.argmax(1) == kept)
    assert model.evaluate(x, labels) == pytest.approx(expected, rel=1e-5)
    path.write_text(definition(*layers).replace("offset: 2", "offset: 11"))
    with pytest.raises(ShapeError, match=r"cut: cannot cut \(9, 8\) out of \(20, 18\) at offsets \[11\]"):
        converter.CaffeConverter(path).create_net()
