"""ONNX's operators, from opset 18 on, as functions of `singa.ops`. `signature` says how to write one."""

from singa.onnx._operators import arithmetic, layers, layout, recurrent, resize, windows
from singa.onnx._operators.signature import Operator

OPERATORS: dict[str, Operator] = {
    name: Operator(function)
    for module in (arithmetic, layers, layout, recurrent, resize, windows)
    for name, function in module.TABLE.items()
}
