"""The rules that turn each of Caffe's layer types into our layers.

A rule takes the assembly, the Caffe layer, an unused name, and our layers that produce its bottoms. It adds layers to
the assembly, and returns the one that produces its top, or a list if there are several tops.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa import attr, layer, tensor
from singa._blame import warn
from singa.converter._assembly import Assembly, BlobOwner, blob_owners_of, sample_of
from singa.converter._wiring import CaffeLayer
from singa.errors import FormatError, ShapeError, UnsupportedError
from singa.layer import Layer, internal
from singa.layer.internal import filter_shape
from singa.proto import model_pb2
from singa.proto.internal import Record

_STATIC = attr.ParamAttr(is_static=True)
_TINY_EPSILON = 1e-12  # stands for 0: it is lost when added to a variance of 1
# The allowed numbers of bottoms, where that is not just 1.
_BOTTOM_COUNTS = {"Axpy": [3], "Crop": [2], "Scale": [1, 2]}
# For the types that a LayerConf describes: the field with their settings in Caffe's message, and in ours.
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
    """A record of the class `kind`, with the fields that it shares with Caffe's `message` copied over."""
    record = kind()
    for field, value in message.ListFields():
        if target := kind.__annotations__.get(field.name):
            nested = isinstance(target, type) and issubclass(target, Record)
            setattr(record, field.name, _record(target, value) if nested else target(value))
    return record


def _conf(caffe: CaffeLayer, name: str) -> model_pb2.LayerConf:
    params = [_record(model_pb2.ParamSpec, param) for param in caffe.proto.param]
    conf = model_pb2.LayerConf(name=name, type=caffe.type, param=params)
    if caffe.type in _CONFS:
        theirs, ours = _CONFS[caffe.type]
        setattr(conf, ours, _record(type(getattr(conf, ours)), getattr(caffe.proto, theirs)))
    return conf


def unsupported(caffe: CaffeLayer, what: str) -> UnsupportedError:
    return UnsupportedError(f"{caffe.name}: Caffe's {caffe.type} layer is not supported {what}.")


def _axis(caffe: CaffeLayer, axis: int, x: Layer) -> int:
    return internal.axis_of(caffe.name, axis, sample_of(x))


def _image_shape(caffe: CaffeLayer, x: Layer) -> tuple[int, ...]:
    internal.require_rank(caffe.name, sample_of(x), (3,), "(C, H, W)")
    return sample_of(x)


