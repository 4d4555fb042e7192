"""The operations behind layers. All have a backward pass, and in all of them NaN propagates."""

from dataclasses import dataclass

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class Convolution(Product):
    """``forward(x, weight, bias) -> y``: cross-correlation with symmetric zero padding.

    `x` has `shape`, ``(N, C, H, W)``. `weight` is ``(filters, C / groups · kh · kw)``, with columns ordered (channel,
    row, column). `bias` is ``(filters,)`` or None. A non-finite input may spread within its own sample and over the
    gradient of `weight`, and no further.
    """

    shape: Shape
    filters: int
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    bias: bool = True
    prefer: str = "fastest"
    """A hint for engines with a choice: 'fastest', 'autotune', 'limited_workspace' or 'no_workspace'."""
    workspace_limit: int = 1 << 30
    """In bytes."""

    arity = 3

    @property
    def weight_shape(self) -> Shape:
        """The shape of `weight`."""
        return self.filters, self.shape[1] // self.groups * self.kernel[0] * self.kernel[1]

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        axes = zip(self.shape[2:], self.kernel, self.stride, self.pad, self.dilation, strict=True)
        return self.shape[0], self.filters, *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)


@dataclass(frozen=True)
class Pooling(Spec):
    """``forward(x) -> y`` over windows of ``(N, C, H, W)``. `pad` is below `kernel`, so each window has a real cell.

    'max' ignores padding. The gradient goes to the window's first NaN in row-major order, or else to its first maximum.
    'average' divides by the window's cells inside the padded image, or only the real ones without `count_include_pad`.
    """

    shape: Shape
    mode: str
    kernel: tuple[int, int]
    stride: tuple[int, int]
    pad: tuple[int, int] = (0, 0)
    ceil: bool = False
    """Round the output size up, then drop a last window that would start beyond the image."""
    count_include_pad: bool = True

    @property
    def output_shape(self) -> Shape:
        """The shape of `y`."""
        sizes = []
        for n, k, s, p in zip(self.shape[2:], self.kernel, self.stride, self.pad, strict=True):
            size = (n + 2 * p - k + (s - 1 if self.ceil else 0)) // s + 1
            sizes.append(size - 1 if (size - 1) * s >= n + p else size)
        return *self.shape[:2], *sizes


@dataclass(frozen=True)
class BatchNorm(Spec):
    """``forward(x, gamma, beta, mean, var) -> y = gamma · (x - μ) / √(σ² + epsilon) + beta``.

    `x` is ``(N, C)`` or ``(N, C, H, W)``; the rest are ``(C,)``. With `batch_statistics`, μ and σ² are the batch's mean
    and biased variance over its m values per channel, and the running values change in place:
    ``mean = momentum · mean + (1 - momentum) · μ``, and `var` likewise with ``σ² · m / max(m - 1, 1)``. Without, μ and
    σ² are `mean` and `var`, which `backward` takes as constants. A large μ must not cost σ² its precision.
    """

    shape: Shape
    batch_statistics: bool
    momentum: float = 0.9
    epsilon: float = 1e-5

    arity = 5

    @property
    def writes(self) -> tuple[int, ...]:
        return (3, 4) if self.batch_statistics else ()


@dataclass(frozen=True)
class Activation(Spec):
    """``forward(x) -> y``, element by element. The kind is the `mode`: 'relu', 'sigmoid' or 'tanh'.

    relu is ``x <= 0 ? negative_slope · x : x``, and its gradient ``x <= 0 ? negative_slope · dy : dy``. A slope of 0
    gives exactly 0, for infinite values too. The slope is never negative, so the sign of `y` tells the branch.
    """

    shape: Shape
    mode: str
    negative_slope: float = 0.0

    @property
    def kind(self) -> str:
        return self.mode


@dataclass(frozen=True)
class PReLU(Spec):
    """``forward(x, slope) -> y = x <= 0 ? slope · x : x``. `slope` is ``(slopes,)``: one, or one for each of axis 1."""

    shape: Shape
    slopes: int

    arity = 2


@dataclass(frozen=True)
class Dropout(Spec):
    """``forward(x, draw) -> y = x · mask``.

    The mask is ``1 / (1 - rate)`` where the element's word of the `Draw` is at least `threshold`, and 0 elsewhere.
    """

    shape: Shape
    rate: float

    arity = 2

    @property
    def threshold(self) -> int:
        """The lowest random word that keeps its element."""
        return int(self.rate * 2**32)


