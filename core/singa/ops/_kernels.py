"""The kernels behind reductions, products and gathers, and their gradients. The caller has checked the arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa import graph
from singa.engine import dispatch, registry, specs
from singa.engine.specs import Shape
from singa.graph import Array, DType, Visit


def run(
    spec: str,
    fields: tuple[Any, ...],
    inputs: Sequence[Array],
    shape: Shape,
    precision: str | None = None,
    **options: Any,
) -> Array:
    """Record the kernel of ``specs.<spec>(*fields)``, in the last input's dtype and on its device."""
    device, dtype = inputs[-1].device, graph.stored_dtype(inputs[-1])
    call = shared_call(graph.KernelCall, spec, fields, dtype, dispatch.current_engine(device), device, shape, **options)
    return graph.kernel(call, *inputs, precision=precision)[0]


def call_like(x: Array, spec: str, fields: tuple[Any, ...], shape: Shape, **options: Any) -> graph.KernelCall:
    """The call of ``specs.<spec>(*fields)``, in the dtype of `x` and on its device."""
    engine = dispatch.current_engine(x.device)
    return shared_call(graph.KernelCall, spec, fields, graph.stored_dtype(x), engine, x.device, shape, **options)


@functools.lru_cache(maxsize=4096)
def shared_call(
    call_class: type[graph.KernelCall], spec: str, fields: tuple[Any, ...], dtype: DType, *args: Any, **options: Any
) -> graph.KernelCall:
    """A kernel call, as the same object for the same arguments, since fusions and plans are cached by its identity."""
    return call_class(getattr(specs, spec)(*fields, dtype=dtype.name), *args, **options)


registry.cache_clearers.append(shared_call.cache_clear)


def on_host(function: Callable[..., Any], inputs: Sequence[Array], shape: Shape, dtype: DType, **options: Any) -> Array:
    """As `graph.host`, but keeps sequences' lengths. `function` must leave axes 0 and 1 as the batch and the steps."""
    kept = (x.lengths for x in inputs if x.lengths is not None and x.ndim == len(shape) and x.shape[:2] == shape[:2])
    return graph.with_lengths(graph.host(function, inputs, shape, dtype, **options), next(kept, None))


def broadcast(x: Array, shape: Shape) -> Array:
    if x.shape == shape:
        return x
    if x.dtype.kind in "iu":
        return on_host(np.add, [x, graph.constant(np.zeros(shape, x.dtype))], shape, x.dtype)
    y = graph.elementwise("positive", [x], shape, graph.stored_dtype(x), x.device)
    return graph.with_dtype(y, graph.BOOL) if x.dtype == graph.BOOL else y


def reduce(op: str, x: Array, axes: Sequence[int]) -> Array:
    """The 'sum', 'max' or 'min' of the stored numbers over `axes`, which stay with size 1."""
    given, dtype = x.shape, graph.stored_dtype(x)
    axes = tuple([axis for axis, size in enumerate(given) if size != 1 and axis in axes])
    if not axes:
        return graph.with_dtype(x, None)
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(given)])
    if dtype.kind != "f":
        y = graph.host(getattr(np, op), [x], shape, dtype, axis=axes, keepdims=True)
    elif 0 in given:
        y = graph.full(shape, 0.0, dtype, x.device)
    else:
        y = run("ReduceAxes", (given, op, axes), [x], shape, has_backward=False)
    return graph.with_lengths(y, x.lengths if axes[0] > 1 else None)


def sum_to(x: Array, shape: Shape) -> Array:
    """Sum `x` over the axes along which `shape` was broadcast. This is the gradient of broadcasting."""
    if x.shape == shape:
        return x
    aligned = (1,) * (x.ndim - len(shape)) + shape
    return graph.reshape(reduce("sum", x, [axis for axis, size in enumerate(aligned) if size == 1]), shape)


def product(
    a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False, precision: str | None = None
) -> Array:
    """The product of two floating-point matrices, or of two stacks of them with the same leading axes."""
    batch, (m, k) = a.shape[:-2], a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    n = b.shape[-2 if transpose_b else -1]
    shape, fields = (*batch, m, n), (m, n, k, transpose_a, transpose_b)
    if not k or 0 in shape:
        return graph.full(shape, 0.0, a.dtype, a.device)
    spec, fields = ("BatchedMatmul", (batch, *fields)) if batch else ("Matmul", fields)  # type: ignore[assignment]
    return run(spec, fields, [a, b], shape, precision, has_backward=False)


def gather(ids: Array, table: Array, *, has_backward: bool = True) -> Array:
    """The rows of a matrix at `ids`, a vector of int32 that are known to be in range."""
    shape, dtype = (ids.size, table.shape[1]), graph.stored_dtype(table)
    if dtype.kind != "f":
        return graph.host(np.take, [table, ids], shape, dtype, axis=0)
    if 0 in shape or not table.size:
        y = graph.full(shape, 0.0, dtype, table.device)
    else:
        y = run("Embedding", (ids.size, *table.shape), [ids, table], shape, has_backward=has_backward)
    return graph.with_dtype(y, graph.BOOL) if table.dtype == graph.BOOL else y


def _reduce_rule(visit: Visit) -> list[Array]:
    spec, (x,), (y,), (dy,) = visit.primitive.spec, visit.inputs, visit.outputs, visit.dys
    if spec.op == "sum":
        return [broadcast(dy, x.shape)]
    chosen = x == y
    return [chosen * (dy / reduce("sum", chosen, spec.axes))]  # ties share the gradient


def _product_rule(visit: Visit) -> list[Array | None]:
    (a, b), (dy,), spec = visit.inputs, visit.dys, visit.primitive.spec
    ta, tb = spec.transpose_a, spec.transpose_b
    times = functools.partial(product, precision=spec.precision)  # the current precision may have changed
    return [
        (times(b, dy, tb, True) if ta else times(dy, b, False, not tb)) if visit.wanted[0] else None,
        (times(dy, a, True, ta) if tb else times(a, dy, not ta, False)) if visit.wanted[1] else None,
    ]


def _gather_rule(visit: Visit) -> list[Array | None]:
    ids, table = visit.inputs
    return [None, run("Scatter", (ids.size, *table.shape), [ids, visit.dys[0]], table.shape, has_backward=False)]


graph.rules.update(
    reduceaxes=_reduce_rule,
    matmul=_product_rule,
    batchedmatmul=_product_rule,
    embedding=_gather_rule,
    scatter=lambda visit: [None, gather(visit.inputs[0], visit.dys[0])],
)
