import pickle

import numpy as np
import pytest

import singa
from singa import layer
from singa.errors import ArgumentError, UnsupportedError
from singa.proto.model_pb2 import ConvolutionConf, DenseConf, FillerConf, LayerConf, ParamSpec, PoolingConf


def test_a_convolution_from_its_conf():
    own = ConvolutionConf(num_output=2, kernel_size=[3, 1], stride=[2], weight_filler=FillerConf(value=1.0))
    params = [ParamSpec(lr_mult=2), ParamSpec(name="shared")]
    conf = LayerConf(name="conv", type="Convolution", convolution_conf=own, param=params)
    with layer.using("singa"):
        made = layer.Layer("ignored", conf, input_sample_shape=(1, 5, 5))
    assert (type(made), made.name, made.identifier) == (layer.Conv2D, "conv", "singa_convolution")
    assert (made.param_names(), made.param_specs[0].lr_mult) == (["conv_weight", "shared"], 2)
    made.caffe_layer()
    y = pickle.loads(pickle.dumps(made)).forward(False, np.ones((1, 1, 5, 5)))
    np.testing.assert_array_equal(y, np.full((1, 2, 2, 3), 3))
    assert conf.type == "Convolution"


@pytest.mark.parametrize(
    ("kind", "fields", "sample", "output"),
    [
        ("Pooling", {"pooling_conf": PoolingConf(kernel_size=3, stride=2)}, (2, 8, 8), (2, 4, 4)),
        ("Pooling", {"pooling_conf": PoolingConf(kernel_h=2, kernel_w=3)}, (2, 8, 8), (2, 7, 6)),
        ("InnerProduct", {"dense_conf": DenseConf(num_output=3, bias_term=False)}, (5,), (3,)),
        ("Flatten", {}, (2, 3), (6,)),
        *((kind, {}, (2, 3, 3), (2, 3, 3)) for kind in ("ReLU", "Sigmoid", "TanH", "LRN", "Dropout", "cudnn_softmax")),
    ],
)
def test_caffe_layer_builds_what_the_conf_describes(kind, fields, sample, output):
    made = layer.Layer("it")
    made.conf = LayerConf(type=kind, **fields)
    made.caffe_layer()
    made.setup(sample)
    assert made.forward(True, np.ones((4, *sample))).shape == (4, *output)
    assert made.backward(True, np.ones((4, *output)))[0].shape == (4, *sample)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(layer.BatchNormalization, (0.25,)), (layer.RNN, (3, "gru", 0.5, 2, "skip", True, {"name": "w"}))],
)
def test_a_layer_is_rebuilt_from_its_own_conf(kind, arguments):
    def trained_once(build):
        singa.seed(1)
        made = build()
        made.setup((4, 3))
        y = made.forward(True, np.linspace(-1, 2, 24).reshape(2, 4, 3))
        return type(made), made.param_names(), [np.asarray(value).tolist() for value in (y, *made.param_values())]

    conf = kind("it", *arguments).conf
    assert trained_once(lambda: layer.Layer("it", conf)) == trained_once(lambda: kind("it", *arguments))


def test_refusals():
    class Mine(layer.Layer):
        pass

    with pytest.raises(UnsupportedError, match=r"up: .*'MVN'"):
        layer.Layer("up", LayerConf(type="MVN"))
    with pytest.raises(ArgumentError, match="either kernel_size, or kernel_h and kernel_w"):
        layer.Layer("pool", LayerConf(type="Pooling", pooling_conf=PoolingConf(kernel_size=2, kernel_h=2)))
    with pytest.raises(UnsupportedError, match="not a Mine"):
        Mine("mine", LayerConf(type="ReLU")).caffe_layer()
