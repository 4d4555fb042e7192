"""Converting other libraries' arrays, such as DataFrames and PyTorch tensors, without importing those libraries."""

import contextlib
import sys
from typing import Any

import numpy as np


def is_array(value: Any) -> bool:
    """Whether `value` is an array of any library. NumPy's scalars are not."""
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def is_instance(value: Any, module: str, *names: str) -> bool:
    """Whether `value` is an instance of a class in `module` with one of `names`. False if `module` is not imported."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in names))


def to_numpy(value: Any) -> Any:
    """Another library's array as a NumPy array. Anything else, including a singa `Tensor`, is returned unchanged."""
    if isinstance(value, np.ndarray) or not is_array(value) or is_instance(value, "singa.tensor", "Tensor"):
        return value
    if is_instance(value, "torch", "Tensor"):
        narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
        return (value.float() if narrow else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":  # JAX's
        return array.astype(np.float32)
    # Columns of different types, and the types that allow a missing value, come as Python objects.
    if array.dtype == object and is_instance(value, "pandas", "DataFrame", "Series"):
        with contextlib.suppress(ValueError, TypeError):
            if not any(isinstance(item, str) for item in array.flat):
                return np.where(sys.modules["pandas"].isna(array), np.nan, array).astype(np.float64)
    return array
