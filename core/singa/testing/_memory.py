"""Putting arguments on a device in ways that expose a kernel's wrong assumptions."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from singa.engine import Array, Device, host_memory
from singa.engine.device import HOST
from singa.engine.storage import Storage
from singa.testing._source import LAYOUTS

_NAN_BYTE = 0xFF  # repeated, it is NaN in every floating-point type


class PlacedArray:
    """An argument in the memory and layout under test, with a snapshot that shows whether the kernel changed it.

    `array` is what the kernel gets, and `values` is what it should hold.
    """

    def __init__(self, values: Array, device: Device, layout: str, *, parameter: bool = False) -> None:
        self.device = device
        if values.dtype.kind != "f":
            self.device, layout = HOST, layout if layout == "read-only" else "row-major"
        elif not values.ndim and layout not in ("offset", "read-only"):
            layout = "row-major"
        self._writable = LAYOUTS[layout](values) if self.device is HOST else device.empty(values.shape, values.dtype)
        self.array = self._writable
        if self.device is HOST and layout == "read-only":
            self.array = np.broadcast_to(self._writable, values.shape)
        elif self.device is HOST and layout == "broadcast" and (values == values[:1]).all():
            self.array = np.broadcast_to(self._writable[:1], values.shape)
        self._storage = Storage(self.array, self.device)
        if parameter:
            self._storage.mark_parameter()
        self.write(values)

    def write(self, values: Array) -> None:
        self.device.assign(self._writable, values)
        self._storage.written()
        self.values = values
        self._snapshot = self._memory().tobytes() if self.device is HOST else values.tobytes()

    def drop_derived(self) -> None:
        """Drop what kernels have cached from the array, as a write would."""
        self._storage.written()

    def changed(self) -> bool:
        return bool(self._memory().tobytes() != self._snapshot)

    def surroundings_changed(self) -> bool:
        """Restore the array's values, and return whether the kernel wrote to the memory around it."""
        snapshot = self._snapshot
        self.write(self.values)
        return bool(snapshot != self._snapshot)

    def _memory(self) -> Array:
        """The contents of the whole allocation, including any gaps and margins of the layout."""
        if self.device is not HOST:
            return self.device.to_host(self._writable)
        return self._writable if self._writable.base is None else self._writable.base


@contextlib.contextmanager
def poisoned(device: Device) -> Iterator[None]:
    """Within the block, the memory that `device` hands out is full of NaN."""
    owner, name = (host_memory, "empty") if device is HOST else (device, "allocate")
    original, was_own_attribute = getattr(owner, name), name in vars(owner)

    def fresh_array(*args: Any, **kwargs: Any) -> Array:
        array = original(*args, **kwargs)
        array.reshape(-1).view(np.uint8).fill(_NAN_BYTE)
        return array

    def fresh_buffer(nbytes: int) -> Any:
        buffer = original(nbytes)
        device.upload(buffer, np.full(nbytes, _NAN_BYTE, np.uint8))
        return buffer

    setattr(owner, name, fresh_array if device is HOST else fresh_buffer)
    try:
        yield
    finally:
        if was_own_attribute:
            setattr(owner, name, original)
        else:
            delattr(owner, name)
