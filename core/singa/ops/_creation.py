"""New arrays. Unless told otherwise they are float32, on the device of ``layer.engine``."""

from typing import Any

import numpy as np

from singa import _checks, graph
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError
from singa.graph import BOOL, Array
from singa.ops._axes import checked_shape, with_size
from singa.ops._dtypes import checked_dtype, float32
from singa.ops._elementwise import where
from singa.ops._kernels import broadcast
from singa.ops._operands import arrays, asarray, chosen_device, common_dtype, number, operand, unconverted


def _filled(what: str, shape: Any, value: Any, dtype: Any, device: Any) -> Array:
    shape, value, device = checked_shape(what, shape), unconverted(what, value), chosen_device(what, device)
    dtype = common_dtype([value]) if dtype is None else checked_dtype(what, dtype)
    if graph.is_array(value):
        if value.shape:
            raise ShapeError(f"{what}: fill_value must be one number, got shape {value.shape}. See ops.broadcast_to.")
        return broadcast(asarray(value, dtype=dtype, device=device), shape)
    if dtype.kind == "f":
        return graph.full(shape, float(value), dtype, device)
    if dtype == BOOL:
        return graph.with_dtype(graph.full(shape, float(value != 0), float32, device), BOOL)
    _checks.real(f"{what}: a fill_value of {dtype}", value + 0)
    return broadcast(number(what, int(value), dtype), shape)


def _filled_like(what: str, x: Any, value: Any, dtype: Any, device: Any) -> Array:
    x = operand(what, x)
    y = _filled(what, x.shape, value, x.dtype if dtype is None else dtype, chosen_device(what, device, [x]))
    return graph.with_lengths(y, x.lengths)


@graph.traced
def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array filled with `fill_value`. By default its dtype is float32, int64 or bool, by the type of that value."""
    return _filled("full", shape, fill_value, dtype, device)


@graph.traced
def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros."""
    return _filled("zeros", shape, 0.0, dtype, device)


@graph.traced
def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones."""
    return _filled("ones", shape, 1.0, dtype, device)


@graph.traced
def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """The same as `zeros`, since an array cannot be filled in later."""
    return _filled("empty", shape, 0.0, dtype, device)


@graph.traced
def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """`full`, with the shape, dtype and device of `x`."""
    return _filled_like("full_like", x, fill_value, dtype, device)


@graph.traced
def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`zeros`, with the shape, dtype and device of `x`."""
    return _filled_like("zeros_like", x, 0.0, dtype, device)


@graph.traced
def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`ones`, with the shape, dtype and device of `x`."""
    return _filled_like("ones_like", x, 1.0, dtype, device)


@graph.traced
def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Array:
    """The same as `zeros_like`."""
    return _filled_like("empty_like", x, 0.0, dtype, device)


def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    """The numbers from `start` up to but excluding `stop`, or from 0 up to `start`. Integer arguments give int64."""
    start, stop = (0, start) if stop is None else (start, stop)
    for name, value in ("start", start), ("stop", stop), ("step", step):
        _checks.real(f"arange: {name}", value)
    if step == 0:
        raise ArgumentError("arange: step must not be 0.")
    return asarray(np.arange(start, stop, step), dtype=dtype, device=device)


def linspace(
    start: float, stop: float, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    start, stop = _checks.real("linspace: start", start), _checks.real("linspace: stop", stop)
    values = np.linspace(start, stop, _checks.integer("linspace: num", num, 0), endpoint)
    return asarray(values, dtype=dtype, device=device)


def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None) -> Array:
    """A matrix with ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
    rows, columns = checked_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    return asarray(np.eye(rows, columns, _diagonal("eye", k), float32), dtype=dtype, device=device)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """`asarray` of an Array, a Tensor, or another library's array in host memory that supports DLPack."""
    if not hasattr(x, "__dlpack__"):
        raise ArgumentTypeError(f"from_dlpack takes an array that speaks DLPack, got {_checks.kind_of(x)}.")
    return asarray(x if graph.is_array(x) else np.from_dlpack(x), device=device, copy=copy)


@graph.traced
def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Array]:
    """Coordinate arrays for the grid that the vectors span. 'xy' swaps the first two axes, and 'ij' does not."""
    vectors, axes = _vectors(arrays), list(range(len(arrays)))
    if _checks.choice("meshgrid: indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    shape, ones = tuple(vectors[axis].size for axis in axes), (1,) * len(axes)
    return [broadcast(graph.reshape(x, with_size(ones, axes[i], x.size)), shape) for i, x in enumerate(vectors)]


def _vectors(given: Any) -> list[Array]:
    vectors = arrays("meshgrid", given)
    if any(x.ndim != 1 for x in vectors):
        raise ShapeError(f"meshgrid takes vectors, got the shapes {[x.shape for x in vectors]}.")
    return vectors


@graph.traced
def tril(x: Any, /, *, k: int = 0) -> Array:
    """Each matrix with zeros above the diagonal that lies `k` above the main one."""
    x = operand("tril", x)
    return where(_lower_triangle("tril", x, _diagonal("tril", k)), x, False)


@graph.traced
def triu(x: Any, /, *, k: int = 0) -> Array:
    """Each matrix with zeros below the diagonal that lies `k` above the main one."""
    x = operand("triu", x)
    return where(_lower_triangle("triu", x, _diagonal("triu", k) - 1), False, x)


def _diagonal(what: str, k: Any) -> int:
    return _checks.integer(f"{what}: k", k, -_checks.LARGEST_SIZE)


def _lower_triangle(what: str, x: Array, k: int) -> Array:
    if x.ndim < 2:
        raise ShapeError(f"{what} takes a matrix or a stack of them, got shape {x.shape}.")
    return asarray(np.tri(x.shape[-2], x.shape[-1], k, bool), device=x.device)
