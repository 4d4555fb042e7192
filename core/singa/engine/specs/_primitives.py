"""The operations behind `singa.tensor`. None has a backward pass; each `forward` returns ``(result, None)``."""

from dataclasses import dataclass
from typing import ClassVar

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class Elementwise(Spec):
    """``forward(a, b, alpha, beta) -> y``, a new array of `shape`, by IEEE rules.

    `a` has `shape`. `alpha` and `beta` are Python floats, rounded to the dtype before use. `operand` says what `b` is:

    * 'none': None, for the `UNARY` operations. sign(0) is 0, and 'clamp' limits `a` to ``[alpha, beta]``. NaN stays
      NaN.
    * 'number': None, and `beta` stands in its place.
    * 'full': an array of `shape`; 'single': an array ``(1,)``.
    * 'row' or 'column': `shape` is ``(rows, columns)``, and `b` is ``(columns,)`` or ``(rows,)``.

    Comparisons give 0 or 1. 'rsub' is ``b - a``, 'rdiv' is ``b / a``, and 'axpby' is ``alpha·a + beta·b`` (never with
    'number').
    """

    shape: Shape
    op: str
    operand: str = "none"

    UNARY: ClassVar = ("abs", "exp", "log", "sigmoid", "sign", "sqrt", "square", "tanh", "clamp")
    BINARY: ClassVar = ("add", "sub", "rsub", "mul", "div", "rdiv", "pow", "lt", "le", "gt", "ge", "axpby")
    arity = 4


@dataclass(frozen=True)
class Reduce(Spec):
    """``forward(x) -> y``: the 'sum', 'abs_sum' or 'square_sum' of a matrix, in double or by a tree of partial sums.

    `y` is ``(columns,)`` for axis 0, ``(rows,)`` for axis 1, and ``(1,)`` for None.
    """

    shape: Shape
    op: str
    axis: int | None = None


@dataclass(frozen=True)
class Matmul(Product):
    """``forward(a, b) -> y`` of shape ``(m, n)``. `a` is ``(m, k)`` and `b` is ``(k, n)``, unless transposed."""

    m: int
    n: int
    k: int
    transpose_a: bool = False
    transpose_b: bool = False

    arity = 2


@dataclass(frozen=True)
class Transpose(Spec):
    """``forward(x) -> y``: ``x.transpose(axes)`` as a new **row-major** array, of rank 4 at most.

    With the axes in order, this is how the core straightens a strided host array.
    """

    shape: Shape
    axes: tuple[int, ...]

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        return tuple(self.shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Copy(Spec):
    """``forward(target, source, target_start, source_start) -> None``: copy `length` slices along `axis`, in place.

    The starts are Python ints. The two shapes agree on every other axis, and the arrays do not overlap. On the host
    `target` too may have any strides.
    """

    target_shape: Shape
    source_shape: Shape
    axis: int
    length: int

    arity = 4
    writes = (0,)


@dataclass(frozen=True)
class Scatter(Spec):
    """``forward(ids, values) -> y``: zeros ``(rows, width)``, with ``values[i]`` added to row ``ids[i]`` in order of i.

    `ids` is ``(count,)`` indices, which may repeat, and `values` is ``(count, width)``.
    """

    count: int
    rows: int
    width: int

    arity = 2


@dataclass(frozen=True)
class Random(Spec):
    """``forward(draw, a, b) -> y`` of shape ``(size,)``. The `Draw` has offset 0; `a` and `b` are Python floats.

    With ``u[i] = (word[i] >> 8) / 2²⁴``:

    * 'uniform': ``a + (b - a) · u[i]``
    * 'bernoulli': 1 where ``u[i] < a``, else 0
    * 'gaussian': ``a + b · z[i]``. For even i, ``z[i], z[i + 1] = r·cos θ, r·sin θ``, where ``r = √(-2·log(1 - u[i]))``
      and ``θ = 2π·u[i + 1]``.
    """

    size: int
    distribution: str

    arity = 3
