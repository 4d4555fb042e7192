"""Converted nets give what OpenCV's Caffe importer gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa.onnx
from singa import converter, layer
from support.caffe import caffemodel, definition, random_blobs

cv2 = pytest.importorskip("cv2")


def conv(name, wiring, filters, rest):
    return f"{name} Convolution {wiring} convolution_param {{ num_output: {filters} {rest} }}"


def norm(channels):
    return [(channels,), (channels,), (1,)]


def both(folder, layers, shapes, shape=(2, 4, 9, 8), block="layer", rgb=False):
    """Our net, an input, and OpenCV's output for it."""
    text, weights = folder / "net.prototxt", folder / "net.caffemodel"
    text.write_text(definition(*layers, shape=shape, block=block))
    weights.write_bytes(caffemodel(random_blobs(shapes), old=block == "layers"))
    caffe = converter.CaffeConverter(text, param_path=weights)
    model = caffe.create_net()
    caffe.convert_params(model, rgb=rgb)
    x = np.random.default_rng(1).standard_normal(shape, "f4")
    theirs = cv2.dnn.readNetFromCaffe(str(text), str(weights) if shapes else "")
    theirs.setInput(x)
    return model, x, theirs.forward()


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-5, strict=True)


NETS = {
    "windows": (
        [
            conv("a", "data", 6, "kernel_size: [3, 1] stride: 2 stride: 1 pad: 1 pad: 0 group: 2 engine: CUDNN"),
            conv("b", "a", 5, "kernel_h: 1 kernel_w: 3 pad_w: 2 pad_h: 0 bias_term: false"),
            conv("c", "b", 5, "kernel_size: 3 dilation: 2 pad: 2 group: 5 stride_h: 1 stride_w: 2"),
        ],
        {"a": [(6, 2, 3, 1), (6,)], "b": [(5, 6, 1, 3)], "c": [(5, 1, 3, 3), (5,)]},
    ),
    "in place": (
        [
            conv("a", "data", 4, "kernel_size: 1"),
            "before TanH a tanh_param { engine: CUDNN }",
            "leak ReLU a>a relu_param { negative_slope: 0.1 }",
            "drop Dropout a>a dropout_param { dropout_ratio: 0.3 }",
            "after Sigmoid a sigmoid_param { engine: CAFFE }",
            "join Concat after,before,data,a",
        ],
        {"a": [(4, 4, 1, 1), (4,)]},
    ),
    "residual": (
        [
            conv("a", "data", 4, "kernel_size: 3 pad: 1 bias_term: false"),
            "bn BatchNorm a>a batch_norm_param { use_global_stats: true eps: 0.01 }",
            "scale Scale a>a scale_param { bias_term: true }",
            "sum Eltwise data,a",
            "pool Pooling sum pooling_param { pool: AVE global_pooling: true }",
            "fc InnerProduct pool inner_product_param { num_output: 5 }",
            "prob Softmax fc",
        ],
        {"a": [(4, 4, 3, 3)], "bn": norm(4), "scale": [(4,), (4,)], "fc": [(5, 4), (5,)]},
    ),
    "norms apart": (
        [
            "bn BatchNorm data",
            "scale Scale bn",
            "alone Scale data scale_param { bias_term: true }",
            "bn2 BatchNorm alone",
            "folded Scale bn2",
            "join Concat bn,scale,folded concat_param { axis: 2 }",
        ],
        {"bn": norm(4), "scale": [(4,)], "alone": [(4,), (4,)], "bn2": norm(4), "folded": [(4,)]},
    ),
    "squeeze and excitation": (
        [
            "bn BatchNorm data",
            "pool Pooling data pooling_param { pool: AVE global_pooling: true }",
            "fc InnerProduct pool inner_product_param { num_output: 4 }",
            "gated Scale bn,fc scale_param { axis: 0 bias_term: false }",
        ],
        {"bn": norm(4), "fc": [(4, 4), (4,)]},
    ),
    "eltwise": (
        [
            "a TanH data",
            "b Power data power_param { power: 2 scale: 0.5 shift: -1 }",
            "product Eltwise a,b,data eltwise_param { operation: PROD }",
            "largest Eltwise a,product,data eltwise_param { operation: MAX }",
            "sum Eltwise largest,b,a eltwise_param { coeff: 1 coeff: -2 coeff: 0.5 }",
        ],
        {},
    ),
    "lrn": (
        [
            "across LRN data lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 }",
            "within LRN across lrn_param { local_size: 3 alpha: 0.7 norm_region: WITHIN_CHANNEL }",
        ],
        {},
    ),
    "slices": (
        [
            "halves Slice data>left,right",
            "copies Split right>r1,r2",
            "cut Slice left>top,bottom slice_param { axis: 2 slice_point: 4 }",
            "swap Concat bottom,top concat_param { axis: 2 }",
            "join Concat r1,swap,r2",
            "slope PReLU join",
            "shared PReLU slope prelu_param { channel_shared: true }",
        ],
        {"slope": [(6,)], "shared": [(1,)]},
    ),
    "shapes": (
        [
            "rows Reshape data reshape_param { shape { dim: 0 dim: 0 dim: -1 dim: 6 } }",
            "split Reshape rows reshape_param { shape { dim: 2 dim: 2 } axis: 1 num_axes: 1 }",
            "flat Flatten split flatten_param { axis: 2 }",
            "fc InnerProduct flat inner_product_param { num_output: 5 axis: 2 bias_term: false }",
        ],
        {"fc": [(5, 144)]},
    ),
    "a leading inner product": (
        ["fc InnerProduct data inner_product_param { num_output: 3 }"],
        {"fc": [(3, 288), (3,)]},
    ),
    "fully convolutional": (
        [
            conv("down", "data", 6, "kernel_size: 3 stride: 2 pad: 2"),
            "elu ELU down>down",
            "up Deconvolution down convolution_param { num_output: 4 kernel_size: 4 stride: 2 group: 2 }",
            "size AbsVal up",
            "wide Deconvolution size convolution_param { num_output: 5 kernel_h: 2 kernel_w: 3 pad_w: 1 pad_h: 0 "
            "bias_term: false }",
            "large Power wide power_param { scale: 8 }",
            "six ReLU6 large",
            "channels Crop six,data crop_param { axis: 1 offset: [1, 2, 3] }",
            "plane Crop up,data crop_param { offset: 2 }",
            "join Concat channels,plane",
        ],
        {"down": [(6, 4, 3, 3), (6,)], "up": [(6, 2, 4, 4), (4,)], "wide": [(4, 5, 2, 3)]},
    ),
    "softmax by pixel": (["prob Softmax data"], {}),
    "softmax of a pooled image": (
        ["pool Pooling data pooling_param { pool: MAX global_pooling: true }", "prob Softmax pool"],
        {},
    ),
    "pooling that rounds down": (["pool Pooling data pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }"], {}),
}


