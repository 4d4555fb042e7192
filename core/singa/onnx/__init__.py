"""Importing and exporting ONNX models. Both need the package ``onnx``."""

from singa.onnx._input import Input
from singa.onnx._reading.model import Model, load
from singa.onnx._writing.export import export, to_model

__all__ = ["Input", "Model", "export", "load", "to_model"]
