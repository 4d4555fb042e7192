"""An ONNX graph for inputs of fixed sizes, in plain Python objects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa.engine.specs import Shape
from singa.errors import UnsupportedError
from singa.graph import DType

FLOAT, INT64, BOOL = np.dtype("float32"), np.dtype("int64"), np.dtype(bool)


class Term(NamedTuple):
    """A value of the trace, under its name in the graph. As in the trace, booleans are the floats 0 and 1."""

    name: str
    shape: Shape
    dtype: DType
    values: NDArray[Any] | None = None
    """The values of a constant or a parameter. It becomes an initializer only when a node reads it."""


class DraftNode(NamedTuple):
    """An ONNX node, whose inputs and outputs are names."""

    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    scope: str
    """The name of the layer that it comes from."""


NodeInput = Term | str | float | Sequence[int] | NDArray[Any] | None
"""A node's input. A float becomes a float32 constant, integers become int64, and None is an input that is left out."""


def file_dtype(dtype: DType) -> DType:
    """The dtype that the file uses for `dtype`. All floats are float32, even for a float64 model."""
    return FLOAT if dtype.kind == "f" else dtype


class Draft:
    """A graph under construction. No new value gets one of the `reserved` names."""

    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self.nodes: list[DraftNode] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.shapes: dict[str, Shape] = {}
        """The shapes of the inputs, and of those outputs of nodes that are values of the trace."""
        self.scope = ""
        """The name of the layer being written. The names of new nodes start with it."""
        self._suffixes = dict.fromkeys(reserved, 0)
        self._booleans: dict[str, str] = {}
        """For each float value that was cast from a boolean one, the boolean's name. It spares casting back."""

    def unique_name(self, wanted: str) -> str:
        """`wanted`, or a variant of it if that name is taken."""
        name = wanted
        while name in self._suffixes:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._suffixes[name] = 0
        return name

    def op(self, operator: str, *inputs: NodeInput, **attributes: Any) -> str:
        """Add a node with one output, and return the output's name."""
        return self.op_with_outputs(1, operator, *inputs, **attributes)[0]

    def op_with_outputs(self, count: int, operator: str, *inputs: NodeInput, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs, and return their names."""
        names = [self.name_of(x) for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.unique_name(f"{self.scope}/{operator}") for _ in range(count)]
        self.nodes.append(DraftNode(operator, names, outputs, attributes, self.scope))
        return outputs

    def constant(self, values: NDArray[Any], name: str = "") -> Term:
        dtype = file_dtype(values.dtype)
        return Term(
            self.unique_name(name or f"{self.scope}/constant"), values.shape, dtype, values.astype(dtype, copy=False)
        )

    def name_of(self, x: NodeInput) -> str:
        """The name by which a node reads `x`. A constant is added to the graph here."""
        if x is None or isinstance(x, str):
            return x or ""
        if not isinstance(x, Term):
            x = self.constant(np.asarray(x, None if isinstance(x, float | np.ndarray) else INT64))
        if x.values is not None and self.constants.setdefault(x.name, x.values).shape != x.shape:
            return self.op("Reshape", x.name, x.shape)  # a parameter that is read in two shapes is stored once
        return x.name

    def reshape(self, x: Term, shape: Shape) -> Term:
        if x.shape == shape:
            return x
        if x.values is not None:
            return x._replace(shape=shape, values=x.values.reshape(shape))
        self.shapes[y := self.op("Reshape", x, shape)] = shape
        return Term(y, shape, x.dtype)

    def cast(self, x: Term | str, dtype: DType) -> Term | str:
        if isinstance(x, Term) and x.dtype == dtype:
            return x
        y = self.op("Cast", x, to=dtype)
        if dtype == FLOAT and isinstance(x, Term) and x.dtype == BOOL:
            self._booleans[y] = x.name
        return y

    def to_float(self, boolean: str) -> str:
        """Cast ONNX's booleans to the floats 0 and 1, which is how the trace holds them."""
        self._booleans[y := self.op("Cast", boolean, to=FLOAT)] = boolean
        return y

    def to_bool(self, x: NodeInput) -> str:
        """Cast to ONNX's booleans: the reverse of `to_float`."""
        name = self.name_of(x)
        return self._booleans.get(name) or self.op("Cast", name, to=BOOL)

    def full(self, shape: Shape, number: float = 0.0) -> str:
        return self.op("Expand", number, shape)

    def arange(self, count: int) -> str:
        """The integers from 0 to ``count - 1``."""
        return self.op("Range", 0, count, 1)

    def refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"Cannot export {self.scope}: {reason}")
