"""The data types. They are NumPy's own, so that they compare equal to those of NumPy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from singa.errors import ArgumentError, ArgumentTypeError
from singa.graph import BOOL, Array, DType

float32, float64 = np.dtype("float32"), np.dtype("float64")
int8, int16, int32, int64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(np.dtype, ("uint8", "uint16", "uint32", "uint64"))
ALL: tuple[DType, ...] = BOOL, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64


def checked_dtype(what: str, dtype: Any) -> DType:
    """From a NumPy dtype, a type or a name. Python's `float` means float32."""
    try:
        found = float32 if dtype is float else np.dtype(dtype)
    except TypeError:
        found = None
    if dtype is None or found is None or found not in ALL:
        raise ArgumentTypeError(f"{what}: dtype must be ops.float32, ops.float64, ops.bool or integer, got {dtype!r}.")
    return found


def promoted(dtypes: Iterable[DType]) -> DType:
    """NumPy's promotion, except that integers never widen a floating-point type. With no `dtypes`, bool."""
    given = set(dtypes)
    if float64 in given:
        return float64
    if float32 in given:
        return float32
    result = np.result_type(BOOL, *given)
    if result.kind == "f":
        raise ArgumentTypeError("No integer type holds both uint64 and signed integers. Convert one with ops.astype.")
    return result


def _dtype_of(what: str, given: Any) -> DType:
    return given.dtype if isinstance(given, Array | np.ndarray) else checked_dtype(what, given)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether arithmetic between `from_`, a dtype or an array, and the dtype `to` has the dtype `to`."""
    source, target = _dtype_of("can_cast", from_), checked_dtype("can_cast", to)
    return bool(np.can_cast(source, target)) or (source.kind != "f" and target.kind == "f")


def finfo(type: Any, /) -> Any:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a floating-point dtype or array."""
    if (dtype := _dtype_of("finfo", type)).kind != "f":
        raise ArgumentTypeError(f"finfo takes a floating-point dtype, got {dtype}. For integers there is iinfo.")
    return np.finfo(dtype)


def iinfo(type: Any, /) -> Any:
    """The `bits`, `max` and `min` of an integer dtype or array."""
    if (dtype := _dtype_of("iinfo", type)).kind not in "iu":
        raise ArgumentTypeError(f"iinfo takes an integer dtype, got {dtype}.")
    return np.iinfo(dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as 'integral' or 'real floating', or a tuple of those."""
    checked = checked_dtype("isdtype", dtype)
    try:
        return np.isdtype(checked, kind)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"isdtype: {error}") from None
