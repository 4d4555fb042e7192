"""The operations behind the basic layers. All have a backward pass."""

from dataclasses import dataclass

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class ConvolutionBase(Product):
    """The fields that `Convolution` and `ConvTranspose` share. Each pair is (along the height, along the width)."""

    shape: Shape
    filters: int
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    bias: bool = True

    arity = 3


@dataclass(frozen=True)
class Convolution(ConvolutionBase):
    """``forward(x, weight, bias) -> y``: 2-D cross-correlation, with `pad` zeros on both sides of each axis.

    `x` has `shape`, ``(N, C, H, W)``. With `kernel` = (kh, kw), `weight` is ``(filters, C / groups · kh · kw)``, and
    each of its rows is one filter in (channel, row, column) order. `bias` is ``(filters,)``, or None if the field
    `bias` is false.

    A NaN or an infinity in `x` may spread beyond its windows, as it does in Winograd's algorithm. It may affect the
    output of its own sample and the whole gradient of `weight`, but nothing else.

    >>> spec = Convolution((8, 3, 32, 32), filters=16, kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    >>> spec.weight_shape, spec.output_shape
    ((16, 27), (8, 16, 16, 16))
    """

    prefer: str = "fastest"
    """A hint for the choice of algorithm: 'fastest', 'autotune', 'limited_workspace' or 'no_workspace'."""
    workspace_limit: int = 1 << 30
    """A hint for the same choice: the limit on an algorithm's scratch memory, in bytes."""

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
    """``forward(x) -> y``: the 'max' or 'average' (`mode`) of each window of `x`, which is ``(N, C, H, W)``.

    `pad` is less than `kernel`, so every window holds at least one cell of the image.

    * 'max' ignores the padding. The gradient goes to one cell of the window: the first NaN in row-major order, or if
      there is none, the first maximum.
    * 'average' divides the window's sum by the number of its cells that lie in the padded image. Without
      `count_include_pad`, it counts only the cells of the image itself.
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
    """``forward(x, gamma, beta, mean, var) -> y = gamma · (x - μ) / √(σ² + epsilon) + beta``, for each channel.

    `x` is ``(N, C)`` or ``(N, C, H, W)``, and the other arguments are ``(C,)``.

    * With `batch_statistics`, μ and σ² are the mean and the biased variance of the channel's m values in the batch. The
      running statistics are updated in place: ``mean = momentum · mean + (1 - momentum) · μ`` and
      ``var = momentum · var + (1 - momentum) · σ² · m / max(m - 1, 1)``.
    * Without it, μ and σ² are `mean` and `var`, and `backward` treats them as constants.

    σ² must stay accurate when μ is large, so do not compute it as ``E[x²] - μ²`` in float32.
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

    relu is ``x <= 0 ? negative_slope · x : x``, and its gradient is ``x <= 0 ? negative_slope · dy : dy``. A slope of 0
    gives exactly 0, even where `x` or `dy` is infinite. The slope is never negative, so `backward` may test ``y <= 0``
    in place of ``x <= 0``.
    """

    shape: Shape
    mode: str
    negative_slope: float = 0.0

    @property
    def kind(self) -> str:
        return self.mode


@dataclass(frozen=True)
class PReLU(Spec):
    """``forward(x, slope) -> y = x <= 0 ? slope · x : x``.

    `slope` is ``(slopes,)``: either one value for all of `x`, or one for each channel (axis 1).
    """

    shape: Shape
    slopes: int

    arity = 2


@dataclass(frozen=True)
class Dropout(Spec):
    """``forward(x, draw) -> y = x · mask``.

    The `Draw` gives each element a random 32-bit word. The mask is ``1 / (1 - rate)`` where that word is at least
    `threshold`, and 0 elsewhere.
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
    """``forward(x) -> y = x · (k + alpha / size · Σ x²)^-beta``: local response normalization of ``(N, C, H, W)``.

    For channel c, the sum is over those of the channels ``c - size // 2`` to ``c + size // 2`` that exist. `size` is
    odd, and `k` is positive.
    """

    shape: Shape
    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True)
