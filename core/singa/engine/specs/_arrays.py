"""The primitives behind `singa.ops`. Their shapes have any rank from 0 to 32.

None has a backward pass, because the core expresses their gradients with the same primitives.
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
    """``forward(x1, ..., xn, numbers) -> (y1, ..., ym)``: an element-wise program, in one pass over memory.

    The inputs have `input_shapes`, and there may be none. Each has the rank of `shape`, and on each axis either the
    same size or 1, which is broadcast. `numbers` is a tuple of `number_count` Python floats, which are rounded to the
    dtype before use.

    The program's registers are numbered from 0: first the inputs, then the numbers, and then the result of each
    instruction. `outputs` lists distinct registers that hold results. Each is returned as a new array of `shape`. For
    example, ``tanh(x1 · numbers[0])`` has the instructions ``("multiply", (0, 1))`` and ``("tanh", (2,))``, and the
    outputs ``(3,)``.

    Each function computes what the NumPy function of that name does, and its result is rounded to the dtype. True is 1
    and false is 0. ``where(c, a, b)`` is `a` where `c` is not 0, and `b` elsewhere. 'positive' copies its operand,
    'erf' is the error function, and 'sigmoid' is ``1 / (1 + exp(-x))``.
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
    """``forward(x) -> y``: the 'sum', 'max' or 'min' (`op`) of `x` over `axes`.

    `axes` is in ascending order, and those axes stay in `y` with size 1. NaN propagates. For accuracy, a sum must be
    accumulated in float64 or as a tree of partial sums.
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

    `a` is ``(*batch, m, k)``, or ``(*batch, k, m)`` with `transpose_a`. `b` is ``(*batch, k, n)``, or
    ``(*batch, n, k)`` with `transpose_b`.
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
    """``forward(target, source, target_start, source_start) -> None``: copy a block of `shape` into `target`.

    For each index i of `shape`, ``target[target_start + i·target_strides] = source[source_start + i·source_strides]``.

    Both arrays are contiguous vectors that do not overlap, and the starts are Python ints. Strides count elements, and
    may be negative. A source stride may also be 0. No element of `target` is written twice.
    """

    shape: Shape
    target_strides: tuple[int, ...]
    source_strides: tuple[int, ...]

    arity = 4
    writes = (0,)
