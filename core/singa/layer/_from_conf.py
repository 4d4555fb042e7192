"""The built-in layer that a LayerConf describes, in Caffe's terms."""

from collections.abc import Callable, Sequence
from typing import Any

from singa import _checks
from singa.errors import ArgumentError, UnsupportedError
from singa.layer._activation import Activation, Dropout
from singa.layer._base import Layer
from singa.layer._branching import Concat, Slice
from singa.layer._convolution import Conv2D, ConvTranspose2D
from singa.layer._dense import Dense
from singa.layer._normalization import LRN, BatchNormalization, Softmax
from singa.layer._pooling import Pooling2D
from singa.layer._recurrent import RNN
from singa.layer._reshaping import Flatten
from singa.proto.model_pb2 import FillerConf, LayerConf, LRNConf, PoolingConf


def build(name: str, conf: LayerConf, **options: Any) -> Layer:
    """`conf.type` is a Caffe type, or one of our kinds or identifiers. The layer always takes the current engine."""
    kind = _checks.text(f"{name}: conf.type", conf.type).lower().rpartition("_")[2]
    if kind not in _BUILDERS:
        raise UnsupportedError(f"{name}: no layer can be built from a conf of type {conf.type!r}.")
    return _BUILDERS[kind](name, conf, **options)


def spec_dict(default_name: str, params: Sequence[Any], position: int, filler: Any = None) -> dict[str, Any]:
    """The spec dict for a layer's parameter. `params` and `filler` are our records or Caffe's messages."""
    specs: dict[str, Any] = {"name": default_name}
    if position < len(params):
        param = params[position]
        specs = {"name": param.name or default_name}
        specs |= {field: getattr(param, field) for field in ("lr_mult", "decay_mult") if param.HasField(field)}
    if filler is not None:
        specs |= {"init": filler.type, "low": filler.min, "high": filler.max}
        specs |= {"mean": filler.mean, "std": filler.std, "value": filler.value}
    return specs


def _with_weights(kind: Callable[..., Layer], name: str, conf: LayerConf, own: Any, **options: Any) -> Layer:
    fillers = [getattr(own, field) if own.HasField(field) else None for field in ("weight_filler", "bias_filler")]
    W_specs = spec_dict(f"{name}_weight", conf.param, 0, fillers[0])
    b_specs = spec_dict(f"{name}_bias", conf.param, 1, fillers[1])
    built = kind(name, own.num_output, use_bias=own.bias_term, W_specs=W_specs, b_specs=b_specs, **options)
    for spec, filler in zip(built.param_specs, fillers, strict=False):
        if filler is not None:  # Caffe's xavier scales by the fan-in unless told otherwise
            norm = _checks.integer(f"{name}: variance_norm", filler.variance_norm, 0, FillerConf.AVERAGE)
            spec.filler.variance_norm = norm
    return built


def _height_and_width(name: str, conf: Any, field: str, default: int | None) -> tuple[int, int]:
    """``(height, width)`` from two fields such as ``pad_h`` and ``pad_w``, or from ``pad`` with one value or two."""
    given = getattr(conf, field)
    both = list(given) if isinstance(given, list | tuple) else [given] * conf.HasField(field)
    axes = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"] if field != "dilation" else []
    if any(map(conf.HasField, axes)):
        if both:
            raise ArgumentError(f"{name}: give either {field}, or {axes[0]} and {axes[1]}.")
        both = [getattr(conf, axis) for axis in axes]
    if len(both) > 2:
        raise UnsupportedError(f"{name}: {field} has {len(both)} values, but windows have two axes.")
    if both:
        return both[0], both[-1]
    if default is None:
        raise ArgumentError(f"{name}: it needs a {field}.")
    return default, default


def window(name: str, conf: Any) -> dict[str, Any]:
    """The arguments `kernel`, `stride` and `pad`, from a ConvolutionConf or a PoolingConf."""
    fields = {"kernel": ("kernel_size", None), "stride": ("stride", 1), "pad": ("pad", 0)}
    return {argument: _height_and_width(name, conf, *field) for argument, field in fields.items()}


