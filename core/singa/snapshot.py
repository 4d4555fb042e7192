"""Named tensors in SINGA's snapshot format. For a whole net, `FeedForwardNet.save` and `load` are shorter."""

import os
import weakref
from typing import Any, Self

from numpy.typing import NDArray

from singa import _checks, tensor
from singa.engine.device import HOST
from singa.errors import ArgumentError, MissingFileError, StateError
from singa.formats.internal import PathLike, check_entry, file_path, find_snapshot, read_snapshot, write_snapshot
from singa.tensor import Tensor
from singa.tensor.internal import as_tensor, empty_tensor, wrap

__all__ = ["Snapshot"]


class Snapshot:
    """The files ``<f>.bin`` and ``<f>.desc``. `mode` is True to write them, and False to read them.

    The files are written atomically: by `close`, at the end of a ``with`` block, or when the object is garbage
    collected. In the last case an error cannot be raised. `buffer_size` has no effect.
    """

    def __init__(self, f: PathLike, mode: bool, buffer_size: int = 10) -> None:
        self._prefix = os.path.abspath(file_path("Snapshot: f", f)).removesuffix(".bin")
        self._writing = _checks.boolean("Snapshot: mode", mode)
        self._arrays: dict[str, NDArray[Any]] = {}
        if not self._writing:
            self._path = find_snapshot(self._prefix)
        elif not os.path.isdir(folder := os.path.dirname(self._prefix)):
            raise MissingFileError(f"Cannot write a snapshot: there is no folder {folder}.")
        self._pending = weakref.finalize(self, _write_dropped, self._prefix, self._arrays, os.getpid())

    def write(self, param_name: str, param_val: Tensor | NDArray[Any]) -> None:
        """Add a copy of a tensor from any device."""
        if not self._writing or not self._pending.alive:
            raise StateError(f"The snapshot {self._prefix} is not open for writing. Use Snapshot(f, True).")
        if _checks.text("Snapshot.write: param_name", param_name) in self._arrays:
            raise ArgumentError(f"The snapshot already has a tensor called {param_name!r}.")
        array = tensor.to_numpy(as_tensor("Snapshot.write: param_val", param_val))
        check_entry(param_name, array)
        self._arrays[param_name] = array

    def read(self) -> dict[str, Tensor]:
        """All tensors by name, on the host."""
        if self._writing:
            raise StateError(f"The snapshot {self._prefix} is not open for reading. Use Snapshot(f, False).")
        return {name: _host_tensor(array) for name, array in read_snapshot(self._path).items()}

    def close(self) -> None:
        """Write the files. A second call does nothing."""
        if self._writing and self._pending.alive:
            write_snapshot(self._prefix, self._arrays)
        self._pending.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self._pending.detach()


def _write_dropped(prefix: str, arrays: dict[str, NDArray[Any]], process: int) -> None:
    if arrays and os.getpid() == process:  # a forked child holds only a stale copy
        write_snapshot(prefix, arrays)


def _host_tensor(array: NDArray[Any]) -> Tensor:
    if array.shape == (0,):
        return empty_tensor()
    return wrap(array.astype(array.dtype.newbyteorder("="), order="C"), HOST)
