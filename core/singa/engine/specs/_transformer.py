"""The operations of Transformers. All have a backward pass."""

from dataclasses import dataclass

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class Attention(Product):
    """``forward(q, k, v, mask, query_lengths, key_lengths, draw) -> y = dropout(softmax(scale · q·kᵀ + mask)) · v``.

    * `q` and `y` have `query_shape`, and `k` and `v` have `key_shape`. `key_heads` divides `heads`, and query head h
      uses key head ``h // (heads // key_heads)``. Only `q`, `k` and `v` have gradients.
    * `mask` has `mask_shape`, and is None if that is None. Each axis has the size of `score_shape`, or 1, which is
      broadcast. Its elements are finite, or -inf to hide a key from a query.
    * `query_lengths` and `key_lengths` are each None or an index array ``(batch,)``, with values from 0 to `queries` or
      `keys`. The steps past a sample's length are padding. There, `y` and the gradients are 0, and `q`, `k`, `v` and
      `dy` may hold anything, even NaN.
    * `draw` is None if `rate` is 0. Otherwise the dropout is that of `Dropout` on an array of `score_shape`, padding
      included.

    With `causal`, query i sees key j only if ``j <= i + key_length - query_length``, which aligns the last real query
    with the last real key. So padded self-attention passes both lengths, and a partly filled key cache passes only
    `key_lengths`. For a query that sees no key, `y` and the gradient are 0.

    Memory must grow linearly with `queries` and `keys`, even with dropout. So a kernel works in tiles, and does not
    save the scores.

    NaN propagates. Within one sample, it is also allowed to propagate through a score that is masked or dropped.
    """

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    """The size of one head."""
    scale: float
    causal: bool = False
    mask_shape: Shape | None = None
    rate: float = 0.0
    """The dropout rate: at least 0, and below 1."""

    arity = 7

    @property
    def query_shape(self) -> Shape:
        """``(batch, heads, queries, width)``."""
        return self.batch, self.heads, self.queries, self.width

    @property
    def key_shape(self) -> Shape:
        """``(batch, key_heads, keys, width)``."""
        return self.batch, self.key_heads, self.keys, self.width

    @property
    def score_shape(self) -> Shape:
        """``(batch, heads, queries, keys)``."""
        return self.batch, self.heads, self.queries, self.keys

    @property
    def threshold(self) -> int:
        """The lowest random word that keeps its element."""
        return int(self.rate * 2**32)


@dataclass(frozen=True)
class LayerNorm(Spec):
    """``forward(x, scale, bias) -> y = scale · (x - μ) / √(σ² + epsilon) + bias``, for each row of a matrix.

    μ and σ² are the row's mean and biased variance, and σ² must stay accurate when μ is large. With `rms`, μ is 0 and
    σ² is the mean of the squares. `scale` is ``(columns,)``, or None for ones. `bias` is ``(columns,)``, or None for
    zeros.
    """

    shape: Shape
    epsilon: float = 1e-5
    rms: bool = False

    arity = 3


@dataclass(frozen=True)
class GELU(Spec):
    """``forward(x) -> y = x · Φ(x)``, element by element, where Φ is the distribution function of the standard normal.

    With `tanh`, Φ(x) is ``(1 + tanh(√(2/π) · (x + 0.044715 · x³))) / 2``. An infinite `x` may give NaN.
    """

    shape: Shape
    tanh: bool = False
