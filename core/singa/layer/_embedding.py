"""Looking up rows of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, graph
from singa.attr import ExtraLayerAttribute, ParameterAttribute
from singa.engine import specs
from singa.engine.specs import Shape
from singa.graph import Array
from singa.layer import _shapes
from singa.layer._kernel_layer import KernelLayer
from singa.layer._parameter import SpecDict
from singa.layer._shapes import SampleShape
from singa.proto.model_pb2 import FillerConf
from singa.tensor import convert


class Embedding(KernelLayer):
    """``y = W[ids]``: the rows of a table ``(input_dim, output_dim)``, for ids ``(N,)`` or ``(N, T)``.

    `input_sample_shape` is ``()`` for one id, ``(T,)`` for T of them, or ``(None,)`` for any number. Each id must be
    below `input_dim`. Past a sequence's length the ids are not read and the output is 0. The table starts as N(0, 1).

    >>> import numpy as np
    >>> Embedding("words", 1000, 16)(np.array([[4, 2, 7]])).shape
    (1, 3, 16)
    """

    _kind = "embedding"
    _stepwise = True
    _reads_ids = True

    def __init__(
        self,
        name: str,
        input_dim: int,
        output_dim: int,
        W_specs: SpecDict | None = None,
        input_sample_shape: Any = None,
        *,
        param_attr: ParameterAttribute | None = None,
        layer_attr: ExtraLayerAttribute | None = None,
    ) -> None:
        super().__init__(name, layer_attr=layer_attr)
        self._rows = _checks.integer(f"{name}: input_dim", input_dim)
        self._columns = _checks.integer(f"{name}: output_dim", output_dim)
        self._declare("weight", FillerConf(type="gaussian", mean=0.0, std=1.0), W_specs, param_attr)
        self._set_up_if_given(input_sample_shape)

    def spec(self, shape: Shape, training: bool) -> specs.Embedding:
        return specs.Embedding(math.prod(shape), self._rows, self._columns)

    def output_sample_shape(self, sample: SampleShape) -> SampleShape:
        _shapes.require_rank(self.name, sample, (0, 1), "(), (T,) or (None,)")
        return *sample, self._columns

    def create_parameters(self, sample: SampleShape) -> None:
        self._allocate(0, (self._rows, self._columns))

    def _sample_of(self, x: Array) -> SampleShape:
        return (None,) if x.ndim > 1 else ()

    def _batch_shapes(self, given: Sequence[Shape], has_lengths: bool) -> tuple[list[Shape], bool]:
        if len(given[0]) > 2:
            raise _shapes.mismatch(self.name, given[0], self._in_shapes[0])
        return super()._batch_shapes(given, has_lengths)

    def _as_input(self, x: Any, copy: bool) -> Array:
        """Ids stay on the host, where they are checked."""
        return graph.stop_gradient(graph.as_array(f"{self.name}: the input", x, copy=copy))

    def _formula(self, x: Array) -> Array:
        shape, lengths = (*x.shape, self._columns), x.lengths if x.ndim == 2 else None
        call = self._kernel_calls.get(x.shape) or self._cache_kernel_call(x.shape, self.spec(x.shape, False), shape)
        ids = graph.host(checked_ids, [x, lengths], (x.size,), np.int32, what=f"{self.name}: ids", rows=self._rows)
        (y,) = graph.kernel(call, ids, *self._parameter_arrays())
        if lengths is None:
            return y
        mask = graph.host(step_mask, [lengths], (*x.shape, 1), np.float32, steps=x.shape[1])
        return y * graph.move(mask, self._device, self._dtype)


def checked_ids(ids: NDArray[Any], lengths: NDArray[np.int32] | None, what: str, rows: int) -> NDArray[np.int32]:
    if lengths is not None:  # padding repeats its sequence's first id, so that a sparse update touches no extra row
        ids = np.where(convert.real_steps(lengths, ids.shape[1]), ids, ids[:, :1])
    return convert.indices(what, ids, rows)


def step_mask(lengths: NDArray[np.int32], steps: int) -> NDArray[np.float32]:
    return convert.real_steps(lengths, steps)[..., None].astype(np.float32)
