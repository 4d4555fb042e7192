"""From whatever users pass to arrays of one dtype on one device."""

from typing import Any

import numpy as np

from singa import graph
from singa.engine import dispatch, registry, selection
from singa.engine.device import HOST, Device
from singa.graph import Array
from singa.tensor import Tensor


def default_device() -> Device:
    """That of ``layer.engine``."""
    name = selection.current().lower()
    engines = registry.installed()
    return engines.device(
        (dispatch.best_engine(HOST.kind) if name == selection.AUTO else engines.usable(name)).device_kind
    )


@graph.traced
def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Array:
    """A first version."""
    own = isinstance(obj, Array | Tensor)
    x = graph.as_array("asarray", obj if own else np.asarray(obj))
    if x.dtype.kind != "f" and dtype is None:
        return x
    wanted = np.dtype(dtype or (x.dtype if own else "float32"))
    return graph.move(x, device or (x.device if own else default_device()), wanted)
