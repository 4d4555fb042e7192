"""Models out to ONNX, for other runtimes. It needs the package ``onnx``."""

from singa.onnx._input import Input
from singa.onnx._writing.export import export, to_model

__all__ = ["Input", "export", "to_model"]
