"""What other libraries may ask of an array namespace."""

from typing import Any

from singa.engine.device import HOST, Device
from singa.graph import DType
from singa.ops import _dtypes, _operands
from singa.ops._axes import MOST_AXES


class Info:
    """The array API standard's inspection functions. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        # The standard counts shapes as data-dependent only if the `unique` functions are there too.
        return {"boolean indexing": True, "data-dependent shapes": False, "max dimensions": MOST_AXES}

    def default_device(self) -> Device:
        return _operands.default_device()

    def devices(self) -> list[Device]:
        """The host, and the device of ``layer.engine``."""
        return list(dict.fromkeys([HOST, self.default_device()]))

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        return {"real floating": _dtypes.float32, "integral": _dtypes.int64, "indexing": _dtypes.int64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        return {dtype.name: dtype for dtype in _dtypes.ALL if kind is None or _dtypes.isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """An object that tells the dtypes, the devices and the capabilities of `singa.ops`."""
    return Info()
