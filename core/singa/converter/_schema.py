"""Caffe's message classes, and upgrading old-style layers and those of forks to today's form."""

import copy
from itertools import zip_longest
from typing import Any

from singa.formats.internal import message_classes

# Two forks of Caffe, in which many MobileNets are written, have these types for a depthwise convolution.
_DEPTHWISE = "ConvolutionDepthwise", "DepthwiseConvolution"
# The types of old-style `layers`, each with its present name.
_OLD_TYPES = dict(
    pair.split(":")
    for pair in """NONE: ACCURACY:Accuracy BNLL:BNLL CONCAT:Concat CONVOLUTION:Convolution DATA:Data DROPOUT:Dropout
    EUCLIDEAN_LOSS:EuclideanLoss FLATTEN:Flatten HDF5_DATA:HDF5Data HDF5_OUTPUT:HDF5Output IM2COL:Im2col
    IMAGE_DATA:ImageData INFOGAIN_LOSS:InfogainLoss INNER_PRODUCT:InnerProduct LRN:LRN
    MULTINOMIAL_LOGISTIC_LOSS:MultinomialLogisticLoss POOLING:Pooling RELU:ReLU SIGMOID:Sigmoid SOFTMAX:Softmax
    SOFTMAX_LOSS:SoftmaxWithLoss SPLIT:Split TANH:TanH WINDOW_DATA:WindowData ELTWISE:Eltwise POWER:Power
    SIGMOID_CROSS_ENTROPY_LOSS:SigmoidCrossEntropyLoss HINGE_LOSS:HingeLoss MEMORY_DATA:MemoryData ARGMAX:ArgMax
    THRESHOLD:Threshold DUMMY_DATA:DummyData SLICE:Slice MVN:MVN ABSVAL:AbsVal SILENCE:Silence
    CONTRASTIVE_LOSS:ContrastiveLoss EXP:Exp DECONVOLUTION:Deconvolution""".split()  # noqa: SIM905
)


def classes() -> dict[str, Any]:
    return message_classes("caffe")


def layers_of(net: Any) -> list[Any]:
    """The net's layers in the form of today's Caffe. Old-style ones lose their blobs."""
    return [*map(_without_fork_type, net.layer), *map(_upgraded, net.layers)]


def _without_fork_type(proto: Any) -> Any:
    if proto.type not in _DEPTHWISE:
        return proto
    new = copy.deepcopy(proto)
    new.type, settings = "Convolution", new.convolution_param
    if not settings.HasField("group"):
        settings.group = settings.num_output
    return new


def _upgraded(old: Any) -> Any:
    new = classes()["LayerParameter"](name=old.name, type=_OLD_TYPES[old.LayerType.Name(old.type)])
    for field, value in old.ListFields():
        if field.name in ("bottom", "top", "include", "exclude", "loss_weight"):
            getattr(new, field.name).extend(value)
        elif field.name.endswith("_param"):
            getattr(new, field.name).CopyFrom(value)
    for name, lr_mult, decay_mult in zip_longest(old.param, old.blobs_lr, old.weight_decay):
        new.param.add(name=name, lr_mult=lr_mult, decay_mult=decay_mult)
    return new