@dataclass(frozen=True)
class LRN(Spec):
    """``forward(x) -> y = x · (k + alpha / size · Σ x²)^-beta`` for ``(N, C, H, W)``.

    The sum is over the channels within ``size // 2`` of the element's own. `size` is odd, and `k` is positive.
    """

    shape: Shape
    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True)
class Softmax(Spec):
    """``forward(x) -> y``: the softmax of each row of a matrix."""

    shape: Shape


@dataclass(frozen=True)
class L2Norm(Spec):
    """``forward(x) -> y = x / √(Σ x² + epsilon)``, for each row of a matrix."""

    shape: Shape
    epsilon: float


@dataclass(frozen=True)
class Dense(Product):
    """``forward(x, weight, bias) -> y = x · weight + bias``.

    `x` is ``(rows, inputs)``. `weight` is ``(inputs, outputs)``, or its transpose if `transposed`. `bias` may be None.
    """

    rows: int
    inputs: int
    outputs: int
    bias: bool = True
    transposed: bool = False

    arity = 3

    @property
    def weight_shape(self) -> Shape:
        """The shape of `weight`."""
        return (self.outputs, self.inputs) if self.transposed else (self.inputs, self.outputs)


@dataclass(frozen=True)
class Merge(Spec):
    """``forward(x1, ..., xn) -> y``: the sum of `count` >= 2 arrays. Each gradient is `dy`, uncopied if you like."""

    shape: Shape
    count: int = 2

    @property
    def arity(self) -> int:
        return self.count


@dataclass(frozen=True)
class Embedding(Spec):
    """``forward(ids, table) -> y = table[ids]``. `ids` is ``(count,)`` indices, and `table` is ``(rows, width)``.

    `backward` returns ``(None, RowSparse(ids, dy))``. Nothing may take time in proportion to `rows`.
    """

    count: int
    rows: int
    width: int

    arity = 2


@dataclass(frozen=True)
class Recurrent(Product):
    """One stack of a recurrent layer, of kind 'rnn'. The core chains stacks, and applies dropout between them.

    ``forward(x, weights, hx, cx, lengths) -> (y, hy, cy)`` and ``backward(saved, (dy, dhy, dcy), wanted)``.

    With D directions, G `gates` and H = `hidden`: `x` is ``(batch, steps, inputs)``, `y` is ``(batch, steps, D·H)``
    with the forward direction first, and states are ``(D, batch, H)``. `hx`, `cx`, `dy`, `dhy` and `dcy` may each be
    None, for zeros. The gradients of `hx` and `cx` may be wanted even then. `cy` is None unless the mode is 'lstm'.

    `lengths` is None or ``(batch,)`` indices from 1 to `steps`, in any order. Past a sequence's end `y` and the
    gradient of `x` are 0, and `x` and `dy` may hold anything, NaN included. `hy` is the state after a sequence's own
    last step, and the reverse direction starts there.

    `weights` is flat. For each direction it has W ``(G·H, inputs)`` and R ``(G·H, H)``; then, for each direction, bW
    and bR, both ``(G·H,)``. With ``a = W·x + bW`` and ``b = R·h + bR``, each cut into gates:

    * 'tanh', 'relu': ``h' = act(a + b)``
    * 'lstm' (i, f, g, o): ``i, f, o = σ(a + b)``; ``g = tanh(a + b)``; ``c' = f·c + i·g``; ``h' = o·tanh(c')``
    * 'gru' (r, z, n): ``r, z = σ(a + b)``; ``n = tanh(a + r·b)``; ``h' = (1 - z)·n + z·h``

    With `skip`, `inputs` is H and each gate has ``a = x + bW``. W keeps its place, unread, and its gradient is 0.
    """

    batch: int
    steps: int
    inputs: int
    hidden: int
    mode: str
    bidirectional: bool = False
    skip: bool = False

    kind = "rnn"
    arity = 5

    @property
    def directions(self) -> int:
        """D: 1 or 2."""
        return 2 if self.bidirectional else 1

    @property
    def gates(self) -> int:
        """G: 4 for 'lstm', 3 for 'gru', and otherwise 1."""
        return {"lstm": 4, "gru": 3}.get(self.mode, 1)

    @property
    def matrix_count(self) -> int:
        """How many of the weights belong to the matrices."""
        return self.directions * self.gates * self.hidden * (self.inputs + self.hidden)

    @property
    def weight_count(self) -> int:
        """The length of `weights`."""
        return self.matrix_count + self.directions * self.gates * self.hidden * 2
