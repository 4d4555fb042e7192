"""Phase flags, and the records that describe layers and their parameters."""

from singa.proto._record import Record

__all__ = [
    "BatchNormConf",
    "ConcatConf",
    "ConstraintConf",
    "ConvolutionConf",
    "DenseConf",
    "DropoutConf",
    "FillerConf",
    "FlattenConf",
    "LRNConf",
    "LayerConf",
    "ParamSpec",
    "PoolingConf",
    "RNNConf",
    "ReLUConf",
    "RegularizerConf",
    "SliceConf",
    "SoftmaxConf",
    "kEval",
    "kTrain",
]

kTrain = 4
kEval = 8


class FillerConf(Record):
    """A parameter's initial values: 'constant', 'uniform', 'gaussian', 'xavier', 'glorot' or 'msra'."""

    FAN_IN, FAN_OUT, AVERAGE = range(3)

    type: str = "constant"
    value: float = 0.0
    min: float = 0.0
    max: float = 1.0
    mean: float = 0.0
    std: float = 1.0
    variance_norm: int = FAN_IN


class RegularizerConf(Record):
    """The L2 coefficient of one parameter."""

    type: str = "l2"
    coefficient: float = 0.0


class ConstraintConf(Record):
    """The limit on the `Tensor.l2` of one parameter's gradient."""

    type: str = "l2"
    threshold: float = 0.0


class ParamSpec(Record):
    """All the settings of one parameter, from its spec dict and its `ParamAttr`.

    Where a field is unset (see `HasField`), the optimizer's own setting applies.
    """

    name: str = ""
    lr_mult: float = 1.0
    decay_mult: float = 1.0
    filler: FillerConf
    regularizer: RegularizerConf
    constraint: ConstraintConf
    is_static: bool = False
    l1_rate: float = 0.0
    momentum: float = 0.0
    clamp: float = 0.0
    """If positive, each element of the gradient is limited to ``[-clamp, clamp]``."""
    sparse_update: bool = False


class ConvolutionConf(Record):
    """The arguments of a convolution."""

    num_output: int = 0
    bias_term: bool = True
    kernel_h: int = 0
    kernel_w: int = 0
    stride_h: int = 0
    stride_w: int = 0
    pad_h: int = 0
    pad_w: int = 0
    kernel_size: list[int]
    stride: list[int]
    pad: list[int]
    dilation: list[int]
    group: int = 1
    weight_filler: FillerConf
    bias_filler: FillerConf
    prefer: str = "fastest"
    workspace_byte_limit: int = 1024


class PoolingConf(Record):
    """The arguments of a pooling layer."""

    MAX, AVE, STOCHASTIC = range(3)

    pool: int = MAX
    kernel_h: int = 0
    kernel_w: int = 0
    stride_h: int = 0
    stride_w: int = 0
    pad_h: int = 0
    pad_w: int = 0
    kernel_size: int = 0
    stride: int = 1
    pad: int = 0
    ceil: bool = False
    global_pooling: bool = False


class DenseConf(Record):
    """The arguments of a Dense layer."""

    num_output: int = 0
    bias_term: bool = True
    transpose: bool = False
    weight_filler: FillerConf
    bias_filler: FillerConf


class LRNConf(Record):
    """The arguments of an LRN layer."""

    ACROSS_CHANNELS, WITHIN_CHANNEL = range(2)

    local_size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0
    norm_region: int = ACROSS_CHANNELS


class RNNConf(Record):
    """The arguments of a recurrent layer."""

    hidden_size: int = 0
    num_stacks: int = 1
    dropout: float = 0.0
    input_mode: str = "linear"
    direction: str = "unidirectional"
    rnn_mode: str = "lstm"


class BatchNormConf(Record):
    """A batch norm's `momentum`, as `factor`."""

    factor: float = 0.9


class DropoutConf(Record):
    """The arguments of a Dropout layer."""

    dropout_ratio: float = 0.5


class FlattenConf(Record):
    """The arguments of a Flatten layer."""

    axis: int = 1


class SoftmaxConf(Record):
    """The arguments of a Softmax layer."""

    axis: int = 1


class ConcatConf(Record):
    """The arguments of a Concat layer."""

    axis: int = 1


class SliceConf(Record):
    """The arguments of a Slice layer."""

    axis: int = 1
    slice_point: list[int]


class ReLUConf(Record):
    """The arguments of a relu."""

    negative_slope: float = 0.0


class LayerConf(Record):
    """A layer's arguments, for programs that read them back. Changing it does not change a built layer."""

    name: str = ""
    type: str = ""
    param: list[ParamSpec]
    batchnorm_conf: BatchNormConf
    concat_conf: ConcatConf
    convolution_conf: ConvolutionConf
    dense_conf: DenseConf
    dropout_conf: DropoutConf
    flatten_conf: FlattenConf
    lrn_conf: LRNConf
    pooling_conf: PoolingConf
    relu_conf: ReLUConf
    rnn_conf: RNNConf
    slice_conf: SliceConf
    softmax_conf: SoftmaxConf