def _from_conf(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    return assembly.add(Layer(name, _conf(caffe, name)), x)


def _add_with_filler(assembly: Assembly, made: Layer, x: Layer, settings: Any, weights: int) -> Layer:
    """Add a layer, and apply Caffe's sparse filler: each weight is kept with probability ``sparse / num_output``."""
    filler = settings.weight_filler
    is_sparse = 0 <= filler.sparse < settings.num_output and made.param_specs[0].name not in assembly.net.param_names()
    assembly.add(made, x, weights=weights)
    if is_sparse and filler.type == "gaussian":
        weight = made.param_values()[0]
        kept = tensor.Tensor(weight.shape)
        kept.bernoulli(filler.sparse / settings.num_output)
        kept.to_device(weight.device)
        weight *= kept
    return made


def _convolution(
    assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer, conf: model_pb2.LayerConf | None = None
) -> Layer:
    settings, channels = caffe.proto.convolution_param, _image_shape(caffe, x)[0]
    if _axis(caffe, settings.axis, x) != 1:
        raise unsupported(caffe, f"with axis {settings.axis}")
    made = Layer(name, conf or _conf(caffe, name))
    blob_owners_of(made).append(BlobOwner(caffe.name, caffe.type, 1 + settings.bias_term))
    cells = made.conf.convolution_conf.kernel_h * made.conf.convolution_conf.kernel_w
    return _add_with_filler(assembly, made, x, settings, settings.num_output * (channels // settings.group * cells + 1))


def _deconvolution(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    """Caffe's bilinear filler sets every filter to the triangular kernel of bilinear interpolation."""
    conf = _conf(caffe, name)
    if caffe.proto.convolution_param.weight_filler.type != "bilinear":
        return _convolution(assembly, caffe, name, x, conf)
    conf.convolution_conf.weight_filler = model_pb2.FillerConf(type="constant")
    made = _convolution(assembly, caffe, name, x, conf)
    height, width = filter_shape(made)[2:]  # type: ignore[arg-type]
    if height != width:
        raise unsupported(caffe, "with a bilinear filler and a kernel that is not square")
    tent, weight = 1 - abs(np.arange(width) - (width - 1) / 2) / math.ceil(width / 2), made.param_values()[0]
    weight.copy_from_numpy(np.resize(np.outer(tent, tent), weight.shape))
    return made


def _inner_product(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings, sample = caffe.proto.inner_product_param, sample_of(x)
    axis = _axis(caffe, settings.axis, x)
    if axis == 1:
        x = assembly.add(layer.Flatten(assembly.unique_name(f"flat{assembly.flatten_count}")), x)
        assembly.flatten_count += 1
    elif axis == 2:
        x = assembly.add(layer.Reshape(assembly.unique_name(f"{name}/rows"), (sample[0], -1)), x)
    else:
        raise unsupported(caffe, f"with axis {settings.axis}")
    conf = _conf(caffe, name)
    conf.dense_conf.transpose = False  # Caffe's flag gives only the matrix's layout in the caffemodel
    made = Layer(name, conf)
    blob_owners_of(made).append(
        BlobOwner(caffe.name, caffe.type, 1 + settings.bias_term, transposed=not settings.transpose)
    )
    return _add_with_filler(assembly, made, x, settings, settings.num_output * (sample_of(x)[-1] + 1))


def _pooling(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings, conf, image = caffe.proto.pooling_param, _conf(caffe, name), _image_shape(caffe, x)
    ceil = conf.pooling_conf.ceil = settings.ceil_mode and settings.round_mode == settings.CEIL
    if ceil and not settings.global_pooling:
        # Rounding up gives one window even where the kernel is a little larger than the padded image.
        window = internal.window(name, conf.pooling_conf)
        axes = zip(image[1:], window["kernel"], window["stride"], window["pad"], strict=True)
        height, width = (n + 2 * p if 0 < k - n - 2 * p < s else k for n, k, s, p in axes)
        # Caffe drops a last window that starts past the image only if there is padding.
        spans = zip(image[1:], (height, width), window["stride"], strict=True)
        if not any(window["pad"]) and any(s and math.ceil((n - k) / s) * s >= n for n, k, s in spans):
            warn(f"{caffe.name}: Caffe has a last window outside the image, which is left out.")
        conf.pooling_conf = model_pb2.PoolingConf(pool=settings.pool, kernel_h=height, kernel_w=width)
        conf.pooling_conf.stride_h, conf.pooling_conf.stride_w = window["stride"]
        conf.pooling_conf.pad_h, conf.pooling_conf.pad_w = window["pad"]
    return assembly.add(Layer(name, conf), x)


def _lrn(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings = caffe.proto.lrn_param
    if settings.norm_region == settings.ACROSS_CHANNELS:
        return _from_conf(assembly, caffe, name, x)
    # Within a channel it is x · (1 + alpha · the window's mean of x²)^-beta; Caffe ignores k.
    squares = assembly.add(layer.Product(assembly.unique_name(f"{name}/square")), x, x)
    mean = assembly.add(layer.AvgPooling2D(assembly.unique_name(f"{name}/mean"), settings.local_size, 1), squares)
    factor = assembly.add(
        internal.Power(assembly.unique_name(f"{name}/factor"), -settings.beta, settings.alpha, 1), mean
    )
    return assembly.add(layer.Product(name), x, factor)


def _softmax(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    axis = _axis(caffe, caffe.proto.softmax_param.axis, x)
    is_last_axis = math.prod(sample_of(x)[axis:]) == 1
    return assembly.add(layer.Softmax(name, axis) if is_last_axis else internal.AxisSoftmax(name, axis), x)


def _specs(caffe: CaffeLayer, name: str, position: int, settings: Any, filler: str) -> dict[str, Any]:
    return internal.spec_dict(
        name, caffe.proto.param, position, getattr(settings, filler) if settings.HasField(filler) else None
    )


def _per_channel(assembly: Assembly, name: str, x: Layer, affine: CaffeLayer | None, **options: Any) -> Layer:
    """Add a batch norm whose gamma and beta come from `affine`, a Scale or a Bias. Otherwise they stay 1 and 0."""
    gamma = beta = None
    if affine:
        settings = affine.proto.scale_param if affine.type == "Scale" else affine.proto.bias_param
        if _axis(affine, settings.axis, x) != 1 or settings.num_axes != 1:
            raise unsupported(affine, "unless it has one weight for each channel")
        if affine.type == "Bias":
            beta = _specs(affine, f"{name}/beta", 0, settings, "filler")
        else:
            gamma = _specs(affine, f"{name}/gamma", 0, settings, "filler")
            beta = _specs(affine, f"{name}/beta", 1, settings, "bias_filler") if settings.bias_term else None
    options |= {"param_attr": None if gamma else _STATIC, "bias_attr": None if beta else _STATIC}
    made = layer.BatchNormalization(name, gamma_specs=gamma, beta_specs=beta, **options)
    if affine:
        blob_owners_of(made).append(BlobOwner(affine.name, affine.type, bool(gamma) + bool(beta)))
    return assembly.add(made, x, weights=4 * math.prod(sample_of(x)[:1]))


def _folded_scale(caffe: CaffeLayer) -> CaffeLayer | None:
    """If `caffe` is a BatchNorm whose only reader is a Scale, that Scale. The two become one of our layers."""
    readers = [(reader.type, len(reader.bottoms)) for reader in caffe.readers]
    return caffe.readers[0] if caffe.type == "BatchNorm" and readers == [("Scale", 1)] else None


def _batch_norm(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings = caffe.proto.batch_norm_param
    options = {"momentum": settings.moving_average_fraction, "use_running_stats": settings.use_global_stats}
    made = _per_channel(assembly, name, x, _folded_scale(caffe), epsilon=settings.eps or _TINY_EPSILON, **options)
    blob_owners_of(made).append(BlobOwner(caffe.name, caffe.type, 3))
    return made


def _scale(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer, gate: Layer | None = None) -> Layer:
    if gate is not None:
        settings = caffe.proto.scale_param
        if _axis(caffe, settings.axis, x) or settings.bias_term:
            raise unsupported(caffe, "with 2 bottoms, unless it has axis 0 and no bias")
        return assembly.add(internal.Gate(name), x, gate)
    if _folded_scale(caffe.bottoms[0].producer) is caffe:
        return x  # the BatchNorm before it has taken it over
    return _per_channel(assembly, name, x, caffe, use_running_stats=True, epsilon=_TINY_EPSILON)


def _axpy(assembly: Assembly, caffe: CaffeLayer, name: str, gate: Layer, x: Layer, y: Layer) -> Layer:
    return assembly.add(
        layer.Merge(name), assembly.add(internal.Gate(assembly.unique_name(f"{name}/gate")), x, gate), y
    )


def _prelu(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings = caffe.proto.prelu_param
    specs = _specs(caffe, f"{name}/slope", 0, settings, "filler")
    made = layer.PReLU(name, channel_shared=settings.channel_shared, slope_specs=specs)
    blob_owners_of(made).append(BlobOwner(caffe.name, caffe.type, 1))
    return assembly.add(made, x, weights=math.prod(sample_of(x)[:1]))


def _power(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings = caffe.proto.power_param
    return assembly.add(internal.Power(name, settings.power, settings.scale, settings.shift), x)


def _elu(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    return assembly.add(layer.Activation(name, "elu", alpha=caffe.proto.elu_param.alpha), x)


def _relu6(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    if caffe.proto.relu_param.negative_slope:
        raise unsupported(caffe, "with a negative_slope")
    return assembly.add(layer.Activation(name, "relu6"), x)


def _crop(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer, like: Layer) -> Layer:
    settings = caffe.proto.crop_param
    return assembly.add(internal.Crop(name, settings.axis, list(settings.offset)), x, like)


def _eltwise(assembly: Assembly, caffe: CaffeLayer, name: str, *xs: Layer) -> Layer:
    settings = caffe.proto.eltwise_param
    if (
        len(xs) < 2
        or len(settings.coeff) not in (0, len(xs))
        or (settings.coeff and settings.operation != settings.SUM)
    ):
        raise FormatError(f"{caffe.name}: an Eltwise needs two or more bottoms, and only a SUM takes a coeff for each.")
    terms = [
        x if coeff == 1 else assembly.add(internal.Power(assembly.unique_name(f"{name}/coeff"), 1, coeff, 0), x)
        for x, coeff in zip(xs, settings.coeff or [1] * len(xs), strict=True)
    ]
    kind = {settings.SUM: layer.Merge, settings.PROD: layer.Product, settings.MAX: internal.Maximum}[settings.operation]
    return assembly.add(kind(name), *terms)


def _concat(assembly: Assembly, caffe: CaffeLayer, name: str, *xs: Layer) -> Layer:
    settings = caffe.proto.concat_param
    return assembly.add(
        layer.Concat(name, settings.concat_dim if settings.HasField("concat_dim") else settings.axis), *xs
    )


def _slice(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> list[Layer]:
    settings, tops = caffe.proto.slice_param, caffe.proto.top
    axis = _axis(caffe, settings.slice_dim if settings.HasField("slice_dim") else settings.axis, x)
    points = list(settings.slice_point)
    if not points:
        if not axis:
            raise unsupported(caffe, "along the batch axis without a slice_point")
        size, rest = divmod(sample_of(x)[axis - 1], len(tops))
        if rest:
            raise ShapeError(f"{caffe.name}: axis {axis} of {sample_of(x)} does not divide into {len(tops)} tops.")
        points = [size * number for number in range(1, len(tops))]
    if len(points) != len(tops) - 1:
        raise FormatError(f"{caffe.name}: {len(points)} slice points do not give {len(tops)} tops.")
    whole = assembly.add(layer.Slice(name, axis, points), x)
    return [assembly.add(layer.Dummy(assembly.unique_name(top or name)), whole) for top in tops]


def _flatten(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings, sample = caffe.proto.flatten_param, sample_of(x)
    first, last = _axis(caffe, settings.axis, x), _axis(caffe, settings.end_axis, x)
    if not 1 <= first <= last:
        raise unsupported(caffe, f"from axis {settings.axis} to {settings.end_axis}")
    return assembly.add(layer.Reshape(name, (*sample[: first - 1], -1, *sample[last:])), x)


def _reshape(assembly: Assembly, caffe: CaffeLayer, name: str, x: Layer) -> Layer:
    settings = caffe.proto.reshape_param
    old: Sequence[int] = (0, *sample_of(x))  # 0 stands for the batch size
    start = settings.axis if settings.axis >= 0 else len(old) + 1 + settings.axis
    end = len(old) if settings.num_axes == -1 else start + settings.num_axes
    if not 0 <= start <= end <= len(old) or 0 in settings.shape.dim[len(old) - start :]:
        raise ShapeError(f"{caffe.name}: its reshape_param names axes that samples of shape {old[1:]} lack.")
    replaced = [size or old[at] for at, size in enumerate(settings.shape.dim, start)]
    batch, *sample = [*old[:start], *replaced, *old[end:]] or [1]
    if 0 in sample or (batch not in (0, assembly.batch) if -1 in sample else math.prod(sample) != math.prod(old[1:])):
        raise unsupported(caffe, "where it changes the batch axis")
    return assembly.add(layer.Reshape(name, sample), x)


RULES: dict[str, Callable[..., Layer | list[Layer]]] = {
    "AbsVal": lambda assembly, caffe, name, x: assembly.add(internal.Absolute(name), x),
    "Axpy": _axpy,
    "BatchNorm": _batch_norm,
    "Bias": _scale,
    "Concat": _concat,
    "Convolution": _convolution,
    "Crop": _crop,
    "Deconvolution": _deconvolution,
    "Dropout": _from_conf,
    "Eltwise": _eltwise,
    "ELU": _elu,
    "Flatten": _flatten,
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Pooling": _pooling,
    "Power": _power,
    "PReLU": _prelu,
    "ReLU": _from_conf,
    "ReLU6": _relu6,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": _from_conf,
    "Slice": _slice,
    "Softmax": _softmax,
    "TanH": _from_conf,
}


def require_supported(caffe: CaffeLayer) -> None:
    """Raise unless there is a rule for the layer, with its fields and its numbers of bottoms and tops."""
    if not caffe.is_input and caffe.type not in RULES:
        raise UnsupportedError(f"{caffe.name}: Caffe's layer type {caffe.type!r} is not supported.")
    if caffe.unknown_field and (caffe.type == "Input" or not caffe.is_input):
        raise unsupported(caffe, f"with the field {caffe.unknown_field}")
    bottoms, tops = len(caffe.bottoms), len(caffe.proto.top)
    bottoms_fit = bottoms > 0 if caffe.type in ("Concat", "Eltwise") else bottoms in _BOTTOM_COUNTS.get(caffe.type, [1])
    if not caffe.is_input and (not bottoms_fit or (tops > 1 and caffe.type != "Slice")):
        raise unsupported(caffe, f"with {bottoms} bottoms and {tops} tops")
