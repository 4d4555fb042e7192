"""The primitives behind `singa.ops`. None has a backward pass, since the core writes their gradients with them too.

Each `forward` returns ``(result, None)``. Shapes have any rank from 0 to 32.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from singa.engine.specs._base import Product, Shape, Spec


class Instruction(NamedTuple):
    """One element-wise function of a `Map`, and the registers that it reads."""

    function: str
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Map(Spec):
    """``forward(x1, ..., xn, numbers) -> (y1, ..., ym)``: a run of element-wise functions, in one pass over memory.

    Each input has the rank of `shape`, and on each axis that size or 1, which is broadcast. There may be no input.
    `numbers` is a tuple of `number_count` Python floats, which are rounded to the dtype before use.

    The registers are numbered: first the inputs, then the numbers, and then the result of each instruction. `outputs`
    lists distinct registers of instructions, and each is returned as a new array of `shape`.

    A function means what NumPy's of that name does, and its result is rounded to the dtype. Truth is 1 and falsehood
    is 0, and ``where(c, a, b)`` is `a` where `c` is not 0. 'positive' copies, and 'sigmoid' is ``1 / (1 + exp(-x))``.
    """

    shape: Shape
    input_shapes: tuple[Shape, ...]
    number_count: int
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    UNARY: ClassVar = (
        *("positive", "negative", "abs", "sign", "signbit", "floor", "ceil", "round", "trunc"),
        *("sqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
    BINARY: ClassVar = (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "maximum", "minimum"),
        *("atan2", "hypot", "copysign", "nextafter", "less", "less_equal", "equal", "not_equal"),
    )
    TERNARY: ClassVar = ("where",)

    MOST_INPUTS: ClassVar = 12
    MOST_NUMBERS: ClassVar = 32
    MOST_INSTRUCTIONS: ClassVar = 64
    MOST_OUTPUTS: ClassVar = 16

    @property
    def arity(self) -> int:
        return len(self.input_shapes) + 1


@dataclass(frozen=True)
class ReduceAxes(Spec):
    """``forward(x) -> y``: the 'sum', 'max' or 'min' over the rising `axes`, which stay in `y` with size 1.

    NaN propagates. A sum is taken in double or by a tree of partial sums.
    """

    shape: Shape
    op: str
    axes: tuple[int, ...]

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))


@dataclass(frozen=True)
class BatchedMatmul(Product):
    """``forward(a, b) -> y`` of shape ``(*batch, m, n)``: a matrix product for each index of `batch`.

    `a` is ``(*batch, m, k)`` and `b` is ``(*batch, k, n)``. One that is transposed has its last two axes swapped.
    """

    batch: Shape
    m: int
    n: int
    k: int
    transpose_a: bool = False
    transpose_b: bool = False

    arity = 2


@dataclass(frozen=True)
class StridedCopy(Spec):
    """``forward(target, source, target_start, source_start) -> None``: copy a block of `shape`, in place.

    Both arrays are contiguous vectors that do not overlap, and the starts are Python ints. For each index i of `shape`,
    ``target[target_start + i·target_strides] = source[source_start + i·source_strides]``. Strides count elements, and
    may be negative. Those of `source` may also be 0. No element of `target` is written twice.
    """

    shape: Shape
    target_strides: tuple[int, ...]
    source_strides: tuple[int, ...]

    arity = 4
    writes = (0,)