@pytest.mark.parametrize("name", NETS)
def test_net(tmp_path, name):
    model, x, expected = both(tmp_path, *NETS[name])
    assert_close(model.forward(False, x), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["eltwise", "fully convolutional", "lrn", "norms apart", "softmax by pixel", "squeeze and excitation"]
)
def test_net_on_opencl(tmp_path, name):
    pytest.importorskip("singacl")
    with layer.using("singacl"):
        model, x, expected = both(tmp_path, *NETS[name])
    assert_close(model.forward(False, x), expected)


@pytest.mark.parametrize("name", NETS)
def test_a_converted_net_exports_to_onnx(tmp_path, name):
    pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, expected = both(tmp_path, *NETS[name])
    session = onnxruntime.InferenceSession(singa.onnx.to_model(model).SerializeToString())
    assert_close(session.run(None, {"input": x})[0], expected)


def test_old_style_layers_and_blobs(tmp_path):
    layers = [
        "conv CONVOLUTION data blobs_lr: 1 blobs_lr: 2 weight_decay: 1 weight_decay: 0 "
        "convolution_param { num_output: 5 kernel_size: 3 }",
        "relu RELU conv>conv",
        "norm LRN conv lrn_param { local_size: 5 alpha: 1 beta: 0.75 }",
        "pool POOLING norm pooling_param { pool: MAX kernel_size: 2 stride: 2 }",
        "fc INNER_PRODUCT pool inner_product_param { num_output: 3 }",
        "drop DROPOUT fc>fc",
        "prob SOFTMAX fc",
    ]
    model, x, expected = both(tmp_path, layers, {"conv": [(5, 4, 3, 3), (5,)], "fc": [(3, 60), (3,)]}, block="layers")
    assert_close(model.forward(False, x), expected)
    assert [(spec.lr_mult, spec.decay_mult) for spec in model.param_specs()] == [(1, 1), (2, 0), (1, 1), (1, 1)]


@pytest.mark.parametrize("rgb", [True, False])
def test_the_order_of_colours(tmp_path, rgb):
    layers = [
        "bn BatchNorm data",
        "scale Scale bn>bn scale_param { bias_term: true }",
        conv("a", "bn", 3, "kernel_size: 1"),
        conv("b", "bn", 3, "kernel_size: 3 pad: 1"),
        conv("c", "b", 2, "kernel_size: 1"),
        "join Concat a,c",
    ]
    shapes = {"a": [(3, 3, 1, 1), (3,)], "b": [(3, 3, 3, 3), (3,)], "c": [(2, 3, 1, 1), (2,)]}
    shapes |= {"bn": norm(3), "scale": [(3,), (3,)]}
    model, bgr, expected = both(tmp_path, layers, shapes, (2, 3, 5, 5), rgb=rgb)
    assert_close(model.forward(False, bgr[:, ::-1] if rgb else bgr), expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["MAX", "AVE"]), st.integers(1, 5), st.integers(1, 3), st.integers(0, 2), st.integers(5, 9))
def test_pooling_windows(tmp_path_factory, mode, kernel, stride, pad, size):
    window = f"kernel_size: {kernel} stride: {min(stride, kernel)} pad: {pad % kernel}"
    layers = [f"pool Pooling data pooling_param {{ pool: {mode} {window} }}"]
    model, x, expected = both(tmp_path_factory.getbasetemp(), layers, {}, (1, 2, size, size + 1))
    assert_close(model.forward(False, x), expected)


def test_a_net_that_cannot_take_rgb_says_so(tmp_path):
    layers = ["fc InnerProduct data inner_product_param { num_output: 2 }"]
    with pytest.warns(UserWarning, match="Feed it BGR"):
        model, bgr, expected = both(tmp_path, layers, {"fc": [(2, 12), (2,)]}, (2, 3, 2, 2), rgb=True)
    assert_close(model.forward(False, bgr), expected)
