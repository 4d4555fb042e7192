"""The sizes at which `singa bench` times each kind: those of a ResNet, an MLP and a small Transformer."""

from collections.abc import Mapping, Sequence

from singa.engine import specs

_IMAGES, _TOKENS, _SCORES = (32, 64, 28, 28), (2048, 512), (256, 1000)
_BOTH = _IMAGES, _TOKENS
_ADAM = specs.Update(512, 512, "adam")
_AXPY_TANH = specs.Instruction("multiply", (0, 2)), specs.Instruction("add", (3, 1)), specs.Instruction("tanh", (4,))

_SPECS: Sequence[specs.Spec] = [
    specs.Convolution(_IMAGES, 64, (3, 3), pad=(1, 1)),
    specs.Convolution((32, 256, 14, 14), 128, (1, 1)),
    specs.Convolution((8, 3, 224, 224), 64, (7, 7), (2, 2), (3, 3)),
    specs.ConvTranspose((32, 128, 14, 14), 64, (4, 4), (2, 2), (1, 1)),
    specs.Resize(_IMAGES, (56, 56), "bilinear"),
    specs.GroupNorm(_IMAGES, 8),
    specs.Pooling(_IMAGES, "max", (2, 2), (2, 2)),
    specs.Dense(64, 784, 256),
    specs.Dense(2048, 512, 1024),
    specs.BatchNorm(_IMAGES, True),
    specs.LRN(_IMAGES, 5, 1e-4, 0.75, 2.0),
    specs.L2Norm(_TOKENS, 1e-8),
    specs.Softmax(_SCORES),
    *(specs.Activation(shape, mode) for mode in ("relu", "sigmoid", "tanh") for shape in _BOTH),
    specs.PReLU(_IMAGES, 64),
    *(specs.Dropout(shape, 0.1) for shape in _BOTH),
    *(specs.Merge(shape) for shape in _BOTH),
    specs.Embedding(2048, 10_000, 512),
    specs.Recurrent(32, 50, 128, 256, "lstm"),
    specs.Attention(8, 8, 8, 256, 256, 64, 0.125, causal=True),
    specs.LayerNorm(_TOKENS),
    specs.GELU(_TOKENS),
    specs.SoftmaxCrossEntropy(*_SCORES),
    specs.SigmoidCrossEntropy(*_SCORES),
    specs.SquaredError(*_SCORES),
    specs.Accuracy(*_SCORES),
    specs.TopK(*_SCORES, 5),
    _ADAM,
    specs.Updates((_ADAM, specs.Update(1, 512, "adam")) * 4, (0,) * 8),
    specs.Elementwise(_TOKENS, "exp"),
    specs.Reduce(_TOKENS, "sum", 0),
    specs.Matmul(1024, 1024, 1024),
    specs.Transpose(_TOKENS, (1, 0)),
    specs.Copy((32, 128, 28, 28), _IMAGES, 1, 64),
    specs.Scatter(2048, 10_000, 512),
    specs.Random(1 << 20, "gaussian"),
    specs.Map(_TOKENS, (_TOKENS, (1, 512)), 1, _AXPY_TANH, (5,)),
    specs.ReduceAxes(_IMAGES, "sum", (0, 2, 3)),
    specs.BatchedMatmul((8, 8), 256, 256, 64),
    specs.StridedCopy(_TOKENS, (512, 1), (1, 2048)),
]

TYPICAL: Mapping[str, Sequence[specs.Spec]] = {
    kind: [spec for spec in _SPECS if spec.kind == kind] for kind in {spec.kind for spec in _SPECS}
}
