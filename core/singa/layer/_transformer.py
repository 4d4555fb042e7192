"""The layers of a Transformer."""

from __future__ import annotations

import math
from typing import Any

from singa import _checks, graph, ops
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.layer import _parameter, _shapes
from singa.layer._built_in import BuiltIn
from singa.layer._kernel_layer import KernelLayer
from singa.layer._shapes import SampleShape
from singa.ops import sequences
from singa.ops.sequences import AttentionCache

_PROJECTIONS = "query", "key", "value", "output"


class LayerNorm(KernelLayer):
    """``gamma · (x - mean) / √(variance + epsilon) + beta``, along the last axis.

    `param_attr` is for gamma, and `bias_attr` for beta. ``bias_attr=False`` leaves beta out.

    >>> [round(value, 3) for value in LayerNorm("norm")(ops.asarray([[10.0, 30.0]])).tolist()[0]]
    [-1.0, 1.0]
    """

    _kind = "layernorm"
    _stepwise = True
    _rms = False

    def __init__(
        self,
        name: str,
        *,
        epsilon: float = 1e-5,
        input_sample_shape: Any = None,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self.epsilon = _checks.real(f"{name}: epsilon", epsilon, above=0)
        self._declare("gamma", _parameter.ONES, None, param_attr)
        if bias_attr or (bias_attr is None and not self._rms):
            self._declare("beta", _parameter.ZEROS, None, None if isinstance(bias_attr, bool) else bias_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.LayerNorm:
        return specs.LayerNorm(shape, _checks.real(f"{self.name}: epsilon", self.epsilon, above=0), self._rms)

    def create_parameters(self, sample: SampleShape) -> None:
        if not sample or sample[-1] is None:
            raise ShapeError(f"{self.name}: expected samples with a last axis of features, got {sample}.")
        for index in range(len(self._own)):
            self._allocate(index, sample[-1:])

    def _sample_of(self, x: Array) -> SampleShape:
        return x.shape[-1:]

    def _fixed_sizes(self, sample: SampleShape) -> Any:
        return sample[-1:]

    def _view_shape(self, shape: Shape) -> Shape:
        return math.prod(shape[:-1]), shape[-1]


class RMSNorm(LayerNorm):
    """``gamma · x / √(mean(x²) + epsilon)``, along the last axis. It adds a beta only if it is given a `bias_attr`."""

    _rms = True


class MultiHeadAttention(BuiltIn):
    """Attention over sequences ``(N, T, features)``, with four dense projections::

        q, k, v = query(x), key(m), value(m), each split into heads
        y = output(softmax(q·kᵀ / √head_width + mask) · v)

    In ``lyr(x)``, m is x; in ``lyr(x, memory)``, it is `memory`. Both may have lengths. A call also takes the `mask` of
    `ops.attention`, and an `AttentionCache` as `cache`. With `causal`, a step sees no later step.

    `dropout` applies to the softmax's output, in training. `key_heads` may be a divisor of `num_heads`, so that several
    query heads share each key and value head. `head_width` is ``features / num_heads`` by default. `rotary_base`,
    usually 10000, applies `ops.rotary` to the queries and keys.

    >>> from singa import ops
    >>> MultiHeadAttention("attention", 4, causal=True)(ops.ones((2, 5, 32))).shape
    (2, 5, 32)
    """

    _kind = "attention"
    _stepwise = True

    def __init__(
        self,
        name: str,
        num_heads: int,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        key_heads: int | None = None,
        head_width: int | None = None,
        rotary_base: float | None = None,
        input_sample_shape: Any = None,
        param_attr: ParameterAttribute | None = None,
        bias_attr: ParameterAttribute | bool | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._heads = _checks.integer(f"{name}: num_heads", num_heads)
        self._key_heads = _checks.integer(f"{name}: key_heads", num_heads if key_heads is None else key_heads)
        if self._heads % self._key_heads:
            raise ArgumentError(f"{name}: key_heads must divide num_heads, got {key_heads} and {num_heads}.")
        self._head_width = 0 if head_width is None else _checks.integer(f"{name}: head_width", head_width)
        self._rotary_base = None if rotary_base is None else _checks.real(f"{name}: rotary_base", rotary_base, above=0)
        self.causal = _checks.boolean(f"{name}: causal", causal)
        self.dropout = _checks.real(f"{name}: dropout", dropout, 0, below=1)
        for part in _PROJECTIONS:
            self._declare(f"{part}/weight", _parameter.XAVIER, None, param_attr)
        for part in () if bias_attr is False else _PROJECTIONS:
            self._declare(f"{part}/bias", _parameter.ZEROS, None, None if isinstance(bias_attr, bool) else bias_attr)
        self._set_up_if_given(input_sample_shape)

    def _formula(self, x: Array, memory: Array | None = None, mask: Any = None, cache: Any = None) -> Array:
        source, parameters = x if memory is None else memory, self._parameter_arrays()
        start = 0 if cache is None else sequences.steps_seen(cache, self)

        def heads(steps: Array, projection: int, *, rotate: bool = True) -> Array:
            """`parameters` holds the four projections' weights, and then their biases if there are any."""
            y = sequences.split_heads(ops.linear(steps, *parameters[projection::4]), self._head_width)
            return ops.rotary(y, start=start, base=self._rotary_base) if self._rotary_base and rotate else y

        with self._own_engine_and_stream():
            # A memory does not change during generation, so its keys and values are projected only once.
            cached = {} if cache is None or memory is None else sequences.cross_attention_cache(cache)
            q = heads(x, 0)
            k, v = cached[self] = cached.get(self) or (heads(source, 1), heads(source, 2, rotate=False))
            if cache is not None and memory is None:
                k, v = sequences.append_to_cache(cache, self, k, v)
            lengths: dict[str, Any] = {"query_lengths": x.lengths, "key_lengths": source.lengths}
            dropout = self.dropout if graph.current().training else 0.0
            y = ops.attention(q, k, v, causal=self.causal, mask=mask, dropout=dropout, **lengths)
            return ops.linear(sequences.join_heads(y), *parameters[3::4])

    def _record_call(self, x: Any, memory: Any = None, *, mask: Any = None, cache: Any = None) -> Any:
        inputs = [self._checked_inputs(item, copy=True)[0] for item in ([x] if memory is None else [x, memory])]
        self._set_up_from(inputs)
        for item, sample in (inputs[0], self._in_shapes[0]), (inputs[-1], self._in_shapes[-1]):
            if item.ndim != 3 or item.shape[2] != sample[1]:
                raise _shapes.mismatch(self.name, item.shape, (None, sample[1]))
        if cache is not None:
            if not isinstance(cache, AttentionCache):
                raise ArgumentTypeError(f"{self.name}: cache must be a layer.AttentionCache, got {cache!r:.80}.")
            if inputs[0].lengths is not None or (memory is not None and (self.causal or self._rotary_base)):
                raise ArgumentError(f"{self.name}: a cache takes no padded x, and only plain cross attention.")
            graph.require_eager("an AttentionCache changes at every call")
        return self._record_batch(inputs, mask=mask, cache=cache)

    def _record_batch(self, inputs: list[Array], **options: Any) -> Any:
        """Pass the memory as an option, so that its steps and lengths need not match those of x."""
        return super()._record_batch(inputs[:1], memory=inputs[1] if inputs[1:] else None, **options)

    @property
    def _many_inputs(self) -> bool:  # type: ignore[override]
        return len(self._in_shapes) != 1

    def _sample_of(self, x: Array) -> SampleShape:
        return (None, x.shape[2]) if x.ndim == 3 else x.shape[1:]

    def _output_shape(self, *samples: SampleShape) -> Any:
        if len(samples) > 2 or any(len(sample) != 2 for sample in samples):
            raise ShapeError(f"{self.name}: expected one or two inputs of samples (steps, features), got {samples}.")
        if not self._head_width and samples[0][1] % self._heads:
            raise ShapeError(f"{self.name}: num_heads must divide the {samples[0][1]} features, got {self._heads}.")
        self._memory_features = samples[-1][1]
        return samples[0]

    def _create_parameters(self, sample: SampleShape) -> None:
        width = self._head_width = self._head_width or sample[1] // self._heads
        key_shape = self._memory_features, self._key_heads * width
        shapes = (sample[1], self._heads * width), key_shape, key_shape, (self._heads * width, sample[1])
        for index in range(len(self._own)):
            self._allocate(index, shapes[index] if index < 4 else shapes[index - 4][1:])

    def _typical_spec(self) -> specs.Attention:
        batch, steps, _ = self._site.input_shape or (1, 1, 0)
        sizes = batch, self._heads, self._key_heads, steps, steps, self._head_width
        return specs.Attention(*sizes, self._head_width**-0.5, self.causal, None, self.dropout)


class SequencePooling(BuiltIn):
    """From sequences ``(N, T, features)`` to ``(N, features)``, without their padding.

    For a sequence of n real steps, the `mode` 'mean' gives ``mean(x[:n])``, 'max' gives ``max(x[:n])``, 'first' gives
    ``x[0]``, and 'last' gives ``x[n - 1]``.
    """

    _kind = "sequencepooling"
    _stepwise = True

    def __init__(
        self,
        name: str,
        mode: str = "mean",
        input_sample_shape: Any = None,
        *,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._mode = _checks.choice(f"{name}: mode", mode, sequences.POOLING_MODES)
        self._set_up_if_given(input_sample_shape)

    def _formula(self, x: Array) -> Array:
        with self._own_engine_and_stream():
            return ops.pool_steps(x, self._mode)

    def _output_shape(self, *samples: SampleShape) -> Any:
        _shapes.require_rank(self.name, samples[0], (2,), "(steps, features)")
        return samples[0][1:]
