"""Each of Caffe's layer types as layers of ours.

A rule takes the assembly, the step, a free name and the layers that make its bottoms. It adds layers, and returns the
one that makes its top, or a list for several.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa import attr, layer, tensor
from singa.converter._assembly import Assembly, BlobOwner, origins_of, sample_of
from singa.converter._wiring import CaffeLayer
from singa.errors import FormatError, ShapeError, UnsupportedError
from singa.layer import Layer, internal
from singa.layer.internal import filter_shape
from singa.proto import model_pb2
from singa.proto.internal import Record

_STATIC = attr.ParamAttr(is_static=True)
_NO_EPSILON = 1e-12  # lost when added to a variance of 1
_BOTTOMS = {"Axpy": [3], "Crop": [2], "Scale": [1, 2]}
# Caffe's block and ours, for the types that a LayerConf describes.
_CONFS = {
    "Convolution": ("convolution_param", "convolution_conf"),
    "Deconvolution": ("convolution_param", "convolution_conf"),
    "Dropout": ("dropout_param", "dropout_conf"),
    "InnerProduct": ("inner_product_param", "dense_conf"),
    "LRN": ("lrn_param", "lrn_conf"),
    "Pooling": ("pooling_param", "pooling_conf"),
    "ReLU": ("relu_param", "relu_conf"),
}


def _record(kind: Any, message: Any) -> Any:
    """The fields that one of our records shares with a message of Caffe's."""
    record = kind()
    for field, value in message.ListFields():
        if target := kind.__annotations__.get(field.name):
            nested = isinstance(target, type) and issubclass(target, Record)
            setattr(record, field.name, _record(target, value) if nested else target(value))
    return record


def _conf(step: CaffeLayer, name: str) -> model_pb2.LayerConf:
    params = [_record(model_pb2.ParamSpec, param) for param in step.proto.param]
    conf = model_pb2.LayerConf(name=name, type=step.type, param=params)
    if step.type in _CONFS:
        theirs, ours = _CONFS[step.type]
        setattr(conf, ours, _record(type(getattr(conf, ours)), getattr(step.proto, theirs)))
    return conf


def unsupported(step: CaffeLayer, what: str) -> UnsupportedError:
    return UnsupportedError(f"{step.name}: Caffe's {step.type} layer is not supported {what}.")


def _axis(step: CaffeLayer, axis: int, x: Layer) -> int:
    return internal.axis_of(step.name, axis, sample_of(x))


def _image(step: CaffeLayer, x: Layer) -> tuple[int, ...]:
    internal.require_rank(step.name, sample_of(x), (3,), "(C, H, W)")
    return sample_of(x)


