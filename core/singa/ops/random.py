"""Random arrays, from the one generator that `singa.seed` restarts.

They are drawn afresh at each call of a compiled function. Inside a Module they come from the Module's own stream, which
checkpoints save. The first axis counts as the batch, so each rank of an MPI run gets its rows of one global array.
"""

import math
from collections.abc import Sequence
from typing import Any

from singa import _checks, graph
from singa.engine import dispatch, specs
from singa.engine.random import fill_stream
from singa.errors import ArgumentTypeError, ShapeError
from singa.graph import Array
from singa.ops._axes import broadcast_shape, checked_shape
from singa.ops._dtypes import checked_dtype, float32
from singa.ops._elementwise import less
from singa.ops._kernels import shared_call
from singa.ops._operands import chosen_device, floats

__all__ = ["bernoulli", "normal", "uniform"]


class _Fill(graph.KernelCall):
    """The random kernel's call. The kernel starts at the global batch's first row, so later ranks keep the tail."""

    reads_values = True

    def run(self, *inputs: Any) -> Sequence[Any]:
        (draw, a, b), spec = inputs, self.spec
        if not draw.offset:
            return super().run(*inputs)
        assert isinstance(spec, specs.Random)
        longer = specs.Random(draw.offset + spec.size, spec.distribution, dtype=spec.dtype)
        whole = dispatch.resolve(longer, self.engine, self.device).kernel.forward(draw._replace(offset=0), a, b)[0]
        tail = self.device.empty((spec.size,), self.dtype)
        copy = specs.Copy(tail.shape, whole.shape, 0, spec.size, dtype=spec.dtype)
        dispatch.run(copy, self.device, tail, whole, 0, draw.offset)
        return (tail.reshape(self.shape),)


def draw(sample_size: int) -> Array:
    """The next `Draw` for a kernel, from the innermost layer's stream, or outside layers from the global stream."""
    if (stream := graph.current().stream) is None:
        stream = fill_stream()
        graph.assume(lambda: fill_stream() is stream)  # `singa.seed` replaces it
    return graph.draw(stream, sample_size)


def _sample(what: str, distribution: str, shape: Any, a: float, b: float, dtype: Any, device: Any) -> Array:
    shape, device = checked_shape(what, shape), chosen_device(what, device)
    dtype = float32 if dtype is None else checked_dtype(what, dtype)
    if dtype.kind != "f":
        raise ArgumentTypeError(f"{what}: dtype must be ops.float32 or ops.float64, got {dtype}.")
    next_draw = draw(math.prod(shape[1:]) if shape else 0)
    if 0 in shape:
        return graph.full(shape, 0.0, dtype, device)
    fields, engine = (math.prod(shape), distribution), dispatch.current_engine(device)
    call = shared_call(_Fill, "Random", fields, dtype, engine, device, shape, has_backward=False)
    return graph.kernel(call, next_draw, graph.host_object(a), graph.host_object(b))[0]


@graph.traced
def normal(shape: Any = (), *, mean: float = 0.0, std: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """Normally distributed numbers. For arrays as `mean` and `std`, write ``mean + std * normal(shape)``.

    >>> normal((8, 2), std=0.1).shape
    (8, 2)
    """
    mean, std = _checks.real("random.normal: mean", mean), _checks.real("random.normal: std", std, 0)
    return _sample("random.normal", "gaussian", shape, mean, std, dtype, device)


@graph.traced
def uniform(shape: Any = (), *, low: float = 0.0, high: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """Uniformly distributed numbers from `low` up to `high`."""
    low = _checks.real("random.uniform: low", low)
    high = _checks.real("random.uniform: high", high, low)
    return _sample("random.uniform", "uniform", shape, low, high, dtype, device)


@graph.traced
def bernoulli(shape: Any = (), *, p: Any = 0.5, device: Any = None) -> Array:
    """Booleans that are true with probability `p`, which is a number or an array that broadcasts to `shape`."""
    what = "random.bernoulli"
    shape = checked_shape(what, shape)
    p = floats(what, p) if graph.is_array(p) or isinstance(p, list | tuple) else _checks.real(f"{what}: p", p, 0, 1)
    if isinstance(p, Array) and broadcast_shape(what, [shape, p.shape]) != shape:
        raise ShapeError(f"{what}: p of shape {p.shape} cannot be broadcast to {shape}.")
    return less(_sample(what, "uniform", shape, 0.0, 1.0, None, chosen_device(what, device, [p])), p)