def _convolution(name: str, conf: LayerConf, **options: Any) -> Layer:
    own = conf.convolution_conf
    options |= window(name, own) | {"groups": own.group, "dilation": _height_and_width(name, own, "dilation", 1)}
    options |= {"cudnn_prefer": own.prefer, "workspace_byte_limit": own.workspace_byte_limit}
    return _with_weights(Conv2D, name, conf, own, **options)


def _deconvolution(name: str, conf: LayerConf, **options: Any) -> Layer:
    own = conf.convolution_conf
    options |= window(name, own) | {"groups": own.group, "dilation": _height_and_width(name, own, "dilation", 1)}
    return _with_weights(ConvTranspose2D, name, conf, own, **options)


def _dense(name: str, conf: LayerConf, **options: Any) -> Layer:
    return _with_weights(Dense, name, conf, conf.dense_conf, W_transpose=conf.dense_conf.transpose, **options)


def _pooling(name: str, conf: LayerConf, **options: Any) -> Layer:
    own = conf.pooling_conf
    if own.pool == PoolingConf.STOCHASTIC:
        raise UnsupportedError(f"{name}: stochastic pooling is not supported.")
    if own.global_pooling:
        return Pooling2D(name, own.pool, global_pooling=True, **options)
    ceil = own.ceil if own.HasField("ceil") else True
    return Pooling2D(name, own.pool, ceil_mode=ceil, **window(name, own), **options)


def _lrn(name: str, conf: LayerConf, **options: Any) -> Layer:
    own = conf.lrn_conf
    if own.norm_region != LRNConf.ACROSS_CHANNELS:
        raise UnsupportedError(f"{name}: an LRN layer works across channels only.")
    return LRN(name, own.local_size, own.alpha, own.beta, k=own.k, **options)


def _rnn(name: str, conf: LayerConf, **options: Any) -> Layer:
    own = conf.rnn_conf
    both = _checks.choice(f"{name}: direction", own.direction, ("unidirectional", "bidirectional")) == "bidirectional"
    specs = spec_dict(f"{name}/weight", conf.param, 0)
    return RNN(name, own.hidden_size, own.rnn_mode, own.dropout, own.num_stacks, own.input_mode, both, specs, **options)


def _batch_norm(name: str, conf: LayerConf, **options: Any) -> Layer:
    gamma, beta = spec_dict(f"{name}/gamma", conf.param, 0), spec_dict(f"{name}/beta", conf.param, 1)
    return BatchNormalization(name, conf.batchnorm_conf.factor, beta, gamma, **options)


_BUILDERS: dict[str, Callable[..., Layer]] = {
    "batchnorm": _batch_norm,
    "concat": lambda name, conf, **options: Concat(name, conf.concat_conf.axis, **options),
    "convolution": _convolution,
    "deconvolution": _deconvolution,
    "dense": _dense,
    "dropout": lambda name, conf, **options: Dropout(name, conf.dropout_conf.dropout_ratio, **options),
    "flatten": lambda name, conf, **options: Flatten(name, conf.flatten_conf.axis, **options),
    "innerproduct": _dense,
    "lrn": _lrn,
    "pooling": _pooling,
    "relu": lambda name, conf, **options: Activation(name, negative_slope=conf.relu_conf.negative_slope, **options),
    "rnn": _rnn,
    "sigmoid": lambda name, conf, **options: Activation(name, "sigmoid", **options),
    "slice": lambda name, conf, **options: Slice(name, conf.slice_conf.axis, conf.slice_conf.slice_point, **options),
    "softmax": lambda name, conf, **options: Softmax(name, conf.softmax_conf.axis, **options),
    "tanh": lambda name, conf, **options: Activation(name, "tanh", **options),
}

Layer._from_conf = build