def _plain(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    return net.add(Layer(name, _conf(step, name)), x)


def _add_filled(net: Assembly, made: Layer, x: Layer, own: Any, weights: int) -> Layer:
    """Caffe's sparse filler keeps each weight with the probability ``sparse / num_output``."""
    filler = own.weight_filler
    thinned = 0 <= filler.sparse < own.num_output and made.param_specs[0].name not in net.net.param_names()
    net.add(made, x, weights=weights)
    if thinned and filler.type == "gaussian":
        weight = made.param_values()[0]
        kept = tensor.Tensor(weight.shape)
        kept.bernoulli(filler.sparse / own.num_output)
        kept.to_device(weight.device)
        weight *= kept
    return made


def _convolution(
    net: Assembly, step: CaffeLayer, name: str, x: Layer, conf: model_pb2.LayerConf | None = None
) -> Layer:
    own, channels = step.proto.convolution_param, _image(step, x)[0]
    if _axis(step, own.axis, x) != 1:
        raise unsupported(step, f"with axis {own.axis}")
    made = Layer(name, conf or _conf(step, name))
    origins_of(made).append(BlobOwner(step.name, step.type, 1 + own.bias_term))
    cells = made.conf.convolution_conf.kernel_h * made.conf.convolution_conf.kernel_w
    return _add_filled(net, made, x, own, own.num_output * (channels // own.group * cells + 1))


def _deconvolution(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    """Caffe's bilinear filler gives every filter the tent that interpolates."""
    conf = _conf(step, name)
    if step.proto.convolution_param.weight_filler.type != "bilinear":
        return _convolution(net, step, name, x, conf)
    conf.convolution_conf.weight_filler = model_pb2.FillerConf(type="constant")
    made = _convolution(net, step, name, x, conf)
    height, width = filter_shape(made)[2:]  # type: ignore[arg-type]
    if height != width:
        raise unsupported(step, "with a bilinear filler and a kernel that is not square")
    tent, weight = 1 - abs(np.arange(width) - (width - 1) / 2) / math.ceil(width / 2), made.param_values()[0]
    weight.copy_from_numpy(np.resize(np.outer(tent, tent), weight.shape))
    return made


def _inner_product(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own, sample = step.proto.inner_product_param, sample_of(x)
    axis = _axis(step, own.axis, x)
    if axis == 1:
        x = net.add(layer.Flatten(net.name(f"flat{net.flattened}")), x)
        net.flattened += 1
    elif axis == 2:
        x = net.add(layer.Reshape(net.name(f"{name}/rows"), (sample[0], -1)), x)
    else:
        raise unsupported(step, f"with axis {own.axis}")
    conf = _conf(step, name)
    conf.dense_conf.transpose = False  # Caffe's flag says how its file has the matrix
    made = Layer(name, conf)
    origins_of(made).append(BlobOwner(step.name, step.type, 1 + own.bias_term, transposed=not own.transpose))
    return _add_filled(net, made, x, own, own.num_output * (sample_of(x)[-1] + 1))


def _pooling(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own, conf, image = step.proto.pooling_param, _conf(step, name), _image(step, x)
    ceil = conf.pooling_conf.ceil = own.ceil_mode and own.round_mode == own.CEIL
    if ceil and not own.global_pooling:
        # Rounding up gives one window even where the kernel is a little larger than the padded image.
        window = internal.window(name, conf.pooling_conf)
        axes = zip(image[1:], window["kernel"], window["stride"], window["pad"], strict=True)
        height, width = (n + 2 * p if 0 < k - n - 2 * p < s else k for n, k, s, p in axes)
        # Caffe drops a last window that starts past the image only if there is padding.
        spans = zip(image[1:], (height, width), window["stride"], strict=True)
        if not any(window["pad"]) and any(s and math.ceil((n - k) / s) * s >= n for n, k, s in spans):
            warnings.warn(f"{step.name}: Caffe has a last window outside the image, which is left out.", stacklevel=3)
        conf.pooling_conf = model_pb2.PoolingConf(pool=own.pool, kernel_h=height, kernel_w=width)
        conf.pooling_conf.stride_h, conf.pooling_conf.stride_w = window["stride"]
        conf.pooling_conf.pad_h, conf.pooling_conf.pad_w = window["pad"]
    return net.add(Layer(name, conf), x)


def _lrn(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own = step.proto.lrn_param
    if own.norm_region == own.ACROSS_CHANNELS:
        return _plain(net, step, name, x)
    # Within a channel it is x · (1 + alpha · the window's mean of x²)^-beta; Caffe ignores k.
    squares = net.add(layer.Product(net.name(f"{name}/square")), x, x)
    mean = net.add(layer.AvgPooling2D(net.name(f"{name}/mean"), own.local_size, 1), squares)
    factor = net.add(internal.Power(net.name(f"{name}/factor"), -own.beta, own.alpha, 1), mean)
    return net.add(layer.Product(name), x, factor)


def _softmax(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    axis = _axis(step, step.proto.softmax_param.axis, x)
    ends_there = math.prod(sample_of(x)[axis:]) == 1
    return net.add(layer.Softmax(name, axis) if ends_there else internal.AxisSoftmax(name, axis), x)


def _specs(step: CaffeLayer, name: str, position: int, own: Any, filler: str) -> dict[str, Any]:
    return internal.spec_dict(name, step.proto.param, position, getattr(own, filler) if own.HasField(filler) else None)


def _per_channel(net: Assembly, name: str, x: Layer, affine: CaffeLayer | None, **options: Any) -> Layer:
    """A batch norm whose gamma and beta are those of a Scale or a Bias. Any that this lacks stay at 1 and 0."""
    gamma = beta = None
    if affine:
        own = affine.proto.scale_param if affine.type == "Scale" else affine.proto.bias_param
        if _axis(affine, own.axis, x) != 1 or own.num_axes != 1:
            raise unsupported(affine, "unless it has one weight for each channel")
        if affine.type == "Bias":
            beta = _specs(affine, f"{name}/beta", 0, own, "filler")
        else:
            gamma = _specs(affine, f"{name}/gamma", 0, own, "filler")
            beta = _specs(affine, f"{name}/beta", 1, own, "bias_filler") if own.bias_term else None
    options |= {"param_attr": None if gamma else _STATIC, "bias_attr": None if beta else _STATIC}
    made = layer.BatchNormalization(name, gamma_specs=gamma, beta_specs=beta, **options)
    if affine:
        origins_of(made).append(BlobOwner(affine.name, affine.type, bool(gamma) + bool(beta)))
    return net.add(made, x, weights=4 * math.prod(sample_of(x)[:1]))


def _folded_scale(step: CaffeLayer) -> CaffeLayer | None:
    """The Scale that is the only reader of a BatchNorm. Together they are one layer of ours."""
    readers = [(reader.type, len(reader.bottoms)) for reader in step.readers]
    return step.readers[0] if step.type == "BatchNorm" and readers == [("Scale", 1)] else None


def _batch_norm(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own = step.proto.batch_norm_param
    options = {"momentum": own.moving_average_fraction, "use_running_stats": own.use_global_stats}
    made = _per_channel(net, name, x, _folded_scale(step), epsilon=own.eps or _NO_EPSILON, **options)
    origins_of(made).append(BlobOwner(step.name, step.type, 3))
    return made


def _scale(net: Assembly, step: CaffeLayer, name: str, x: Layer, gate: Layer | None = None) -> Layer:
    if gate is not None:
        own = step.proto.scale_param
        if _axis(step, own.axis, x) or own.bias_term:
            raise unsupported(step, "with 2 bottoms, unless it has axis 0 and no bias")
        return net.add(internal.Gate(name), x, gate)
    if _folded_scale(step.bottoms[0].step) is step:
        return x
    return _per_channel(net, name, x, step, use_running_stats=True, epsilon=_NO_EPSILON)


def _axpy(net: Assembly, step: CaffeLayer, name: str, gate: Layer, x: Layer, y: Layer) -> Layer:
    return net.add(layer.Merge(name), net.add(internal.Gate(net.name(f"{name}/gate")), x, gate), y)


def _prelu(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own = step.proto.prelu_param
    specs = _specs(step, f"{name}/slope", 0, own, "filler")
    made = layer.PReLU(name, channel_shared=own.channel_shared, slope_specs=specs)
    origins_of(made).append(BlobOwner(step.name, step.type, 1))
    return net.add(made, x, weights=math.prod(sample_of(x)[:1]))


def _power(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own = step.proto.power_param
    return net.add(internal.Power(name, own.power, own.scale, own.shift), x)


def _elu(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    return net.add(layer.Activation(name, "elu", alpha=step.proto.elu_param.alpha), x)


def _relu6(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    if step.proto.relu_param.negative_slope:
        raise unsupported(step, "with a negative_slope")
    return net.add(layer.Activation(name, "relu6"), x)


def _crop(net: Assembly, step: CaffeLayer, name: str, x: Layer, like: Layer) -> Layer:
    own = step.proto.crop_param
    return net.add(internal.Crop(name, own.axis, list(own.offset)), x, like)


def _eltwise(net: Assembly, step: CaffeLayer, name: str, *xs: Layer) -> Layer:
    own = step.proto.eltwise_param
    if len(xs) < 2 or len(own.coeff) not in (0, len(xs)) or (own.coeff and own.operation != own.SUM):
        raise FormatError(f"{step.name}: an Eltwise needs two or more bottoms, and only a SUM takes a coeff for each.")
    terms = [
        x if coeff == 1 else net.add(internal.Power(net.name(f"{name}/coeff"), 1, coeff, 0), x)
        for x, coeff in zip(xs, own.coeff or [1] * len(xs), strict=True)
    ]
    kind = {own.SUM: layer.Merge, own.PROD: layer.Product, own.MAX: internal.Maximum}[own.operation]
    return net.add(kind(name), *terms)


def _concat(net: Assembly, step: CaffeLayer, name: str, *xs: Layer) -> Layer:
    own = step.proto.concat_param
    return net.add(layer.Concat(name, own.concat_dim if own.HasField("concat_dim") else own.axis), *xs)


def _slice(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> list[Layer]:
    own, tops = step.proto.slice_param, step.proto.top
    axis = _axis(step, own.slice_dim if own.HasField("slice_dim") else own.axis, x)
    points = list(own.slice_point)
    if not points:
        if not axis:
            raise unsupported(step, "along the batch axis without a slice_point")
        size, rest = divmod(sample_of(x)[axis - 1], len(tops))
        if rest:
            raise ShapeError(f"{step.name}: axis {axis} of {sample_of(x)} does not divide into {len(tops)} tops.")
        points = [size * number for number in range(1, len(tops))]
    if len(points) != len(tops) - 1:
        raise FormatError(f"{step.name}: {len(points)} slice points do not give {len(tops)} tops.")
    whole = net.add(layer.Slice(name, axis, points), x)
    return [net.add(layer.Dummy(net.name(top or name)), whole) for top in tops]


def _flatten(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own, sample = step.proto.flatten_param, sample_of(x)
    first, last = _axis(step, own.axis, x), _axis(step, own.end_axis, x)
    if not 1 <= first <= last:
        raise unsupported(step, f"from axis {own.axis} to {own.end_axis}")
    return net.add(layer.Reshape(name, (*sample[: first - 1], -1, *sample[last:])), x)


def _reshape(net: Assembly, step: CaffeLayer, name: str, x: Layer) -> Layer:
    own = step.proto.reshape_param
    old: Sequence[int] = (0, *sample_of(x))  # 0 stands for the batch size
    start = own.axis if own.axis >= 0 else len(old) + 1 + own.axis
    end = len(old) if own.num_axes == -1 else start + own.num_axes
    if not 0 <= start <= end <= len(old) or 0 in own.shape.dim[len(old) - start :]:
        raise ShapeError(f"{step.name}: its reshape_param names axes that samples of shape {old[1:]} lack.")
    replaced = [size or old[at] for at, size in enumerate(own.shape.dim, start)]
    batch, *sample = [*old[:start], *replaced, *old[end:]] or [1]
    if 0 in sample or (batch not in (0, net.batch) if -1 in sample else math.prod(sample) != math.prod(old[1:])):
        raise unsupported(step, "where it changes the batch axis")
    return net.add(layer.Reshape(name, sample), x)


RULES: dict[str, Callable[..., Layer | list[Layer]]] = {
    "AbsVal": lambda net, step, name, x: net.add(internal.Absolute(name), x),
    "Axpy": _axpy,
    "BatchNorm": _batch_norm,
    "Bias": _scale,
    "Concat": _concat,
    "Convolution": _convolution,
    "Crop": _crop,
    "Deconvolution": _deconvolution,
    "Dropout": _plain,
    "Eltwise": _eltwise,
    "ELU": _elu,
    "Flatten": _flatten,
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Pooling": _pooling,
    "Power": _power,
    "PReLU": _prelu,
    "ReLU": _plain,
    "ReLU6": _relu6,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": _plain,
    "Slice": _slice,
    "Softmax": _softmax,
    "TanH": _plain,
}


def require_supported(step: CaffeLayer) -> None:
    """Raise unless there is a rule for the step as it is wired."""
    if not step.is_input and step.type not in RULES:
        raise UnsupportedError(f"{step.name}: Caffe's layer type {step.type!r} is not supported.")
    if step.unknown_field and (step.type == "Input" or not step.is_input):
        raise unsupported(step, f"with the field {step.unknown_field}")
    bottoms, tops = len(step.bottoms), len(step.proto.top)
    takes = bottoms > 0 if step.type in ("Concat", "Eltwise") else bottoms in _BOTTOMS.get(step.type, [1])
    if not step.is_input and (not takes or (tops > 1 and step.type != "Slice")):
        raise unsupported(step, f"with {bottoms} bottoms and {tops} tops")
