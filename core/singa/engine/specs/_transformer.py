"""The operations that Transformers add to the layers. All have a backward pass."""

from dataclasses import dataclass

from singa.engine.specs._base import Product, Shape, Spec


@dataclass(frozen=True)
class Attention(Product):
    """``forward(q, k, v, mask, query_lengths, key_lengths, draw) -> y = dropout(softmax(scale · q·kᵀ + mask)) · v``.

    `q` and `y` have `query_shape`, and `k` and `v` have `key_shape`. `key_heads` divides `heads`, and head h reads key
    head ``h // (heads // key_heads)``. Only `q`, `k` and `v` have gradients. Memory must be linear in the lengths, with
    dropout too, so a kernel works in tiles and saves no scores.

    `mask` is None if `mask_shape` is. Otherwise it has that shape: on each axis, the size of `score_shape` or 1, which
    is broadcast. Its elements are finite, or -inf to hide a key from a query.

    `query_lengths` and `key_lengths` are each None or ``(batch,)`` indices, from 0 to `queries` or `keys`. The steps
    past them are padding. There `y` and the gradients are 0, and `q`, `k`, `v` and `dy` may hold anything, even NaN.

    With `causal`, the last real query is aligned with the last real key: query i sees key j only if
    ``j <= i + key_length - query_length``. So padded self-attention gives both lengths, and a cache that is partly
    filled gives `key_lengths` alone. A query that sees no key has a `y` and a gradient of 0.

    Dropout is that of `Dropout` on an array of `score_shape`, padding included. `draw` is None if `rate` is 0.

    NaN propagates. Within its sample, it may also pass through a score that is hidden or dropped.
    """

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    """Of one head."""
    scale: float
    causal: bool = False
    mask_shape: Shape | None = None
    rate: float = 0.0
    """Of dropout: at least 0, and below 1."""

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

    μ and σ² are the row's mean and biased variance, and a large μ must not cost σ² its precision. With `rms`, μ is 0
    and σ² is the mean of the squares. `scale` and `bias` are each ``(columns,)``, or None for ones and zeros.
    """

    shape: Shape
    epsilon: float = 1e-5
    rms: bool = False

    arity = 3


@dataclass(frozen=True)
class GELU(Spec):
    """``forward(x) -> y = x · Φ(x)``, element by element, where Φ is the distribution function of the standard normal.

    With `tanh`, Φ(x) is ``(1 + tanh(√(2/π) · (x + 0.044715 · x³))) / 2``. NaN propagates, and an infinity may give it.
    """

    shape: Shape
    tanh: bool = False
