"""The operations behind `singa.tensor`. None has a backward pass."""

from dataclasses import dataclass
from typing import ClassVar

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class Elementwise(Spec):
    """``forward(a, b, alpha, beta) -> y``: the function `op` of each element, by IEEE rules, as a new array.

    `a` and `y` have `shape`. `alpha` and `beta` are Python floats, which are rounded to the dtype before use.

    The `UNARY` functions have the `operand` 'none', and `b` is None. sign(0) is 0, and 'clamp' limits `a` to
    ``[alpha, beta]``. NaN stays NaN.

    For the `BINARY` functions, `operand` says what `b` is:

    * 'number': None, and `beta` takes its place.
    * 'full': an array of `shape`.
    * 'single': an array ``(1,)``.
    * 'row' or 'column': an array ``(columns,)`` or ``(rows,)``, where `shape` is ``(rows, columns)``.

    Comparisons give 0 or 1. 'rsub' is ``b - a``, and 'rdiv' is ``b / a``. 'axpby' is ``alpha·a + beta·b``, and never
    has the operand 'number'.
    """

    shape: Shape
    op: str
    operand: str = "none"

    UNARY: ClassVar = ("abs", "exp", "log", "sigmoid", "sign", "sqrt", "square", "tanh", "clamp")
    BINARY: ClassVar = ("add", "sub", "rsub", "mul", "div", "rdiv", "pow", "lt", "le", "gt", "ge", "axpby")
    arity = 4


@dataclass(frozen=True)
class Reduce(Spec):
    """``forward(x) -> y``: the 'sum', 'abs_sum' or 'square_sum' (`op`) of a matrix along `axis`.

    `y` is ``(columns,)`` for axis 0, ``(rows,)`` for axis 1, and ``(1,)`` for None. For accuracy, the sum must be
    accumulated in float64 or as a tree of partial sums.
    """

    shape: Shape
    op: str
    axis: int | None = None


@dataclass(frozen=True)
class Matmul(Product):
    """``forward(a, b) -> y``: the matrix product, of shape ``(m, n)``.

    `a` is ``(m, k)``, or ``(k, m)`` with `transpose_a`. `b` is ``(k, n)``, or ``(n, k)`` with `transpose_b`.
    """

    m: int
    n: int
    k: int
    transpose_a: bool = False
    transpose_b: bool = False

    arity = 2


@dataclass(frozen=True)
class Transpose(Spec):
    """``forward(x) -> y``: ``x.transpose(axes)`` as a new **row-major** array, of rank 4 at most.

    The core also calls it with the axes in order, to make a strided host array contiguous.
    """

    shape: Shape
    axes: tuple[int, ...]

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        return tuple(self.shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Copy(Spec):
    """``forward(target, source, target_start, source_start) -> None``: copy slices along `axis` into `target`.

    For axis 0, that is ``target[target_start:][:length] = source[source_start:][:length]``. The starts are Python ints.
    The two shapes agree on every other axis, and the arrays do not overlap. On the host, `target` may have any strides,
    like `source`.
    """

    target_shape: Shape
    source_shape: Shape
    axis: int
    length: int

    arity = 4
    writes = (0,)


@dataclass(frozen=True)
class Scatter(Spec):
    """``forward(ids, values) -> y``: start from zeros ``(rows, width)``, and add ``values[i]`` to row ``ids[i]``.

    `ids` is an index array ``(count,)``, and `values` is ``(count, width)``. Ids may repeat, and the additions are made
    in the order of i.
    """

    count: int
    rows: int
    width: int

    arity = 2


@dataclass(frozen=True)
class Random(Spec):
    """``forward(draw, a, b) -> y`` of shape ``(size,)``: random numbers from `distribution`.

    `a` and `b` are Python floats. The `Draw` has offset 0, and its words give ``u[i] = (word[i] >> 8) / 2²⁴``. Then
    ``y[i]`` is:

    * 'uniform': ``a + (b - a) · u[i]``
    * 'bernoulli': 1 where ``u[i] < a``, else 0
    * 'gaussian': ``a + b · z[i]``. For even i, ``z[i], z[i + 1] = r·cos θ, r·sin θ``, where ``r = √(-2·log(1 - u[i]))``
      and ``θ = 2π·u[i + 1]``.
    """

    size: int
    distribution: str

    arity = 3
