"""Converting what users pass into shapes, dtypes and host arrays. `what` names the argument in error messages."""

import itertools
import math
import operator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from singa import _checks, _foreign
from singa.engine.device import Device
from singa.engine.specs import Shape
from singa.errors import ArgumentError, ArgumentTypeError, ShapeError, SingaError
from singa.proto import core_pb2

__all__: list[str] = []

FLOAT32, FLOAT64, INT32 = np.dtype("float32"), np.dtype("float64"), np.dtype("int32")
CODES: dict[np.dtype[Any], int] = {FLOAT32: core_pb2.kFloat32, INT32: core_pb2.kInt, FLOAT64: core_pb2.kDouble}
_INT32_RANGE = -(2**31), 2**31 - 1
_FEW = 256
"""Up to this many numbers, Python is faster than a NumPy call, once kernels have evicted NumPy from the caches."""


def dtype(what: str, value: Any) -> np.dtype[Any]:
    """A NumPy dtype from one of SINGA's codes, a NumPy type or its name."""
    for candidate, code in CODES.items():
        spellings = (code, candidate.name, candidate.type, candidate)
        if any(type(value) is type(spelling) and value == spelling for spelling in spellings):
            return candidate
    raise ArgumentError(f"{what} must be tensor.float32, tensor.float64 or tensor.int32, got {value!r}.")


def device(what: str, value: Any) -> Device:
    if not isinstance(value, Device):
        raise ArgumentTypeError(f"{what} must be a device, such as device.get_default_device(), got {value!r}.")
    return value


def shape(what: str, value: Any) -> Shape:
    if not isinstance(value, tuple | list) or len(value) > 32:
        raise ArgumentTypeError(f"{what} must be a tuple of at most 32 integers, got {value!r}.")
    sizes = tuple(_checks.integer(f"{what}: each axis", axis, 0, 2**63 - 1) for axis in value)
    if 0 in sizes and math.prod(filter(None, sizes)) >= 2**60:  # an empty array allocates nothing, so check here
        raise ArgumentError(f"{what} is too large: {sizes}.")
    return sizes


def number(what: str, value: Any) -> float:
    """Unlike `_checks.real`, this lets infinities and NaN through."""
    if getattr(value, "ndim", None) == 0:
        value = np.asarray(value).item()
    if not isinstance(value, Real):
        raise ArgumentTypeError(f"{what}: expected a number, got {type(value).__name__}.")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{what}: the number is too large for a float.") from None


def real_array(what: str, value: Any) -> NDArray[Any]:
    """`value` as a NumPy array of at least one axis, in its own dtype."""
    values = any_rank(what, value)
    return values if values.ndim else values.reshape(1)


def any_rank(what: str, value: Any) -> NDArray[Any]:
    """An array of any library that NumPy can read, such as a DataFrame or a PyTorch tensor, as a NumPy array."""
    if not hasattr(value, "__array__"):
        raise ArgumentTypeError(f"{what} must be a Tensor or a NumPy array, got {type(value).__name__}.")
    try:
        values = np.asarray(_foreign.to_numpy(value))
    except SingaError:
        raise
    except (TypeError, RuntimeError) as error:
        raise ArgumentTypeError(f"{what} cannot be read as a NumPy array: {error}") from error
    if values.dtype.kind not in "fiub":
        raise ArgumentTypeError(f"{what} must hold real numbers, got dtype {values.dtype}.")
    return values


def array_like(what: str, value: Any) -> NDArray[Any]:
    """As `real_array`, from nested lists too."""
    try:
        values = np.asarray(_foreign.to_numpy(value))
    except ValueError as error:
        raise ShapeError(f"{what} has items of different shapes.") from error
    if not values.ndim:
        raise ShapeError(f"{what} must be a sequence, got {value!r}.")
    return real_array(what, values)


def cast(what: str, values: NDArray[Any], target: np.dtype[Any]) -> NDArray[Any]:
    """`values` converted by value to an aligned array of `target`. It is copied only if need be."""
    if values.dtype == target and values.flags.aligned:
        return values
    if target == INT32 and values.size:
        low, high = values.min().item(), values.max().item()
        if not (_INT32_RANGE[0] <= low and high <= _INT32_RANGE[1]):
            raise ArgumentError(f"{what} must fit int32, got values from {low} to {high}.")
    with np.errstate(over="ignore"):
        return values.astype(target)


def indices(what: str, values: NDArray[Any], count: int) -> NDArray[np.int32]:
    """Whole numbers from 0 to ``count - 1``, as the flat int32 array that kernels take."""
    flat = values.reshape(-1)
    if flat.dtype.kind in "iu" and 0 < len(flat) <= _FEW and min(few := flat.tolist()) >= 0 and max(few) < count:
        return flat.astype(np.int32)
    valid = (flat >= 0) & (flat < count)
    if flat.dtype.kind == "f":
        valid &= flat == np.floor(flat)
    if not valid.all():
        at = int(np.argmin(valid))
        place = tuple(map(int, np.unravel_index(at, values.shape))) if values.ndim > 1 else at
        raise ArgumentError(f"{what} must be whole numbers from 0 to {count - 1}, got {flat[at]} at position {place}.")
    return flat.astype(np.int32)


def total(values: NDArray[Any]) -> float:
    """The sum of all `values`, in float64."""
    return float(sum(values.ravel().tolist()) if values.size <= _FEW else values.sum(dtype=np.float64))


def lengths(value: Any, of: Shape) -> NDArray[np.int32]:
    """The lengths of a batch of sequences whose shape is `of`."""
    given = array_like("lengths", value)
    if len(of) < 2 or given.shape != of[:1]:
        raise ShapeError(f"lengths needs one number for each sequence of (N, T, ...), got {given.shape} for {of}.")
    result = indices("lengths", given, of[1] + 1)
    if not result.all():
        raise ArgumentError(f"lengths must be at least 1, got 0 at position {int(np.argmin(result))}.")
    result.flags.writeable = False
    return result


def only_joins_axes(one: Shape, other: Shape) -> bool:
    """Whether one of two shapes of equal size is the other with some neighbouring axes joined."""
    first, second = ({1, *itertools.accumulate(shape, operator.mul)} for shape in (one, other))
    return first <= second or second <= first


def real_steps(lengths: NDArray[np.int32], steps: int) -> NDArray[np.bool_]:
    """A mask ``(N, steps)`` that is true at real steps and false at padding."""
    return np.arange(steps) < lengths[:, None]


def is_floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
