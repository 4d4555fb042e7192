"""Ready models, made on the current engine.

`gpt` and `bert` are Modules. Each of the others is a net, with `SoftmaxCrossEntropy` and `Accuracy`.
"""

from singa.zoo._resnet import resnet18, resnet20, resnet50
from singa.zoo._small import convnet, lstm, mlp, vgg
from singa.zoo._text import bert, char_lstm, gpt

__all__ = ["bert", "char_lstm", "convnet", "gpt", "lstm", "mlp", "resnet18", "resnet20", "resnet50", "vgg"]
