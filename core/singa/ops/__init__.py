"""Arrays with NumPy's rules and the array API standard's names, and their gradients."""

from singa.graph import Array
from singa.ops import _layout_rules  # noqa: F401 - it registers gradient rules
from singa.ops._gradients import compile, custom_gradient, grad, stop_gradient, value_and_grad
from singa.ops._operands import asarray

__all__ = ["Array", "asarray", "compile", "custom_gradient", "grad", "stop_gradient", "value_and_grad"]