class Softmax(Spec):
    """``forward(x) -> y = exp(x) / Σ exp(x)``, for each row of a matrix. Large values of `x` must not overflow."""

    shape: Shape


@dataclass(frozen=True)
class L2Norm(Spec):
    """``forward(x) -> y = x / √(Σ x² + epsilon)``, for each row of a matrix."""

    shape: Shape
    epsilon: float


@dataclass(frozen=True)
class Dense(Product):
    """``forward(x, weight, bias) -> y = x @ weight + bias``.

    `x` is ``(rows, inputs)``. `weight` is ``(inputs, outputs)``; with `transposed` it is ``(outputs, inputs)``, and the
    product uses its transpose. `bias` is ``(outputs,)``, or None if the field `bias` is false.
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
    """``forward(x1, ..., xn) -> y``: the sum of `count` >= 2 arrays of `shape`.

    The gradient of each input is `dy`, which `backward` may return without copying it.
    """

    shape: Shape
    count: int = 2

    @property
    def arity(self) -> int:
        return self.count


@dataclass(frozen=True)
class Embedding(Spec):
    """``forward(ids, table) -> y = table[ids]``.

    `ids` is an index array ``(count,)``, and `table` is ``(rows, width)``. `backward` returns
    ``(None, RowSparse(ids, dy))``. The time of neither pass may grow with `rows`.
    """

    count: int
    rows: int
    width: int

    arity = 2


@dataclass(frozen=True)
class Recurrent(Product):
    """``forward(x, weights, hx, cx, lengths) -> (y, hy, cy)``: one stack of a recurrent layer, of kind 'rnn'.

    The backward pass is ``backward(saved, (dy, dhy, dcy), wanted)``. The core chains the stacks of a deeper layer, and
    applies the dropout between them.

    With D = `directions`, G = `gates` and H = `hidden`:

    * `x` is ``(batch, steps, inputs)``. `y` is ``(batch, steps, D·H)``, with the forward direction first.
    * The initial states `hx` and `cx`, and the final states `hy` and `cy`, are ``(D, batch, H)``. `cy` is None unless
      the mode is 'lstm'.
    * Each of `hx`, `cx`, `dy`, `dhy` and `dcy` may be None, which stands for zeros. The gradient of `hx` or `cx` may be
      wanted even if the argument was None.
    * `weights` is a vector. First come W ``(G·H, inputs)`` and R ``(G·H, H)`` for each direction in turn, and then the
      biases bW and bR, both ``(G·H,)``, for each direction in turn.
    * `lengths` is None, or an index array ``(batch,)`` with values from 1 to `steps`, in any order. Past a sequence's
      end, `y` and the gradient of `x` are 0, and `x` and `dy` may hold anything, even NaN. The forward direction ends
      at the sequence's own last step, and the reverse direction starts there.

    One step computes ``a = W·x + bW`` and ``b = R·h + bR``, and splits both into gates. Then, by `mode`:

    * 'tanh', 'relu': ``h' = act(a + b)``
    * 'lstm' (i, f, g, o): ``i, f, o = σ(a + b)``; ``g = tanh(a + b)``; ``c' = f·c + i·g``; ``h' = o·tanh(c')``
    * 'gru' (r, z, n): ``r, z = σ(a + b)``; ``n = tanh(a + r·b)``; ``h' = (1 - z)·n + z·h``

    With `skip`, `inputs` equals H and each gate has ``a = x + bW``. W still has its place in `weights`, but is not
    read, and its gradient is 0.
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
        """The number of elements of `weights` that belong to W and R, which is where the biases start."""
        return self.directions * self.gates * self.hidden * (self.inputs + self.hidden)

    @property
    def weight_count(self) -> int:
        """The length of `weights`."""
        return self.matrix_count + self.directions * self.gates * self.hidden * 2
