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
    """Set for a constant or a parameter, which enters the graph only once a node reads it."""


class Node(NamedTuple):
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]
    scope: str
    """The layer that it comes from."""


Operand = Term | str | float | Sequence[int] | NDArray[Any] | None
"""A node's input. A float becomes a float32 constant, integers become int64, and None is an input that is left out."""


def stored_dtype(dtype: DType) -> DType:
    """A file holds float32, even for a float64 model."""
    return FLOAT if dtype.kind == "f" else dtype


class Draft:
    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.shapes: dict[str, Shape] = {}
        """Of the inputs, and of the nodes' outputs that are values of the trace."""
        self.scope = ""
        """The layer whose name new nodes carry."""
        self._uses = dict.fromkeys(reserved, 0)
        self._truths: dict[str, str] = {}

    def fresh(self, wanted: str) -> str:
        """`wanted`, or a variant of it if that name is taken."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node with one output, and return that."""
        return self.multiple(1, operator, *inputs, **attributes)[0]

    def multiple(self, count: int, operator: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs."""
        names = [self.name_of(x) for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.fresh(f"{self.scope}/{operator}") for _ in range(count)]
        self.nodes.append(Node(operator, names, outputs, attributes, self.scope))
        return outputs

    def constant(self, values: NDArray[Any], name: str = "") -> Term:
        dtype = stored_dtype(values.dtype)
        return Term(self.fresh(name or f"{self.scope}/constant"), values.shape, dtype, values.astype(dtype, copy=False))

    def name_of(self, x: Operand) -> str:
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
            self._truths[y] = x.name
        return y

    def number(self, truth: str) -> str:
        """ONNX's booleans as 0 and 1."""
        self._truths[y := self.op("Cast", truth, to=FLOAT)] = truth
        return y

    def truth(self, x: Operand) -> str:
        """The reverse of `number`."""
        name = self.name_of(x)
        return self._truths.get(name) or self.op("Cast", name, to=BOOL)

    def filled(self, shape: Shape, number: float = 0.0) -> str:
        return self.op("Expand", number, shape)

    def steps(self, count: int) -> str:
        """The integers from 0 up to `count`."""
        return self.op("Range", 0, count, 1)

    def refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"Cannot export {self.scope}: {reason}")
