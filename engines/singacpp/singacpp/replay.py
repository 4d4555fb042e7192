"""Lets a plugin's C kernels be recorded and replayed together with singacpp's own.

Such a kernel sets ``recorder = singacpp.replay.Recorder``, takes all its memory from ``device.empty``, and does all its
work through `call`. examples/plugins/ckernel is an example.
"""

from typing import Any

from singa.engine import current_recorder
from singacpp._native import check, ffi
from singacpp._recorder import Recorder

__all__ = ["Recorder", "call"]


def call(function: Any, *fields: Any) -> None:
    """Call a C function ``int f(const S *)`` on a struct ``S`` with these fields, and record the call if need be.

    `function` is a cffi pointer, such as ``ffi.addressof(lib, "f")``. It must return 0, or 1 if memory ran out, which
    raises `DeviceMemoryError`.
    """
    arguments = ffi.new(ffi.typeof(function).args[0], fields)
    if isinstance(recorder := current_recorder(), Recorder):
        recorder.note(function, fields)
    check(function(arguments))
