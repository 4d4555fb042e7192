"""Running a host kernel on another device's arrays: the last step of the fallback chain."""

from collections.abc import Callable
from typing import Any

import numpy as np

from singa.engine.device import Device, DeviceArray
from singa.engine.kernel import Kernel, RowSparse, gradients_of, output_and_saved
from singa.engine.specs import Spec

__all__: list[str] = []


class HostBridge(Kernel[Spec]):
    """Downloads the arguments, runs `host_kernel`, and uploads its results and the arguments that it wrote."""

    def __init__(self, host_kernel: Kernel[Any], device: Device) -> None:
        super().__init__(host_kernel.spec, device)
        self.host_kernel, self.precision = host_kernel, host_kernel.precision

    def forward(self, *args: Any) -> tuple[Any, Any]:
        host_args = _move_each(self._download, args)
        output, saved = output_and_saved(self.host_kernel, self.host_kernel.forward(*host_args))
        for index in self.spec.writes:
            if args[index] is not None:
                self.device.assign(args[index], host_args[index])
        return _move_each(self._upload, output), saved

    def backward(self, saved: Any, dy: Any, wanted: tuple[bool, ...]) -> tuple[Any, ...]:
        gradients = self.host_kernel.backward(saved, _move_each(self._download, dy), wanted)
        return tuple(_move_each(self._upload, gradient) for gradient in gradients_of(self.host_kernel, gradients))

    def _download(self, value: Any) -> Any:
        return self.device.to_host(value) if isinstance(value, DeviceArray) else value

    def _upload(self, value: Any) -> Any:
        if isinstance(value, RowSparse):
            return RowSparse(value.rows, self._upload(value.values))
        return self.device.from_host(value) if isinstance(value, np.ndarray) else value


def _move_each(move: Callable[[Any], Any], value: Any) -> Any:
    # Exact types only: a named tuple, such as a Draw, is one argument and not a collection of arrays.
    return tuple(map(move, value)) if type(value) in (tuple, list) else move(value)
